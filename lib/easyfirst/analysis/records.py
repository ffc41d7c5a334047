"""Writes what `easyfirst compare` needs, and verdict.csv. The verdict and the conditions each
bring their own rows, and leave the other's as they are."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from easyfirst.analysis import comparisons, performance, picks
from easyfirst.analysis.comparisons import Planned, Row
from easyfirst.evaluation import predictions
from easyfirst.files import csv_text, write
from easyfirst.settings.studyfile import settings_text
from easyfirst.study import Study

BY_HAND = "# The settings of the verdict in this folder, for `easyfirst compare`.\n"


def save_predictions(study: Study) -> None:
    results = study.results
    predictions.save(predictions.gather(results, results.arms, study.cohort.classes), study.outputs)
    performance.save(study)


def save(
    study: Study,
    plans: Sequence[Planned],
    rows: Sequence[Row],
    picked: picks.Picks | None = None,
    of_conditions: bool = False,
) -> None:
    folder = study.outputs
    save_predictions(study)
    exact = (plan._replace(confidence=str(plan.confidence)) for plan in plans)  # type: ignore[arg-type]
    texts = {
        "comparisons.csv": csv_text(Planned._fields, exact),
        "verdict.csv": comparisons.verdict_csv(plans, rows),
    }
    with study.store.lock("records"):
        earlier = {name: read_rows(folder / name)[1:] for name in texts}
        is_whole = len(earlier["comparisons.csv"]) == len(earlier["verdict.csv"])
        roles = (
            [row[Planned._fields.index("role")] for row in earlier["comparisons.csv"]]
            if is_whole
            else []
        )
        for name, text in texts.items():
            header, *new = csv.reader(io.StringIO(text))
            pairs = zip(earlier[name], roles, strict=False)
            kept = [row for row, role in pairs if (role == "condition") != of_conditions]
            kept = [row + [""] * (len(header) - len(row)) for row in kept]  # an earlier release's
            write(
                folder / name, csv_text(header, [*kept, *new] if of_conditions else [*new, *kept])
            )
    if picked:
        cells = [(name, *each) for name, own in picked.items() for each in own.items()]
        write(folder / picks.FILE, csv_text(picks.COLUMNS, cells))
    elif not of_conditions:
        (folder / picks.FILE).unlink(missing_ok=True)
    # A sweep writes the settings itself, and a file of that name may be the user's study file.
    file = folder / "settings.yaml"
    if not file.exists() or file.read_bytes().startswith(BY_HAND.encode()):
        write(file, BY_HAND + settings_text(study.settings, folder))


def read_rows(path: Path) -> list[list[str]]:
    return list(csv.reader(io.StringIO(path.read_text("utf-8")))) if path.exists() else []
