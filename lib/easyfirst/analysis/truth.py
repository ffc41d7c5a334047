"""Each reader, and the label that the models learnt from, against `data.truth`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from easyfirst.analysis import performance
from easyfirst.evaluation.metric import BalancedAccuracy, Metric
from easyfirst.evaluation.predictions import Scores

FILE, COLUMNS = "truth.csv", ["who", "split", "metric", "images", "value", "low", "high"]
LABEL = "the label"


def for_answers(metric: Metric) -> Metric:
    """A reader gives no scores. For two classes, the AUC of answers is their balanced accuracy."""
    return metric if metric.needs_named else BalancedAccuracy(metric.ordered)


def _figures(
    rows: pd.DataFrame, answers: pd.Series, classes: list[str], metric: Metric
) -> Iterator[object]:
    targets, named = (pd.Index(classes).get_indexer(each) for each in (rows.truth, answers))
    both = (targets >= 0) & (named >= 0)
    yield int(both.sum())
    images = pd.DataFrame({"target": targets, "group": rows.patient.to_numpy(), "fold": 1})[both]
    said = {0: np.eye(len(classes))[named[both]]} if both.any() else {}
    yield from performance.estimate(
        Scores(images, classes, said, [], {0: named[both]}, metric)
    ).limits


def against_the_truth(
    rows: pd.DataFrame, votes: pd.DataFrame | None, classes: list[str], metric: Metric
) -> pd.DataFrame:
    """Each on the `rows` that have a truth and a definite answer of theirs.

    The rows whose `split` is neither test nor external count as `train`.
    """
    metric, found = for_answers(metric), []
    splits = rows.split.where(rows.split.isin(["test", "external"]), "train")
    for split in ("test", "external", "train"):
        own = rows[splits == split]
        answers = [(LABEL, own.label), *([] if votes is None else votes.loc[own.index].items())]
        found += [
            [who, split, metric.name, *_figures(own, said, classes, metric)]
            for who, said in (answers if len(own) else [])
        ]
    return pd.DataFrame(found, columns=COLUMNS).query("images > 0")
