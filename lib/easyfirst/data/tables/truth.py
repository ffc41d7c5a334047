"""`data.truth`: an answer from outside the votes. It has no say in the classes or the labels."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from easyfirst.data.tables.answers import Answers
from easyfirst.data.tables.rows import IF_BLANK, TableRows, both_places, clashes
from easyfirst.data.tables.text import each, messages_for, plain_form


def read_truth(rows: TableRows, classes: Collection[str], merged: Mapping[str, str]) -> pd.Series:
    """Each file's class, where its truth is neither blank nor a word for 'cannot tell'."""
    data, answers = rows.data, Answers(rows.data)
    if not data.truth:
        return pd.Series(dtype=object)
    unknown = rows.blank | set(map(plain_form, data.abstain))

    def side(cell: str) -> str:
        texts = [text for text in answers.in_cell(cell) if plain_form(text) not in unknown]
        if data.finding and texts:
            sided = [answers.sided(text) for text in texts]
            texts = [data.finding if data.finding in sided else sided[0]]
        return "|".join(sorted({merged.get(plain_form(t), plain_form(t)) for t in texts}))

    cells = rows.filled(data.truth)
    stated = rows.rows.assign(text=cells, side=each(cells, side)).query("side != ''")
    if data.classes:  # which leaves any other answer's images out
        stated = stated[stated.side.isin(classes)]
    rows.problems += messages_for(
        stated[~stated.side.isin(classes)],
        lambda row: f"the truth '{row.text}' is not one of the classes",
        f"Spell it as the votes are, or add it to `data.rename`. {IF_BLANK}",
        f"Is '{data.truth}' the right column?",
    )
    rows.problems += messages_for(
        clashes(stated, ["file"], "side"),
        lambda row: f"'{row.image}' has the truth '{row.earlier}' and also '{row.side}'",
        "Correct one",
        "Is it given for each reading, and not for the image?",
        both_places,
    )
    known = stated[stated.side.isin(classes)].drop_duplicates("file")
    return known.set_index("file").side.astype(object)


def swapped(truth: pd.Series, label: pd.Series, column: str | None) -> list[str]:
    """What to decide, if the labels agree with the truth far less often than chance would."""
    both = truth.notna() & (label.fillna("") != "")
    truth, label = truth[both], label[both]
    agreed = (truth == label).sum()
    by_chance = (truth.value_counts(normalize=True) * label.value_counts(normalize=True)).sum()
    if agreed >= len(truth) * by_chance - 4 * np.sqrt(len(truth) * by_chance * (1 - by_chance)):
        return []
    return [
        f"The truth in '{column}' equals the label for {agreed:,} of {len(truth):,} images, far"
        " below chance. If its classes are swapped, correct the column. If it is filled in only"
        " where the readers were wrong, fill in the rest."
    ]
