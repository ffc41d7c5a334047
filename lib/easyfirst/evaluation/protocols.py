"""The two ways to choose a stage's epoch, and a stage's results under each."""

from collections.abc import Iterator, Mapping

import numpy as np

from easyfirst.evaluation.metrics import auc, choose_threshold, measure
from easyfirst.store.stages import Record

PAPER_EPOCHS = 5
Value = tuple[str, str, str, int, float]  # protocol, stratum, metric, epoch, value


def last_best(scores: np.ndarray) -> int:
    """The position of the highest score: the latest of equals, the last if none is defined."""
    return len(scores) - 1 - int(np.nan_to_num(scores, nan=-np.inf)[::-1].argmax())


def held_out_epoch(labels: np.ndarray, validation: np.ndarray) -> int:
    """The epoch, counted from 1, with the best validation AUC. It never sees the test set."""
    return last_best(auc(labels, validation)) + 1


def paper_epochs(labels: np.ndarray, test: np.ndarray) -> list[int]:
    """Wei et al.'s rule: the five epochs with the highest test AUC. It flatters."""
    scores = auc(labels, test)
    best = np.argsort(-scores, kind="stable")[:PAPER_EPOCHS]
    return sorted(int(at) + 1 for at in best if not np.isnan(scores[at]))


def evaluate(
    record: Record,
    validation_labels: np.ndarray,
    test_labels: np.ndarray,
    strata: Mapping[str, np.ndarray],
    counts: np.ndarray | None = None,
    shares: list[float] | None = None,
) -> Iterator[Value]:
    """Each stratum's metrics at every epoch that a protocol picks."""
    chosen = {
        "paper": paper_epochs(test_labels, record.test),
        "held_out": [held_out_epoch(validation_labels, record.validation)],
    }
    for protocol, epochs in chosen.items():
        for epoch in epochs:
            threshold = choose_threshold(validation_labels, record.validation[epoch - 1], shares)
            for stratum, rows in strata.items():
                votes = None if counts is None else counts[rows]
                found = measure(test_labels[rows], record.test[epoch - 1, rows], threshold, votes)
                yield from ((protocol, stratum, name, epoch, found[name]) for name in found)
