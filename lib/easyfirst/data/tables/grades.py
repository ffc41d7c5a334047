"""`data.ordered`: classes that are grades, of which an image's label is its median vote."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from easyfirst.data.tables.rows import LIKELY_BLANKS
from easyfirst.data.tables.text import natural, number, plain_form
from easyfirst.errors import UserError, listing, quoted
from easyfirst.settings import Data


def undecided_order(votes: Collection[str], data: Data) -> list[str]:
    """What to decide, if these answers are numbers that may or may not be grades."""
    values = [number(answer) for answer in votes if answer not in LIKELY_BLANKS]
    if data.ordered is not None or data.normal or len(values) < 3 or None in values:
        return []
    return [
        f"The votes are {len(values)} numbers. If they are grades, add `ordered: true` under"
        " `data`, and an image's label is its median vote. If they only name classes, add `ordered:"
        " false`."
    ]


def in_order(answers: Collection[str], spelling: dict[str, str], data: Data) -> list[str]:
    """From the lowest. A listed grade that no image has still keeps its neighbours apart."""
    if isinstance(data.ordered, list):
        grades = list(map(plain_form, data.ordered))
        if others := [spelling[each] for each in sorted(set(answers) - set(grades), key=natural)]:
            raise UserError(
                f"`data.ordered` lacks {quoted(others)}. List each grade there, a word for 'cannot"
                " tell' in `data.abstain`, and a blank in `data.missing`."
            )
        listed = [value for value in map(number, grades) if value is not None]
        if listed not in (sorted(listed), sorted(listed, reverse=True)):
            raise UserError(f"`data.ordered` has its numbers out of order: {listing(grades)}.")
        return grades
    if None not in (values := {answer: number(answer) for answer in answers}).values():
        return sorted(answers, key=lambda answer: values[answer] or 0)
    if len({re.sub(r"\d+", "0", answer) for answer in answers}) > 1:
        named = quoted([spelling[each] for each in sorted(answers, key=natural)])
        raise UserError(
            f"The answers {named} have no natural order. List them in yours, as in `ordered:"
            " [LOWEST, NEXT, HIGHEST]`. One that means a blank belongs in `data.missing`."
        )
    return sorted(answers, key=natural)


def medians(votes: pd.DataFrame, grades: list[str]) -> pd.Series:
    """For each `file` that has any. A half goes toward the mean of all its votes, and then down."""
    tally = votes.groupby(["file", "side"])["count"].sum().unstack(fill_value=0)
    counts = tally.reindex(columns=grades, fill_value=0).to_numpy(int)
    cast, so_far = counts.sum(axis=1), counts.cumsum(axis=1)
    lower, upper = ((so_far <= at[:, None]).sum(axis=1) for at in ((cast - 1) // 2, cast // 2))
    is_higher = 2 * counts @ np.arange(len(grades)) > (lower + upper) * cast
    return pd.Series(
        np.array(grades, object)[(lower + upper + is_higher) // 2], tally.index, object
    )
