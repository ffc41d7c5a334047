"""A table's pixels, or what to do about each name that leads to no readable file."""

import re
from dataclasses import replace

import pandas as pd

from easyfirst.data.images.decode import Preparation
from easyfirst.data.images.limits import NO_WINDOW
from easyfirst.data.images.pixels import (
    Pixels,
    prepare,
)
from easyfirst.data.images.source import ImageSource
from easyfirst.data.tables.names import ANYTHING, without_extension
from easyfirst.data.tables.rows import TableRows
from easyfirst.data.tables.sheet import columns_in
from easyfirst.data.tables.text import each, messages_for
from easyfirst.errors import listing


def _unmatched(lost: pd.DataFrame, total: int, rows: TableRows, source: ImageSource) -> list[str]:
    lost = lost.assign(image=lost.image.str.replace(ANYTHING, "*")).sort_values(["source", "row"])
    is_several = each(lost.file, lambda file: bool(rows.candidates[file])).astype(bool)
    absent = lost[~is_several]
    problems = messages_for(
        lost[is_several],
        lambda row: f"'{row.image}' could be {listing(rows.candidates[row.file])}",
        "Give more of its path, or remove the extra file",
        'A template can join columns, as in image: "{patient}/{image}".',
    )
    if 2 * len(absent) <= total:
        return problems + messages_for(
            absent,
            lambda row: f"'{row.image}' is not found in {source.root}",
            "Add the file or delete the row",
            "If the table covers more than these images, pick its rows with `data.only`.",
        )
    name, file, cure = absent.image.iloc[0], next(iter(source.files), ""), ""
    stem = without_extension(name.rpartition("/")[2]).casefold()
    if file := next(
        (own for own in source.files if stem in own.rpartition("/")[2].casefold()), file
    ):
        before, found, after = without_extension(file.rpartition("/")[2]).casefold().partition(stem)
        field = "{" + columns_in(rows.data.image)[0] + "}"
        guess = (
            f"{before and '*' + before[-1]}{field}{after and after[0] + '*'}"
            if found
            else field + "_*"
        )
        if found and set(before) == {"0"} and not after:
            guess = f"{field[:-1]}:0{len(before + stem)}}}"
        cure = f' A template can build the name from columns, as in image: "{guess}".'
    holds = f"holds files such as '{file}'" if file else "is empty"
    return [
        *problems,
        f"{len(absent):,} of the {total:,} names in {rows.title} match no file. For '{name}' we"
        f" expected {source.root / name.lstrip('/')}, and {source.root.name} {holds}. Check"
        f" `data.images` and `data.image`, or pick rows with `data.only`.{cure}",
    ]


def load_pixels(
    table: pd.DataFrame,
    rows: TableRows,
    source: ImageSource,
    size: int,
    like: Preparation | None = None,
) -> Pixels | None:
    lost = table.file.str.startswith("/")
    rows.problems += _unmatched(table[lost], len(table), rows, source)
    files, internal = (
        table.file[~lost].tolist(),
        int(((table.split != "external") & (table.label != ""))[~lost].sum()),
    )
    asked = (rows.data, size, internal or None, like, not rows.as_stored)
    pixels = prepare(source, files, *asked) if files else {}
    if isinstance(pixels, Pixels):
        found = dict(zip(files, pixels.hashes, strict=True))
        return replace(pixels, hashes=[found.get(file, file) for file in table.file])
    broken = (
        table.assign(why=table.file.map(pixels)).dropna(subset="why").sort_values(["source", "row"])
    )
    if len(unwindowed := broken[broken.why == NO_WINDOW]):
        rows.problems.append(
            f"{len(unwindowed):,} CT images, such as '{unwindowed.file.iloc[0]}', have no window of"
            " their own, and their whole range would hide a faint lesion. Set `data.window` in"
            " Hounsfield units, by adding under `data`: `window: [-160, 240]` for soft tissue, or"
            " `window: [-1350, 150]` for the lungs."
        )
    broken = broken[broken.why != NO_WINDOW]
    # Decoders put counts of bytes in their reasons, which do not make another fault.
    for _, own in broken.groupby(
        each(broken.why, lambda why: re.sub(r"\d+", "", why)[:40]), sort=False
    ):
        rows.problems += messages_for(
            own,
            lambda row: f"'{row.file}' cannot be read: {row.why.rstrip('.')}",
            "Else replace the file or delete the row"
            if "pip install" in own.why.iloc[0]
            else "Replace the file or delete the row",
            ""
            if "pip install" in own.why.iloc[0]
            else "Was a copy or a download cut short, or are they all of this kind?",
        )
    return None
