"""Finds a split for each image that has no label, without moving any that has one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from easyfirst.data.splits import linked
from easyfirst.data.tables.text import messages_for
from easyfirst.files import digest
from easyfirst.settings import Data

SIDE = {"validation": "train"}  # both are a model's own, so a table may mark either for a patient


def _luck(purpose: str, names: pd.Series) -> np.ndarray:
    return np.array([int(digest(purpose, name)[:12], 16) / 16**12 for name in names])


class Unlabelled:
    """They come last in `table`. One follows its patient's labelled images, or else its luck."""

    def __init__(
        self, table: pd.DataFrame, twins: Sequence[str], has_votes: pd.Series, data: Data
    ) -> None:
        self._rows, self._data = table[table.label == ""], data
        self._unit = pd.Series(linked(table.patient, twins), table.index)
        self._own = self._unit[self._rows.index]
        self._has_votes = has_votes[self._rows.index]
        self._name = self._rows.group.groupby(self._own).transform("min")

    def _shared(self, values: pd.Series) -> pd.Series:
        """What the labelled images of each one's unit have: NaN for none, and "" for several."""
        by_unit = values.groupby(self._unit[values.index])
        return self._own.map(by_unit.first().astype(object).where(by_unit.nunique() == 1, ""))

    def folds(self, labelled: pd.Series, count: int) -> pd.Series:
        drawn = pd.Series(1 + (_luck("fold", self._name) * count).astype(int), self._rows.index)
        fold = self._shared(labelled).replace("", 0).fillna(drawn).astype(int)
        return fold.mask(self._rows.split == "external", 0)

    def split(
        self, labelled: pd.Series, tested: pd.Series | None, salt: int, problems: list[str]
    ) -> pd.Series:
        """`tested` marks this fold's, under folds. An image with no votes can only be tested on."""
        stated, data = self._rows.split, self._data
        if tested is None:
            is_voted_on = self._has_votes.groupby(self._own).transform("any")
            tested = (_luck("test", self._name) < data.test) | ~is_voted_on
        held = _luck(f"validation {salt}", self._name) < data.validation
        drawn = pd.Series(
            np.where(tested, "test", np.where(held, "validation", "train")), stated.index
        )
        unstated = "unused" if data.split else drawn
        split = self._shared(labelled).fillna(stated.mask(stated == "", unstated))
        is_across = (stated != "") & (stated.replace(SIDE) != split.replace(SIDE))
        is_across |= (split == "external") != (stated == "external")
        is_across |= (split == "") | (
            split.replace(SIDE).groupby(self._own).transform("nunique") > 1
        )
        if data.truth:
            problems += messages_for(
                self._rows[is_across & stated.isin(["test", "external"])],
                lambda row: (
                    f"'{row.image}' is to be tested, and shares its patient or its pixels with"
                    " another split"
                ),
                "Move them all to one split",
            )
        is_idle = ~self._has_votes & ~split.isin(["test", "external"])
        return split.mask(is_across | is_idle, "unused")
