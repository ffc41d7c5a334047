"""The study's metric, from its formulas to the folder. The data are simulated."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

import intervals
from easyfirst import Stage, Study, judge
from easyfirst.evaluation.metric import Accuracy, Auc, BalancedAccuracy, Kappa
from easyfirst.evaluation.metrics import EXPECTED_GRADE, decide
from tiny import easyfirst, reopen, trained, with_features


def cuts(y, p, _):
    return np.mean([sk.roc_auc_score(y > k, p[:, k + 1 :].sum(1)) for k in range(y.max())])


INDEPENDENT = {
    Auc(): lambda y, p, _: sk.roc_auc_score(np.eye(p.shape[1])[y], p),
    Auc(ordered=True): cuts,
    Accuracy(): lambda y, _, named: sk.accuracy_score(y, named),
    BalancedAccuracy(): lambda y, _, named: sk.balanced_accuracy_score(y, named),
    Kappa(): lambda y, _, named: sk.cohen_kappa_score(y, named),
    Kappa(ordered=True): lambda y, _, named: sk.cohen_kappa_score(y, named, weights="quadratic"),
}
each_metric = pytest.mark.parametrize("metric", INDEPENDENT, ids=repr)


@each_metric
@pytest.mark.parametrize("classes", [2, 4])
def test_the_value_is_scikit_learns_and_the_influence_the_jackknifes(metric, classes):
    rng = np.random.default_rng(classes)
    y = rng.binomial(classes - 1, 0.4, 400)
    p = softmax(rng.normal(size=(400, classes)) + 1.5 * np.eye(classes)[y], axis=1)
    named = p.argmax(1)
    value, influence = metric.measure(y, p, named)
    assert value == pytest.approx(INDEPENDENT[metric](y, p, named))
    without = np.array([metric.measure(y[k], p[k], named[k])[0] for k in ~np.eye(400, dtype=bool)])
    np.testing.assert_allclose(influence, value - without, atol=0.05 * np.abs(influence).max())

    chance = {
        Auc: 0.5,
        Accuracy: np.bincount(y).max() / 400,
        BalancedAccuracy: 1 / classes,
        Kappa: 0,
    }
    assert metric.measure(y, *metric.at_chance(y, classes))[0] == pytest.approx(
        chance[type(metric)]
    )


def test_each_metric_names_a_class_by_its_own_rule():
    said, y, shares = np.array([[0.45, 0.15, 0.4], [0.6, 0.3, 0.1]]), np.arange(2), [0.8, 0.1, 0.1]
    named = {m: decide(said, m.rule(y, said, shares)).tolist() for m in INDEPENDENT}
    assert named[Accuracy()] == [0, 0] and named[Kappa(ordered=True)] == [1, 1]
    assert named[BalancedAccuracy()] == named[Kappa()] == [2, 1]


@pytest.mark.parametrize(("metric", "classes"), [(BalancedAccuracy(), 2), (Kappa(ordered=True), 4)])
def test_equal_arms_rarely_exclude_zero(metric, classes):
    assert intervals.with_metric(metric, classes, 3, 250, skew=0.6) <= 0.06


def test_a_threshold_that_all_seeds_share_gives_no_false_alarms():
    assert intervals.with_metric(Kappa(), 2, 10, 250, skew=0.25) <= 0.05


def test_two_models_that_happen_to_answer_alike_on_a_few_images_are_not_called_equal(tmp_path):
    labels = pd.DataFrame({"image": range(40), "label": ["a", "b"] * 20})
    frames = {
        n: labels[["image"]].assign(score=[low, 0.9] * 20) for n, low in (("x", 0.1), ("y", 0.2))
    }
    keys = {"label": "label", "group": None, "metric": "accuracy"}
    (answer,) = judge(labels, frames, out=tmp_path, **keys).answers
    assert answer.difference == 0 and answer.low < -0.04 and answer.verdict == "inconclusive"


def graded(images=360, classes=4):
    rng = np.random.default_rng(0)
    grade = rng.binomial(classes - 1, 0.45, images)
    votes = {
        f"r{k}": (grade + rng.normal(0, 0.5, images)).round().clip(0, classes - 1) for k in range(3)
    }
    table = pd.DataFrame(votes).astype(int).assign(patient=np.arange(images) // 2)
    table["site"] = np.where(table.index < images - 80, "near", "far")
    return table, (rng.normal(size=(images, 6)) + grade[:, None] * [1, 0.5, 0, 0, 0, 0]).astype(
        "float32"
    )


@pytest.mark.parametrize(
    ("name", "ordered", "classes"),
    [("accuracy", False, 3), ("balanced_accuracy", None, 2), (None, True, 4), ("auc", True, 3)],
)
def test_it_chooses_the_epoch_and_carries_the_folder(tmp_path, name, ordered, classes):
    table, features = graded(classes=classes)
    keys = {"votes": ["r*"], "group": "patient", "site": "site", "external": ["far"], "folds": 2}
    keys |= {"seeds": 2, "training": {"epochs": 6, "learning_rate": 0.05}, "ordered": ordered}
    keys |= {"questions": [{"arm": "few"}, {"best_of": ["few", "half"]}], "out": tmp_path}

    def run(**more):
        study = Study.from_frame(table, features=features, **keys | more)
        for fold in study.each_fold():
            for arm, step in {"vanilla": 1, "few": 6, "half": 2}.items():
                fold.train(arm, [Stage(fold.cohort.train[::step])])
        return study

    first = run(metric="kappa" if name == "auc" else "auc").predictions()
    study = run(metric=name)
    metric, results, cohort = study.results.metric, study.results, study.cohort
    assert metric.name == (name or "kappa") and not first.equals(study.predictions())
    y, (record,) = (
        cohort.validation.target.to_numpy(),
        results.records(run_0 := results.runs("few")[0]),
    )
    values = [
        INDEPENDENT[metric](y, p, decide(p, metric.rule(y, p, run_0.shares[0])))
        for p in record.validation
    ]
    choice = results.chosen("few")[0]
    assert values[choice.epoch - 1] == pytest.approx(max(values)) == choice.on_validation
    (model,) = study.models("few", 0)
    outside = study.trainer("few").predict(cohort.external.index.to_numpy(), model)
    np.testing.assert_allclose(results.external(run_0, 1), outside, atol=1e-6)

    report, said = study.report().read_text(), study.predictions()
    said["y"], said["named"] = (
        pd.Index(cohort.classes).get_indexer(said[c]) for c in ("label", "prediction")
    )
    means = (
        said.groupby(["split", "arm", "seed", "fold"])
        .apply(
            lambda own: INDEPENDENT[metric](
                own.y.to_numpy(), own.filter(like="p_").to_numpy(float), own.named
            )
        )
        .groupby(["split", "arm"])
        .mean()
    )
    verdict = pd.read_csv(tmp_path / "verdict.csv").query("arm == 'few'").set_index("metric")
    for split, row in {"test": metric.name, "external": f"external_{metric.name}"}.items():
        assert verdict.difference[row] == pytest.approx(
            means[split, "few"] - means[split, "vanilla"], abs=1e-6
        )
    own = pd.read_csv(tmp_path / "performance.csv").iloc[0]
    assert (own.metric, own.value) == (metric.name, pytest.approx(means["test", "vanilla"]))
    assert own.low < own.value < own.high and f"Its {metric.words} was" in report
    assert easyfirst("compare", tmp_path).stdout == (tmp_path / "verdict.csv").read_text()
    assert f"{metric.words} points" in easyfirst("plan", tmp_path).stdout


def test_pool_and_compare_refuse_to_mix_metrics(tmp_path):
    for name, images in {"auc": 200, "accuracy": 300}.items():
        rng = np.random.default_rng(images)
        labels = pd.DataFrame(
            {"image": [f"{name}{k}" for k in range(images)], "y": rng.integers(2, size=images)}
        )
        frames = {arm: labels.assign(score=rng.normal(labels.y - 0.5)) for arm in "ab"}
        judge(labels, frames, out=tmp_path / name, label="y", group=None, metric=name)
    for command in ("pool", "compare"):
        said = easyfirst(command, tmp_path / "auc", tmp_path / "accuracy", expect=1).stderr
        assert "different metrics" in said


@pytest.mark.slow
def test_grades_go_through_tune_a_sweep_with_conditions_export_and_predict(tmp_path):
    table, features = graded(240)
    table["image"] = [f"i{k:03}" for k in table.index]
    file = with_features(
        tmp_path,
        data={"votes": ["r*"], "split": None, "ordered": True},
        folds=2,
        tune=[{"training.learning_rate": 1e-5}, {}],
        notebooks=["01_data_stats", "06_pathologist_kappa", "09_verdict", "11_conditions"],
        conditions=[{"readers": 1, "arms": []}],
        questions=[{"arm": "curriculum", "controls": False}],
    )
    table.to_csv(tmp_path / "labels.csv", index=False)
    pd.DataFrame(features, table.image).add_prefix("f").to_csv(tmp_path / "features.csv")
    out = tmp_path / "out"
    assert "validation kappa (%)" in easyfirst("tune", file, "--out", out).stdout
    assert "Its kappa was" in easyfirst("run", out / "tuned.yaml").stdout
    assert list(pd.read_csv(out / "tuning.csv")) == ["candidate", "validation_kappa"]
    assert pd.read_csv(out / "conditions.csv").kappa.between(0.3, 1).all()
    before = trained(out)
    easyfirst("export", out, "--arm", "vanilla", "--out", tmp_path / "model")
    config = json.loads((tmp_path / "model" / "config.json").read_text())
    said = pd.read_csv(
        io.StringIO(easyfirst("predict", tmp_path / "model", tmp_path / "features.csv").stdout)
    )
    assert config["easyfirst"]["threshold"] == EXPECTED_GRADE and trained(out) == before
    assert (said.prediction == (said[list("0123")] @ np.arange(4)).round()).all()
    assert reopen(file, "metric=auc").results.arms == []
