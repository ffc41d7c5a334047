"""Gathers every fold's scores into one list of images to read again.

The list has seen every label, so it describes the data and must never order a curriculum.
"""

import numpy as np
import pandas as pd

from easyfirst.analysis.dawid_skene import knows_readers, reader_doubt
from easyfirst.data.cohort import Cohort
from easyfirst.files import frame_csv
from easyfirst.scoring import scores_over_epochs
from easyfirst.store.keys import history_key
from easyfirst.study import Study

FILE = "hard-cases.csv"


def _loss(probabilities: np.ndarray, scored: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """Against the label from the votes, and never a truth."""
    targets = cohort.rows.target[scored.index]
    own = probabilities[np.arange(len(targets)), targets].astype(float)
    return pd.DataFrame({"out_of_fold_loss": -np.log(own.clip(1e-38))}, targets.index)[targets >= 0]


def gather(study: Study, arm: str) -> pd.DataFrame:
    """Each score's mean over the seeds and folds that give it, the most suspect image first.

    With one split it has the training images alone: rereading test images that a model got wrong
    would flatter that model.
    """
    parts = []
    for view in study.results.by_fold(arm):
        cohort = study.cohort_behind(arm, view.fold)
        for seed, choice in view.chosen(arm).items():
            run = view.runs(arm)[seed]
            history = study.store.recall(history_key(run.keys))
            if history is None and view.fold == study.fold:
                history = study.history(arm, seed)
            if history is not None:
                parts.append(
                    scores_over_epochs(history, cohort.train.target).set_axis(cohort.train.index)
                )
            if view.folds > 1:
                parts.append(_loss(choice.test, cohort.test, cohort))
            if view.folds > 1 and len(cohort.external):
                parts.append(_loss(view.external(run, choice.stage), cohort.external, cohort))
    scores, cohort = pd.concat(parts).groupby(level=0).mean(), study.cohort_behind(arm)
    order = ["loss", "aum", "el2n", "forgetting", "out_of_fold_loss"]
    scores, rows = (
        scores[[name for name in order if name in scores]],
        cohort.table.loc[scores.index],
    )
    if knows_readers(cohort):
        scores["reader_doubt"] = reader_doubt(cohort, rows)
    evidence = scores.filter(["loss", "out_of_fold_loss"]).assign(aum=-scores.aum)
    cases = rows[["image", "label", "agreement"]].assign(
        suspicion=evidence.rank(pct=True).mean(axis=1)
    )
    return cases.join(scores).sort_values("suspicion", ascending=False, kind="stable")


def save(study: Study, cases: pd.DataFrame) -> None:
    study.write(FILE, frame_csv(cases))
