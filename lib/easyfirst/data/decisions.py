"""What the data leaves open, where a guess could give a wrong result. Each says the line to add."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from easyfirst.data.images.pixels import FEW_GREY_LEVELS, Pixels, faint, fitted_to
from easyfirst.data.tables.labels import Labels
from easyfirst.data.tables.names import without_extension
from easyfirst.data.tables.rows import TableRows
from easyfirst.data.tables.sheet import FIELD, matches, table_files
from easyfirst.data.tables.text import SPLITS
from easyfirst.errors import counted, in_a_sentence, listing
from easyfirst.settings import Data

MASK = "(?:masks?|seg|segmentations?|gt|labels?|annotations?)"
PATIENT = "patient|subject|person|participant|case|slide|wsi|mrn|pid|donor|lesion|study|exam|group"
# The likeliest first: a named number, a copy's original, a name's start, and a folder.
IN_NAMES = [
    r"(?i)(?P<NAME>(?:patient|subject|person|case|slide)[-_ ]?\d+)",
    r"(?P<NAME>[^/]+)\.rf\.[^/]*$",
    r"(?:^|/)(?P<NAME>[^/_]+)_[^/]*$",
    r"(?P<NAME>[^/]+)[-_][^/]*$",
    r"(?P<NAME>[^/]+)/[^/]+$",
]
FEWEST_GROUPS = 8  # a column with fewer values is a site or a class, not a patient
MOST_CODES = 12  # a feature with more values than this is a measurement, not a code
NEAR_COPY = 0.2  # a copy makes at most this share of the mistakes that no feature at all would
MOST_FAINT = 0.05


def _could_be_groups(values: pd.Series) -> bool:
    return values.notna().all() and FEWEST_GROUPS <= values.nunique() < len(values)


def _group_lines(rows: TableRows, labels: Labels) -> list[str]:
    data, others = rows.data, labels.others
    free = [name for name in others if name not in rows.used_columns]
    free = [name for name in free if others[name].nunique() >= min(FEWEST_GROUPS, len(others) // 4)]
    columns = [name for name in free if re.search(PATIENT, name, re.IGNORECASE)] or [
        name for name in free if others[name].dtype.kind != "f" and _could_be_groups(others[name])
    ]
    lines = [f"`group: {name}`" for name in columns[:4]]
    if lines or re.search(FIELD, str(data.image)):
        return lines
    part = "patient_in_name" if matches("patient", list(rows.sheet.cells)) else "patient"
    names = rows.sheet.column(str(data.image)).drop_duplicates()
    for pattern in (each.replace("NAME", part) for each in IN_NAMES):
        if _could_be_groups(found := names.str.extract(pattern)[part]):
            return [
                f"`extract: {{{data.image}: '{pattern}'}}` with `group: {part}`, which finds"
                f" {found.nunique():,}, such as '{found.iloc[0]}'"
            ]
    return []


def no_group(rows: TableRows, labels: Labels) -> list[str]:
    if rows.data.group or "group" in rows.data.model_fields_set:
        return []
    lines = _group_lines(rows, labels)
    cure = (
        f"Add under `data`: {in_a_sentence(lines, 'or')}."
        if lines
        else "Name their column in `group`, or take them from the images' names with `extract`."
    )
    return [
        "`data.group` is not set. One patient's or slide's images must stay in one split, or the"
        f" results flatter. {cure} If every image is of another patient, add `group: null`."
    ]


def masks(data: Data, images: pd.Series) -> list[str]:
    """Only where the folders are the labels, so that every file was taken."""
    if data.table:
        return []
    paths = images.map(without_extension).str.casefold()
    parts = paths.str.extract(rf"(?P<image>.+)(?P<ending>[-_. ]{MASK})(?:[-_]?\d+)?$")
    names = paths.str.rpartition("/")[2]
    endings = parts.ending[parts.image.fillna("").str.rpartition("/")[2].isin(set(names))]
    folders = paths.str.extract(rf"(?:^|/)({MASK})/")[0][names.duplicated(keep=False)].dropna()
    if not len(found := ("*" + endings + "*").combine_first(folders)):
        return []
    patterns = ", ".join(f'"{each}"' for each in [*data.ignore, *found.unique()])
    return [
        f"{counted(len(found), 'file')} look like masks, and would be trained on as images. Set"
        f" `data.ignore`, by adding under `data`: `ignore: [{patterns}]`. If they are images, list"
        " them in a `table`."
    ]


def tables_named_like_splits(data: Data, folds: int) -> list[str]:
    files = table_files(data)
    if len(files) < 2 or data.split or folds > 1 or "test" in data.model_fields_set:
        return []
    home = os.path.commonpath(files)
    words = [re.findall("[a-z]+", os.path.relpath(path, home).lower()) for path in files]
    found = sorted({word for own in words for word in own if word in SPLITS})
    if len({SPLITS[word] for word in found}) < 2:
        return []
    # The last such word, since a folder above the tables may hold one too.
    pattern = f"(?i).*(?<![a-z])(?P<part>{'|'.join(found)})(?![a-z])"
    return [
        "The tables are named like splits, and `data.split` is not set. To keep their split, add"
        f" under `data`: `extract: {{table_file: '{pattern}'}}` and `split: part`. To make a new"
        " one across them, add `test: 0.3` there, or set `folds`."
    ]


def _gives_a_class(codes: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the commonest answer for each code nearly always tells some class from the rest."""
    classes = targets.max() + 1
    counts = np.bincount(codes * classes + targets, minlength=(codes.max() + 1) * classes)
    own = counts.reshape(-1, classes)
    rest = own.sum(axis=1, keepdims=True) - own
    without_it = np.minimum(own.sum(axis=0), rest.sum(axis=0))
    is_copy = np.minimum(own, rest).sum(axis=0) <= NEAR_COPY * without_it
    return bool((is_copy & (without_it >= 5)).any())


def label_copies(
    features: np.ndarray, names: Sequence[str] | None, labels: pd.Series, data: Data
) -> list[str]:
    """A feature that `feature_columns` names outright is taken to be meant."""
    most, targets = min(max(MOST_CODES, labels.nunique()), len(labels) // 4), labels.factorize()[0]
    values_at_top = (np.diff(np.sort(features[:200], axis=0), axis=0) != 0).sum(axis=0) + 1
    meant = [name for name in data.feature_columns or [] if "*" not in name]
    copies = []
    for at in np.flatnonzero(values_at_top <= most).tolist():
        values, codes = np.unique(features[:, at], return_inverse=True)
        is_meant = names and any(matches(name, [names[at]]) for name in meant)
        if len(values) <= most and not is_meant and _gives_a_class(codes, targets):
            copies.append(f"'{names[at]}'" if names and len(names) > 1 else f"number {at + 1}")
    if not copies:
        return []
    cure = (
        "List the true features under `data`, as in `feature_columns: [f_*]`. One that is listed"
        " there by its whole name is kept."
        if names and len(names) > 1
        else "Save the features without it, or as a table and name it in `data.feature_columns`."
    )
    return [
        f"The feature {listing(copies)} alone gives nearly every image's label, so it looks like a"
        f" copy of it, and the AUC would mean nothing. {cure}"
    ]


def faint_images(pixels: Pixels, data: Data, splits: Sequence[pd.Series]) -> list[str]:
    if data.window or data.features or not pixels.preparation.window:
        return []
    worst = max(
        (replace(pixels, preparation=fitted_to(pixels, s, False)) for s in splits), key=faint
    )
    if (count := faint(worst)) <= MOST_FAINT * len(pixels.hashes):
        return []
    low, high = worst.preparation.window or (0, 0)
    return [
        f"The images' values run from {low:g} to {high:g}, and one window over all of that leaves"
        f" {count:,} of them with under {FEW_GREY_LEVELS} grey levels. Set `data.window`: add"
        " `window: [LOW, HIGH]` under `data` for the values that matter, or `window: file` for a"
        " window each."
    ]
