import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import intervals
from easyfirst import statistics
from easyfirst.analysis import verdict
from easyfirst.analysis.verdict import HELPS, HURTS, INCONCLUSIVE, NO_MATTER
from easyfirst.statistics import Comparison, compare


def arms(seeds=4, images=60, classes=2):
    rng = np.random.default_rng(0)
    labels = np.arange(images) % classes
    scores = (rng.normal(size=(2, seeds, images, classes)) + np.eye(classes)[labels]).round(1)
    return labels, *(scores[..., 1] if classes == 2 else scores)


@pytest.mark.parametrize("classes", [2, 3])
def test_it_equals_a_plain_bootstrap_with_scikit_learn(classes, monkeypatch):
    monkeypatch.setattr(statistics, "DRAWS", 25)
    monkeypatch.setattr(statistics, "BLOCK", 7)
    labels, first, second = arms(classes=classes)
    groups, truth = np.arange(60) // 4, labels if classes == 2 else np.eye(3)[labels]

    def differences(weights):
        pairs = zip(first, second, strict=True)
        areas = [
            [roc_auc_score(truth, run, sample_weight=weights) for run in pair] for pair in pairs
        ]
        return np.subtract(*np.transpose(areas))

    draws = np.random.default_rng(0).multinomial(15, np.full(15, 1 / 15), 25)
    by_patient = np.var([differences(draw[groups]).mean() for draw in draws], ddof=1)
    by_seed = differences(None).var(ddof=1) / 4
    freedom = (by_seed + by_patient) ** 2 / (by_seed**2 / 3 + by_patient**2 / 14)
    expected = stats.t.interval(
        0.95, freedom, differences(None).mean(), (by_seed + by_patient) ** 0.5
    )
    found = compare(labels, first, second, groups)
    assert (found.low, found.high) == pytest.approx(expected, rel=1e-4)


def test_swapping_the_arms_mirrors_the_interval():
    labels, first, second = arms()
    one, other = compare(labels, first, second), compare(labels, second, first)
    assert (one.low, one.difference) == pytest.approx((-other.high, -other.difference))


def test_copies_of_a_patients_image_add_no_certainty():
    labels, *scores = arms()
    copied = np.repeat(labels, 3), *(np.repeat(each, 3, axis=1) for each in scores)
    plain = compare(labels, *scores)
    assert compare(*copied, groups=np.repeat(np.arange(60), 3)).low == pytest.approx(plain.low)
    assert compare(*copied).patient_variance < plain.patient_variance / 2


def test_absent_groups_and_text_labels():
    labels, *scores = arms()
    names = np.array(["benign", "malignant"])[labels]
    assert compare(names, *scores, groups=[None] * 60) == compare(labels, *scores)


def test_where_there_can_be_no_interval_it_says_why():
    labels, first, second = arms()
    alone = compare(labels, first[:1], second[:1])
    assert "one seed" in alone.note and np.isnan(alone.low) and np.isfinite(alone.difference)
    assert np.isnan(compare(np.zeros(60), first, second).difference)


def test_draws_with_one_class_and_identical_arms():
    _, first, second = arms()
    rare = np.arange(60) < 2
    assert np.isfinite(compare(rare, first, second).low)
    same = compare(rare, first, first)
    assert (same.low, same.high) == (0, 0)


def test_mismatched_or_missing_scores_are_refused():
    labels, first, second = arms()
    for arguments in [
        (labels[1:], first, second),
        (labels, first[1:], second),
        (labels, first * np.nan, second),
        (labels, first, second, [1]),
    ]:
        with pytest.raises(ValueError):
            compare(*arguments)


@pytest.mark.parametrize("seeds", [5, 20])
@pytest.mark.parametrize("null", ["luck", "quirks"])
def test_equal_arms_rarely_exclude_zero(null, seeds, monkeypatch):
    monkeypatch.setattr(statistics, "DRAWS", 300)
    assert intervals.simulate(null, seeds, repeats=400)["compare"] <= 0.075


def test_a_real_effect_is_found_about_as_often_as_it_should_be(monkeypatch):
    monkeypatch.setattr(statistics, "DRAWS", 300)
    rates = intervals.simulate("effect", 20, repeats=200)
    assert rates["compare"] > 0.7 and rates["compare"] > rates["known SD"] - 0.12


@pytest.mark.parametrize(
    ("low", "high", "word"),
    [
        (0.001, 0.03, HELPS),
        (-0.03, -0.001, HURTS),
        (-0.009, 0.009, NO_MATTER),
        (0.001, 0.009, NO_MATTER),
        (-0.001, 0.02, INCONCLUSIVE),
        (np.nan, np.nan, INCONCLUSIVE),
    ],
)
def test_an_interval_in_words(low, high, word):
    assert verdict.read(Comparison(0, low, high, 5, 50), margin=0.01) == word


@pytest.mark.parametrize(
    ("baseline", "controls", "word"),
    [
        (HELPS, [HELPS, HELPS], HELPS),
        (HELPS, [], HELPS),
        (HELPS, [HELPS, INCONCLUSIVE], INCONCLUSIVE),
        (HELPS, [NO_MATTER, NO_MATTER], NO_MATTER),
        (INCONCLUSIVE, [HELPS, HELPS], INCONCLUSIVE),
        (INCONCLUSIVE, [], INCONCLUSIVE),
        (NO_MATTER, [HURTS, NO_MATTER], INCONCLUSIVE),
        (HURTS, [NO_MATTER, HELPS], HURTS),
    ],
)
def test_helps_needs_every_control_beaten(baseline, controls, word):
    assert verdict.combine(baseline, controls) == word


def test_advice_follows_the_larger_variance():
    def advice(by_seed, by_patient):
        return verdict.what_would_narrow(Comparison(0, -0.02, 0.02, 5, 50, by_seed, by_patient))

    assert advice(9e-5, 1e-5).startswith("More seeds")
    assert advice(1e-5, 9e-5).startswith("More test patients")
