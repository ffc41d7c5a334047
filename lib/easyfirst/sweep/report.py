"""Joins the executed notebooks into one HTML page that needs no network."""

import re
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any

import mistune
import nbformat
from latex2mathml.converter import convert
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from easyfirst.analysis import methods
from easyfirst.data.summary import headline
from easyfirst.files import write
from easyfirst.study import Study
from easyfirst.sweep.kernel import tags

_markdown = mistune.create_markdown(escape=False, plugins=["table", "math"])
# Browsers draw MathML themselves, where MathJax would have to be fetched.
_renderer: Any = _markdown.renderer
_renderer.register("inline_math", lambda _, text: convert(text))
_renderer.register(
    "block_math", lambda _, text: f'<div class="wide">{convert(text, display="block")}</div>'
)


def _output(output: Any) -> str:
    data = output.get("data", {})
    for kind in ("text/html", "image/svg+xml"):
        if kind in data:
            return f'<div class="output_html">{data[kind]}</div>'
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            caption = escape(data.get("text/plain", ""))
            return f'<figure><img alt="{caption}" src="data:{kind};base64,{data[kind]}"></figure>'
    if "text/markdown" in data:
        return str(_markdown(data["text/markdown"]))
    text = data.get("text/plain") or output.get("text") or output.get("evalue", "")
    return f"<pre>{escape(text)}</pre>" if text else ""


def _cell(cell: Any) -> str:
    # Not nbconvert: its pages fetch scripts, and its templates are lost in layered environments.
    outputs = cell.get("outputs", [])
    if "unreported" in tags(cell) and not any(each.output_type == "error" for each in outputs):
        return ""
    if cell.cell_type != "code":
        html = str(_markdown(cell.source))
        return html.replace("<table>", '<div class="wide"><table>').replace(
            "</table>", "</table></div>"
        )
    code = highlight(cell.source, PythonLexer(), HtmlFormatter())
    shown = "" if "opening" in tags(cell) else "".join(map(_output, outputs))
    return f'<div class="{"example" if "example" in tags(cell) else "input"}">{code}</div>{shown}'


def _paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def _opening(study: Study, cells: list[Any]) -> str:
    """The outputs of cells tagged `opening`, or else the verdict's sentences; then the data."""
    answer = "".join(_output(each) for c in cells if "opening" in tags(c) for each in c.outputs)
    verdicts = (path.read_text("utf-8").split("\n\n") for path in study.outputs.glob("verdict.txt"))
    answer = answer or _paragraphs(part for parts in verdicts for part in parts if "?" in part)
    lines = [headline(study.cohort), " ".join(methods.design(study)), methods.agreement(study)]
    data = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"{answer or '<p>No arm was judged.</p>'}<ul id='data'>{data}</ul>"


def write_report(study: Study, notebooks: list[Path], failures: list[str]) -> None:
    """And methods.md, which it ends with."""
    name = study.settings.name
    cells = {path.stem: nbformat.read(path, 4).cells for path in notebooks}

    # Each notebook describes the data, since it may be read alone. Here once is enough.
    about, every = study.cohort.data.about, (cell for own in cells.values() for cell in own)
    said = [
        (c, o)
        for c in every
        for o in c.get("outputs", [])
        if o.get("data", {}).get("text/plain") == about
    ]
    for cell, output in said[1:]:
        cell.outputs.remove(output)

    def relink(link: re.Match[str]) -> str:
        stem = link[1].removesuffix(".ipynb")
        return f'<a href="#{escape(stem)}">{link[2]}</a>' if stem in cells else link[2]

    bodies = {
        stem: re.sub(
            r'(?s)<a href="(?!https?:|#)([^"]*)">(.*?)</a>', relink, "".join(map(_cell, own))
        )
        for stem, own in cells.items()
    }
    bodies["methods"] = f"<h1>Methods</h1>{_paragraphs([methods.save(study)])}"
    contents = sections = ""
    for stem, body in bodies.items():
        title = found[1] if (found := re.search("<h1>(.*?)</h1>", body)) else escape(stem)
        contents += f'<li><a href="#{escape(stem)}">{title}</a></li>'
        sections += f'<section id="{escape(stem)}">{body}<a href="#contents">Contents</a></section>'
    alert = f'<p class="failed">Failed: {escape("; ".join(failures))}.</p>' if failures else ""
    opening = _opening(study, [cell for own in cells.values() for cell in own])
    style = Path(__file__).with_name("report.css").read_text("utf-8")
    write(
        study.outputs / "report.html",
        f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{escape(name)}: easyfirst report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>{HtmlFormatter().get_style_defs(".highlight")}{style}</style></head>
<body><main><header><h1>{escape(name)}</h1>{alert}{opening}</header>
<nav id="contents"><h2>Contents</h2><ol>{contents}</ol>
<label><input type="checkbox" id="code"> Show all code</label></nav>
{sections}</main></body></html>
""",
    )
