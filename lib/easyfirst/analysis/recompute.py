"""`easyfirst compare`: intervals from a folder's predictions, comparisons and settings alone."""

from pathlib import Path

import pandas as pd

from easyfirst.analysis.comparisons import (
    PREFIX,
    Planned,
    is_at_chance,
    refuse_other_metrics,
    row_of,
    verdict_csv,
)
from easyfirst.analysis.finished import Finished
from easyfirst.errors import UserError, notice
from easyfirst.evaluation.predictions import scores_of


def _in_the_same_numbers(study: Finished, first: Path) -> pd.DataFrame:
    """Row numbers name no image, but each folder's split.csv does, where it was kept."""
    table, files = study.table, [each / "split.csv" for each in (study.folder, first)]
    if not all(file.is_file() for file in files):
        notice("Without both split.csv files, images are matched by row number and label alone.")
        return table
    theirs, ours = (pd.read_csv(file, converters={"image": str}) for file in files)
    numbers = theirs.set_index("row").image.map(ours.set_index("image").row)
    return table.assign(row=table.row.map(numbers).fillna(-1 - table.row).astype(int))


def between(first: Path, second: Path) -> str:
    """Each arm of the first study minus its namesake in the second."""
    one, other = (Finished.read(each, needs_plans=False) for each in (first, second))
    ours, theirs = one.table, _in_the_same_numbers(other, first)
    refuse_other_metrics({str(first): one.metric, str(second): other.metric})
    if not (arms := [arm for arm in ours.arm.unique() if arm in set(theirs.arm.unique())]):
        raise UserError(f"{first} and {second} have no arm of the same name.")
    plans, rows, margin = [], [], min(one.settings.margin, other.settings.margin)
    if one.settings.margin != other.settings.margin:
        notice(f"The studies have different margins. The smaller, {margin:g}, is used.")
    of_models = any(plan.of_models for each in (one, other) for plan in each.plans)
    for split, prefix in PREFIX.items():
        for arm in arms if all((each.split == split).any() for each in (ours, theirs)) else []:
            plans.append(
                plan := Planned(
                    arm, arm, prefix + one.metric.name, 0.95, "other", of_models=of_models
                )
            )
            pair = (
                one.scores(arm, split),
                scores_of(theirs, arm, split, other.settings.folds, one.metric),
            )
            try:
                rows.append(row_of(plan, *pair, margin, all(map(is_at_chance, pair))))
            except UserError:
                raise UserError(
                    f"{first} and {second} did not test '{arm}' on the same {split} images, labels"
                    " and folds, so they cannot be compared."
                ) from None
    return verdict_csv(plans, rows)
