"""What the data leaves open, where a guess could give a wrong result. Each says the line to add."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from easyfirst.data.images.pixels import FEW_GREY_LEVELS, Pixels, each_image, faint, fitted_to
from easyfirst.data.images.source import ImageSource
from easyfirst.data.tables.names import without_extension
from easyfirst.data.tables.rows import TableRows
from easyfirst.data.tables.sheet import FIELD, columns_in, matches, table_files
from easyfirst.data.tables.text import SPLITS, line_for, split_word
from easyfirst.errors import counted, in_a_sentence, listing
from easyfirst.settings import Data

MASK = "(?:masks?|seg|segmentations?|gt|labels?|annotations?)"
PATIENT = "patient|subject|person|participant|case|slide|wsi|mrn|pid|donor|lesion|study|exam|group"
EDITS = "copy|aug|augmented|flip|flipped|rot|rotated|mirrored"
BEFORE_A_COPY = [rf"(?:copy of|{EDITS})\d*[-_ ]", r"[^/]*_original_"]  # the last is Augmentor's
AFTER_A_COPY = [r"\.rf\.\w+", rf"[-_ ]+(?:{EDITS})[-_ (]*[\dhv]*\)?", r"\.\w+_[\w-]{36}"]
SECOND_DOWNLOAD = r" ?\(\d+\)"
NUMBERED = r"(?:patient|subject|person|case|slide)[-_ ]?\d+"
PARTLY_NUMBERED = rf"(?i)(?:^|/)(?P<NAME>{NUMBERED}|[^/]+(?=[-_]))[^/]*$"
# The likeliest first: a name's start, and a folder.
IN_NAMES = [
    r"(?:^|/)(?P<NAME>[^/_]+)_[^/]*$",
    r"(?P<NAME>[^/]+)[-_][^/]*$",
    r"(?P<NAME>[^/]+)/[^/]+$",
]
FEWEST_GROUPS = 8  # a column with fewer values is a site or a class, not a patient
MOST_CODES = 12  # a feature with more values than this is a measurement, not a code
NEAR_COPY = 0.2  # a copy makes at most this share of the mistakes that no feature at all would
STEPS = 200  # values that are closer than one such step of their range count as one
MOST_FAINT = 0.05
MASK_VALUES = 4


def _could_be_groups(values: pd.Series) -> bool:
    return values.notna().all() and FEWEST_GROUPS <= values.nunique() < len(values)


def _any_run_of(marks: dict[str, pd.Series]) -> str:
    """A pattern for those marks that some name has."""
    seen = "|".join(mark for mark, has_it in marks.items() if has_it.any())
    return f"(?:{seen})*" if seen else ""


def _copies(names: pd.Series) -> tuple[list[str], str]:
    """The names that are marked as copies of another here, and a pattern for their originals."""
    stems = names.map(without_extension)
    # Files that were renamed together have such numbers too, but no original beside them.
    is_second = stems.str.extract(f"(.+?){SECOND_DOWNLOAD}$")[0].isin(set(stems))
    has = partial(stems.str.contains, case=False)
    before = {mark: has(f"(?:^|/){mark}") for mark in BEFORE_A_COPY}
    after = {mark: has(f"{mark}$") for mark in AFTER_A_COPY} | {SECOND_DOWNLOAD: is_second}
    pattern = rf"(?i)(?:^|/){_any_run_of(before)}(?P<NAME>[^/]+?){_any_run_of(after)}(?:\.\w+)?$"
    is_marked = np.any([*before.values(), *after.values(), stems.duplicated()], axis=0)
    if not is_marked.any():
        return [], pattern
    has_company = names.str.extract(pattern).NAME.duplicated(keep=False)
    return sorted(names[is_marked & has_company]), pattern


def _group_lines(rows: TableRows) -> list[str]:
    data, others = rows.data, rows.other_columns(pd.Index(rows.rows.file.unique()), [])
    used = rows.used_columns
    free = [name for name in others if name not in used]
    free = [name for name in free if others[name].nunique() >= min(FEWEST_GROUPS, len(others) // 4)]
    columns = [name for name in free if re.search(PATIENT, name, re.IGNORECASE)] or [
        name for name in free if others[name].dtype.kind != "f" and _could_be_groups(others[name])
    ]
    lines = [f"`group: {name}`" for name in columns[:4]]
    if lines or re.search(FIELD, str(data.image)):
        return lines
    part = "patient_in_name" if matches("patient", list(rows.sheet.cells)) else "patient"
    names = rows.sheet.column(str(data.image)).drop_duplicates()
    patterns = [rf"(?i)(?P<NAME>{NUMBERED})"]
    patterns += [PARTLY_NUMBERED] if names.str.contains(NUMBERED, case=False).any() else []
    copies, original = _copies(names)
    patterns += [original, *IN_NAMES] if copies else IN_NAMES
    for pattern in (each.replace("NAME", part) for each in patterns):
        if _could_be_groups(found := names.str.extract(pattern)[part]):
            return [
                f"`extract: {{{data.image}: '{pattern}'}}` with `group: {part}`, which finds"
                f" {found.nunique():,}, such as '{found.iloc[0]}' in '{names.iloc[0]}'"
            ]
    return []


def _ungrouped_copies(rows: TableRows) -> list[str]:
    copies, pattern = _copies(rows.rows.groupby("file").image.first())
    if not copies:
        return []
    pattern, column = pattern.replace("NAME", "original"), columns_in(rows.data.image)[-1]
    return [
        f"{counted(len(copies), 'file')}, such as '{copies[0]}', are named as copies of an image,"
        " so they are not patients of their own. In place of `group: null`, add under `data`:"
        f" `extract: {{{column}: '{pattern}'}}` and `group: original`. If they are other"
        f" patients' images, group them by their own names, the column '{column}'."
    ]


def no_group(rows: TableRows) -> list[str]:
    if rows.data.group:
        return []
    if "group" in rows.data.model_fields_set:
        return _ungrouped_copies(rows)
    lines = _group_lines(rows)
    cure = (
        f"Add under `data`: {in_a_sentence(lines, 'or')}."
        if lines
        else "Name their column in `group`, or take them from the images' names with `extract`."
    )
    return [
        "`data.group` is not set. One patient's or slide's images must stay in one split, or the"
        f" results flatter. {cure} If every image is of another patient, add `group: null`."
    ]


def _is_a_drawing(source: ImageSource, file: str) -> bool:
    (found,) = each_image(source, [file], lambda pixels: len(np.unique(pixels)) <= MASK_VALUES)
    return found is True


def _mask_endings(files: pd.Series, paths: pd.Series, source: ImageSource | None) -> pd.Series:
    """For files named as another is but for an ending, if that or their pixels mark a mask."""
    parts = paths.str.extract(r"(?P<image>.+)(?P<ending>[-_. ][^\W\d_]+)(?:[-_]?\d+)?$")
    by_name = dict(zip(paths.str.rpartition("/")[2], files, strict=True))
    parts = parts.assign(file=files, of=parts.image.fillna("").str.rpartition("/")[2].map(by_name))

    def are_masks(own: pd.DataFrame) -> bool:
        return bool(re.fullmatch(MASK, own.ending.iloc[0][1:])) or all(
            source and _is_a_drawing(source, file) and not _is_a_drawing(source, of)
            for file, of in own[["file", "of"]][:3].to_numpy()
        )

    return parts.dropna().groupby("ending").filter(are_masks).ending


def masks(data: Data, files: pd.Series, source: ImageSource | None) -> list[str]:
    """Only where the folders are the labels, so that every file was taken."""
    if data.table:
        return []
    paths = files.map(without_extension).str.casefold()
    names, endings = paths.str.rpartition("/")[2], _mask_endings(files, paths, source)
    folders = paths.str.extract(rf"(?:^|/)({MASK})/")[0][names.duplicated(keep=False)].dropna()
    if not len(found := ("*" + endings + "*").combine_first(folders)):
        return []
    line = line_for("ignore", list(found.unique()), data)
    return [
        f"{counted(len(found), 'file')} look like masks, and would be trained on as images. Set"
        f" `data.ignore`, by adding under `data`: {line}. If they are images, list"
        " them in a `table`."
    ]


def tables_named_like_splits(data: Data, folds: int) -> list[str]:
    files = table_files(data)
    if len(files) < 2 or data.split or folds > 1 or "test" in data.model_fields_set:
        return []
    home = os.path.commonpath(files)
    found = sorted(filter(None, {split_word(os.path.relpath(path, home)) for path in files}))
    if len({SPLITS[word] for word in found}) < 2:
        return []
    # The last such word, since a folder above the tables may hold one too.
    pattern = f"(?i).*(?P<part>{'|'.join(found)})"
    return [
        "The tables are named like splits, and `data.split` is not set. To keep their split, add"
        f" under `data`: `extract: {{table_file: '{pattern}'}}` and `split: part`. To make a new"
        " one across them, add `test: 0.3` there, or set `folds`."
    ]


def unused_split(rows: TableRows, folds: int) -> list[str]:
    """A new split is as sound as the table's, so this is only said."""
    data, named = rows.data, matches("split", list(rows.sheet.cells))
    if not named or data.split or folds > 1 or named[0] in rows.used_columns:
        return []
    return [f"The split is new. To use the table's own, add `split: {named[0]}` under `data`."]


def _gives_a_class(codes: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the commonest answer for each code nearly always tells some class from the rest."""
    classes = targets.max() + 1
    counts = np.bincount(codes * classes + targets, minlength=(codes.max() + 1) * classes)
    own = counts.reshape(-1, classes)
    rest = own.sum(axis=1, keepdims=True) - own
    without_it = np.minimum(own.sum(axis=0), rest.sum(axis=0))
    is_copy = np.minimum(own, rest).sum(axis=0) <= NEAR_COPY * without_it
    return bool((is_copy & (without_it >= 5)).any())


def _short_for(wanted: list[str], names: list[str]) -> str:
    """A list that gives these names and no others, with patterns where those serve."""
    found, left = list[str](), set(wanted)
    for stem in dict.fromkeys(re.sub(r"\d+$", "*", name) for name in wanted):
        if "*" in stem and (fits := set(matches(stem, names))) <= left:
            found, left = [*found, stem], left - fits
    found += [name for name in wanted if name in left]
    return json.dumps(found, ensure_ascii=False)


def label_copies(
    features: np.ndarray, names: Sequence[str] | None, labels: pd.Series, data: Data
) -> list[str]:
    """A feature that `feature_columns` names outright is taken to be meant."""
    most, targets = min(max(MOST_CODES, labels.nunique()), len(labels) // 4), labels.factorize()[0]
    step = np.ptp(features, axis=0) / STEPS
    step[step == 0] = 1
    values_at_top = (np.diff(np.sort(features[:200] // step, axis=0), axis=0) != 0).sum(axis=0) + 1
    meant = [name for name in data.feature_columns or [] if "*" not in name]
    names = list(names) if names and len(names) > 1 else []
    copies = []
    for at in np.flatnonzero(values_at_top <= most).tolist():
        values, codes = np.unique(features[:, at] // step[at], return_inverse=True)
        is_meant = names and any(matches(name, [names[at]]) for name in meant)
        if len(values) <= most and not is_meant and _gives_a_class(codes, targets):
            copies.append(at)
    if not copies:
        return []
    cure = "Save the features without it, or as a table and name it in `data.feature_columns`."
    if rest := [name for at, name in enumerate(names) if at not in copies]:
        cure = (
            f"List the true features under `data`: `feature_columns: {_short_for(rest, names)}`."
            " One that is listed there by its whole name is kept."
        )
    which = [f"'{names[at]}'" if names else f"number {at + 1}" for at in copies]
    return [
        f"The feature {listing(which)} alone gives nearly every image's label, so it looks like a"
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
