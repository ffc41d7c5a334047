"""Makes and checks the split into training, validation and test images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from easyfirst.data.tables.text import messages_for, place
from easyfirst.errors import listing
from easyfirst.files import digest
from easyfirst.settings import Data


def linked(*keys: Sequence[str]) -> np.ndarray:
    """For each row, the first row that it is tied to by sharing any key, directly or in a chain."""
    from scipy.sparse import csgraph, csr_array  # slow to import, and a sweep's kernels never ask

    rows = pd.Series(np.arange(count := len(keys[0])))
    firsts = [rows.groupby(np.asarray(key, object), sort=False).transform("min") for key in keys]
    ends = np.tile(rows, len(keys)), np.concatenate(firsts)
    ties = csr_array((np.ones(len(ends[0])), ends), (count, count))
    member = csgraph.connected_components(ties, directed=False)[1]
    return rows.groupby(member).transform("min").to_numpy()


def units_of(table: pd.DataFrame, twins: Sequence[str]) -> pd.Series:
    """What must stay together: a patient, with any other who shares identical pixels."""
    # A unit's name comes from its images, never its rows, so reordering the table changes nothing.
    return pd.Series(table.group.to_numpy()[linked(table.patient, twins)], table.index)


def make_split(table: pd.DataFrame, units: pd.Series, data: Data, even: bool) -> pd.Series:
    """The table's split, completed."""
    split = table.split.copy()
    if not data.split:
        split[:] = "train"
        split[_hold_out(units, table, data.test, "test", even)] = "test"
    return with_validation(split, units, table, data.validation, "validation", even)


def with_validation(
    split: pd.Series,
    units: pd.Series,
    table: pd.DataFrame,
    share: float,
    salt: str,
    even: bool = True,
) -> pd.Series:
    if not share or (split == "validation").any():
        return split
    pool = split == "train"
    held = _hold_out(units[pool], table[pool], share, salt, even)
    return split.mask(held.reindex(split.index, fill_value=False), "validation")


def _hold_out(
    units: pd.Series, table: pd.DataFrame, share: float, salt: str, even: bool
) -> pd.Series:
    """Marks `share` of the units. Each counts toward the rarest subtype that it holds."""
    pairs = table[["subtype", "label"]].assign(unit=units).drop_duplicates()
    pairs["spread"] = pairs.groupby("subtype").unit.transform("size")
    rarest = pairs.sort_values(["spread", "subtype"]).drop_duplicates("unit")
    rarest = rarest.assign(turn=[digest(salt, unit) for unit in rarest.unit]).sort_values("turn")
    by_subtype = rarest.groupby("subtype")
    sizes = by_subtype.unit.transform("size")
    held = by_subtype.cumcount() < np.minimum(np.maximum(1, np.rint(share * sizes)), sizes - 1)
    # Rounding in many rare subtypes adds up. Their class is then brought back to its share.
    for _, own in rarest.groupby("label") if even else []:
        wanted = max(1, round(share * len(own)))
        if abs(held[own.index].sum() - wanted) > max(2, 0.15 * wanted):
            held[own.index] = own.index.isin(
                own.index[np.argsort(~held[own.index].to_numpy(), kind="stable")][:wanted]
            )
    return units.isin(set(rarest.unit[held]))


def _straddlers(rows: pd.DataFrame, key: str, cause: str, external: bool) -> list[str]:
    def sharing(row: Any) -> pd.DataFrame:
        return rows[rows[key] == getattr(row, key)]

    def what(row: Any) -> str:
        own = sharing(row)
        twins = f"{listing(list(own.image))} have identical pixels or features, and are"
        spellings = " or ".join(f"'{name}'" for name in own.group.unique())
        who = f"{spellings} is" if key == "patient" else twins
        sides = f"in {' and '.join(sorted(set(own.split)))}"
        return f"{who} {'at an external site and an internal one' if external else sides}"

    cure = "Keep them on one side" if external else "Move them all to one split"
    return messages_for(
        rows.drop_duplicates(key), what, cure, cause, lambda row: place(sharing(row))
    )


def leaks(table: pd.DataFrame, twins: Sequence[str]) -> list[str]:
    """Rows with equal `twins` have identical pixels."""
    blank = table[table.split == ""]
    problems = messages_for(
        blank,
        lambda _: "the split is blank",
        "Fill it in, or drop `data.split`",
        "Is only one split marked?",
    )
    table = table.assign(twin=list(twins))[table.split != ""]
    causes = {"patient": "Was the split made by image?", "twin": "Are some files copies, or blank?"}
    for key, cause in causes.items():
        straddling = table[table.groupby(key).split.transform("nunique") > 1]
        is_external = straddling[key].isin(set(straddling[key][straddling.split == "external"]))
        for external, part in straddling.groupby(is_external):
            problems += _straddlers(part, key, cause, bool(external))
    return problems


def absent_classes(table: pd.DataFrame, data: Data, file: str) -> list[str]:
    """The classes that a split lacks."""
    problems: list[str] = []
    table = table[table.split != ""]
    classes = set(table.label)
    if len(classes) < 2:
        return problems
    if "train" not in set(table.split):
        return [
            f"{file}: the split column '{data.split}' has no training rows, only"
            f" {listing(sorted(set(table.split)))}. Add them, or drop `data.split`."
        ]
    untrained = table[~table.label.isin(set(table.label[table.split == "train"]))]
    problems += messages_for(
        untrained.drop_duplicates("label"),
        lambda row: f"the class {row.label!r} has no training image",
        "Correct its spelling, or change the split",
        "`data.normal` can merge rare classes, and `data.classes` leave them out.",
        lambda row: place(untrained[untrained.label == row.label]),
    )
    advice = {
        "test": "Add patients of the rarer class, or give a split of your own in `data.split`.",
        "validation": "Add patients of the rarer class, or set `data.validation: 0`.",
    }
    for part, fix in advice.items():
        if part == "test" and data.truth:  # then the truth's classes count
            continue
        found = set(table.label[table.split == part])
        if len(found) < 2 and (part == "test" or found or data.validation):
            holds = f"only one class, {found.pop()}" if found else "no images"
            problems.append(f"{file}: the {part} split holds {holds}, so it has no AUC. {fix}")
    return problems
