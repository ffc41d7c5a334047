"""Matches values that a user gives for some rows to those rows."""

from typing import Any

import numpy as np
import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.errors import UserError


def _is_default(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def aligned(values: Any, rows: pd.DataFrame, name: str, cohort: Cohort | None = None) -> np.ndarray:
    """A Series or frame goes by its index, and anything else by position.

    So does one that is merely numbered from 0, where those numbers are not the rows' own.
    """
    if not isinstance(values, (pd.Series, pd.DataFrame)) or values.index.equals(rows.index):
        return np.asarray(values)
    index, ways = values.index, [rows.index]
    if _is_default(index) and len(index) == len(rows) and set(index) != set(rows.index):
        return values.to_numpy()
    if cohort is not None:
        # The rows may have been numbered afresh, while the values keep the cohort's numbers.
        table = cohort.rows
        in_cohort = table.index[pd.Index(table.image).get_indexer(rows.image)]
        is_cohorts = (
            index.equals(table.index)
            or index.equals(cohort.table.index)
            or (index.equals(cohort.train.index) and not _is_default(index))
        )
        ways = [in_cohort] if is_cohorts else [rows.index, in_cohort, pd.Index(rows.image)]
    for labels in ways:
        if index.is_unique and labels.isin(index).all():
            return values.loc[labels].to_numpy()
    raise UserError(
        f"the index of its {name} should hold each of the rows' once. Index it like the rows, or"
        " give `.to_numpy()` to match by position"
    )
