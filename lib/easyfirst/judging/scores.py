"""Tells probabilities from logits, and finds scores that belong to another class."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, logsumexp

from easyfirst.errors import UserError
from easyfirst.evaluation.metrics import influence

ROUNDING = 0.011  # how far each rounded probability may take their sum from one
SURE = 15  # a logit past which probabilities would soon round to one number
SLIP = 1e-5  # of arithmetic, past 0 or 1
NEARLY_ALL, ENOUGH = 0.9, 20  # of a seed's rows
CLEARLY = 3.5  # standard errors
RANKS = "scores that only rank the images, since probabilities end at 1 and logits take both signs"


def _without_ties(logits: np.ndarray) -> np.ndarray:
    """Probabilities in the logits' own order. None moves by more than a millionth."""
    logits = logits.copy()
    for sign in (1, -1):
        far = sign * logits > SURE
        values, ranks = np.unique(sign * logits[far], return_inverse=True)
        logits[far] = sign * (SURE + 3 * (1 + ranks) / max(1, len(values)))
    return expit(logits)


def refuse_mixed(scores: np.ndarray, seeds: np.ndarray, where: str) -> None:
    """Probabilities with a few other values among them must not all pass for logits."""
    is_within = (np.abs(scores - 0.5) <= 0.5 + SLIP).all(axis=1)
    sizes, within = np.bincount(seeds), np.bincount(seeds, is_within)
    if not is_within.all() and ((within >= NEARLY_ALL * sizes) & (sizes >= ENOUGH)).any():
        odd = scores[~is_within].ravel()
        raise UserError(
            f"{where}: the scores look like probabilities, but {(~is_within).sum():,} rows lie"
            f" outside 0 to 1, such as one with {odd[np.abs(odd - 0.5).argmax()]:.3g}. Give every"
            " row probabilities, or every row logits."
        )


def _of_one_column(scores: np.ndarray) -> tuple[np.ndarray, str, bool]:
    if scores.min() >= 0 and scores.max() <= 1:
        return scores, "probabilities", True
    if scores.min() < 0 < scores.max():
        return _without_ties(scores), "logits", True
    ranks = np.unique(scores, return_inverse=True)[1]
    return (1 + ranks) / (2 + ranks.max()), RANKS, False


def as_probabilities(
    scores: np.ndarray, classes: list[int], where: str
) -> tuple[np.ndarray, str, bool]:
    """Also what they were taken for, and whether the likeliest class means anything.

    `scores` has a column for each of `classes`, which may be only one of two.
    """
    if (np.abs(scores - 0.5) <= 0.5 + SLIP).all():
        scores = scores.clip(0, 1)
    if len(classes) == 1:
        own, kind, has_a_cut = _of_one_column(scores[:, 0])
        return np.c_[1 - own, own][:, :: 1 if classes == [1] else -1], kind, has_a_cut
    sums, slack = scores.sum(axis=1), ROUNDING * len(classes) ** 0.5
    for whole, kind in {1: "probabilities", 100: "percentages"}.items():
        if scores.min() >= 0 and np.abs(sums / whole - 1).max() <= slack:
            return scores / whole, kind, True
    if scores.min() >= 0 and scores.max() <= 1:
        odd = sums[np.abs(sums - 1) > slack]
        raise UserError(
            f"{where}: the scores lie between 0 and 1, but {len(odd):,} rows do not add up to 1,"
            f" such as one with {odd[0]:.3g}. If they are a sigmoid for each class, divide each row"
            " by its sum."
        )
    rest = (np.delete(scores, k, axis=1) for k in classes)
    odds = [
        scores[:, k] - logsumexp(others, axis=1) for k, others in zip(classes, rest, strict=True)
    ]
    return np.stack(list(map(_without_ties, odds)), axis=1), "logits", True


def misplaced(targets: np.ndarray, patients: np.ndarray, said: np.ndarray) -> dict[int, int]:
    """Each class whose column clearly finds another class, and that other class."""
    present = np.unique(targets)
    if len(present) < 2:
        return {}

    def area(column: int, target: int) -> float:
        return influence(targets == target, said[:, column])[0]

    def error(target: int) -> float:  # of the AUC of a model at chance
        sides = (len(np.unique(patients[(targets == target) == side])) for side in (True, False))
        return (sum(1 / count for count in sides) / 12) ** 0.5

    if said.shape[1] == 2:
        return {0: 1, 1: 0} if area(1, 1) < 0.5 - CLEARLY * error(1) else {}
    # A column's mean rank among a class's images gives its AUC for that class.
    ranks = np.stack([_ranks(said[:, k]) for k in present], axis=1)
    sizes = np.bincount(targets)[present]
    means = np.stack([ranks[targets == k].mean(axis=0) for k in present], axis=1)
    areas = (means - (sizes + 1) / 2) / (len(targets) - sizes)
    return {
        int(present[column]): int(present[best])
        for column, best in zip(*linear_sum_assignment(areas, maximize=True), strict=True)
        if column != best
        and areas[column, best] - max(0.5, areas[column, column]) > CLEARLY * error(present[best])
        and areas[column, best] - areas[best, best] > CLEARLY * error(present[best])
    }


def _ranks(values: np.ndarray) -> np.ndarray:
    _, tie, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[tie]
