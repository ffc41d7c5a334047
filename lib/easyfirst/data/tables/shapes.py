"""Shapes of table that the keys cannot express. The docs have lines that mend each."""

import re

import pandas as pd

from easyfirst.data.tables.names import Names
from easyfirst.data.tables.text import each, natural, number, plain_form
from easyfirst.errors import counted, lines_for, listing

CHECKBOX = re.compile(r"___|\(choice=")
STATUS = re.compile(r"(?i).*_complete|complete\?(\.\d+)?")
FEW_GRADES = 5  # more numbers than this are classes only if they count up


def images_across(header: list[str], source: Names) -> list[str]:
    named = [name for name in header if source.candidates(name)]
    if len(named) < 3 or 2 * len(named) < len(header):
        return []
    return [
        f"The table's columns are named like the images ({listing(named, 3)}), so it seems to have"
        f" a row for each reader. {lines_for('A row for each reader')}."
    ]


def scores(answers: pd.DataFrame, ignored: set[str]) -> list[str]:
    """`answers` has each vote's or label's `file` and `answer`."""
    answers = answers[~answers.answer.isin(ignored)]
    texts = sorted(set(answers.answer), key=natural)
    values = pd.Series([number(text.removesuffix("%")) for text in texts], dtype=float)
    if len(values) < 3 or values.isna().any():
        return []
    is_spread = values.max() <= 100 and values.max() - values.min() >= 2 * len(values)
    by_image = answers.groupby("file").answer.agg(["nunique", "size"]).query("size > 1")
    never_agree = len(values) > 20 and (by_image["nunique"] == by_image["size"]).mean() > 0.5
    is_many = len(values) > FEW_GRADES and (is_spread or (values % 1).any())
    are_shares = values.between(0, 1).all() and (values % 0.5).any()
    if not (is_many or never_agree or are_shares or values.max() == 100):
        return []
    return [
        f"The answers look like scores, and not classes: {len(values)} numbers from"
        f" {values.min():g} to {values.max():g}. {lines_for('Scores in place of classes')}. If they"
        " are classes, list them in `data.classes`."
    ]


def unopened_forms(cells: pd.DataFrame, columns: list[str]) -> list[str]:
    """REDCap writes 0 in each box of a form that nobody opened. Its status follows its fields."""
    count, boxes = 0, list[str]()
    for name in map(str, cells):
        if CHECKBOX.search(name):
            boxes.append(name)
        elif STATUS.fullmatch(name):
            plain = cells[[*boxes, name]].apply(lambda column: each(column, plain_form))
            is_open = ~plain[name].isin(["0", "", "incomplete"])
            is_untouched = plain[boxes].isin(["0", "unchecked"]).all(axis=1) & ~is_open
            # Where no form was ever marked complete, its status says nothing.
            count += is_untouched.sum() * len({*boxes} & {*columns}) if is_open.any() else 0
            boxes = []
    if not count:
        return []
    return [
        f"{counted(int(count), 'vote')} would come from a form that is incomplete and has no box"
        " ticked, which is what REDCap writes for a form that nobody opened."
        f" {lines_for('Forms that nobody opened')}. If those were read, mark them complete."
    ]
