"""How an arm does on each class and site: an accuracy can hide a rare class that is never found."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from easyfirst.analysis.summaries import chosen_values
from easyfirst.evaluation import metrics
from easyfirst.evaluation.predictions import Scores, scores_so_far
from easyfirst.evaluation.results import Results

FALSE_ALARMS = np.linspace(0, 1, 201)


def _models(
    scores: Scores, said: dict[int, np.ndarray]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each seed and fold: the seed, the labels, and what that model `said`."""
    targets, folds = scores.images.target.to_numpy(), scores.images.fold.to_numpy()
    for rows in (folds == fold for fold in np.unique(folds)):
        yield from ((seed, targets[rows], own[rows]) for seed, own in said.items())


def _confusions(scores: Scores) -> Iterator[tuple[int, np.ndarray]]:
    """For each model, its seed and its counts at its own threshold."""
    for seed, labels, named in _models(scores, scores.named):
        yield seed, metrics.confusion(labels, named, len(scores.classes))


def confusion_matrix(results: Results, arm: str) -> pd.DataFrame:
    """The counts, summed over folds and averaged over seeds."""
    seeds, counts = zip(*_confusions(scores_so_far(results, arm, "test")), strict=True)
    classes, mean = results.cohort(arm).classes, np.sum(counts, axis=0) / len(set(seeds))
    return pd.DataFrame(mean, pd.Index(classes, name="label"), pd.Index(classes, name="predicted"))


def rates_of(scores: Scores) -> pd.DataFrame:
    """Each seed's rates for each class against the rest, averaged over folds like every metric."""
    classes = pd.Index(scores.classes, name="class")
    models = pd.concat(
        pd.DataFrame({"seed": seed, "images": counts.sum(axis=1), **metrics.rates(counts)}, classes)
        for seed, counts in _confusions(scores)
    ).groupby(["seed", "class"], sort=False)
    return models.mean().assign(images=models.images.sum()).droplevel("seed")


def by_class(results: Results, arm: str) -> pd.DataFrame:
    return rates_of(scores_so_far(results, arm, "test"))


def by_stratum(results: Results, arm: str, metric: str) -> pd.DataFrame:
    """A metric for each seed: on the test images, on the external ones, and at each site."""
    values = chosen_values(results, arm, metric).pivot(
        index="seed", columns="stratum", values="value"
    )
    return values[[name for name in values if not name.isdecimal()]]


def sensitivities(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """One ROC curve, at each of `FALSE_ALARMS`. scikit-learn takes a second to import."""
    tie = np.unique(-scores, return_inverse=True)[1]
    alarms, hits = (np.r_[0, np.bincount(tie, each).cumsum()] for each in (~positive, positive))
    return np.interp(FALSE_ALARMS, alarms / alarms[-1], hits / hits[-1])


def mean_roc(scores: Scores) -> pd.Series:
    """Sensitivity at each rate of false alarms, averaged over classes, seeds and folds."""
    curves = [
        sensitivities(*each)
        for _, labels, probabilities in _models(scores, scores.by_seed)
        for each in metrics.sides(labels, probabilities, scores.metric.ordered)
    ]
    return pd.DataFrame(curves, columns=FALSE_ALARMS).mean()
