"""report.html and methods.md, from a finished study. The page needs no network."""

from html import escape
from pathlib import Path

from easyfirst.analysis.finished import Finished
from easyfirst.errors import UserError
from easyfirst.evaluation import predictions
from easyfirst.files import escape_markdown
from easyfirst.report import methods, notebooks, opening, results
from easyfirst.report.conditions import in_conditions
from easyfirst.report.markup import Exhibits, paragraphs, section
from easyfirst.report.references import cited_in
from easyfirst.store import outputs

PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>{style}</style></head>
<body><main><header><h1>{title}</h1>
<p class="name">A report on the study {name}</p>
{opening}</header>
{rest}</main></body></html>
"""


def _page(study: Finished, home: Path) -> str:
    exhibits = Exhibits(study.facts.data.simulated)
    parts = {
        "The planned comparisons": results.planned(study, exhibits),
        "Performance": results.performance(study, exhibits),
        "Comparisons that were not planned": results.unplanned(study, exhibits),
        "What would settle it": results.cures(study),
        "Under poorer conditions": in_conditions(study, exhibits),
        "Methods": paragraphs(*methods.paragraphs(study, stands_alone=False)),
        "The long record": notebooks.links(study, home),
    }
    rest = "".join(section(heading, body) for heading, body in parts.items())
    first = opening.opening(study, rest)
    works = "".join(f"<li>{escape(work)}</li>" for work in cited_in(first + rest))
    return PAGE.format(
        title=escape(opening.title(study)),
        name=f"<i>{escape(study.settings.name)}</i>",
        style=Path(__file__).with_name("report.css").read_text("utf-8"),
        opening=first,
        rest=rest + section("References", works and f'<ul class="works">{works}</ul>\n'),
    )


def _methods(study: Finished) -> str:
    text = "\n\n".join(methods.paragraphs(study))
    parts = {
        "# Methods": text,
        "## The authors' note": study.settings.note,
        "## References": "\n\n".join(cited_in(text)),
    }
    return "\n".join(f"{head}\n\n{escape_markdown(own)}\n" for head, own in parts.items() if own)


def report_files(study: Finished, home: Path) -> dict[str, str]:
    """By name. They are to be written in `home`."""
    return {"report.html": _page(study, home), "methods.md": _methods(study)}


def write_again(study: Finished, out: Path) -> Path:
    if (out / predictions.FILE).exists() and out.resolve() != study.folder.resolve():
        raise UserError(f"{out} holds another study's results. Choose another --out.")
    outputs.add(out, report_files(study, out))
    return out / "report.html"
