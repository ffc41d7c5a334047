"""How well one column of the table does with no image and no network."""

import numpy as np
import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.evaluation.metric import AUC, Metric
from easyfirst.evaluation.metrics import decide
from easyfirst.study import Study


def reference_value(cohort: Cohort, metric: Metric = AUC) -> float | None:
    """The test value of `data.reference`, mapped to classes by a logistic fit on the training set.

    For a number and two classes the fit only decides which way the number points.
    """
    column, train, test = cohort.table.reference, cohort.train, cohort.test
    if column[train.index].nunique() < 2:
        return None
    from sklearn.linear_model import LogisticRegression  # slow to import, and often not needed

    if pd.api.types.is_numeric_dtype(column):
        seen = column[train.index]
        features = ((column.fillna(seen.median()) - seen.mean()) / seen.std()).to_frame()
    else:
        features = pd.get_dummies(column)
    fit = LogisticRegression(max_iter=1000).fit(features.loc[train.index], train.target)
    found = np.zeros((len(test), len(cohort.classes)))
    found[:, fit.classes_] = fit.predict_proba(features.loc[test.index])
    # As a model with no validation split would.
    shares = (np.bincount(train.target, minlength=len(cohort.classes)) / len(train)).tolist()
    rule = metric.rule(np.zeros(0, int), found[:0], shares)
    return float(metric.measure(test.target.to_numpy(), found, decide(found, rule))[0])


def reference_beside(study: Study, arm: str) -> tuple[float, float] | None:
    """The reference's test value and the arm's, on the arm's own labels and over its folds."""
    if not study.cohort.data.reference:
        return None
    folds = [view.fold for view in study.results.by_fold(arm)]
    areas = [
        reference_value(study.cohort_behind(arm, fold), study.results.metric) for fold in folds
    ]
    return (
        None if None in areas else (float(np.mean(np.array(areas))), study.results.test_value(arm))
    )
