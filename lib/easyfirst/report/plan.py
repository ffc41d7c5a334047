"""`easyfirst plan`: what would settle each planned question, from a folder's predictions."""

from pathlib import Path

import pandas as pd

from easyfirst.analysis import estimates, planning
from easyfirst.analysis.comparisons import Row, by_question, outlasts
from easyfirst.analysis.finished import Finished
from easyfirst.analysis.planning import Forecast
from easyfirst.errors import UserError, notice
from easyfirst.files import csv_text
from easyfirst.report import wording
from easyfirst.report.settling import SETTLED, points

COLUMNS = ["arm", "against", "seeds", "groups", "half_width", "cautious_half_width"]
AT_CHANCE = "Some pair of arms is not clearly above chance. Mend that before adding seeds."
LIMITS = (
    "No number of seeds removes the patients' share of a variance, or brings an interval below its"
    " floor. A group is a patient or a slide. These are forecasts from this study's own spread, and"
    " a single one can be out by a factor of two in width. They cannot foresee what a larger"
    " training set would do."
)


def _summary(row: Row, forecast: Forecast) -> dict[str, str]:
    return {
        "comparison": f"{row.arm} minus {row.against}",
        f"{row.comparison.metric.words} points (95%)": estimates.in_points(row.comparison).text,
        "patients' share": f"{forecast.patients_share:.0%}",
        "floor": f"±{points(forecast.floor)}",
    }


def plan(folder: Path, as_csv: bool) -> str:
    study = Finished.read(folder)
    settings, plans = study.settings, study.with_role("baseline", "control")
    if not (plans := [each for each in plans if each.split == "test"]):
        raise UserError(f"{folder} has no planned question to settle. List one in `questions`.")
    rows, blind = study.judge(plans)
    forecasts = [(row, found) for row in rows if (found := Forecast.of(row.comparison))]
    lacking = [
        f"For {row.arm} minus {row.against} there is nothing to plan from: {row.comparison.note}."
        f" {wording.what_would_narrow(row.comparison)}"
        for row in rows
        if row.comparison.note
    ]
    if not forecasts:
        raise UserError(lacking[0])
    lacking += [AT_CHANCE] if any(blind) else []
    if as_csv:
        for sentence in lacking:
            notice(sentence)
        cells = ([*row[:2], *each] for row, own in forecasts for each in planning.grid(own))
        return csv_text(COLUMNS, cells)
    said, title = [], study.title
    for at in by_question(plans):
        first, is_longer = rows[at.start], outlasts(plans[at])
        cure = wording.cure(rows[at], settings.margin, blind[at.start], title, is_longer)
        if cure and is_longer:
            cure = f"{wording.more_steps(plans[at], title)} {cure}"
        said.append(
            f"Does {title(first.arm)} help, against {title(first.against)}?"
            f" {first.verdict.capitalize()}. {cure or SETTLED}"
        )
    summary = pd.DataFrame([_summary(*each) for each in forecasts]).to_string(index=False)
    return "\n\n".join([*said, *lacking, summary, LIMITS]) + "\n"
