"""The two ways to choose a stage's epoch, and a stage's results under each."""

from collections.abc import Iterator, Mapping

import numpy as np

from easyfirst.evaluation.metric import AUC, Metric
from easyfirst.evaluation.metrics import Threshold, auc, decide, measure
from easyfirst.store.stages import Record

PAPER_EPOCHS = 5
Value = tuple[str, str, str, int, float]  # protocol, stratum, metric, epoch, value


def last_best(scores: np.ndarray) -> int:
    """The position of the highest score: the latest of equals, the last if none is defined."""
    return len(scores) - 1 - int(np.nan_to_num(scores, nan=-np.inf)[::-1].argmax())


def held_out_epoch(
    labels: np.ndarray,
    validation: np.ndarray,
    metric: Metric = AUC,
    shares: list[float] | None = None,
) -> int:
    """The epoch, counted from 1, that is best on validation. It never sees the test set."""
    return last_best(metric.by_epoch(labels, validation, shares)) + 1


def paper_epochs(labels: np.ndarray, test: np.ndarray, ordered: bool = False) -> list[int]:
    """Wei et al.'s rule: the five epochs with the highest test AUC. It flatters."""
    scores = auc(labels, test, ordered)
    best = np.argsort(-scores, kind="stable")[:PAPER_EPOCHS]
    return sorted(int(at) + 1 for at in best if not np.isnan(scores[at]))


def every_measure(
    labels: np.ndarray, said: np.ndarray, rule: Threshold, votes: np.ndarray | None, metric: Metric
) -> dict[str, float]:
    """The usual ones, and the study's own if it is not among them."""
    found = measure(labels, said, rule, votes, metric.ordered)
    if metric.name not in found:
        found[metric.name] = float(metric.measure(labels, said, decide(said, rule))[0])
    return found


def evaluate(
    record: Record,
    validation_labels: np.ndarray,
    test_labels: np.ndarray,
    strata: Mapping[str, np.ndarray],
    counts: np.ndarray | None = None,
    shares: list[float] | None = None,
    metric: Metric = AUC,
) -> Iterator[Value]:
    """Each stratum's metrics at every epoch that a protocol picks."""
    chosen = {
        "paper": paper_epochs(test_labels, record.test, metric.ordered),
        "held_out": [held_out_epoch(validation_labels, record.validation, metric, shares)],
    }
    for protocol, epochs in chosen.items():
        for epoch in epochs:
            rule = metric.rule(validation_labels, record.validation[epoch - 1], shares)
            for stratum, rows in strata.items():
                votes, said = None if counts is None else counts[rows], record.test[epoch - 1, rows]
                found = every_measure(test_labels[rows], said, rule, votes, metric)
                yield from ((protocol, stratum, name, epoch, found[name]) for name in found)
