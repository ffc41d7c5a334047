"""The best of several arms, picked without the images that it is then tested on."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from easyfirst.errors import UserError
from easyfirst.evaluation.metrics import decide
from easyfirst.evaluation.results import Results
from easyfirst.files import csv_text, from_text

FILE, COLUMNS = "picks.csv", ["arm", "fold", "picked"]
Picks = Mapping[str, Mapping[int, str]]  # for each best_of(...), the arm that each fold takes


def name_of(arms: Sequence[str]) -> str:
    return f"best_of({'|'.join(arms)})"


def pick(results: Results, arms: Sequence[str], has_truth: bool = False) -> dict[int, str]:
    """Each fold takes the arm that is best on the other folds.

    One split picks on validation. So does each fold under a truth, which nothing chosen may see.
    """
    on_validation = results.folds == 1 or has_truth

    def value(view: Results, arm: str) -> float:
        choices = view.chosen(arm).values()
        if on_validation:
            return float(np.mean([each.on_validation for each in choices]))
        targets = view.cohort(arm).test.target.to_numpy()
        named = ((each.test, decide(each.test, each.threshold)) for each in choices)
        return float(np.mean([results.metric.measure(targets, *each)[0] for each in named]))

    values = pd.DataFrame(
        {arm: {v.fold: value(v, arm) for v in results.by_fold(arm)} for arm in arms}
    )
    if on_validation and values.isna().all(axis=None):
        raise UserError(
            "`best_of` picks on validation, or with no truth on other folds. Set either of them."
        )
    values = values.fillna(0)
    if not on_validation:
        values = values.apply(lambda own: values.drop(index=own.name).sum(), axis=1)
    return {int(str(fold)): str(arm) for fold, arm in values.idxmax(axis=1).items()}


def with_picks(table: pd.DataFrame, picks: Picks) -> pd.DataFrame:
    """The table of predictions, with rows for each best_of(...) as if it were an arm."""
    parts = [
        table[(table.arm == arm) & (table.fold == fold)].assign(arm=name)
        for name, own in picks.items()
        for fold, arm in own.items()
    ]
    return pd.concat([table, *parts], ignore_index=True) if parts else table


def as_csv(picks: Picks) -> str:
    return csv_text(COLUMNS, ((name, *each) for name in picks for each in picks[name].items()))


def load(folder: Path) -> Picks:
    if not (folder / FILE).exists():
        return {}
    rows = pd.read_csv(folder / FILE, dtype={"arm": str, "picked": str}, keep_default_na=False)
    if list(rows) != COLUMNS:
        raise UserError(f"{folder / FILE} should have {','.join(COLUMNS)}.")
    return {
        str(name): dict(zip(own.fold, map(from_text, own.picked), strict=True))
        for name, own in rows.groupby("arm")
    }
