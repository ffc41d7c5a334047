"""The paired difference between two arms, with an interval that covers seeds and patients."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from easyfirst.evaluation.metrics import scored_classes

# benchmarks/intervals.py measures the false alarms that these allow.
FEWEST_PATIENTS = 5  # of each class
FEWEST_IN_A_FOLD = 2  # on average: a lone patient of a class shows no variance
FEW = 25  # patients of a class on one split, if they are also a small share of all
FEW_IN_A_FOLD = 4
FOUR_SEEDS = 1.04  # widens their interval on one split, where it would miss up to 6.4%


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


def compare(
    labels: ArrayLike,
    scores: ArrayLike,
    against: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    confidence: float = 0.95,
    folds: ArrayLike | None = None,
) -> Comparison:
    """The mean AUC of `scores` less that of `against`, with rows paired by seed.

    Each arm is (seeds, images), the score of the higher of two labels; or (seeds, images, classes)
    with class indices as labels, for the macro AUC. An image with no group is a patient of its own.
    With each image's fold, the scores are out of fold, and are never pooled across folds.

    docs/verdict.md gives the formulas.
    """
    targets, first, second = _as_classes(labels, scores, against)
    patient, fold = _patients(groups, len(targets)), _folds(folds, len(targets))
    if (pd.Series(fold).groupby(patient).nunique() > 1).any():
        raise ValueError("A group has images in two folds. Keep each patient in one.")
    count = fold.max() + 1
    differences, parts = np.empty((len(first), count)), np.zeros((len(first), patient.max() + 1))
    for k in range(count):
        rows = np.flatnonzero(fold == k)
        for seed, (one, other) in enumerate(zip(first, second, strict=True)):
            differences[seed, k], lead = _lead(targets[rows], one[rows], other[rows])
            parts[seed] += np.bincount(patient[rows], lead, parts.shape[1]) / count
    return _interval(differences, parts, _class_sizes(targets, patient, fold), confidence)


def compare_external(
    labels: ArrayLike,
    scores: np.ndarray,
    against: np.ndarray,
    groups: ArrayLike | None = None,
    *,
    confidence: float = 0.95,
) -> Comparison:
    """As `compare`, for images that every fold's model scored: (seeds, folds, images, classes).

    No model was trained on these patients, so a seed's mean over its folds is that seed's result.
    """
    seeds, folds, *rest = scores.shape
    targets, first, second = _as_classes(
        labels, scores.reshape(-1, *rest), against.reshape(-1, *rest)
    )
    patient = _patients(groups, len(targets))
    differences, parts = np.zeros((seeds, 1)), np.zeros((seeds, patient.max() + 1))
    for at, (one, other) in enumerate(zip(first, second, strict=True)):
        difference, lead = _lead(targets, one, other)
        differences[at // folds] += difference / folds
        parts[at // folds] += np.bincount(patient, lead) / folds
    return _interval(differences, parts, _class_sizes(targets, patient, 0 * patient), confidence)


def influence(positive: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """The AUC, and each image's part in its error. It takes one sort, and ties count a half."""
    tie = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(tie, side) for side in (positive, ~positive))
    m, n = positives.sum(), negatives.sum()
    negatives_below = ((negatives.cumsum() - negatives / 2) / n)[tie]
    positives_above = (1 - (positives.cumsum() - positives / 2) / m)[tie]
    area = float(negatives_below[positive].mean())
    return area, np.where(positive, (negatives_below - area) / m, (positives_above - area) / n)


def _lead(targets: np.ndarray, one: np.ndarray, other: np.ndarray) -> tuple[float, np.ndarray]:
    """One model's AUC less another's, and each image's part in that."""
    classes = scored_classes(targets, 2 if one.ndim == 1 else one.shape[1])
    difference, parts = 0.0 if classes else np.nan, np.zeros(len(targets))
    for k in classes:
        (a, of_a), (b, of_b) = (
            influence(targets == k, arm if arm.ndim == 1 else arm[:, k]) for arm in (one, other)
        )
        difference += (a - b) / len(classes)
        parts += (of_a - of_b) / len(classes)
    return difference, parts


def _class_sizes(targets: np.ndarray, patient: np.ndarray, fold: np.ndarray) -> tuple[int, float]:
    """The fewest patients in a class: counted, and as Kish's number of equal ones that would say
    as much. One slide with most of a fold's images lowers that, whatever the other folds hold."""
    images = pd.Series(patient).groupby([targets, fold, patient]).size()
    worth = images.groupby(level=[0, 1]).sum() ** 2 / (images**2).groupby(level=[0, 1]).sum()
    folds = (1 / worth).groupby(level=0)
    return int(images.groupby(level=0).size().min()), float((folds.size() ** 2 / folds.sum()).min())


def _interval(
    differences: np.ndarray, parts: np.ndarray, sizes: tuple[int, float], confidence: float
) -> Comparison:
    """`differences` is (seeds, folds), and `parts` is (seeds, patients)."""
    if not 0 < confidence < 1:
        raise ValueError("`confidence` lies between 0 and 1.")
    (seeds, folds), patients = differences.shape, parts.shape[1]
    found = Comparison(
        float(differences.mean()), np.nan, np.nan, seeds, patients, confidence=confidence
    )
    (fewest, worth), needed = sizes, max(FEWEST_PATIENTS, FEWEST_IN_A_FOLD * folds)
    obstacles = {
        "the test images are all of one class, so the AUC is undefined": np.isnan(found.difference),
        "one seed cannot give an interval": seeds < 2,
        f"an interval needs {needed} test patients of each class, and one has {fewest}": fewest
        < needed,
        "too few groups hold nearly all of a class's test images for an interval": worth
        < 1.5 * folds,
    }
    if note := next((text for text, holds in obstacles.items() if holds), ""):
        return replace(found, note=note)

    if folds == 1:
        by_seed, seed_freedom = differences.var(ddof=1) / seeds, seeds - 1
        by_patient = (parts.mean(axis=0) ** 2).sum()
    else:
        by_seed = differences.var(axis=1, ddof=1).mean() / folds / seeds
        seed_freedom = seeds * (folds - 1)
        # Only what recurs from seed to seed is the patients'. They are trained on too, hence the 2.
        recurring = ((parts.sum(axis=0) ** 2).sum() - (parts**2).sum()) / (seeds * (seeds - 1))
        by_patient = (2 - 1 / seeds) * max(0, recurring)
    # Where a class's few patients carry the variance, they count and not the rest.
    is_few = worth < FEW and (fewest < patients / 3 or worth < patients / 4)
    counted = worth if (is_few if folds == 1 else worth < FEW_IN_A_FOLD * folds) else patients
    by_patient *= counted / (counted - folds)
    terms = [(by_seed, seed_freedom), (by_patient, counted - folds)]
    half = _half_width(terms, confidence, pooled=folds > 1 or seeds > 3)
    half *= FOUR_SEEDS if (folds, seeds) == (1, 4) else 1
    return replace(
        found,
        low=max(-1.0, found.difference - half),
        high=min(1.0, found.difference + half),
        seed_variance=float(by_seed),
        patient_variance=float(by_patient),
    )


def _half_width(terms: list[tuple[float, float]], confidence: float, pooled: bool) -> float:
    """Student's half-width for a sum of (variance, degrees of freedom).

    Satterthwaite's rule pools the degrees of freedom. It is too bold on two or three seeds, so
    there each variance keeps its own t.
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
