"""Is the model as good as a reader? Each reader is replaced in turn by a model as ready to say yes.

Only definite votes count, since a model never says "unsure". No reader is scored against a
majority that includes them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from easyfirst.analysis.classes import FALSE_ALARMS, sensitivities
from easyfirst.analysis.readers import rated
from easyfirst.evaluation.metrics import kappa, similarity
from easyfirst.evaluation.predictions import Scores
from easyfirst.files import frame_csv
from easyfirst.study import Study

FILE = "readers.csv"
COLUMNS = ["arm", "split", "model_kappa", "readers_kappa", "difference", "low", "high"]
MOST_READERS = 30  # the busiest, with any as busy: the work grows with their number squared
FEWEST_GROUPS, NO_VOTE = 5, -1
SPLITS = ("test", "external")


def definite_votes(votes: pd.DataFrame | None, scores: Scores) -> pd.DataFrame:
    """Each reader's class for each of the scored images, as its number."""
    assert votes is not None
    places = pd.Index(scores.classes).get_indexer  # which gives NO_VOTE for any other answer
    votes = votes.loc[scores.images.index].apply(places)
    cast = (votes != NO_VOTE).sum()
    busiest = cast[cast > 0].nlargest(MOST_READERS, keep="all").index
    return votes[[name for name in votes if name in busiest]]


def stand_in(probabilities: np.ndarray, reader: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The model's answers on a reader's images: in each fold, as many positives as that reader.

    An answer is a share for each class, since images that tie at the cut share the last positives.
    """
    if (classes := probabilities.shape[1]) > 2:
        return np.eye(classes)[probabilities.argmax(axis=1)]
    said = np.zeros(len(reader))
    for fold in np.unique(folds):
        own = (folds == fold) & (reader != NO_VOTE)
        _, tie, sizes = np.unique(-probabilities[own, 1], return_inverse=True, return_counts=True)
        ahead = sizes.cumsum() - sizes
        said[own] = ((reader[own].sum() - ahead) / sizes).clip(0, 1)[tie]
    return np.c_[1 - said, said]


def _kappas(
    one: np.ndarray, other: np.ndarray, group: np.ndarray, groups: int, ordered: bool
) -> np.ndarray:
    """Kappa of two sets of answers, (images, classes): on all, then without each group in turn."""

    def totals(values: np.ndarray) -> np.ndarray:
        by_group = np.transpose([np.bincount(group + 1, each, groups + 1) for each in values.T])
        return by_group.sum(axis=0) - by_group

    near = one @ similarity(one.shape[1], ordered) if ordered else one
    ours, theirs, agreed = totals(near), totals(other), totals(near * other).sum(axis=1)
    return kappa(agreed, (ours * theirs).sum(axis=1), theirs.sum(axis=1))


def fair_kappas(
    models: Sequence[np.ndarray],
    votes: np.ndarray,
    groups: np.ndarray,
    folds: np.ndarray,
    ordered: bool = False,
) -> list[float]:
    """The models' mean kappa, the readers', and their difference with a 95% jackknife interval."""
    cast, as_shares = votes != NO_VOTE, np.eye(models[0].shape[1])
    # A group in which no image has two votes says nothing, so it must not make us surer.
    rated = pd.Index(groups[cast.sum(axis=1) > 1]).unique()
    group, count = rated.get_indexer(pd.Index(groups)), len(rated)
    sums, pairs = np.zeros((2, count + 1)), np.zeros(count + 1)
    for j, reader in enumerate(votes.T):
        answers = [*(stand_in(model, reader, folds) for model in models), as_shares[reader]]
        for k in np.setdiff1d(np.flatnonzero(cast[cast[:, j]].any(axis=0)), j):
            rows = cast[:, j] & cast[:, k]
            other = as_shares[votes[rows, k]]
            *ours, theirs = (
                _kappas(each[rows], other, group[rows], count, ordered) for each in answers
            )
            both = np.stack([np.mean(ours, axis=0), theirs])
            is_defined = ~np.isnan(both).any(axis=0)
            sums, pairs = sums + np.where(is_defined, both, 0), pairs + is_defined
    model, readers = sums / np.where(pairs > 0, pairs, np.nan)
    gap, without, reach = model[0] - readers[0], (model - readers)[1:], np.nan
    if count >= FEWEST_GROUPS:
        reach = stdtrit(count - 1, 0.975) * ((count - 1) * without.var()) ** 0.5
    return [
        model[0],
        readers[0],
        gap,
        np.maximum(-1 - readers[0], gap - reach),
        np.minimum(1 - readers[0], gap + reach),
    ]


def _answers(scores: Scores) -> list[np.ndarray]:
    """Two classes are cut anew for each reader. Of more, a model's own answer has it all."""
    said, classes = np.stack(list(scores.by_seed.values())), len(scores.classes)
    if classes > 2:
        said = np.eye(classes)[np.stack(list(scores.named.values()))]
    return list(said.reshape(-1, len(scores.images), classes))


def kappas_of(
    scores: Callable[[str, str], Scores], votes: pd.DataFrame | None, arms: Sequence[str]
) -> pd.DataFrame:
    """readers.csv. `scores` takes an arm and a split."""
    found = []
    for arm, split in product(arms, SPLITS):
        if (own := scores(arm, split)).by_seed:
            groups, folds = own.images.group.to_numpy(), own.images.fold.to_numpy()
            cast = definite_votes(votes, own).to_numpy(int)
            found.append(
                [arm, split, *fair_kappas(_answers(own), cast, groups, folds, own.metric.ordered)]
            )
    return pd.DataFrame(found, columns=COLUMNS)


def against_readers(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    return kappas_of(partial(rated, study), study.cohort.votes, arms)


def save(study: Study, table: pd.DataFrame) -> None:
    study.write(FILE, frame_csv(table))


def on_the_roc(study: Study, arm: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each reader's point, and the model's mean curve, against the other readers' majority."""
    points, curves = [], []
    for split in SPLITS:
        if not (scores := rated(study, arm, split)).by_seed:
            continue
        votes, models = definite_votes(study.cohort.votes, scores), _answers(scores)
        folds = scores.images.fold.to_numpy()
        for reader in votes:
            others = votes.drop(columns=reader)
            lead = ((others == 1).sum(axis=1) - (others == 0).sum(axis=1)).to_numpy()
            said, truth = votes[reader].to_numpy(), lead > 0
            judged = (said != NO_VOTE) & (lead != 0)
            if len(set(truth[judged])) < 2:
                continue
            points.append(
                [split, reader, said[judged & ~truth].mean(), said[judged & truth].mean()]
            )
            for own in (judged & (folds == fold) for fold in np.unique(folds)):
                for model in models if len(set(truth[own])) == 2 else []:
                    curves.append([split, *sensitivities(truth[own], model[own, 1])])
    columns = ["split", "reader", "false alarms", "sensitivity"]
    means = pd.DataFrame(curves, columns=["split", *FALSE_ALARMS]).groupby("split").mean()
    return pd.DataFrame(points, columns=columns), means.T
