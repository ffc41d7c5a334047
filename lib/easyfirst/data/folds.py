"""Deals whole patients into folds with even classes.

It is not scikit-learn's StratifiedGroupKFold, which can leave a fold without a class, and has
given different folds on different machines.
"""

import numpy as np
import pandas as pd

from easyfirst.data.splits import with_validation
from easyfirst.errors import UserError
from easyfirst.files import digest
from easyfirst.settings import Data


def deal(table: pd.DataFrame, units: pd.Series, count: int) -> pd.Series:
    """Each image's fold, from 1. Large units go first, each where its classes are scarcest."""
    images = table.groupby([units, table.subtype]).size().unstack(fill_value=0)
    holds = table.groupby([units, table.label]).size().unstack(fill_value=0).to_numpy() > 0
    shares, rarity = (images / images.sum()).to_numpy(), 1 / holds.sum(axis=0)
    turn = np.lexsort([[digest("fold", unit) for unit in images.index], -shares.max(axis=1)])
    filled, lacks = np.zeros((count, shares.shape[1])), np.ones((count, holds.shape[1]), bool)
    sizes, fold = np.zeros(count), np.empty(len(images), int)
    for unit in turn:
        # Rounded, so that the last digits of a sum, which differ by processor, break no tie.
        crowding = (filled @ shares[unit]).round(14)
        need = ((lacks & holds[unit]) @ rarity).round(14)
        fold[unit] = at = np.lexsort([sizes, crowding, -need])[0]
        filled[at] += shares[unit]
        lacks[at] &= ~holds[unit]
        sizes[at] += 1
    return units.map(pd.Series(fold + 1, images.index))


def _splits(
    table: pd.DataFrame, units: pd.Series, data: Data, fold: pd.Series, count: int
) -> list[pd.Series]:
    splits = []
    for number in range(1, count + 1):
        split = (fold == number).map({True: "test", False: "train"})
        # Its own salt, or the same patients would validate in every fold and never be trained on.
        splits.append(with_validation(split, units, table, data.validation, f"validation {number}"))
    return splits


def _lack(table: pd.DataFrame, splits: list[pd.Series], data: Data) -> str:
    classes = set(table.label)
    for number, split in enumerate(splits, 1):
        for part, name in {"test": "test", "train": "training"}.items():
            if absent := sorted(classes - set(table.label[split == part])):
                return f"fold {number} would have no {name} image of '{absent[0]}'"
        if data.validation and table.label[split == "validation"].nunique() < min(2, len(classes)):
            return f"fold {number} would have under two classes to validate on"
    return ""


def make_folds(
    table: pd.DataFrame, units: pd.Series, data: Data, count: int
) -> tuple[pd.Series, list[pd.Series]]:
    """Each image's fold, and each fold's split."""

    def attempt(folds: int) -> tuple[pd.Series, list[pd.Series]]:
        fold = deal(table, units, folds)
        return fold, _splits(table, units, data, fold, folds)

    fold, splits = attempt(count)
    if not (lack := _lack(table, splits, data)):
        return fold, splits
    spread = units.groupby(table.label).nunique()
    fewer = range(min(count - 1, spread.min()), 1, -1)
    works = next((folds for folds in fewer if not _lack(table, attempt(folds)[1], data)), None)
    cure = (
        f"The largest that works is `folds: {works}`"
        if works
        else "No smaller number works either: add patients"
    )
    raise UserError(
        f"With `folds: {count}`, {lack}. The class '{spread.idxmin()}' is in {spread.min()} groups."
        f" {cure}."
    )
