"""Dawid and Skene's (1979) model: each reader has habits, and each image one true class."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import softmax

from easyfirst.data.cohort import Cohort
from easyfirst.errors import DoesNotApplyError

ROUNDS, SETTLED = 500, 1e-7
FEWEST_MET = 0.5  # images of a class, by the posterior, below which a reader's habit is unknown


class ReaderModel(NamedTuple):
    posterior: pd.DataFrame  # images by classes
    habits: pd.DataFrame  # (reader, true class) by answers: how often each is given


def fit_readers(votes: pd.DataFrame, classes: list[str]) -> ReaderModel:
    """By expectation and maximisation, from the vote shares. `votes` is images by readers.

    An answer that is no class, such as "unsure", is evidence like any other.
    """
    images, readers = np.nonzero(votes.notna().to_numpy())
    cast = votes.to_numpy()[images, readers]
    answers = list(dict.fromkeys([*classes, *cast]))
    shape = (votes.shape[1], len(answers), len(classes))
    columns = readers * len(answers) + pd.Index(answers).get_indexer(cast)
    said = csr_array((np.ones(len(cast)), (images, columns)), (len(votes), shape[0] * shape[1]))
    counts = said @ np.tile(np.eye(*shape[1:]), (shape[0], 1)) + 1e-12
    posterior = counts / counts.sum(axis=1, keepdims=True)
    for _ in range(ROUNDS):
        habits = (said.T @ posterior).reshape(shape).clip(1e-10)
        habits /= habits.sum(axis=1, keepdims=True)
        evidence = said @ np.log(habits).reshape(-1, len(classes))
        before, posterior = posterior, softmax(evidence + np.log(posterior.mean(axis=0)), axis=1)
        if np.abs(posterior - before).max() < SETTLED:
            break
    met = (said.T @ posterior).reshape(shape).sum(axis=1, keepdims=True)
    habits = np.where(met < FEWEST_MET, np.nan, habits)
    rows = pd.MultiIndex.from_product([votes.columns, classes], names=["reader", "true class"])
    by_reader = pd.DataFrame(habits.transpose(0, 2, 1).reshape(len(rows), -1), rows, answers)
    return ReaderModel(pd.DataFrame(posterior, votes.index, classes), by_reader)


def knows_readers(cohort: Cohort) -> bool:
    """Counts and slots do not say who cast a vote."""
    return cohort.votes is not None and cohort.has_votes and not cohort.data.slots


def reader_doubt(cohort: Cohort, rows: pd.DataFrame) -> pd.Series:
    """Each row's percentile, from 0 to 1, by the model's doubt of its label, from these rows alone.

    The posterior itself is far too sure to be shown: it takes readers' errors to be independent,
    and fits their habits to the very votes that it judges.
    """
    if cohort.votes is None or not knows_readers(cohort):
        raise DoesNotApplyError("Dawid and Skene's model needs to know who cast each vote.")
    posterior = fit_readers(cohort.votes.loc[rows.index], cohort.classes).posterior.to_numpy()
    # One minus the label's would round most doubts to a tie at zero.
    others = np.arange(len(cohort.classes)) != rows[["target"]].to_numpy()
    return pd.Series((posterior * others).sum(axis=1), rows.index).rank(pct=True)
