"""How an arm does on each class and site: an accuracy can hide a rare class that is never found."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from easyfirst.analysis.summaries import chosen_values
from easyfirst.evaluation import metrics
from easyfirst.evaluation.predictions import Scores, scores_so_far
from easyfirst.evaluation.results import Results

FALSE_ALARMS = np.linspace(0, 1, 201)


def _models(scores: Scores) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """For each seed and fold: the seed, the labels, the probabilities and the classes named."""
    targets, folds = scores.images.target.to_numpy(), scores.images.fold.to_numpy()
    for rows in (folds == fold for fold in np.unique(folds)):
        for seed, probabilities in scores.by_seed.items():
            yield seed, targets[rows], probabilities[rows], scores.named[seed][rows]


def _confusions(results: Results, arm: str) -> Iterator[tuple[int, np.ndarray]]:
    """For each model, its seed and its counts at its own threshold."""
    for seed, labels, probabilities, named in _models(scores_so_far(results, arm, "test")):
        yield seed, metrics.confusion(labels, named, probabilities.shape[1])


def confusion_matrix(results: Results, arm: str) -> pd.DataFrame:
    """The counts, summed over folds and averaged over seeds."""
    seeds, counts = zip(*_confusions(results, arm), strict=True)
    classes, mean = results.cohort(arm).classes, np.sum(counts, axis=0) / len(set(seeds))
    return pd.DataFrame(mean, pd.Index(classes, name="label"), pd.Index(classes, name="predicted"))


def by_class(results: Results, arm: str) -> pd.DataFrame:
    """Each seed's rates for each class against the rest, averaged over folds like every metric."""
    classes = pd.Index(results.cohort(arm).classes, name="class")
    models = pd.concat(
        pd.DataFrame({"seed": seed, "images": counts.sum(axis=1), **metrics.rates(counts)}, classes)
        for seed, counts in _confusions(results, arm)
    ).groupby(["seed", "class"], sort=False)
    return models.mean().assign(images=models.images.sum()).droplevel("seed")


def by_stratum(results: Results, arm: str, metric: str) -> pd.DataFrame:
    """A metric for each seed: on the test images, on the external ones, and at each site."""
    values = chosen_values(results, arm, metric).pivot(
        index="seed", columns="stratum", values="value"
    )
    return values[[name for name in values if not name.isdecimal()]]


def roc_curves(results: Results, arm: str) -> pd.DataFrame:
    """Sensitivity at each rate of false alarms, for each class and seed, averaged over folds."""
    from sklearn.metrics import roc_curve

    curves, scores = [], scores_so_far(results, arm, "test")
    for seed, labels, probabilities, _ in _models(scores):
        for k in metrics.scored_classes(labels, len(scores.classes)):
            found = np.interp(FALSE_ALARMS, *roc_curve(labels == k, probabilities[:, k])[:2])
            curve = {"false alarms": FALSE_ALARMS, "sensitivity": found, "class": scores.classes[k]}
            curves.append(pd.DataFrame(curve).assign(seed=seed))
    return (
        pd.concat(curves)
        .groupby(["class", "seed", "false alarms"], sort=False, as_index=False)
        .mean()
    )
