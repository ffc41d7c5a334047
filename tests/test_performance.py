"""Each arm's own figures, the fair comparison with readers, and a model to hand over."""

import io
import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.proportion import proportion_confint

from easyfirst import Stage, Study
from easyfirst.analysis import fairness, performance, verdict
from easyfirst.evaluation.metrics import positive_calibration_error, vote_errors
from easyfirst.statistics import Comparison
from forecasts import own_interval
from tiny import easyfirst, make_study_file, plant, save_noise, simulate, trained


def in_folds(folder, classes=("benign", "malignant"), **settings):
    table = simulate(folder, 180, readers=5, classes=classes)
    table["site"] = np.where(table.index >= 132, "far", "near")
    data = {"split": None, "site": "site", "external": "far"}
    file = make_study_file(folder, table, data, folds=2, **settings)
    for fold in (2, 1):
        study = Study(file, folder / "out", fold=fold)
        study.train("vanilla", [Stage(study.cohort.train)])
    verdict.save(study, [], [])
    return study


@pytest.fixture(
    scope="module", params=[("benign", "malignant"), tuple("abc")], ids=["two", "three"]
)
def finished(request, tmp_path_factory):
    return in_folds(tmp_path_factory.mktemp("finished"), request.param, training={"epochs": 2})


def test_an_arms_own_figures_are_those_of_its_results(finished):
    found = pd.read_csv(finished.out / "performance.csv")
    assert list(found) == ["arm", "split", "metric", "value", "low", "high"] and len(found) == 6
    results = pd.read_csv(finished.out / "results.csv").query("protocol == 'held_out'")
    means = (
        results.replace({"stratum": {"all": "test"}}).groupby(["stratum", "metric"]).value.mean()
    )
    for row in found.itertuples():
        assert row.value == pytest.approx(means[row.split, row.metric], abs=1e-6)
        assert 0 <= row.low <= row.value <= row.high <= 1 + 1e-9 and row.low < row.high
    brier = performance.estimate(finished.results, "vanilla", "vote_brier").difference
    assert brier == pytest.approx(means["test", "vote_brier"], abs=1e-6)
    assert (("test", "positive_ece") in means) == (len(finished.cohort.classes) == 2)


@pytest.mark.parametrize("metric", performance.METRICS)
def test_an_arms_own_interval_holds_the_truth(metric):
    rng = np.random.default_rng(0)
    assert (
        0.9 <= np.mean([own_interval(metric, 1, 5, 100, 1.4, False, rng) for _ in range(150)]) < 1
    )


def test_a_perfect_sensitivity_has_wilsons_interval():
    found = performance.at_least_wilsons(Comparison(1, 1, 1, 2, 20), 20)
    assert (found.low, found.high) == pytest.approx(
        proportion_confint(20, 20, method="wilson"), abs=1e-4
    )


def test_the_vote_brier_and_the_positive_calibration_error():
    counts, said = np.array([[1, 3], [2, 0], [0, 1]]), np.array([[0.5, 0.5], [0.9, 0.1], [0, 1]])
    np.testing.assert_allclose(
        vote_errors(counts, said), [0.0625 - 0.0625, 0.01, np.nan], atol=1e-12
    )
    rng = np.random.default_rng(0)
    p, labels = rng.random(500), rng.integers(2, size=500)
    share, mean = calibration_curve(labels, p, n_bins=10)
    expected = np.average(abs(share - mean), weights=np.histogram(p, 10, (0, 1))[0])
    assert positive_calibration_error(labels, np.c_[1 - p, p]) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_fair_kappas_and_their_jackknife_are_scikit_learns(classes):
    rng, groups, folds = np.random.default_rng(classes), np.arange(60) // 5, np.arange(60) // 30
    votes, model = rng.integers(-1, classes, (60, 3)), rng.dirichlet(np.ones(classes), 60)

    def gap(keep):
        gaps = []
        for j, k in permutations(range(3), 2):
            said = model.argmax(axis=1)
            for own in [(folds == f) & (votes[:, j] >= 0) for f in (0, 1)] if classes == 2 else []:
                said[own] = model[own, 1] >= np.sort(model[own, 1])[-votes[own, j].sum()]
            both = keep & (votes[:, [j, k]] >= 0).all(axis=1)
            gaps.append(
                np.subtract(
                    *(cohen_kappa_score(x[both], votes[both, k]) for x in (said, votes[:, j]))
                )
            )
        return np.mean(gaps)

    *_, difference, low, high = fairness.fair_kappas([model], votes, groups, folds)
    error = np.sqrt(11 * np.var([gap(groups != each) for each in range(12)]))
    assert difference == pytest.approx(gap(groups >= 0))
    assert (high - low) / 2 == pytest.approx(2.201 * error, rel=1e-3)


def test_the_readers_are_compared_at_the_external_site_too(finished):
    table = fairness.against_readers(finished, ["vanilla"])
    assert table.split.tolist() == ["test", "external"] and table.low.notna().all()
    assert "At the external site" in fairness.sentences(finished, table)[1]


@pytest.mark.parametrize(("low", "shown"), [(0.0035, "+0.004"), (-0.002, "-0.002"), (0, "0.00")])
def test_a_limit_of_kappa_shows_its_side_of_zero(finished, low, shown):
    table = pd.DataFrame([["vanilla", "test", 0.59, 0.55, 0.04, low, 0.08]])
    assert f"interval {shown} to +0.08" in fairness.sentences(finished, table)[0]


def test_a_reader_is_never_scored_against_a_majority_that_includes_them(tmp_path, monkeypatch):
    table = simulate(tmp_path, readers=3)
    other = table.label.map({"benign": "malignant", "malignant": "benign"})
    table = table.assign(doctor_1=table.label, doctor_2=table.label, doctor_3=other)
    study = Study(make_study_file(tmp_path, table), tmp_path / "out")
    plant(monkeypatch)
    study.train("vanilla", [Stage(study.cohort.train)])
    points, _ = fairness.on_the_roc(study, "vanilla")
    assert points.to_numpy().tolist() == [["test", "doctor_3", 1, 0]]  # the others' others tie


def test_an_exported_arm_averages_its_folds(finished, tmp_path):
    def exported(name, *options):
        easyfirst("export", finished.out, "--arm", "vanilla", "--out", tmp_path / name, *options)
        said = easyfirst("predict", tmp_path / name, finished.cohort.data.images)
        assert "another size" not in said.stderr
        facts = json.loads((tmp_path / name / "config.json").read_text())["easyfirst"]
        return pd.read_csv(io.StringIO(said.stdout)).iloc[:, 1:-1], facts["threshold"]

    before = trained(finished.out)
    (mean, threshold), *folds = exported("mean"), *(exported(f"{k}", "--fold", k) for k in (1, 2))
    np.testing.assert_allclose(mean, (folds[0][0] + folds[1][0]) / 2, atol=1e-6)
    assert abs(folds[0][0] - folds[1][0]).max(axis=None) > 1e-3 and trained(finished.out) == before
    assert threshold is None or threshold == pytest.approx((folds[0][1] + folds[1][1]) / 2)
    card = (tmp_path / "mean" / "README.md").read_text()
    for part in ["16 pixels wide", "folds' own models", "| External |", "## Classes", "5 readers"]:
        assert part in card
    save_noise(tmp_path / "new" / "a.png", size=(8, 8))
    assert "another size" in easyfirst("predict", tmp_path / "mean", tmp_path / "new").stderr


def test_export_trains_nothing_and_overwrites_nothing(study, tmp_path):
    study.train("mine", [Stage(study.cohort.train, size=9)])
    verdict.save(study, [], [])
    export = ["export", study.out, "--out", tmp_path / "model", "--arm"]
    assert "keep=True" in easyfirst(*export, "mine", expect=1).stderr
    assert "Did you mean 'mine'" in easyfirst(*export, "mien", expect=1).stderr
    assert "not empty" in easyfirst(*export, "mine", "--out", tmp_path, expect=1).stderr
    assert not (tmp_path / "model").exists()
