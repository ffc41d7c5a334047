"""The report's first page, which stands alone."""

import base64
import re
from collections.abc import Iterable
from html import escape
from typing import Any

from easyfirst.data.summary import headline, who_read
from easyfirst.errors import capital
from easyfirst.report import conclusion, findings, methods
from easyfirst.show.html import as_html, table_html
from easyfirst.show.tables import performance_of
from easyfirst.study import Study

AUC = (
    "<p><small>The AUC, out of 100, is how often a model ranks an image of a class above an image"
    " that is not of it. Chance is 50.</small></p>"
)
TERMS = (
    "Sensitivity is the share of a class that a model finds, and specificity is the share of the"
    " rest that it clears."
)
MEANS = "With several classes, each figure is a mean over them."
INTERVALS = (
    "In brackets is the 95% interval, which covers the luck of training and of which patients were"
    " tested."
)
NO_INTERVALS = "There are too few runs to give an interval."


def paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{as_html(text)}</p>" for text in texts if text)


def _part(heading: str, body: str) -> str:
    return f"<h2>{heading}</h2>{body}" if body else ""


def _answer(parts: dict[str, str]) -> str:
    rest = " ".join(filter(None, [parts.get("figures"), parts.get("reason")]))
    lead = escape(f"{parts['question']} {parts['word']}")
    return f'<p class="answer"><strong>{lead}</strong> {as_html(rest)}</p>'


def _answers(study: Study, answers: list[dict[str, Any]]) -> str:
    """Each comes after what its baseline and method are, unless that has been said."""
    html, told = "", set[str]()
    for answer in answers:
        pair = reversed(answer["rows"][0]["arms"]) if answer["rows"] else []
        abouts = [study.results.first(arm).about for arm in pair if arm in study.results.arms]
        html += paragraphs([" ".join(each for each in abouts if each not in told).strip()])
        html += _answer(answer["parts"])
        told.update(abouts)
    return html


def _figure(study: Study, answers: list[dict[str, Any]]) -> str:
    from easyfirst.show.forest import Line, as_bytes, forest  # seaborn is slow to import

    groups: dict[str, list[Line]] = {}
    for answer in answers:
        is_internal = answer["metric"] == "auc"
        label = (
            "external" if not is_internal else "internal" if len(study.cohort.external) else "test"
        )
        for row in answer["rows"]:
            line = Line(label, row["limits"], row["confidence"], is_internal)
            groups.setdefault(" minus ".join(row["titles"]), []).append(line)
    figure = forest(groups, study.settings.margin, study.cohort.data.simulated)
    content = base64.b64encode(as_bytes(figure, "png")).decode()
    caption = (
        "Each planned difference, with its 95% interval unless another is named. To the right of"
        " zero, the first method did better. A difference inside the shaded margin is too small to"
        " matter."
    )
    image = f'<img alt="The planned differences" src="data:image/png;base64,{content}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _performance(study: Study, arms: list[str]) -> str:
    table = performance_of(study, arms)
    title = study.results.title
    table = table.rename(
        index=lambda arm: capital(title(arm)), level=0 if table.index.nlevels > 1 else None
    )
    table = table.rename_axis(index=["method", "images"][: table.index.nlevels])
    notes = [TERMS]
    if any(len(study.results.cohort(arm).classes) > 2 for arm in arms):
        notes.append(MEANS)
    notes.append(
        INTERVALS if any(cell.low is not None for cell in table.AUC.dropna()) else NO_INTERVALS
    )
    return f'<div class="fitted">{table_html(table)}</div><p><small>{" ".join(notes)}</small></p>'


def opening(study: Study, raised: str = "", with_design: bool = True) -> str:
    """`raised` is HTML that notebooks put on this page, which follows the answers."""
    cohort, saved = study.cohort, conclusion.saved(study)
    answers, incomplete = saved["answers"], saved["gaps"].replace(conclusion.COMPLETE, "")
    first, *rest = re.split(r"(?<=[a-z)]\.) (?=[A-Z])", cohort.data.about, maxsplit=1)
    html = paragraphs([f"{first} There are {headline(cohort)} {who_read(cohort)}".strip()])
    arms = conclusion.named_arms(study, answers)
    if answers:
        html += _answers(study, answers) + AUC
    elif arms := conclusion.listed_arms(study):
        html += f'<p class="answer">{escape(findings.own_figures(study, arms[0]))}</p>{AUC}'
    if any(row["limits"][0] is not None for each in answers for row in each["rows"]):
        html += _figure(study, answers)
    html += raised + _part("How well each method did", _performance(study, arms) if arms else "")
    cures = [
        f"{each['parts']['question']} {cure}" if len(answers) > 1 else cure
        for each in answers
        if (cure := each["parts"].get("cure"))
    ]
    html += _part("What would settle it", paragraphs(cures))
    html += _part("Caveats", paragraphs([*saved["notes"], incomplete]))
    html += _part("The authors' note", paragraphs([study.settings.note]))
    design = methods.design(study) if with_design else []  # a short page has it in its methods
    if design and study.settings.folds > 1:
        design.append("Below, whatever describes a single training set is of the first fold.")
    return html + _part("More on the data", paragraphs([*rest, " ".join(design)]))
