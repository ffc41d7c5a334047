from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import intervals
from easyfirst.analysis import comparisons
from easyfirst.analysis.comparisons import HELPS, HURTS, INCONCLUSIVE, NO_MATTER, is_above_chance
from easyfirst.analysis.planning import Forecast
from easyfirst.evaluation.predictions import Scores
from easyfirst.report import wording
from easyfirst.statistics import Comparison, compare, compare_external


def arms(seeds=4, images=60, classes=2):
    rng = np.random.default_rng(0)
    labels = np.arange(images) % classes
    scores = (rng.normal(size=(2, seeds, images, classes)) + np.eye(classes)[labels]).round(1)
    return labels, *(scores[..., 1] if classes == 2 else scores)


def by_pairs(labels, scores):
    """The AUC and each image's influence, from every pair of images and no sorting."""
    if scores.ndim == 2:
        each = [by_pairs(labels == k, scores[:, k]) for k in range(scores.shape[1])]
        return np.mean([area for area, _ in each]), np.mean([parts for _, parts in each], axis=0)
    own = labels.astype(bool)
    wins = (np.sign(scores[own, None] - scores[~own]) + 1) / 2
    parts = np.empty(len(labels))
    parts[own] = (wins.mean(1) - wins.mean()) / own.sum()
    parts[~own] = (wins.mean(0) - wins.mean()) / (~own).sum()
    return roc_auc_score(own, scores), parts


def leads(labels, first, second, groups, rows):
    """For each seed, the difference on these rows and every patient's part in it."""
    pairs = [
        (by_pairs(labels[rows], a[rows]), by_pairs(labels[rows], b[rows]))
        for a, b in zip(first, second, strict=True)
    ]
    parts = [np.bincount(groups[rows], a[1] - b[1], groups.max() + 1) for a, b in pairs]
    return np.array([a[0] - b[0] for a, b in pairs]), np.array(parts)


def satterthwaite(mean, *terms):
    total = sum(variance for variance, _ in terms)
    return stats.t.interval(0.95, total**2 / sum(v**2 / f for v, f in terms), mean, total**0.5)


def covariances(labels, runs, groups):
    """Of the runs' AUCs, as Obuchowski (1997) writes it. With no groups that is DeLong's."""
    ill, count = labels.astype(bool), groups.max() + 1
    wins = (np.sign(runs[:, ill, None] - runs[:, None, ~ill]) + 1) / 2
    centred = wins - wins.mean(axis=(1, 2), keepdims=True)
    v10, v01 = (
        np.array([np.bincount(groups[side], each, count) for each in centred.mean(axis)])
        / side.sum()
        for side, axis in ((ill, 2), (~ill, 1))
    )
    i10, i01 = len(set(groups[ill])), len(set(groups[~ill]))
    across = count / (count - 1) * (v10 @ v01.T + v01 @ v10.T)
    return i10 / (i10 - 1) * v10 @ v10.T + i01 / (i01 - 1) * v01 @ v01.T + across


@pytest.mark.parametrize(
    ("groups", "within"),
    [
        (np.arange(240), 1e-9),
        (np.arange(240) // 4, 1e-9),
        (np.random.default_rng(0).permutation(np.arange(240) ** 2 // 900), 0.02),
    ],
    ids=["DeLong", "Obuchowski", "uneven groups"],
)
def test_one_seed_has_the_classical_variance(groups, within):
    labels, first, second = arms(1, 240)
    groups = pd.factorize(groups)[0]
    variance = [1, -1] @ covariances(labels, np.vstack([first, second]), groups) @ [1, -1]
    found = compare(labels, first, second, groups, of_models=True)
    assert found.patient_variance == pytest.approx(variance, rel=within)
    expected = stats.t.interval(0.95, groups.max(), found.difference, found.patient_variance**0.5)
    assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize("seeds", [3, 5])
def test_one_split_is_obuchowski_and_rockettes(seeds):
    labels, first, second = arms(seeds, 240)
    first = first + np.random.default_rng(1).normal(0, 0.6, 240)  # a quirk that recurs
    groups = np.arange(240) // 4
    d = leads(labels, first, second, groups, slice(None))[0]
    contrast = np.hstack([np.eye(seeds), -np.eye(seeds)])
    between = contrast @ covariances(labels, np.vstack([first, second]), groups) @ contrast.T
    c, v = between[np.triu_indices(seeds, 1)].mean(), d.var(ddof=1) / seeds
    half = stats.t.ppf(0.975, (seeds - 1) * (v + c) ** 2 / v**2) * (v + c) ** 0.5
    if seeds < 5:
        half = np.hypot(stats.t.ppf(0.975, seeds - 1) * v**0.5, stats.t.ppf(0.975, 59) * c**0.5)
    found = compare(labels, first, second, groups)
    assert c > 0 and found.high - found.difference == pytest.approx(half)


def test_more_seeds_never_widen_a_forecast_and_many_count_their_noise_twice():
    labels, first, second = arms(20, 240)
    found = compare(labels, first, second)
    widths = [Forecast.of(found).half_width(seeds, 240) for seeds in range(2, 30)]
    assert np.all(np.diff(widths) < 0) and widths[18] == pytest.approx(found.reach)
    assert 0.7 < found.patient_variance / found.seed_variance < 1.5


@pytest.mark.parametrize("classes", [2, 3])
def test_the_patients_variance_against_a_bootstrap_with_scikit_learn(classes):
    labels, first, second = arms(5, 240, classes)
    groups, truth = np.arange(240) // 4, labels if classes == 2 else np.eye(3)[labels]
    draws = np.random.default_rng(0).multinomial(60, np.full(60, 1 / 60), 200)[:, groups]
    lead = [
        roc_auc_score(truth, first[0], sample_weight=each)
        - roc_auc_score(truth, second[0], sample_weight=each)
        for each in draws
    ]
    alone = compare(labels, first[[0, 0]], second[[0, 0]], groups)
    assert alone.patient_variance**0.5 == pytest.approx(np.std(lead, ddof=1), rel=0.12)


@pytest.mark.parametrize(("seeds", "classes"), [(2, 2), (4, 2), (3, 3)])
def test_folds_against_the_formula(seeds, classes):
    labels, first, second = arms(seeds, 240, classes)
    first = first + np.random.default_rng(1).normal(size=first.shape[1:])  # a quirk that recurs
    groups = np.arange(240) // 4
    each = [leads(labels, first, second, groups, groups % 3 == k) for k in range(3)]
    d, psi = np.array([d for d, _ in each]), sum(parts for _, parts in each) / 3
    s = 60 / 57 * np.mean([one @ other for one, other in combinations(psi, 2)])
    w = max(d.var(axis=0, ddof=1).mean() / 3, 60 / 57 * np.mean([one @ one for one in psi]))
    expected = satterthwaite(d.mean(), ((2 - 1 / seeds) * s, 57), (w / seeds, 2 * seeds))
    found = compare(labels, first, second, groups, folds=groups % 3 + 1)
    assert s > 0 and (found.low, found.high) == pytest.approx(expected)
    # Scores are never pooled, so a fold's own scale changes nothing.
    shift = 100 * (groups % 3).reshape(-1, *[1] * (classes > 2))
    moved = compare(labels, first + shift, second, groups, folds=groups % 3)
    assert moved.low == pytest.approx(found.low)
    with pytest.raises(ValueError, match="two folds"):
        compare(labels, first, second, groups, folds=np.arange(240) % 3)


def test_folds_that_happen_to_agree_keep_the_variance_of_their_test_images():
    labels, first, second = arms(3, 60)
    thrice = np.tile(labels, 3), np.tile(first, 3), np.tile(second, 3)
    _, parts = leads(labels, first, second, np.arange(60), slice(None))
    sampling = 180 / 177 * 3 * ((parts / 3) ** 2).sum(axis=1).mean()
    found = compare(*thrice, folds=np.arange(180) // 60)
    assert found.seed_variance == pytest.approx(sampling / 3)


@pytest.mark.parametrize("folds", [4, 5])
@pytest.mark.parametrize("of_fold", [0, 1], ids=["the runs differ more", "the folds differ more"])
def test_external_patients_take_the_larger_variance_of_training(of_fold, folds):
    labels, first, second = arms(3 * folds, 240, 3)
    first[1::folds] += of_fold * np.eye(3)[labels]
    first[:: folds + 1] += 0.3 * np.eye(3)[labels]
    groups = np.arange(240) // 4
    d, parts = leads(labels, first, second, groups, slice(None))
    within = (d.reshape(3, folds).var(axis=0, ddof=1).mean() / (3 * folds), 2 * folds)
    between = (d.reshape(3, folds).mean(axis=0).var(ddof=1) / folds, folds - 1)
    patients = ((parts.mean(0) ** 2).sum() * 60 / 59, 59)
    assert (between > within) == of_fold
    if folds == 5:
        expected = satterthwaite(d.mean(), max(within, between), patients)
    else:  # with so few folds, each variance keeps its own t
        squares = [v * stats.t.ppf(0.975, n) ** 2 for v, n in (within, between, patients)]
        half = (max(squares[:2]) + squares[2]) ** 0.5
        expected = (d.mean() - half, d.mean() + half)
    found = compare_external(
        labels, *(a.reshape(3, folds, 240, 3) for a in (first, second)), groups
    )
    assert (found.low, found.high) == pytest.approx(expected)


def test_the_external_interval_is_neither_too_bold_nor_too_wide():
    assert intervals.simulate_external("mostly each fold's", 3, 300)["excludes zero"] <= 0.07
    assert intervals.simulate_external("each run's luck", 2, 100)["width over the ideal"] < 1.8


def test_no_interval_runs_past_what_the_baseline_leaves_possible():
    labels, first, second = arms(2)
    first, second = first + [[3], [-1]] * labels, second + labels
    baseline = np.mean([roc_auc_score(labels, run) for run in second])
    found = compare(labels, first, second, confidence=0.995)
    assert baseline > 0.85 and (found.low, found.high) == pytest.approx((-baseline, 1 - baseline))


def test_swapping_the_arms_mirrors_the_interval():
    labels, first, second = arms()
    one, other = compare(labels, first, second), compare(labels, second, first)
    assert (one.low, one.difference) == pytest.approx((-other.high, -other.difference))


def test_copies_of_a_patients_image_add_no_certainty():
    labels, *scores = arms()
    scores[0] = scores[0] + np.random.default_rng(1).normal(size=60)  # a quirk that recurs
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


def test_too_few_patients_of_a_class_and_identical_arms():
    _, first, second = arms()
    number = np.arange(60)
    assert "one has 4" in compare(number < 12, first, second, number // 3).note
    assert "needs 6" in compare(number < 5, first, second, folds=number % 3).note
    same = compare(number < 5, first, first)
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


@pytest.mark.parametrize(
    ("null", "seeds", "sizes"),
    [
        ("much luck", 2, {}),
        ("luck", 5, {}),
        ("quirks", 5, {}),
        ("big quirks", 5, {"ill": 5, "images_each": 1}),
    ],
)
def test_equal_arms_rarely_exclude_zero(null, seeds, sizes):
    assert (
        intervals.simulate(null, seeds, repeats=2000 if null == "quirks" else 600, **sizes)[
            "compare"
        ]
        <= 0.06
    )


def test_learners_on_other_subsets_rarely_exclude_zero_under_folds():
    assert intervals.simulate_learners("subsets", 3, 2, repeats=200)["excludes zero"] <= 0.06


def test_a_real_effect_is_found_about_as_often_as_it_should_be():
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
    assert comparisons.read(Comparison(0, low, high, 5, 50), margin=0.01) == word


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
    assert comparisons.combine(baseline, controls) == word


@pytest.mark.parametrize(
    ("seeds", "images", "cure"),
    [
        (1, 60, "More seeds are"),
        (4, 4, "More test patients are"),
        (4, 60, "To narrow the interval"),
    ],
)
def test_the_cure_names_what_the_interval_lacks(seeds, images, cure):
    assert wording.what_would_narrow(compare(*arms(seeds, images))).startswith(cure)


def test_two_folds_do_not_hide_that_external_models_are_above_chance():
    rng, target = np.random.default_rng(0), np.arange(200) % 2
    images = pd.DataFrame({"target": target, "group": range(200), "fold": 1})

    def scores(skills):
        said = np.c_[skills] * target + rng.normal(size=(3, 2, 200))
        return Scores(images, ["a", "b"], dict(enumerate(np.stack([-said, said], -1))), [], {})

    assert is_above_chance(scores([0.8, 2])) and not is_above_chance(scores([0, 2]))
