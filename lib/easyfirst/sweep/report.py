"""Joins the executed notebooks into one HTML page that needs no network."""

import re
from html import escape
from pathlib import Path
from typing import Any

import mistune
import nbformat
from latex2mathml.converter import convert
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from easyfirst.files import write

_markdown = mistune.create_markdown(escape=False, plugins=["table", "math"])
# Browsers draw MathML themselves, where MathJax would have to be fetched.
_renderer: Any = _markdown.renderer
_renderer.register("inline_math", lambda _, text: convert(text))
_renderer.register("block_math", lambda _, text: convert(text, display="block"))


def _output(output: Any) -> str:
    data = output.get("data", {})
    for kind in ("text/html", "image/svg+xml"):
        if kind in data:
            return f'<div class="output_html">{data[kind]}</div>'
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            caption = escape(data.get("text/plain", ""))
            return f'<img alt="{caption}" src="data:{kind};base64,{data[kind]}">'
    if "text/markdown" in data:
        return str(_markdown(data["text/markdown"]))
    text = data.get("text/plain") or output.get("text") or output.get("evalue", "")
    return f"<pre>{escape(text)}</pre>"


def _cell(cell: Any) -> str:
    # Not nbconvert: its pages fetch scripts, and its templates are lost in layered environments.
    if cell.cell_type != "code":
        return str(_markdown(cell.source))
    code = highlight(cell.source, PythonLexer(), HtmlFormatter())
    return f'<div class="input">{code}</div>' + "".join(map(_output, cell.outputs))


def write_report(name: str, notebooks: list[Path], failures: list[str], destination: Path) -> None:
    stems = [path.stem for path in notebooks]

    def relink(link: re.Match[str]) -> str:
        stem = link[1].removesuffix(".ipynb")
        return f'<a href="#{escape(stem)}">{link[2]}</a>' if stem in stems else link[2]

    sections = []
    for path in notebooks:
        body = "".join(map(_cell, nbformat.read(path, as_version=4).cells))
        body = re.sub(r'<a href="(?!https?:|#)([^"]*)">(.*?)</a>', relink, body, flags=re.DOTALL)
        sections.append(f'<section id="{escape(path.stem)}">{body}</section>')
    links = " ".join(f'<a href="#{escape(stem)}">{escape(stem)}</a>' for stem in stems)
    alert = f'<p class="failed">Failed: {escape("; ".join(failures))}.</p>' if failures else ""
    style = Path(__file__).with_name("report.css").read_text("utf-8")
    write(
        destination,
        f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{escape(name)}: easyfirst report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>{HtmlFormatter().get_style_defs(".highlight")}{style}</style></head>
<body><nav><b>{escape(name)}</b> {links}
<label><input type="checkbox" id="code"> show code</label></nav>
<main>{alert}{"".join(sections)}</main></body></html>
""",
    )
