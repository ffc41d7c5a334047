"""Each arm's own figures, with intervals that cover the seeds and the patients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from easyfirst.analysis.comparisons import evidence_of
from easyfirst.analysis.questions import compared_arms
from easyfirst.evaluation.metric import METRICS, Auc, Metric, Sensitivity, Specificity, mean_over
from easyfirst.evaluation.metrics import scored_classes, vote_errors
from easyfirst.evaluation.predictions import Scores, scores_so_far
from easyfirst.evaluation.results import Results
from easyfirst.files import frame_csv
from easyfirst.statistics import Comparison, Evidence, Measured, evidence_from, interval
from easyfirst.study import Study

FILE, COLUMNS = "performance.csv", ["arm", "split", "metric", "value", "low", "high"]
USUAL = (Auc, Sensitivity, Specificity)
Z = 1.96
NO_SEED = Comparison(np.nan, np.nan, np.nan, 0, 0, note="no seed has every fold")


def reported(metric: Metric) -> list[Metric]:
    """The study's own comes first."""
    return list(dict.fromkeys([metric, *(each(metric.ordered) for each in USUAL)]))


def wilson(share: float, groups: float) -> tuple[float, float]:
    pull = Z**2 / groups
    reach = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)


def _weights(images: pd.DataFrame, among: pd.Series) -> np.ndarray:
    """Each group's weight in a mean over some images, taken in each fold and then averaged."""
    weights = (among / among.groupby(images.fold).transform("sum")).fillna(0)
    return np.bincount(pd.factorize(images.group)[0], weights) / weights.sum()


def _groups_behind(metric: str, images: pd.DataFrame, classes: list[int]) -> tuple[float, float]:
    """How many equal groups the figure is worth (Kish's number), and its least known class."""
    own = np.array([_weights(images, images.target == k) for k in classes])
    if metric not in ("auc", "specificity"):
        return 1 / (own.mean(axis=0) ** 2).sum(), 1 / (own**2).sum(axis=1).max()
    rest = np.array([_weights(images, images.target != k) for k in classes])
    if metric == "specificity":  # a wrong answer is a false alarm for one class, not for all
        return 1 / ((rest / len(classes)) ** 2).sum(), 1 / (rest**2).sum(axis=1).max()
    sides = np.vstack([own, rest])
    return 1 / (own.mean(axis=0) ** 2).sum(), 1 / (sides**2).sum(axis=1).max()


def at_least_wilsons(found: Comparison, metric: str, images: pd.DataFrame) -> Comparison:
    """Influences show only the errors that were seen, and a few slides may happen to show none.

    Wilson's limits allow for the others. A group's images may all fail together, so groups count.
    """
    classes = scored_classes(images.target.to_numpy(), images.target.max() + 1)
    if metric not in (each.name for each in USUAL):  # then it is taken as a mean of rates
        images = images.assign(target=found.metric.strata(images.target.to_numpy()))
        classes = images.target.unique().tolist()
    if found.difference < 0:
        return found
    groups, fewest = _groups_behind(metric, images, classes)
    # What even a perfect score leaves open: in all the classes, or in the least known alone.
    unseen = max(wilson(0, groups)[1], wilson(0, fewest)[1] / len(classes))
    value = found.difference
    if metric == "auc":  # it varies less than a share, and a slide that misleads ranks at chance
        limits = [value + unseen * (0.5 - value), min(value, 1 - unseen), max(value, unseen)]
    else:
        limits = [value * (1 - unseen), value + unseen * (1 - value), *wilson(value, groups)]
    low, high = (
        max(found.metric.lowest, min(found.low, *limits)),
        min(1.0, max(found.high, *limits)),
    )
    return replace(found, low=low, high=high)


def _interval_of(scores: Scores, evidence: Evidence, confidence: float, alone: bool) -> Comparison:
    found = interval(evidence, confidence, of_models=alone)
    if scores.lacking:
        return replace(found, low=np.nan, high=np.nan, note="some fold has not been run")
    return found


def estimate(scores: Scores, name: str | None = None) -> Comparison:
    """An arm's own figure, as `difference`: by default, of its study's metric."""
    metric = METRICS[name](scores.metric.ordered) if name else scores.metric
    if not scores.by_seed:
        return NO_SEED
    if metric.needs_named and not scores.named:
        return replace(NO_SEED, note="the models name no class")
    evidence = evidence_of(scores._replace(metric=metric), None, list(scores.by_seed))
    found = _interval_of(scores, evidence, 0.95, alone=True)
    return found if found.note else at_least_wilsons(found, metric.name, scores.images)


def vote_brier(
    results: Results, arm: str, against: str | None = None, confidence: float = 0.95
) -> Comparison:
    """The arm's Brier score against the test images' votes, or that minus another arm's."""
    arms = [scores_so_far(results, each, "test") for each in (arm, against) if each]
    seeds = [seed for seed in arms[0].by_seed if seed in arms[-1].by_seed]
    seeds = seeds if arms[0].lacking == arms[-1].lacking else []
    votes = [view.votes(view.first(arm), view.cohort(arm).test) for view in results.by_fold(arm)]

    def measure(seed: int, fold: int, rows: np.ndarray) -> Measured:
        if (cast := votes[fold]) is None:
            return np.full(2, np.nan), np.zeros(len(rows))
        errors = (vote_errors(cast, each.by_seed[seeds[seed]][rows]) for each in arms)
        (value, influences), *rest = (mean_over(each, ~np.isnan(each)) for each in errors)
        other, of_other = rest[0] if rest else (0, 0)
        return np.array([value, other]), influences - of_other

    if not seeds:
        return NO_SEED
    images = arms[0].images
    evidence = evidence_from(
        measure, len(seeds), images.target.to_numpy(), images.group, images.fold
    )
    return _interval_of(arms[0], evidence, confidence, alone=not against)


def figures(arm: str, split: str, scores: Scores) -> list[list[object]]:
    return [[arm, split, m.name, *estimate(scores, m.name).limits] for m in reported(scores.metric)]


def _figures(results: Results, arm: str, split: str) -> list[list[object]]:
    return figures(arm, split, scores_so_far(results, arm, split))


def table(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    results, rows = study.results, []
    for arm in arms:
        for split in ("test", "external") if len(results.cohort(arm).external) else ("test",):
            rows += results.once(
                ("performance", arm, split), partial(_figures, results, arm, split)
            )
    return pd.DataFrame(rows, columns=COLUMNS)


def save(study: Study) -> None:
    """For every arm that is compared, and every baseline."""
    results, compared = study.results, set(compared_arms(study.results))
    named = {results.first(arm).against for arm in compared} | {*study.settings.questioned_arms}
    arms = [arm for arm in results.arms if arm in compared or arm in named]
    study.write(FILE, frame_csv(table(study, arms)))
