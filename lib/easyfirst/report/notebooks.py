"""What a report takes from the executed notebooks: links, and the cells tagged `opening`."""

import os
import re
from collections.abc import Iterator
from html import escape, unescape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import mistune

from easyfirst.analysis.finished import Finished
from easyfirst.files import read_json


def _executed(study: Finished) -> Iterator[tuple[Path, dict[str, Any]]]:
    for name in study.settings.notebooks:
        path = study.folder / "executed" / f"{Path(name).name.removesuffix('.ipynb')}.ipynb"
        if notebook := read_json(path):
            yield path, notebook


def _output(output: dict[str, Any]) -> str:
    data = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
    for kind in ("text/html", "image/svg+xml"):
        if kind in data:
            return f'<div class="raised wide">{data[kind]}</div>'
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            caption = escape(data.get("text/plain", ""))
            return f'<figure><img alt="{caption}" src="data:{kind};base64,{data[kind]}"></figure>'
    if "text/markdown" in data:
        return str(mistune.html(data["text/markdown"]))
    text = data.get("text/plain") or "".join(output.get("text", ""))
    return f"<pre>{escape(text)}</pre>" if text else ""


def raised(study: Finished) -> str:
    return "".join(
        _output(output)
        for path, notebook in _executed(study)
        for cell in notebook["cells"]
        if "opening" in cell["metadata"].get("tags", []) and path.stem not in study.facts.spoken_for
        for output in cell.get("outputs", [])
    )


def raised_sentences(study: Finished) -> list[str]:
    """What those cells said through `page.say`."""
    return [
        unescape(re.sub("<.*?>", "", each)) for each in re.findall("<p>(.*?)</p>", raised(study))
    ]


def links(study: Finished, home: Path) -> str:
    """For a page in `home`. A notebook that did not apply to the study has none."""
    found = [
        f'<a href="{quote(Path(os.path.relpath(path, home)).as_posix())}">{escape(path.stem)}</a>'
        for path, notebook in _executed(study)
        if not notebook["metadata"].get("easyfirst", {}).get("excuse")
    ]
    start = "These notebooks hold the code and every further table and figure, and open in Jupyter"
    return f"<p>{start}: {', '.join(found)}.</p>\n" if found else ""
