"""Did two finished studies test the same images? Their folders hold no pixels to tell by.

Names alone do not decide it, as two data sets may both have a 1.png. Nor do labels that match,
if they are merely sorted or take turns. So a match is proof only where it is far closer than the
match with the same rows out of step, and where nothing tells the images apart they count as one.
"""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from easyfirst.data.tables.text import natural
from easyfirst.errors import counted
from easyfirst.files import read_json

CLOSE = 0.25  # a close match has at most this share of the misfits that chance would leave
TELLING = 12  # it takes so many misfits by chance for a close match to be no accident
BLOCK = 16  # rows that are turned round together, to put them out of step


class Images(NamedTuple):
    tested: dict[str, pd.DataFrame]  # the test and any external rows' `label` and `group`
    named: pd.DataFrame | None  # split.csv, with `is_tested`
    digest: str | None  # of all the pixels


def images_of(folder: Path, predictions: pd.DataFrame) -> Images:
    rows = predictions.drop_duplicates("row").set_index("row").sort_index()
    named = None
    if (file := folder / "split.csv").is_file():
        listed = pd.read_csv(file, dtype=str, keep_default_na=False)
        if {"image", "label", "group", "split", "row"} <= set(listed):
            named = listed.assign(is_tested=listed.row.isin(rows.index.astype(str)))
    contents = (read_json(folder / "provenance.json") or {}).get("contents", {})
    tested = {str(split): own[["label", "group"]] for split, own in rows.groupby("split")}
    return Images(tested, named, contents.get("the images"))


def why_shared(one: Images, other: Images) -> str:
    """What shows that they share images, with the way on; or nothing, if they share none."""
    side_by_side = "`easyfirst compare` sets two studies of the same images side by side."
    if one.named is not None and other.named is not None:
        ours, theirs = (
            set(rows[rows.is_tested].get("content", [])) for rows in (one.named, other.named)
        )
        if same := ours & theirs:
            return f"both tested {counted(len(same), 'identical image')}. {side_by_side}"
        if shared := _shared_names(one.named, other.named):
            return (
                f"both tested {counted(len(shared), 'image')} of the same name, such as"
                f" '{shared[0]}', and their labels and groups do not tell them apart."
                f" {side_by_side} If these are other images, give one study's images other names."
            )
    else:
        for splits in product(one.tested, other.tested):
            if _look_alike(one.tested[splits[0]], other.tested[splits[1]]):
                likeness = (
                    "one's external images have the labels and groups of images that the other"
                    " tested, or nearly."
                    if "external" in splits
                    else "they have the same test labels, groups and folds, or differ only in the"
                    " folds, the classes' names or some rows."
                )
                return (
                    f"{likeness} {side_by_side} If these are other images, put each study's"
                    " split.csv in its folder."
                )
    if one.digest and one.digest == other.digest:
        return f"they read the same images. {side_by_side}"
    return ""


def _misfits(one: np.ndarray, other: np.ndarray) -> int:
    """The fewest rows to change for one column to be the other, renamed or with values merged."""
    pairs = pd.DataFrame({"one": one, "other": other}).value_counts()
    return len(one) - max(pairs.groupby(side).max().sum() for side in ("one", "other"))


def _surely_match(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Whether these rows, in pairs, follow each other's labels or groups beyond any accident."""
    for name in ("label", "group"):
        ours, theirs = (pd.factorize(rows[name])[0] for rows in (one, other))
        steps = {*range(1, 13), int(np.median(np.bincount(theirs))), theirs.max() + 1}
        chance = min(_misfits(ours, np.roll(theirs, step)) for step in steps)
        # Another reader's labels fit only loosely, so this asks for half, and for four SDs.
        if chance and _misfits(ours, theirs) <= min(chance / 2, chance - 4 * chance**0.5):
            return True
    return False


def _differ(one: pd.DataFrame, other: pd.DataFrame, same_classes: bool) -> bool:
    """Whether rows of the same name have other labels, or other patients."""
    # Misfits are set against those of no likeness: one label for all, or a group for each row.
    labels = [rows.label.to_numpy() for rows in (one, other)]
    misfits = (labels[0] != labels[1]).sum() if same_classes else _misfits(*labels)
    if misfits > CLOSE * (len(one) - max(rows.label.value_counts().max() for rows in (one, other))):
        return True
    if any((rows.group == rows.image).all() for rows in (one, other)):
        return False  # it has no groups
    misfits = _misfits(one.group.to_numpy(), other.group.to_numpy())
    unrelated = len(one) - max(rows.group.nunique() for rows in (one, other))
    return misfits > CLOSE * unrelated or set(one.group).isdisjoint(other.group)


def _shared_names(one: pd.DataFrame, other: pd.DataFrame) -> list[str]:
    """The images that both tested. A file's ending, or a folder that one leaves out, may differ."""

    def by_name(rows: pd.DataFrame, depth: int) -> pd.DataFrame:
        paths = rows.image.str.replace(r"\.[A-Za-z]\w{1,4}$", "", regex=True).str.split("/")
        return rows.set_index(paths.str[-depth:].str.join("/").rename(None))

    same_classes = set(one.label) == set(other.label)
    parts = ([own for _, own in rows.groupby(rows.split == "external")] for rows in (one, other))
    for pair in product(*parts):
        depth = 1 + min(rows.image.str.count("/").max() for rows in pair)
        ours, theirs = (by_name(rows, depth) for rows in pair)
        names = sorted(set(ours.index) & set(theirs.index), key=natural)
        ours, theirs = (rows[~rows.index.duplicated()].loc[names] for rows in (ours, theirs))
        shared = ours.image[ours.is_tested & theirs.is_tested].tolist()
        if shared and (_surely_match(ours, theirs) or not _differ(ours, theirs, same_classes)):
            return shared
    return []


def _unmatched(short: np.ndarray, long: np.ndarray) -> int:
    """How much of `short` is outside their longest common subsequence. A bit stands for a row."""
    bits = (np.packbits(short == value, bitorder="little") for value in range(4))
    places = [int.from_bytes(each.tobytes(), "little") for each in bits]
    left = whole = (1 << len(short)) - 1
    for value in long.tolist():
        hit = left & places[value]
        left = ((left + hit) | (left - hit)) & whole
    return left.bit_count()


def _by_chance(short: np.ndarray, long: np.ndarray) -> int:
    """The same with `long` out of step: backwards as a whole, or in each block."""
    blocks = [block[::-1] for block in np.split(long, range(BLOCK, len(long), BLOCK))]
    return min(_unmatched(short, long[::-1]), _unmatched(short, np.concatenate(blocks)))


def _look_alike(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Rows are in order of name, so the places where label and group change mark a data set."""
    both = one.index.intersection(other.index)
    if len(both) and _surely_match(one.loc[both], other.loc[both]):
        return True
    pair = sorted((one, other), key=len)
    has_groups = all(rows.group.duplicated().any() for rows in pair)
    for names in (["label"], ["label", "group"])[: 1 + has_groups]:
        changes = (rows[names].ne(rows[names].shift()).to_numpy()[1:] for rows in pair)
        short, long = (each @ [1, 2][: len(names)] for each in changes)
        if bytes(short.tolist()) in bytes(long.tolist()) and _by_chance(short, short) >= TELLING:
            return True  # such as one site among the other's several
        chance = _by_chance(short, long)
        is_close = _unmatched(short, long) <= 1 + CLOSE * chance
        if is_close and chance >= TELLING:
            return True
    # Labels that are sorted or take turns prove nothing, so only their counts can differ.
    sizes = [rows.label.value_counts().reset_index(drop=True) for rows in pair]
    return is_close and sizes[0].sub(sizes[1], fill_value=0).abs().sum() <= 2 + len(short) / 50
