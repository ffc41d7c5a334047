"""Joins the executed notebooks into one HTML page that needs no network."""

import re
from dataclasses import dataclass, field
from html import escape, unescape
from pathlib import Path
from typing import Any

import mistune
import nbformat
from latex2mathml.converter import convert
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from easyfirst.analysis.needs import NOT_APPLICABLE
from easyfirst.errors import in_a_sentence
from easyfirst.report import methods
from easyfirst.report.conclusion import ANSWERS
from easyfirst.report.folder import write_page
from easyfirst.report.opening import opening, paragraphs
from easyfirst.show.html import as_html
from easyfirst.show.page import ASIDE, LEFT_OUT
from easyfirst.study import Study
from easyfirst.sweep.kernel import tags

UP = '<a class="up" href="#contents">Contents</a>'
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


def _prose(source: str) -> str:
    html = str(_markdown(source))
    return html.replace("<table>", '<div class="wide"><table>').replace(
        "</table>", "</table></div>"
    )


@dataclass
class Section:
    """From one heading of a notebook to the next."""

    heading: str = ""
    html: str = ""
    has_result: bool = False
    has_prose: bool = False
    reasons: list[str] = field(default_factory=list)  # why some part of it does not apply

    def add_code(self, cell: Any) -> None:
        code = highlight(cell.source, PythonLexer(), HtmlFormatter())
        self.html += (
            f'<div class="{"example" if "example" in tags(cell) else "input"}">{code}</div>'
        )
        self.has_prose |= "example" in tags(cell)
        for output in [] if "opening" in tags(cell) else cell.outputs:
            if aside := output.get("metadata", {}).get(ASIDE):
                self.reasons += [aside["reason"]] if aside["kind"] == LEFT_OUT else []
            elif shown := _output(output):
                self.html, self.has_result = self.html + shown, True


def _sections(notebook: Any) -> list[Section]:
    sections = [Section()]
    for cell in notebook.cells:
        failed = any(each.output_type == "error" for each in cell.get("outputs", []))
        if "unreported" in tags(cell) and not failed:
            continue
        if cell.cell_type == "code":
            sections[-1].add_code(cell)
            continue
        if heading := re.match(r"## (.*)", cell.source):
            sections.append(Section(heading[1]))
        sections[-1].html += _prose(cell.source)
        sections[-1].has_prose |= not heading or len(cell.source.strip().splitlines()) > 1
    return sections


def _chapter(notebook: Any, stem: str, left_out: dict[str, list[str]]) -> tuple[str, str]:
    """Its title and its HTML, which is empty if it has no result. What is dropped is noted."""
    first, *rest = sections = _sections(notebook)
    own = notebook.metadata.get("easyfirst", {})
    found = re.search("<h1>(.*?)</h1>", first.html)
    title = found[1] if found else escape(own.get("title", stem))
    if not any(each.has_result for each in sections):
        reasons = [own.get("excuse"), *(reason for each in sections for reason in each.reasons)]
        if reason := next(filter(None, reasons), None):
            left_out.setdefault(reason, []).append(unescape(title))
        if reason or not any(each.has_prose for each in sections):
            return title, ""
    html = ("" if found else f"<h1>{title}</h1>") + first.html
    for section in rest:
        if section.has_result or (section.has_prose and not section.reasons):
            html += section.html
        elif section.reasons:
            left_out.setdefault(section.reasons[0], []).append(section.heading)
    if own.get("excuse"):
        left_out.setdefault(own["excuse"], []).append(f"The rest of {unescape(title)}")
    return title, html


def _what_is_left_out(left_out: dict[str, list[str]]) -> str:
    by_reason: dict[str, list[str]] = {}
    for reason, titles in left_out.items():
        plain = reason.removeprefix(NOT_APPLICABLE).rstrip(".")
        by_reason.setdefault(plain, []).extend(f"“{title}”" for title in titles)
    said = "; ".join(f"{in_a_sentence(titles)} ({why})" for why, titles in by_reason.items())
    return f'<p id="left-out"><small>Left out: {as_html(said)}.</small></p>' if said else ""


def _concludes(study: Study, notebook: Any) -> bool:
    is_marked = notebook.metadata.get("easyfirst", {}).get("concludes")
    return bool(is_marked) and (study.outputs / ANSWERS).exists()


def write_report(study: Study, paths: list[Path], failures: list[str]) -> list[str]:
    """And methods.md, which it ends with. Returns what notebooks said on its first page."""
    left_out = dict[str, list[str]]()
    notebooks = {path.stem: nbformat.read(path, 4) for path in paths}
    chapters = {stem: _chapter(notebook, stem, left_out) for stem, notebook in notebooks.items()}
    chapters = {stem: chapter for stem, chapter in chapters.items() if chapter[1]}
    text = paragraphs(methods.save(study).split("\n\n"))
    chapters["methods"] = ("Methods", f"<h1>Methods</h1>{text}")

    def relink(link: re.Match[str]) -> str:
        stem = link[1].removesuffix(".ipynb")
        return f'<a href="#{escape(stem)}">{link[2]}</a>' if stem in chapters else link[2]

    contents = sections = ""
    for stem, (title, html) in chapters.items():
        body = re.sub(r'(?s)<a href="(?!https?:|#)([^"]*)">(.*?)</a>', relink, html)
        contents += f'<li><a href="#{escape(stem)}">{title}</a></li>'
        sections += f'<section id="{escape(stem)}">{body}{UP}</section>'
    alert = f'<p class="failed">Failed: {escape("; ".join(failures))}.</p>' if failures else ""
    # A notebook that gives the verdict has had its say through answers.json.
    others = [each for each in notebooks.values() if not _concludes(study, each)]
    cells = (cell for each in others for cell in each.cells if "opening" in tags(cell))
    raised = "".join(_output(each) for cell in cells for each in cell.get("outputs", []))
    rest = f"""<nav id="contents"><h2>Contents</h2><ol>{contents}</ol>{_what_is_left_out(left_out)}
<label><input type="checkbox" id="code"> Show the code</label></nav>
{sections}"""
    code_style = HtmlFormatter().get_style_defs(".highlight")
    write_page(study, alert + opening(study, raised), rest, code_style)
    return [unescape(re.sub("<.*?>", "", each)) for each in re.findall("<p>(.*?)</p>", raised)]
