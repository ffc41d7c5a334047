"""Zhou et al.'s balanced test, and the metrics of their Tables 2 and 3. Class 0 is normal."""

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, recall_score

from easyfirst.evaluation.metrics import Threshold, auc, decide
from easyfirst.evaluation.results import arm_list
from easyfirst.study import Study


def parts(labels: np.ndarray, count: int | None) -> list[np.ndarray]:
    """The normal images split at random into `count` parts, each joined by all the others.

    By default there are as many as make the two sides about equal.
    """
    count = count or round((labels == 0).sum() / max(1, (labels != 0).sum()))
    normal = np.random.default_rng(0).permutation(np.flatnonzero(labels == 0))
    pieces = np.array_split(normal, max(1, min(count, len(normal))))
    return [np.concatenate([piece, np.flatnonzero(labels != 0)]) for piece in pieces]


def zhou_metrics(
    labels: np.ndarray, probabilities: np.ndarray, threshold: Threshold = None
) -> dict[str, float]:
    predicted, present = decide(probabilities, threshold), np.unique(labels)
    accuracy, area = (predicted == labels).mean(), float(auc(labels, probabilities))
    if probabilities.shape[1] == 2:
        return {
            "accuracy": accuracy,
            # Only the mean over both classes agrees with the F1 scores of their Table 2.
            "recall": recall_score(labels, predicted, labels=present, average="macro"),
            "AUC": area,
            "F1": f1_score(labels, predicted, zero_division=np.nan),
        }
    merged = np.stack([probabilities[:, 0], probabilities[:, 1:].sum(axis=1)], axis=1)
    return {
        "accuracy": accuracy,
        "balanced accuracy": recall_score(labels, predicted, labels=present, average="macro"),
        "AUC": area,
        "binary accuracy": ((predicted > 0) == (labels > 0)).mean(),
        "binary AUC": float(auc((labels > 0).astype(int), merged)),
        "F1": f1_score(labels, predicted, labels=present, average="macro"),
        "binary F1": f1_score(labels > 0, predicted > 0, zero_division=np.nan),
    }


def balanced_test(study: Study, arms: list[str]) -> pd.DataFrame:
    """Each metric for each arm and seed at the held-out epoch, averaged over parts and folds."""
    rows = {}
    for arm in arm_list(arms):
        for view in study.results.by_fold(arm):
            labels = view.cohort(arm).test.target.to_numpy()
            knows_normal = len(view.cohort(arm).classes) == 2 or study.cohort.data.normal
            subsets = parts(labels, study.settings.vog.parts if knows_normal else 1)
            for seed, choice in view.chosen(arm).items():
                scores = pd.DataFrame(
                    zhou_metrics(labels[at], choice.test[at], choice.threshold) for at in subsets
                )
                kept = [name for name in scores if knows_normal or not name.startswith("binary")]
                rows[arm, seed, view.fold] = scores[kept].mean()
    table = pd.DataFrame(rows).T.rename_axis(["arm", "seed", "fold"])
    return table.groupby(["arm", "seed"], sort=False).mean()
