"""What the report says of training under poorer conditions."""

from collections.abc import Iterator
from statistics import mode
from typing import NamedTuple

import pandas as pd

from easyfirst.analysis import condition_results
from easyfirst.analysis.comparisons import HELPS, Row
from easyfirst.analysis.condition_results import KEYS, STUDY, arm_name
from easyfirst.analysis.estimates import Estimate, in_points, in_words, percent
from easyfirst.analysis.finished import Finished
from easyfirst.errors import capital, in_a_sentence
from easyfirst.report import findings, wording
from easyfirst.report.markup import Exhibits, joined, paragraphs
from easyfirst.settings import Condition

PLANTED = (
    "Planted labels were made wrong on purpose, and given the lowest agreement. They test whether a"
    " gain can be found, and say nothing about real labels."
)


class Cell(NamedTuple):
    """A row of conditions.csv."""

    condition: Condition
    readings: float
    is_a_cost: bool  # it sets plain training against the full study's
    pair: tuple[str, str]


def _cells(study: Finished) -> Iterator[Cell]:
    for _, row in study.file(condition_results.FILE).iterrows():
        condition = Condition.model_validate(row[KEYS].dropna().to_dict())
        against = "vanilla" if row.against == STUDY else arm_name(row.against, condition)
        pair = arm_name(row.arm, condition), against
        yield Cell(condition, row.readings, row.against == STUDY, pair)


def trade(study: Finished) -> tuple[str, str] | None:
    """The answer on more images against more readers, and its figures, if two conditions ask."""
    plain = {cell.pair[0]: cell for cell in _cells(study) if cell.is_a_cost}
    plans = [plan for plan in study.with_role("condition") if set(plan[:2]) <= set(plain)]
    if not plans:
        return None
    (row,), _ = study.judge(plans[:1])
    lead, rest = findings.trade_in_words(row, plain[row.arm][:2], plain[row.against][:2])
    if (older := study.facts.older_rules.get("trade")) and study.settings.folds > 1:
        (today,), _ = study.judge([plans[0]._replace(confidence=0.95)])
        rest += f" {older} {in_words(today.comparison)}." * (plans[0].confidence > 0.95)
    return lead, rest


def _title(study: Finished, arm: str, condition: Condition) -> str:
    words = condition.in_words
    return study.title(arm).removesuffix(f", with {words}").removesuffix(f" [{words}]")


def _gains(study: Finished, found: list[tuple[Cell, Row]]) -> str:
    methods = [
        (cell, row) for cell, row in found if row.against == arm_name("vanilla", cell.condition)
    ]
    helped: dict[str, list[str]] = {}
    for cell, row in (each for each in methods if each[1].verdict == HELPS):
        own = helped.setdefault(cell.condition.in_words, [])
        own.append(_title(study, row.arm, cell.condition))
    said = [
        f"With {words}, {in_a_sentence(arms)} beat plain training."
        for words, arms in helped.items()
    ]
    if methods:
        said.append(f"No {'other ' * bool(helped)}gain over plain training was clear.")
    return joined(said)


def in_conditions(study: Finished, exhibits: Exhibits) -> str:
    plans = {plan[:2]: plan for plan in study.with_role("condition")}
    cells = [cell for cell in _cells(study) if cell.pair in plans]
    rows, _ = study.judge([plans[cell.pair] for cell in cells])
    # A condition that changes nothing has the full study's own models.
    said_before = {(0, 0, 0), *(row.comparison.limits for q in study.questions for row in q.rows)}
    pairs = zip(cells, rows, strict=True)
    found = [each for each in pairs if each[1].comparison.limits not in said_before]
    if not found:
        return ""
    level = mode(row.comparison.confidence for _, row in found)
    counts_readings, lines = any(cell.condition.readers for cell in cells), []
    for (condition, readings, is_a_cost, _), (arm, against, gap, verdict) in found:
        cost = f" ({readings:,.0f} readings)" if counts_readings else ""
        rival = "that of the full study" if is_a_cost else _title(study, against, condition)
        lines.append(
            [
                f"With {condition.in_words}{cost}",
                capital(f"{_title(study, arm, condition)} minus {rival}"),
                Estimate.of(100 * (gap.baseline + gap.difference), 1),
                in_points(gap, level),
                verdict,
            ]
        )
    columns = [
        "condition",
        "comparison",
        f"{study.metric.words} of the first",
        f"difference in {study.metric.words}",
        "verdict",
    ]
    caption = (
        f"The comparisons within each condition, with its {percent(level)} interval unless another"
        " is named. The full study has nothing made poorer."
    )
    said = [
        "Training was repeated in the conditions below, with the test images unchanged.",
        "" if study.questions else wording.rule(study.settings.margin, with_controls=False),
        "A reading is one reader's vote on one training image." if counts_readings else "",
        PLANTED if any(cell.condition.wrong_labels for cell in cells) else "",
    ]
    known = {study.arm(arm).about for arm in study.arms if not study.arm(arm).condition}
    abouts = (study.arm(arm).about for cell in cells for arm in cell.pair)
    said += [each for each in abouts if each not in known]
    table = pd.DataFrame(lines, columns=columns).set_index(columns[:2])
    return paragraphs(joined(said), _gains(study, found)) + exhibits.table(table, caption)
