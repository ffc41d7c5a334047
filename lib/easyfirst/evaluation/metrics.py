"""Measures of class probabilities (..., images, classes). Undefined is NaN, never 0.

A study takes these for every epoch of every stage, where scikit-learn's checks of its input would
cost more than the sums. The tests hold them to its values.
"""

import numpy as np

CALIBRATION_BINS = 10
# Of two classes, the least probability that is positive. Of more, what each class's probability is
# divided by. None takes the likeliest class.
EXPECTED_GRADE = "expected grade"  # which is rounded
Threshold = float | list[float] | str | None


def scored_classes(labels: np.ndarray, classes: int) -> list[int]:
    """The classes that have an AUC against the rest. Of two, the second speaks for both."""
    present = np.unique(labels).tolist()
    return [] if len(present) < 2 else [1] if classes == 2 else present


def sides(
    labels: np.ndarray, probabilities: np.ndarray, ordered: bool = False
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Which images are positive, and their scores, for each AUC of those that are averaged.

    That is each class against the rest or, for grades, each cut with the probability above it.
    """
    if ordered and len(labels):
        cuts = range(labels.min() + 1, labels.max() + 1)
        return [(labels >= k, probabilities[:, k:].sum(axis=1, dtype=float)) for k in cuts]
    classes = scored_classes(labels, probabilities.shape[-1])
    return [(labels == k, probabilities[:, k]) for k in classes]


def auc(labels: np.ndarray, probabilities: np.ndarray, ordered: bool = False) -> np.ndarray:
    """With ties as a half."""

    def area(own: np.ndarray, scores: np.ndarray) -> float:
        rest = np.sort(scores[~own])
        beaten = rest.searchsorted(scores[own], "left") + rest.searchsorted(scores[own], "right")
        return beaten.mean() / 2 / len(rest)

    if len(np.unique(labels)) < 2:
        return np.full(probabilities.shape[:-2], np.nan)
    runs = probabilities.reshape(-1, *probabilities.shape[-2:])
    values = [[area(*each) for each in sides(labels, run, ordered)] for run in runs]
    return np.mean(values, axis=1).reshape(probabilities.shape[:-2])


def influence(positive: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """The AUC, and each image's part in its error. It takes one sort, and ties count a half."""
    tie = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(tie, side) for side in (positive, ~positive))
    m, n = positives.sum(), negatives.sum()
    negatives_below = ((negatives.cumsum() - negatives / 2) / n)[tie]
    positives_above = (1 - (positives.cumsum() - positives / 2) / m)[tie]
    area = float(negatives_below[positive].mean())
    return area, np.where(positive, (negatives_below - area) / m, (positives_above - area) / n)


def similarity(classes: int, ordered: bool) -> np.ndarray:
    """How far two answers count as one: for grades, by the square of their distance."""
    steps = np.subtract.outer(*[np.arange(classes)] * 2)
    return 1 - (steps / max(1, classes - 1)) ** 2 if ordered else np.eye(classes)


def accuracy(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return (probabilities.argmax(-1) == labels).mean(-1)


def confidence_bins(probabilities: np.ndarray) -> np.ndarray:
    """Which tenth each prediction's confidence falls in."""
    return (probabilities.max(-1) * CALIBRATION_BINS).astype(int).clip(0, CALIBRATION_BINS - 1)


def calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The gap between confidence and accuracy, averaged over bins of confidence by their size."""
    gaps = (probabilities.argmax(-1) == labels) - probabilities.max(-1)
    member = confidence_bins(probabilities)[..., None] == np.arange(CALIBRATION_BINS)
    return np.abs((gaps[..., None] * member).sum(-2)).sum(-1) / len(labels)


def positive_calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The same for the positive class's probability, against how often that class is the label."""
    said = probabilities[:, 1].astype(float)
    bins = (said * CALIBRATION_BINS).astype(int).clip(0, CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, (labels == 1) - said)).sum() / len(labels))


def vote_errors(counts: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each image's squared gap from its share of votes, minus what few readers add by chance.

    `counts` has its votes for each class. With under two it is NaN.
    """
    cast = counts.sum(axis=1, keepdims=True).astype(float)
    cast[cast < 2] = np.nan
    share = counts / cast
    return ((probabilities - share) ** 2 - share * (1 - share) / (cast - 1)).mean(axis=1)


def average_precision(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The area under one model's precision-recall curve, averaged over classes as the AUC is."""

    def against_rest(scores: np.ndarray, own: np.ndarray) -> float:
        # For each image of the class, how many of it, and of all, score at least as high.
        hits, calls = (
            len(among) - np.sort(among).searchsorted(scores[own]) for among in (scores[own], scores)
        )
        return (hits / calls).mean()

    classes = scored_classes(labels, probabilities.shape[-1])
    values = [against_rest(probabilities[:, k], labels == k) for k in classes]
    return float(np.mean(values)) if values else np.nan


def choose_threshold(
    labels: np.ndarray, probabilities: np.ndarray, shares: list[float] | None = None
) -> Threshold:
    """Where sensitivity plus specificity is highest, halfway between two neighbouring scores.

    For more than two classes, or if these images cannot say, the classes' `shares` of the loss
    decide. Else a rare class would never be named.
    """
    if probabilities.shape[-1] > 2:
        return shares and [
            share or 1.0 for share in shares
        ]  # one that was never seen gains nothing
    scores, tie = np.unique(probabilities[:, 1].astype(float), return_inverse=True)
    if len(scores) < 2 or len(np.unique(labels)) < 2:
        return shares[1] if shares and all(shares) else 0.5
    negatives, positives = (np.bincount(tie, labels == k).cumsum() for k in (0, 1))
    gain = (negatives * positives[-1] - positives * negatives[-1])[:-1]
    best = np.flatnonzero(gain == gain.max())
    at = best[len(best) // 2]
    return float(scores[at : at + 2].mean())


def decide(probabilities: np.ndarray, threshold: Threshold) -> np.ndarray:
    """The class that a model gives each image."""
    if isinstance(threshold, str):
        expected = probabilities.astype(float) @ np.arange(probabilities.shape[-1])
        return np.floor(expected + 0.5).astype(int).clip(0, probabilities.shape[-1] - 1)
    if threshold is None or isinstance(threshold, list):
        return (probabilities / np.array(threshold or 1)).argmax(-1)
    return (probabilities[..., 1].astype(float) >= threshold).astype(int)


def confusion(labels: np.ndarray, decided: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with a row for each label and a column for each decision."""
    return np.bincount(labels * classes + decided, minlength=classes**2).reshape(classes, classes)


def rates(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From a confusion matrix, each class's rates against the rest."""
    hits, actual, called = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "sensitivity": hits / actual,
            "specificity": 1 - (called - hits) / (counts.sum() - actual),
            "precision": hits / called,
        }


def kappa(agreed: np.ndarray, by_chance: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Cohen's, for two raters of `shared` images who `agreed` on so many.

    `by_chance` is the product of the two raters' counts of an answer, summed over the answers.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        chance = by_chance / shared**2
        return np.where(chance < 1 - 1e-9, (agreed / shared - chance) / (1 - chance), np.nan)


def measure(
    labels: np.ndarray,
    probabilities: np.ndarray,
    threshold: Threshold,
    counts: np.ndarray | None = None,
    ordered: bool = False,
) -> dict[str, float]:
    """Every metric of results.csv, for one model. With many classes, rates are means over them."""
    classes, present = probabilities.shape[-1], np.unique(labels)
    found = rates(confusion(labels, decide(probabilities, threshold), classes))
    among = [1] if classes == 2 else present
    values = {
        "auc": auc(labels, probabilities, ordered),
        "accuracy": accuracy(labels, probabilities),
        "ece": calibration_error(labels, probabilities),
        "auprc": average_precision(labels, probabilities),
        "sensitivity": found["sensitivity"][among].mean(),
        "specificity": found["specificity"][among].mean(),
        "balanced_accuracy": found["sensitivity"][present].mean() if len(present) > 1 else np.nan,
    }
    if classes == 2:
        values["positive_ece"] = positive_calibration_error(labels, probabilities)
    if counts is not None:
        errors = vote_errors(counts, probabilities)
        values["vote_brier"] = np.nan if np.isnan(errors).all() else np.nanmean(errors)
    return {name: float(value) for name, value in values.items()}
