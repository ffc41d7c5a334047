"""The best of several arms, picked without the images that it is then tested on."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from easyfirst.errors import UserError
from easyfirst.evaluation.metrics import auc
from easyfirst.evaluation.predictions import gather, scores_of
from easyfirst.evaluation.results import Results
from easyfirst.files import csv_text, from_text

FILE, COLUMNS = "picks.csv", ["arm", "fold", "picked"]
Picks = Mapping[str, Mapping[int, str]]  # for each best_of(...), the arm that each fold takes


def name_of(arms: Sequence[str]) -> str:
    return f"best_of({'|'.join(arms)})"


def _by_fold(table: pd.DataFrame, arm: str) -> dict[object, float]:
    """The arm's mean test AUC in each fold."""
    folds = {fold: scores_of(rows, arm, "test", 1) for fold, rows in table.groupby("fold")}
    return {
        fold: auc(each.images.target.to_numpy(), np.stack([*each.by_seed.values()])).mean()
        for fold, each in folds.items()
    }


def pick(results: Results, arms: Sequence[str]) -> dict[int, str]:
    """Each fold takes the arm that is best on the other folds. One split picks on validation."""
    if results.folds == 1:
        areas = {
            arm: np.mean([c.validation_auc for c in results.chosen(arm).values()]) for arm in arms
        }
        if np.isnan(list(areas.values())).any():
            raise UserError("`best_of` picks on validation or on other folds. Set either of them.")
        return {1: max(areas, key=areas.__getitem__)}
    table = gather(results, arms, []).query("split == 'test'")
    by_fold = pd.DataFrame({arm: _by_fold(table[table.arm == arm], arm) for arm in arms}).fillna(0)
    return {int(fold): str(by_fold.drop(index=fold).sum().idxmax()) for fold in by_fold.index}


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
