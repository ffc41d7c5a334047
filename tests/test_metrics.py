"""Metrics and protocols, against worked values and other libraries."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind
from sklearn.metrics import (
    average_precision_score,
    balanced_accuracy_score,
    cohen_kappa_score,
    recall_score,
    roc_auc_score,
    roc_curve,
)
from statsmodels.stats.inter_rater import fleiss_kappa

from easyfirst.analysis import readers
from easyfirst.analysis.summaries import stars
from easyfirst.evaluation.metrics import auc, calibration_error, choose_threshold, measure
from easyfirst.evaluation.protocols import evaluate, held_out_epoch, paper_epochs
from easyfirst.show.tables import spread
from easyfirst.store.stages import Record
from tiny import defined_in

LABELS = np.array([0, 0, 0, 0, 0, 0, 0, 0, 1])


def two(scores):
    return np.stack([1 - np.asarray(scores), scores], axis=-1)


def epochs_with_auc(*eighths):
    """One positive image that outranks so many of eight negatives."""
    return two([[*np.arange(8) / 10, (beaten - 0.5) / 10] for beaten in eighths])


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_auc_equals_scikit_learns_with_ties(classes):
    rng = np.random.default_rng(classes)
    labels, counts = rng.permutation(200) % classes, rng.integers(1, 4, (3, 200, classes))
    runs = counts / counts.sum(axis=-1, keepdims=True)
    expected = [
        roc_auc_score(labels, run if classes > 2 else run[:, 1], multi_class="ovr") for run in runs
    ]
    np.testing.assert_allclose(auc(labels, runs), expected)


def test_one_class_is_undefined_and_never_chosen():
    assert np.isnan(auc(np.zeros(9, int), epochs_with_auc(3))).all()
    assert (
        spread([np.nan]).text == "undefined"
        and paper_epochs(np.zeros(9, int), epochs_with_auc(3, 4)) == []
    )


def test_calibration_error_on_worked_values():
    # One bin at 0.95 is right half the time; one at 0.65 always.
    found = calibration_error(np.array([1, 0, 0, 1]), two([0.95, 0.95, 0.35, 0.65]))
    assert found == pytest.approx(0.5 * 0.45 + 0.5 * 0.35)


def test_both_protocols_on_worked_values():
    record = Record(
        epochs_with_auc(2, 7, 7, 1, 3, 4, 5), epochs_with_auc(8, 1, 2, 7, 6, 5, 4), np.ones(7)
    )
    levels = np.array([1, 1, 1, 1, 2, 2, 2, 2, 2])
    strata = {"all": levels > 0, "1": levels == 1, "2": levels == 2}
    columns = ["protocol", "stratum", "metric", "epoch", "value"]
    values = pd.DataFrame(evaluate(record, LABELS, LABELS, strata), columns=columns)
    found = values[values.metric == "auc"].set_index(columns[:2]).sort_index()
    assert found.loc["paper", "all"].epoch.tolist() == [1, 4, 5, 6, 7]
    assert found.loc["paper", "all"].value.mean() == 6 / 8
    assert found.loc["paper", "2"].value.tolist() == [1, 0.75, 0.5, 0.25, 0]
    assert found.loc["paper", "1"].value.isna().all()
    assert found.loc[[("held_out", "all")], ["epoch", "value"]].to_numpy().tolist() == [[3, 2 / 8]]


def test_with_no_validation_the_last_epoch_is_held_out():
    assert held_out_epoch(np.array([], int), np.empty((6, 0, 2))) == 6


@pytest.mark.parametrize(("gain", "marks"), [(-9, ""), (1, ""), (2.5, "*"), (4, "**"), (9, "***")])
def test_stars_follow_the_t_test(gain, marks):
    baseline = pd.Series([1.0, 2, 3, 4, 5])
    p = ttest_ind(baseline + gain, baseline).pvalue
    assert stars(baseline + gain, baseline) == marks and (gain < 0 or bool(marks) == (p <= 0.05))


def test_kappa_with_missing_votes_equals_scikit_learns():
    votes = np.random.default_rng(0).integers(-1, 3, (4, 80))  # -1 is no vote
    raters = votes[..., None] == np.arange(3)
    agreement, kappa = readers.agreement_and_kappa(raters, raters)
    for i, j in [(0, 1), (1, 3), (2, 0)]:
        one, other = votes[[i, j]][:, (votes[[i, j]] >= 0).all(axis=0)]
        assert kappa[i, j] == pytest.approx(cohen_kappa_score(one, other))
        assert agreement[i, j] == pytest.approx((one == other).mean())


def test_two_constant_readers_have_no_kappa():
    constant = np.tile([1, 0], (1, 5, 1))
    assert np.isnan(readers.agreement_and_kappa(constant, constant)[1]).all()


def test_counts_give_what_the_readers_would(study):
    cohort, rows = study.cohort, study.cohort.table.index
    pairs, majority, kappa = readers.from_counts(cohort.counts)
    assert pairs == pytest.approx(np.nanmean(readers.between_readers(cohort, rows)[0]))
    assert majority == pytest.approx((7 + 6 + 5 + 4) / 28)
    assert kappa == pytest.approx(fleiss_kappa(cohort.counts.to_numpy()))
    # A reader drawn at random is every vote, pooled.
    scores = (cohort.table.target + np.random.default_rng(0).random(len(rows)) * 2).to_numpy() / 3
    pooled = cohen_kappa_score(
        np.repeat(scores >= 0.5, 7), cohort.votes.to_numpy().ravel() == "malignant"
    )
    curve = readers.kappa_curve(two(scores), readers.random_reader(cohort, rows))
    assert curve[readers.THRESHOLDS == 0.5] == pytest.approx([pooled])


def zhou_metrics(labels, probabilities):
    return defined_in("05").zhou_metrics(labels, probabilities, probabilities.argmax(axis=1))


def test_the_balanced_test_has_zhous_sizes():
    labels = np.repeat([0, 1], [400, 73])
    parts = defined_in("05").parts(labels, 4)
    assert [np.bincount(labels[part]).tolist() for part in parts] == [[100, 73]] * 4
    assert set(np.concatenate(parts)) == set(range(473))


@pytest.mark.parametrize(("sizes", "count"), [([340, 225], 2), ([400, 73], 5), ([50, 200], 1)])
def test_by_default_its_classes_are_about_equal(sizes, count):
    assert len(defined_in("05").parts(np.repeat([0, 1], sizes), None)) == count


def test_zhous_baseline_row_follows_from_one_confusion_matrix():
    """Table 2 has accuracy 0.7497, recall 0.7517 and F1 0.7208, on 100 normals to 73 fractures."""
    sizes = [739, 261, 172, 558]
    found = zhou_metrics(np.repeat([0, 0, 1, 1], sizes), two(np.repeat([0, 1, 0, 1], sizes)))
    assert [found[name] for name in ("accuracy", "recall", "F1")] == pytest.approx(
        [0.7497, 0.7517, 0.7208], abs=4e-4
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("classes", [2, 4])
def test_the_rare_class_metrics_equal_scikit_learns_with_ties(classes, seed):
    rng = np.random.default_rng(seed)
    labels = (rng.permutation(150) % (classes + 4) - 4).clip(0)
    counts = rng.integers(1, 6, (150, classes)) + np.eye(classes)[labels]
    scores = counts / counts.sum(axis=1, keepdims=True)
    threshold, scored = choose_threshold(labels, scores), range(classes == 2, classes)
    said = scores.argmax(1) if classes > 2 else (scores[:, 1] >= threshold).astype(int)
    expected = {
        "auprc": [average_precision_score(labels == k, scores[:, k]) for k in scored],
        "sensitivity": [recall_score(labels == k, said == k) for k in scored],
        "specificity": [recall_score(labels != k, said != k) for k in scored],
        "balanced_accuracy": balanced_accuracy_score(labels, said),
    }
    found = measure(labels, scores, threshold)
    assert [found[name] for name in expected] == pytest.approx(
        list(map(np.mean, expected.values()))
    )
    if classes == 2:
        false, true, _ = roc_curve(labels, scores[:, 1])
        assert found["sensitivity"] + found["specificity"] - 1 == pytest.approx(
            (true - false).max()
        )


def test_the_threshold_is_validations_and_a_half_without_it():
    labels = np.array([0, 0, 0, 1])
    record = Record(two([[0.01, 0.02, 0.1, 0.2]]), two([[0.01, 0.16, 0.17, 0.3]]), np.ones(1))
    found = {row[2]: row[4] for row in evaluate(record, labels, labels, {"all": labels >= 0})}
    assert (found["sensitivity"], found["specificity"]) == pytest.approx((1, 1 / 3))
    assert choose_threshold(labels, record.validation[0]) == pytest.approx(0.15)
    assert choose_threshold(labels[:0], np.empty((0, 2))) == 0.5


def test_zhous_metrics_on_worked_values():
    binary = zhou_metrics(np.array([0, 0, 1, 1, 1]), two([0.1, 0.6, 0.4, 0.7, 0.9]))
    assert binary == pytest.approx(
        {"accuracy": 0.6, "recall": (2 / 3 + 1 / 2) / 2, "AUC": 5 / 6, "F1": 2 / 3}
    )
    three = zhou_metrics(np.array([0, 0, 1, 2]), np.eye(3)[[0, 0, 2, 2]])
    assert list(three.values()) == pytest.approx(
        [0.75, 2 / 3, (1 + 0.5 + 5 / 6) / 3, 1, 1, 5 / 9, 1]
    )
