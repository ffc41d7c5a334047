"""Reads one table of predictions, from a file or a frame."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from easyfirst.data.frames import checked_frame
from easyfirst.data.tables.formats import cell_text
from easyfirst.data.tables.sheet import Sheet, matches, read_file
from easyfirst.data.tables.text import each, messages_for, number, plain_form, tidy
from easyfirst.errors import UserError, listing, quoted
from easyfirst.files import from_text
from easyfirst.judging.scores import as_probabilities, refuse_mixed
from easyfirst.settings import Data

KEYS = ("image", "arm", "seed", "fold", "prediction", "label")
TIMES_THE_LIMITS = 5  # of a label table, since every model has a row for every image
NONE = -1  # as `named`, where a model names no class


class Part(NamedTuple):
    """One arm's rows of one table."""

    arm: str
    rows: (
        pd.DataFrame
    )  # `source`, `row`; `image`, `seed` and `fold` as text; the classes `named`, `stated`
    probabilities: np.ndarray
    kind: str  # what its scores were taken for


def from_file(path: Path, name: str) -> Sheet:
    if not path.is_file():
        raise UserError(f"There is no file of predictions {path}.")
    problems, data = list[str](), Data.model_construct(encoding="")
    sheet = read_file(path, name, data, ["image"], [], problems, TIMES_THE_LIMITS)
    if problems:
        raise UserError(*problems)
    return sheet


def from_frame(frame: Any, name: str) -> Sheet:
    cells = checked_frame(frame, "predictions", TIMES_THE_LIMITS)
    return Sheet(cells, pd.DataFrame({"source": name, "row": cells.index}))


def _column(sheet: Sheet, *names: str) -> str | None:
    """The first of these that the table has."""
    header = list(sheet.cells)
    for name in names:
        found = matches(name, header) or [n for n in header if plain_form(n) == plain_form(name)]
        if found[1:]:
            raise UserError(f"{sheet.places.source.iloc[0]}: two columns match '{name}'.")
        if found:
            return found[0]
    return None


def _score_columns(sheet: Sheet, classes: list[str]) -> dict[int, str]:
    """By the class's place."""
    source, header = sheet.places.source.iloc[0], list(sheet.cells)
    found: dict[int, str] = {}
    for k, name in enumerate(classes):
        names = [f"p_{name}", f"p_{name}.0", *[name] * (plain_form(name) not in KEYS)]
        names += ["score"] * (len(classes) == 2 and k == 1)
        if (own := list(dict.fromkeys(filter(None, (_column(sheet, n) for n in names)))))[1:]:
            raise UserError(f"{source}: {quoted(own)} could each be the score. Keep one of them.")
        found |= {k: own[0]} if own else {}
    if strange := [n for n in header if n.lower().startswith("p_") and n not in found.values()]:
        raise UserError(
            f"{source} has {quoted(strange)}, and the classes are {quoted(classes)}. Rename it."
        )
    if len(found) < (1 if len(classes) == 2 else len(classes)):
        wanted = f"one for '{classes[1]}', named so, or 'p_{classes[1]}' or 'score'"
        lacking = [name for k, name in enumerate(classes) if k not in found]
        wanted = wanted if len(classes) == 2 else f"one for {quoted(lacking)}, as CLASS or p_CLASS"
        raise UserError(
            f"{source} lacks a column of scores. Add {wanted}. Its columns are:"
            f" {listing(header, 20)}."
        )
    return found


def _numbers(cells: pd.Series) -> np.ndarray:
    try:
        return cells.to_numpy(float)
    except (ValueError, TypeError):
        return each(cells, lambda cell: number(cell_text(cell).replace(",", "."))).to_numpy(float)


def _texts(sheet: Sheet, key: str, change: Callable[[str], str] = str) -> pd.Categorical:
    """Blank, where the table has no such column."""
    if (column := _column(sheet, key)) is None:
        return pd.Categorical.from_codes(np.zeros(len(sheet.cells), int), pd.Index([""]))
    codes, cells = pd.factorize(sheet.cells[column], use_na_sentinel=False)
    same, texts = pd.factorize(pd.Index([change(from_text(tidy(cell_text(c)))) for c in cells]))
    return pd.Categorical.from_codes(same[codes], texts)


def _faults(rows: pd.DataFrame, scores: np.ndarray, sheet: Sheet) -> Iterator[str]:
    yield from messages_for(
        rows[~np.isfinite(scores).all(axis=1)],
        lambda row: f"a score of '{row.image}' is blank, NaN, infinite or not a number",
        "Give a plain number, or leave the image out of every arm",
    )
    for key in ("image", "arm", "seed"):
        if key == "image" or (_column(sheet, key) and len(rows[key].cat.categories) > 1):
            blank = rows[rows[key] == ""].assign(key=key)
            yield from messages_for(blank, lambda row: f"the {row.key} is blank", "Fill it in")


def _places(texts: pd.Series, classes: list[str]) -> np.ndarray:
    """`NONE` for a text that is no class."""
    return pd.Index(map(plain_form, classes)).get_indexer(texts.cat.categories)[texts.cat.codes]


def _named(rows: pd.DataFrame, classes: list[str]) -> np.ndarray | None:
    """The classes in the column `prediction`, unless it is blank throughout."""
    if (rows.prediction == "").all():
        return None
    named = _places(rows.prediction, classes)
    if problems := messages_for(
        rows[named == NONE],
        lambda row: f"the prediction '{row.prediction}' is not a class",
        f"Give one of {quoted(classes)}, or remove the column",
    ):
        raise UserError(*problems)
    return named


def parts_of(sheet: Sheet, arm: str, classes: list[str]) -> Iterator[Part]:
    """`arm` is for a table that names none."""
    if _column(sheet, "image") is None:
        source, header = sheet.places.source.iloc[0], listing(list(sheet.cells), 20)
        raise UserError(f"{source} has no column 'image'. Its columns are: {header}.")
    columns = _score_columns(sheet, classes)
    scores = np.stack([_numbers(sheet.cells[name]) for name in columns.values()], axis=1)
    rows = sheet.places.assign(
        **{key: _texts(sheet, key) for key in KEYS[:2]},
        **{key: _texts(sheet, key, plain_form) for key in KEYS[2:]},
    )
    if problems := list(_faults(rows, scores, sheet)):
        raise UserError(*problems)
    for name in rows.arm.unique():
        own = rows[is_own := (rows.arm == name).to_numpy()]
        where = f"{own.source.iloc[0]}{f', the arm {name!r}' if name else ''}"
        refuse_mixed(scores[is_own], own.seed.cat.codes.to_numpy(), where)
        probabilities, kind, has_a_cut = as_probabilities(scores[is_own], list(columns), where)
        if (named := _named(own, classes)) is None:
            named = probabilities.argmax(axis=1) if has_a_cut else np.full(len(own), NONE)
        kept = own[["source", "row", "image", "seed", "fold"]].assign(
            named=named, stated=_places(own.label, classes)
        )
        yield Part(name or arm, kept, probabilities, kind)
