"""The paired difference between two arms, with an interval that covers seeds and patients."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from easyfirst.evaluation.metric import AUC, Metric

# benchmarks/intervals.py measures the false alarms that these allow.
FEWEST_PATIENTS = 5  # of each class
FEWEST_IN_A_FOLD = 2  # on average: a lone patient of a class shows no variance
FEW = 25  # patients of a class on one split, if they are also a small share of all
FEW_IN_A_FOLD = 4
HILLIS_FROM = 5  # seeds. With fewer, his degrees of freedom give over 6% of false alarms
STANDARD_UP_TO = 5  # seeds. With more, Obuchowski and Rockette's form gives over 6% too

Term = tuple[float, float]  # a variance, and its degrees of freedom
Measured = tuple[np.ndarray, np.ndarray]  # two figures, and each image's part in their difference


@dataclass(frozen=True)
class Comparison:
    """`low` and `high` are NaN when there can be no interval, and `note` says why."""

    difference: float
    low: float
    high: float
    seeds: int
    groups: int
    seed_variance: float = np.nan
    patient_variance: float = np.nan
    note: str = ""
    confidence: float = 0.95
    baseline: float = np.nan  # the value of the arm that is subtracted
    margin: float = field(default=np.nan, compare=False)  # if a verdict reads it against one
    metric: Metric = field(default=AUC, compare=False, repr=False)
    evidence: "Evidence | None" = field(default=None, compare=False, repr=False)

    @property
    def limits(self) -> tuple[float, float, float]:
        return self.difference, self.low, self.high

    @property
    def reach(self) -> float:
        """How far the interval goes from the difference, on its longer side."""
        return max(self.difference - self.low, self.high - self.difference)


class Evidence(NamedTuple):
    """All that an interval is made from."""

    values: np.ndarray  # (seeds, folds): each pair of models' difference
    parts: np.ndarray  # (seeds, patients): each patient's influence on a seed's mean
    fewest: int  # the patients of the rarest class
    worth: float  # the fewest equal patients that a class is worth
    baseline: float  # the second arm's value
    is_external: bool = False  # every fold's model scored the same images
    metric: Metric = AUC
    least: float = 0  # of the patients' variance: two models may differ on the very next image


def compare(
    labels: ArrayLike,
    scores: ArrayLike,
    against: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    confidence: float = 0.95,
    folds: ArrayLike | None = None,
    of_models: bool = False,
) -> Comparison:
    """The mean AUC of `scores` minus that of `against`, with rows paired by seed.

    Each arm is (seeds, images), the score of the higher of two labels; or (seeds, images, classes)
    with class indices as labels, for the macro AUC. An image with no group is a patient of its own.
    With each image's fold, the scores are out of fold, and are never pooled across folds.
    With `of_models`, one seed is enough: its interval covers the patients alone.

    docs/verdict.md gives the formulas.
    """
    targets, first, second = _as_classes(labels, scores, against)

    def lead(seed: int, _: int, rows: np.ndarray) -> Measured:
        return _lead(targets[rows], first[seed][rows], second[seed][rows])

    return interval(evidence_from(lead, len(first), targets, groups, folds), confidence, of_models)


def evidence_from(
    measure: Callable[[int, int, np.ndarray], Measured],
    seeds: int,
    targets: np.ndarray,
    groups: ArrayLike | None,
    folds: ArrayLike | None = None,
    external_folds: int = 0,
    metric: Metric = AUC,
) -> Evidence:
    """`measure` takes a seed's place, a fold's place, and the rows that its models scored.

    With `external_folds`, so many folds' models each scored every row.
    """
    patient, fold = _patients(groups, len(targets)), _folds(folds, len(targets))
    if (pd.Series(fold).groupby(patient).nunique() > 1).any():
        raise ValueError("A group has images in two folds. Keep each patient in one.")
    strata = metric.strata(targets)
    count = external_folds or fold.max() + 1
    figures, parts = np.empty((2, seeds, count)), np.zeros((seeds, patient.max() + 1))
    for k in range(count):
        rows = np.flatnonzero(fold == (0 if external_folds else k))
        scale = _bessel(strata[rows], patient[rows]) if _is_classical(seeds, count) else 1
        for seed in range(seeds):
            figures[:, seed, k], influences = measure(seed, k, rows)
            parts[seed] += np.bincount(patient[rows], scale * influences, parts.shape[1]) / count
    if seeds > 1 and metric.rests_on_a_threshold(targets):
        # Other patients chose it. Under folds, each has its own, so more of that luck shows.
        parts *= (3 if count == 1 else 1.5) ** 0.5
    sizes, values = _class_sizes(strata, patient, fold), figures[0] - figures[1]
    return Evidence(
        values,
        parts,
        *sizes,
        figures[1].mean(),
        bool(external_folds),
        metric,
        metric.step(targets) ** 2,
    )


def _is_classical(seeds: int, folds: int) -> bool:
    """Whether DeLong's estimate of the patients' variance, or Obuchowski's, serves as it is."""
    return seeds == 1 or folds == 1


def _bessel(targets: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """The root of n/(n - 1) for each image, with n the equal patients that its class is worth."""
    scale = np.ones(len(targets))
    for own in (targets == k for k in np.unique(targets)):
        worth = own.sum() ** 2 / (np.bincount(patient[own]) ** 2).sum()
        scale[own] = (worth / max(worth - 1, 0.5)) ** 0.5
    return scale


def compare_external(
    labels: ArrayLike,
    scores: np.ndarray,
    against: np.ndarray,
    groups: ArrayLike | None = None,
    *,
    confidence: float = 0.95,
    of_models: bool = False,
) -> Comparison:
    """As `compare`, for images that every fold's model scored: (seeds, folds, images, classes)."""
    seeds, folds, *rest = scores.shape
    targets, first, second = _as_classes(
        labels, scores.reshape(-1, *rest), against.reshape(-1, *rest)
    )

    def lead(seed: int, fold: int, _: np.ndarray) -> Measured:
        return _lead(targets, first[seed * folds + fold], second[seed * folds + fold])

    evidence = evidence_from(lead, seeds, targets, groups, external_folds=folds)
    return interval(evidence, confidence, of_models)


def _lead(targets: np.ndarray, one: np.ndarray, other: np.ndarray) -> Measured:
    """Two models' AUCs, and each image's part in the first minus the second."""
    both = (arm if arm.ndim == 2 else np.c_[-arm, arm] for arm in (one, other))
    (a, of_a), (b, of_b) = (AUC.measure(targets, each, targets) for each in both)
    return np.array([a, b]), of_a - of_b


def _class_sizes(targets: np.ndarray, patient: np.ndarray, fold: np.ndarray) -> tuple[int, float]:
    """The fewest patients in a class: counted, and as Kish's number of equal ones that would say
    as much. One slide with most of a fold's images lowers that, whatever the other folds hold."""
    images = pd.Series(patient).groupby([targets, fold, patient]).size()
    worth = images.groupby(level=[0, 1]).sum() ** 2 / (images**2).groupby(level=[0, 1]).sum()
    folds = (1 / worth).groupby(level=0)
    return int(images.groupby(level=0).size().min()), float((folds.size() ** 2 / folds.sum()).min())


def _test_sets(evidence: Evidence) -> int:
    """How many separate sets the patients were tested in."""
    return 1 if evidence.is_external else evidence.values.shape[1]


def _obstacle(evidence: Evidence, of_models: bool) -> str:
    """Why there can be no interval, if there cannot."""
    needed = max(FEWEST_PATIENTS, FEWEST_IN_A_FOLD * _test_sets(evidence))
    if np.isnan(evidence.values).any():
        return f"the test images are all of one class, so the {evidence.metric.words} is undefined"
    if len(evidence.values) < 2 and not of_models:
        return "one seed cannot give an interval"
    if evidence.fewest < needed:
        return (
            f"an interval needs {needed} test patients of each class, and one has {evidence.fewest}"
        )
    if evidence.worth < 1.5 * _test_sets(evidence):
        return "too few groups hold nearly all of a class's test images for an interval"
    return ""


def effective_patients(evidence: Evidence) -> float:
    """The number of patients. Where a class's few carry the variance, only they count."""
    patients, sets, worth = evidence.parts.shape[1], _test_sets(evidence), evidence.worth
    if sets == 1:
        is_few = worth < FEW and (evidence.fewest < patients / 3 or worth < patients / 4)
    else:
        is_few = worth < FEW_IN_A_FOLD * sets
    return worth if is_few else patients


def correction(evidence: Evidence) -> float:
    """For the degrees of freedom that the means take, unless the influences already have it."""
    counted = effective_patients(evidence)
    return (
        1 if _is_classical(*evidence.values.shape) else counted / (counted - _test_sets(evidence))
    )


def recurring_by_patient(evidence: Evidence) -> np.ndarray:
    """The mean product of two seeds' influences, in which each seed's own noise cancels."""
    parts, seeds = evidence.parts, len(evidence.parts)
    if seeds == 1:
        return parts[0] ** 2
    products = parts.sum(axis=0) ** 2 - (parts**2).sum(axis=0)
    return correction(evidence) * products / (seeds * (seeds - 1))


def recurring(evidence: Evidence) -> float:
    """The patients' variance that no number of seeds removes."""
    return max(evidence.least, recurring_by_patient(evidence).sum())


def passing(evidence: Evidence) -> float:
    """On one split, the part of the variance between seeds that is their noise on the patients."""
    noise = (evidence.parts**2).sum() / len(evidence.parts) - recurring(evidence)
    return float(np.clip(noise, 0, evidence.values.var(ddof=1)))


def counted_again(seeds: int) -> float:
    """The share of it that counts twice. Many seeds shrink all but the training set's own luck,
    which one split cannot show. The share rises so slowly that no seed widens an interval."""
    return float(np.clip(seeds / STANDARD_UP_TO - 1, 0, 1))


def _has_few_folds(evidence: Evidence) -> bool:
    """Whether an external interval leans on so few folds' means that pooling is too bold."""
    seeds, folds = evidence.values.shape
    return evidence.is_external and min(seeds, folds) > 1 and (folds < 5 or seeds > folds)


def variance_terms(evidence: Evidence) -> tuple[Term, Term]:
    """The variance from training, and that from the patients."""
    values, parts = evidence.values, evidence.parts
    (seeds, folds), sets, counted = values.shape, _test_sets(evidence), effective_patients(evidence)
    unbiased, lasting = correction(evidence), recurring(evidence)
    if seeds == 1:  # the models are taken as given
        return (0, 1), (lasting, counted - sets)
    if sets > 1:
        # A few folds can show less spread than the sampling of their test images must cause.
        sampling = unbiased * (parts**2).sum() / seeds
        between_folds = max(values.var(axis=1, ddof=1).mean() / folds, sampling)
        training = (between_folds / seeds, seeds * (folds - 1))
        # Only what recurs from seed to seed is the patients'. They are trained on too, hence the 2.
        return training, ((2 - 1 / seeds) * lasting, counted - sets)
    training = (values.var(axis=0, ddof=1).mean() / (folds * seeds), folds * (seeds - 1))
    if folds == 1:  # Obuchowski and Rockette's form, with seeds for readers
        again = counted_again(seeds) * passing(evidence) / seeds
        return training, (lasting + again, counted - sets)
    # Each fold's training set has luck of its own, which no number of seeds removes.
    of_folds = (values.mean(axis=0).var(ddof=1) / folds, folds - 1)
    if _has_few_folds(evidence):
        training = max(training, of_folds, key=lambda term: student_reach([term], 0.95, False))
    else:
        training = max(training, of_folds)
    patients = max(evidence.least, unbiased * (parts.mean(axis=0) ** 2).sum())
    return training, (patients, counted - sets)


def interval(evidence: Evidence, confidence: float = 0.95, of_models: bool = False) -> Comparison:
    if not 0 < confidence < 1:
        raise ValueError("`confidence` lies between 0 and 1.")
    (seeds, folds), mean = evidence.values.shape, float(evidence.values.mean())
    patients, baseline = evidence.parts.shape[1], float(evidence.baseline)
    found = Comparison(
        mean,
        np.nan,
        np.nan,
        seeds,
        patients,
        confidence=confidence,
        baseline=baseline,
        metric=evidence.metric,
    )
    if note := _obstacle(evidence, of_models):
        return replace(found, note=note)
    training, sampling = variance_terms(evidence)
    if _has_few_folds(evidence):
        half = student_reach([training, sampling], confidence, pooled=False)
    else:
        half = half_width([training, sampling], confidence, seeds, folds)
    # A baseline of 0.94 leaves room for a gain of 0.06.
    lowest, highest = evidence.metric.lowest - baseline, 1 - baseline
    return replace(
        found,
        low=min(mean, max(lowest, mean - half)),
        high=max(mean, min(highest, mean + half)),
        seed_variance=float(training[0]),
        patient_variance=float(sampling[0]),
        evidence=evidence,
    )


def half_width(terms: list[Term], confidence: float, seeds: int, folds: int) -> float:
    (training, of_seeds), (patients, of_patients) = terms
    if folds > 1 or seeds < HILLIS_FROM:
        return student_reach(terms, confidence, pooled=folds > 1)
    # Hillis takes the patients' variance as known, which it is not where they are few.
    freedom = of_seeds * (1 + patients / training) ** 2 if training > 1e-30 else np.inf
    return student_reach([(training + patients, min(freedom, of_patients))], confidence, True)


def student_reach(terms: list[Term], confidence: float, pooled: bool) -> float:
    """Student's half-width for a sum of (variance, degrees of freedom).

    Satterthwaite's rule pools the degrees of freedom. Unless they are `pooled`, each variance
    keeps its own t, which is safer.
    """
    variances, freedoms = np.transpose(terms)
    if (total := variances.sum()) < 1e-30:
        return 0.0
    if pooled:
        freedoms = total**2 / (variances**2 / freedoms).sum()
    return float((stdtrit(freedoms, (1 + confidence) / 2) ** 2 * variances).sum() ** 0.5)


def _folds(folds: ArrayLike | None, images: int) -> np.ndarray:
    codes = np.zeros(images, int) if folds is None else pd.factorize(np.ravel(folds))[0]
    if len(codes) != images or (codes < 0).any():
        raise ValueError(f"Give a fold for each of the {images} images.")
    return codes


def _as_classes(
    labels: ArrayLike, scores: ArrayLike, against: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    targets = np.asarray(labels)
    first, second = (np.atleast_2d(np.asarray(arm, dtype=float)) for arm in (scores, against))
    if (
        first.shape != second.shape
        or first.shape[1:2] != targets.shape
        or not first.size > 0
        or first.ndim > 3
    ):
        raise ValueError(
            "Both arms must be (seeds, images) or (seeds, images, classes), with a label an image."
            f" Got {first.shape} and {second.shape}, with labels {targets.shape}."
        )
    if not (np.isfinite(first).all() and np.isfinite(second).all()) or pd.isna(targets).any():
        raise ValueError("A score or a label is missing or not finite.")
    if first.ndim == 3:
        if not np.isin(targets, np.arange(first.shape[2])).all():
            raise ValueError(f"The labels must be class indices, from 0 to {first.shape[2] - 1}.")
        return targets.astype(int), first, second
    names, targets = np.unique(targets, return_inverse=True)
    if len(names) > 2:
        raise ValueError("With more than two classes, give scores as (seeds, images, classes).")
    return targets, first, second


def _patients(groups: ArrayLike | None, images: int) -> np.ndarray:
    if groups is None:
        return np.arange(images)
    codes = pd.factorize(np.asarray(groups, dtype=object).ravel())[0]
    if len(codes) != images:
        raise ValueError(f"There are {images} images and {len(codes)} groups. Give one an image.")
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    return codes
