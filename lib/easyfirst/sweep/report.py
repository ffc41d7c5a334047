"""Joins the executed notebooks into one HTML page that needs no network."""

import re
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import mistune
import nbformat
from jinja2 import pass_context
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from easyfirst.files import write

_markdown = mistune.create_markdown(escape=False, plugins=["table", "math"])
# Browsers draw MathML themselves, where MathJax would have to be fetched.
_renderer: Any = _markdown.renderer
_renderer.register("inline_math", lambda _, text: convert(text))
_renderer.register("block_math", lambda _, text: convert(text, display="block"))


class _Exporter(HTMLExporter):
    @pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        return str(_markdown(source))


@cache
def exporter() -> HTMLExporter:
    made = _Exporter(template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True)
    made.from_notebook_node(nbformat.v4.new_notebook())  # compiles its templates
    return made


def write_report(name: str, notebooks: list[Path], failures: list[str], destination: Path) -> None:
    stems = [path.stem for path in notebooks]

    def relink(link: re.Match[str]) -> str:
        stem = link[1].removesuffix(".ipynb")
        return f'<a href="#{escape(stem)}">{link[2]}</a>' if stem in stems else link[2]

    sections = []
    for path in notebooks:
        body = exporter().from_notebook_node(nbformat.read(path, as_version=4))[0]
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
