"""`easyfirst compare`: intervals from a folder's predictions, comparisons and settings alone."""

from pathlib import Path

import pandas as pd

from easyfirst.analysis import picks
from easyfirst.analysis.comparisons import (
    FILE,
    SPLIT_OF,
    Planned,
    judge_pair,
    judge_plans,
    load_plans,
    verdict_csv,
)
from easyfirst.errors import UserError, listing, notice
from easyfirst.evaluation import predictions
from easyfirst.settings import Settings
from easyfirst.settings.studyfile import load_settings
from easyfirst.store.outputs import BY_HAND, finish_publishing


def _file(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        if (folder / BY_HAND / name).is_file():
            raise UserError(
                f"{folder} has no {name}, but {folder / BY_HAND} has. Give that folder."
            )
        raise UserError(
            f"{folder} has no {name}. `easyfirst run` writes it when the study has notebook 09, and"
            " trains nothing that is stored. So does `study.report()`."
        )
    return folder / name


def open_folder(folder: Path) -> tuple[pd.DataFrame, Settings]:
    finish_publishing(folder)
    file = _file(folder, predictions.FILE)
    settings = load_settings(_file(folder, "settings.yaml"), find_notebooks=False)
    try:
        table = predictions.load(folder)
    except (ValueError, EOFError, OSError) as error:
        raise UserError(f"{file} cannot be read: {error}") from None
    if absent := [name for name in predictions.COLUMNS if name not in table]:
        raise UserError(f"{file} has no column {listing(absent)}.")
    if table.duplicated(["arm", "seed", "fold", "row"]).any():
        raise UserError(f"{file} gives one model's prediction for an image twice.")
    facts = table.groupby(["arm", "fold", "row"])[["label", "group", "split"]]
    seeds = table.groupby(["arm", "fold"]).seed.nunique()
    if (facts.nunique() > 1).any(axis=None) or facts.size().sub(seeds).any():
        raise UserError(f"{file}: an arm's seeds differ in their images or labels. Is it whole?")
    scores = table.drop(columns=[*predictions.COLUMNS, predictions.NAMED], errors="ignore")
    blanks = scores.isna().groupby(table.arm).nunique()
    if not all(map(pd.api.types.is_numeric_dtype, scores.dtypes)) or (blanks > 1).any(axis=None):
        raise UserError(f"{file}: a probability is missing or is not a number.")
    return picks.with_picks(table, picks.load(folder)), settings


def plans_in(folder: Path, table: pd.DataFrame) -> list[Planned]:
    file, arms, plans = _file(folder, FILE), set(table.arm), load_plans(folder)
    for number, plan in enumerate(plans, 2):
        if absent := [arm for arm in plan[:2] if arm not in arms]:
            raise UserError(f"{file}, row {number}: there are no predictions for '{absent[0]}'.")
    return plans


def recompute(folder: Path) -> str:
    table, settings = open_folder(folder)
    plans = plans_in(folder, table)
    return verdict_csv(plans, judge_plans(table, plans, settings.margin, settings.folds)[0])


def _in_the_same_numbers(table: pd.DataFrame, folder: Path, first: Path) -> pd.DataFrame:
    """Row numbers name no image, but each folder's split.csv does, where it was kept."""
    if not all((each / "split.csv").is_file() for each in (folder, first)):
        notice("Without both split.csv files, images are matched by row number and label alone.")
        return table
    theirs, ours = (
        pd.read_csv(each / "split.csv", converters={"image": str}) for each in (folder, first)
    )
    numbers = theirs.set_index("row").image.map(ours.set_index("image").row)
    return table.assign(row=table.row.map(numbers).fillna(-1 - table.row).astype(int))


def between(first: Path, second: Path) -> str:
    """Each arm of the first study minus its namesake in the second."""
    (ours, settings), (theirs, other) = open_folder(first), open_folder(second)
    theirs = _in_the_same_numbers(theirs, second, first)
    if not (arms := [arm for arm in ours.arm.unique() if arm in set(theirs.arm.unique())]):
        raise UserError(f"{first} and {second} have no arm of the same name.")
    plans, rows, margin = [], [], min(settings.margin, other.margin)
    if settings.margin != other.margin:
        notice(f"The studies have different margins. The smaller, {margin:g}, is used.")
    for metric, split in SPLIT_OF.items():
        for arm in arms if all((each.split == split).any() for each in (ours, theirs)) else []:
            plans.append(plan := Planned(arm, arm, metric, 0.95, "other"))
            one = predictions.scores_of(ours, arm, split, settings.folds)
            two = predictions.scores_of(theirs, arm, split, other.folds)
            try:
                rows.append(judge_pair(plan, one, two, margin)[0])
            except UserError:
                raise UserError(
                    f"{first} and {second} did not test '{arm}' on the same {split} images, labels"
                    " and folds, so they cannot be compared."
                ) from None
    return verdict_csv(plans, rows)
