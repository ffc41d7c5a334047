"""Each arm's own figures, the fair comparison with readers, and a model to hand over."""

import io
import json
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.proportion import proportion_confint

from easyfirst import Stage, Study
from easyfirst.analysis import fairness, performance
from easyfirst.evaluation import predictions
from easyfirst.evaluation.metrics import positive_calibration_error, vote_errors
from easyfirst.report import conclusion, findings
from forecasts import held, of_patients, of_slides, own_interval_of
from test_conditions import embedded
from tiny import easyfirst, make_study_file, plant, save_noise, simulate, trained


def in_folds(folder, classes=("benign", "malignant"), **settings):
    table = simulate(folder, 180, readers=5, classes=classes)
    table["site"] = np.where(table.index >= 132, "far", "near")
    data = {"split": None, "site": "site", "external": "far"}
    file = make_study_file(folder, table, data, folds=2, **settings)
    for fold in (2, 1):
        study = Study(file, folder / "out", fold=fold)
        study.train("vanilla", [Stage(study.cohort.train)])
    conclusion.save(study, [], [])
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
    brier = performance.vote_brier(finished.results, "vanilla").difference
    assert brier == pytest.approx(means["test", "vote_brier"], abs=1e-6)
    assert (("test", "positive_ece") in means) == (len(finished.cohort.classes) == 2)


@pytest.mark.parametrize("metric", performance.METRICS)
def test_an_arms_own_interval_holds_the_truth(metric):
    rng = np.random.default_rng(0)
    assert 0.9 <= held(of_patients, metric, (1, 5, False), 150, rng) < 1


@pytest.mark.parametrize("metric", performance.METRICS)
@pytest.mark.parametrize("shape", [{}, {"uneven": True}, {"classes": 3}], ids=str)
def test_it_holds_the_truth_where_a_few_slides_have_many_tiles(metric, shape):
    rng = np.random.default_rng(0)
    assert held(partial(of_slides, **shape), metric, (1, 5, False), 30, rng) >= 0.9


def lowest_of_a_perfect_score(groups):
    return proportion_confint(groups, groups, method="wilson")[0]


@pytest.mark.parametrize("folds", [1, 2])
def test_a_perfect_score_is_as_sure_as_its_slides_make_it(tmp_path, folds):
    table = simulate(tmp_path, 240, readers=1)
    table["patient"] = table.label + (table.index // 8).astype(str)  # four tiles a slide
    table["site"] = np.where(table.index >= 192, "far", "near")
    data = {"site": "site", "external": "far", "feature_columns": ["f0", "f1"]}
    training = {"epochs": 20, "learning_rate": 0.1}
    file = embedded(tmp_path, table, data, separation=50, width=2, folds=folds, training=training)
    for fold in range(folds, 0, -1):
        study = Study(file, tmp_path / "out", fold=fold)
        study.train("vanilla", [Stage(study.cohort.train)])
    for row in performance.table(study, ["vanilla"]).itertuples():
        rows = study.cohort.tested if row.split == "test" else study.cohort.external
        slides = rows.groupby("target").group.nunique()
        counts = {"auc": slides.min(), "sensitivity": slides[1], "specificity": slides[0]}
        lowest = lowest_of_a_perfect_score(counts[row.metric])
        assert (row.value, row.low, row.high) == pytest.approx((1, lowest, 1), abs=1e-4)


@pytest.mark.parametrize(
    ("sizes", "targets", "lowest"),
    [
        ([9] + [1] * 9, [[0], [1]], lowest_of_a_perfect_score(18**2 / 90)),  # Kish's number
        ([1] * 8, [[0], [1], [2]], lowest_of_a_perfect_score(24)),
        ([5] * 8, [[0, 1, 2]], lowest_of_a_perfect_score(8)),  # each slide has every class
        ([1] * 6, [[0]] + [[1], [2]] * 20, (2 + lowest_of_a_perfect_score(6)) / 3),
    ],
    ids=["uneven", "three classes", "mixed slides", "a rare class"],
)
def test_what_groups_are_worth_to_a_perfect_sensitivity(sizes, targets, lowest):
    slides = [np.repeat(own, size) for own in targets for size in sizes]
    images = pd.DataFrame({"target": slides}).explode("target").astype(int)
    images = images.reset_index(names="group")
    said = np.eye(images.target.max() + 1)[images.target]
    found = own_interval_of("sensitivity", images, np.tile(said, (2, 1, 1, 1)), None, False)
    assert found.low == pytest.approx(lowest, abs=1e-4)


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


def sorted_votes(readers=3):
    """As when the files lie in a folder for each class, and `atypical` comes first."""
    rng, truth = np.random.default_rng(0), np.arange(200) < 80
    return (truth[:, None] ^ (rng.random((200, readers)) < 0.15)).astype(int)


def test_a_model_that_says_the_same_of_every_image_has_a_kappa_of_zero():
    found = fairness.fair_kappas(
        [np.full((200, 2), 0.5)], sorted_votes(), *np.divmod(range(200), 1)
    )
    assert found[0] == pytest.approx(0, abs=1e-12) and found[4] < 0


def test_tied_images_count_as_the_mean_over_their_orders():
    votes, groups, folds = sorted_votes(), np.arange(200) // 2, np.arange(200) // 100
    rng, score = np.random.default_rng(0), votes.sum(axis=1) // 2 / 2
    found = fairness.fair_kappas([np.c_[-score, score]], votes, groups, folds)
    rows = rng.permutation(200)
    again = fairness.fair_kappas(
        [np.c_[-score, score][rows]], votes[rows], groups[rows], folds[rows]
    )
    assert again == pytest.approx(found)
    untied = [np.c_[-score, score + rng.random(200) / 9] for _ in range(200)]
    assert fairness.fair_kappas(untied, votes, groups, folds)[0] == pytest.approx(
        found[0], abs=2e-3
    )


def test_groups_that_no_two_readers_saw_give_no_interval():
    votes, score = sorted_votes(), np.linspace(1, 0, 200)
    votes[np.arange(200) % 50 > 3, 1:] = fairness.NO_VOTE
    found = fairness.fair_kappas([np.c_[-score, score]], votes, np.arange(200) % 50, np.ones(200))
    assert np.isfinite(found[2]) and np.isnan(found[3])


def test_equally_busy_readers_are_not_chosen_by_name(finished, monkeypatch):
    monkeypatch.setattr(fairness, "MOST_READERS", 3)
    scores = predictions.scores_so_far(finished.results, "vanilla", "test")
    assert fairness.definite_votes(finished.cohort.votes, scores).shape[1] == 5


def test_of_several_classes_readers_meet_the_models_own_answer(finished, monkeypatch):
    monkeypatch.setattr(predictions, "decide", lambda said, _: np.zeros(len(said), int))
    finished.results.refresh()
    kappas = fairness.against_readers(finished, ["vanilla"]).model_kappa
    finished.results.refresh()
    assert np.allclose(kappas, 0) == (len(finished.cohort.classes) > 2)


def test_performance_follows_from_the_saved_predictions_alone(finished):
    table, folds = predictions.load(finished.out), finished.settings.folds
    for row in pd.read_csv(finished.out / "performance.csv").itertuples():
        found = performance.estimate(
            predictions.scores_of(table, row.arm, row.split, folds), row.metric
        )
        assert found.limits == pytest.approx((row.value, row.low, row.high), abs=1e-6)


def test_the_readers_are_compared_at_the_external_site_too(finished):
    table = fairness.against_readers(finished, ["vanilla"])
    assert table.split.tolist() == ["test", "external"] and table.low.notna().all()
    assert "On the external images" in findings.beside_readers(finished, table)[1]


@pytest.mark.parametrize(("low", "shown"), [(0.0035, "+0.004"), (-0.002, "-0.002"), (0, "0.000")])
def test_a_limit_of_kappa_shows_its_side_of_zero(finished, low, shown):
    table = pd.DataFrame([["vanilla", "test", 0.59, 0.55, 0.04, low, 0.08]])
    assert f"interval {shown} to +0.08" in findings.beside_readers(finished, table)[0]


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
    assert threshold == pytest.approx(np.mean([each[1] for each in folds], axis=0))
    card = (tmp_path / "mean" / "README.md").read_text()
    for part in ["16 pixels wide", "folds' own models", "| External |", "## Classes", "5 readers"]:
        assert part in card
    save_noise(tmp_path / "new" / "a.png", size=(8, 8))
    said = easyfirst("predict", tmp_path / "mean", tmp_path / "new", expect=1)
    assert "another size" in said.stderr


def test_export_trains_nothing_and_overwrites_nothing(study, tmp_path):
    study.train("mine", [Stage(study.cohort.train, size=9)])
    conclusion.save(study, [], [])
    export = ["export", study.out, "--out", tmp_path / "model", "--arm"]
    assert "keep=True" in easyfirst(*export, "mine", expect=1).stderr
    assert "Did you mean 'mine'" in easyfirst(*export, "mien", expect=1).stderr
    assert "not empty" in easyfirst(*export, "mine", "--out", tmp_path, expect=1).stderr
    assert not (tmp_path / "model").exists()
