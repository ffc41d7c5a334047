"""A cohort with poorer training and validation rows, and the same test and external rows.

Every draw depends on the fold and on names alone, so a poorer condition lies within a richer one.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.data.levels import assign_levels
from easyfirst.errors import UserError, counted
from easyfirst.files import digest
from easyfirst.settings import Condition, Settings
from easyfirst.settings.studyfile import overridden

POORER = ("train", "validation")
FEWEST_GROUPS = 2  # of each class


def under(
    cohort: Cohort,
    share: float | None = None,
    readers: int | None = None,
    wrong_labels: float | None = None,
) -> Cohort:
    """Keeps a `share` of the images, then so many `readers` of each, then plants `wrong_labels`.

    A row that is dropped has the split "unused".
    """
    given = {"share": share, "readers": readers, "wrong_labels": wrong_labels}
    asked = overridden(Condition(), "conditions", given, example="")
    votes = None if cohort.votes is None else cohort.votes.copy()
    poorer = replace(
        cohort,
        table=cohort.table.copy(),
        unlabelled=cohort.unlabelled.copy(),
        counts=cohort.counts.copy(),
        votes=votes,
        condition=asked.given,
    )
    if asked.share is not None:
        _keep_share(poorer, asked.share)
    if asked.readers is not None:
        _keep_readers(poorer, asked.readers, int(cohort.train.votes.max()))
    if asked.wrong_labels:
        _plant(poorer, asked.wrong_labels)
    return poorer


def _luck(cohort: Cohort, purpose: str, names: Iterable[object]) -> np.ndarray:
    """A whole number for each name, which is as good as random."""
    return np.array([int(digest(purpose, cohort.fold, name)[:15], 16) for name in names], np.int64)


def _queue_of_groups(cohort: Cohort, rows: pd.DataFrame) -> tuple[pd.Series, int]:
    """Each group's images, in the order of keeping; and how many groups must be kept."""
    pairs = rows[["group", "label"]].drop_duplicates()
    pairs = pairs.iloc[np.argsort(_luck(cohort, "share", pairs.group), kind="stable")]
    needed = pairs.groupby("label").head(FEWEST_GROUPS).group.unique()
    return rows.group.value_counts()[list(dict.fromkeys([*needed, *pairs.group]))], len(needed)


def least_share(cohort: Cohort) -> float:
    """The least, in hundredths, that holds enough training groups of each class."""
    sizes, needed = _queue_of_groups(cohort, cohort.train)
    return (math.floor(100 * sizes.iloc[: needed - 1].sum() / sizes.sum() + 1e-9) + 1) / 100


def _keep_share(cohort: Cohort, share: float) -> None:
    for split in POORER:
        rows = cohort.part(split)
        sizes, needed = _queue_of_groups(cohort, rows)
        count = int((sizes.cumsum() - sizes < share * len(rows) - 1e-9).sum())
        if count < needed and split == "train":
            raise UserError(
                f"`share: {share:g}` would leave a class with under {FEWEST_GROUPS} training"
                f" groups. The least that works is `share: {least_share(cohort):g}`."
            )
        dropped = ~rows.group.isin(sizes.index[: max(count, needed)])
        cohort.table.loc[rows.index[dropped], "split"] = "unused"
        tied = cohort.unlabelled[cohort.unlabelled.split == split]
        is_unlucky = ~tied.group.isin(rows.group) & (
            _luck(cohort, "share", tied.group) >= share * 2**60
        )
        cohort.unlabelled.loc[
            tied.index[is_unlucky | tied.group.isin(rows.group[dropped])], "split"
        ] = "unused"


def _ballots(cohort: Cohort, rows: pd.Index) -> pd.DataFrame:
    """A row for each vote. Where only counts are known, a vote's `reader` is a number."""
    if cohort.votes is not None:
        named = cohort.votes.loc[rows].rename_axis(index="row", columns="reader")
        return named.stack().dropna().rename("answer").reset_index()
    counts = cohort.counts.loc[rows].rename_axis(index="row", columns="answer").stack()
    votes = counts.index.repeat(counts.to_numpy()).to_frame(index=False)
    return votes.assign(reader=votes.groupby("row").cumcount())


def _relabel(cohort: Cohort, rows: pd.Index, targets: np.ndarray) -> None:
    """Also gives the rows the agreement that their counts now have."""
    table, counts = cohort.table, cohort.counts.loc[rows].to_numpy()
    changed = rows[table.target[rows] != targets]
    cast, own = counts.sum(axis=1), counts[np.arange(len(rows)), targets]
    table.loc[rows, "target"], table.loc[rows, "votes"] = targets, cast
    table.loc[rows, "label"] = np.array(cohort.classes, object)[targets]
    table.loc[changed, "subtype"] = table.label[changed]
    table.loc[rows, "agreement"] = np.where(cast > 1, own / cast.clip(1), np.nan)


def _keep_readers(cohort: Cohort, readers: int, most: int) -> None:
    """A tie may well not be one among fewer readers, so the tied images take part."""
    joins = cohort.unlabelled.split.isin(POORER)
    if joins.any():
        cohort.table = pd.concat([cohort.table, cohort.unlabelled[joins]])
        cohort.unlabelled = cohort.unlabelled[~joins]
    table = cohort.table
    if not most:
        raise UserError("`readers` needs votes, and this data has labels alone. Leave it out.")
    if readers > most:
        raise UserError(
            f"`readers: {readers}` is too many, as no training image has over"
            f" {counted(most, 'vote')}. The most that works is `readers: {most}`."
        )
    rows = table.index[table.split.isin(POORER)]
    votes = _ballots(cohort, rows)
    # By a reader's place, since `private` gives the readers other names.
    who = votes.reader if cohort.votes is None else cohort.votes.columns.get_indexer(votes.reader)
    names = zip(table.image[votes.row], who.tolist(), strict=True)
    kept = votes.iloc[np.argsort(_luck(cohort, "readers", names))].groupby("row").head(readers)
    counts = kept.groupby(["row", "answer"]).size().unstack(fill_value=0)
    cohort.counts.loc[rows] = counts.reindex(
        index=rows, columns=cohort.counts.columns, fill_value=0
    )
    if cohort.votes is not None:
        answers = kept.pivot(index="row", columns="reader", values="answer")
        cohort.votes.loc[rows] = answers.reindex(index=rows, columns=cohort.votes.columns).astype(
            object
        )

    definite = cohort.counts.loc[rows, cohort.classes].to_numpy()
    ties = [_luck(cohort, f"tie {name}", table.image[rows]) / 2**61 for name in cohort.classes]
    _relabel(cohort, rows, (definite + np.transpose(ties)).argmax(axis=1))
    table.loc[rows[definite.sum(axis=1) == 0], "split"] = "unused"
    rows = table.index[table.split.isin(POORER)]
    ease = table.agreement[rows].to_numpy()
    table.loc[rows, "level"] = assign_levels(ease, thresholds=cohort.data.thresholds)
    if lost := sorted(set(cohort.classes) - set(cohort.train.label)):
        raise UserError(
            f"`readers: {readers}` would leave no training image of '{lost[0]}'. Try more readers."
        )


def _most_disputed(cohort: Cohort) -> pd.Series:
    """Of the training images whose label is not outvoted, or planted votes would tell the truth."""
    train = cohort.train
    definite = cohort.counts.loc[train.index, cohort.classes].to_numpy()
    own = definite[np.arange(len(train)), train.target]
    backed = train[(own == definite.max(axis=1)) & ((own > 0) | (train.votes == 0))]
    if backed.empty:
        raise UserError(
            "`wrong_labels` needs a training image whose votes favour its label, and there is none."
            " Check that `data.label` and the votes name the classes alike."
        )
    return backed.sort_values(["agreement", "votes", "image"]).iloc[0]


def _plant(cohort: Cohort, share: float) -> None:
    """A planted image takes the votes of the most disputed one, with the classes changed round."""
    table, train, classes = cohort.table, cohort.train, np.array(cohort.classes, object)
    model = _most_disputed(cohort)
    counts = cohort.counts.loc[[model.name]]
    votes_of_model = [] if cohort.votes is None else cohort.votes.loc[model.name].tolist()
    table["planted"] = False
    for split in POORER:
        rows = cohort.part(split)
        rows = rows.iloc[np.argsort(_luck(cohort, "wrong", rows.image))[: round(share * len(rows))]]
        step = 1 + _luck(cohort, "class", rows.image) % (len(classes) - 1)
        targets = (rows.target.to_numpy() + step) % len(classes)
        for target in np.unique(targets):
            own = rows.index[targets == target]
            turned = dict(zip(classes, np.roll(classes, model.target - target), strict=True))
            cohort.counts.loc[own] = counts.rename(columns=turned)[cohort.counts.columns].to_numpy()
            if cohort.votes is not None:
                said = [turned.get(answer, answer) for answer in votes_of_model]
                cohort.votes.loc[own] = np.array([said], object)
        _relabel(cohort, rows.index, targets)
        table.loc[rows.index, "level"] = train.level.max()
        table.loc[rows.index, "planted"] = True


def refuse_impossible(settings: Settings, cohorts: Sequence[Cohort]) -> None:
    """Names each of the study's conditions that some fold cannot meet."""
    problems = []
    # The fold that needs the largest share goes first, so that the advice suits them all.
    in_turn = sorted(cohorts, key=least_share, reverse=True) if settings.conditions else []
    for number, condition in enumerate(settings.conditions or [], 1):
        try:
            for cohort in in_turn:
                under(cohort, **condition.of_data)
        except UserError as error:
            problems.append(f"conditions, number {number}: {error}")
    if problems:
        raise UserError(*problems)
