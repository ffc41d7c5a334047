"""Poorer cohorts, and notebook 11."""

import io

import numpy as np
import pandas as pd
import pytest

from easyfirst import Stage, Study
from easyfirst.analysis import verdict
from easyfirst.analysis.condition_results import _trade, arm_name, compare, readings
from easyfirst.conditions import least_share, under
from easyfirst.evaluation.metric import AUC
from easyfirst.scheduling import easiest_first, paced
from easyfirst.settings import Condition
from easyfirst.show.condition_plots import gains
from tiny import ROOT, easyfirst, make_study_file, simulate, trained

SHAPES = {
    "named readers": {},
    "counts": {"votes": None, "counts": {name: name for name in ("a", "b", "c", "unsure")}},
    "a reference label": {"label": "label"},
}


def embedded(folder, table, data=(), separation=2.0, width=5, **settings):
    rng, target = np.random.default_rng(0), pd.factorize(table.label)[0]
    values = rng.normal(size=(len(table), width)) + separation * np.eye(width)[target]
    pd.DataFrame(values, table.image).add_prefix("f").to_csv(folder / "f.csv")
    data = {"images": None, "features": "f.csv", "split": None, **dict(data)}
    training = {"epochs": 4, "learning_rate": 0.03}
    return make_study_file(folder, table, data, **{"model": {}, "training": training} | settings)


def opened(folder, shape, seed=0, **settings):
    rng, table = np.random.default_rng(seed), simulate(folder, 240, 5, list("abc"))
    table["doctor_5"] = table.doctor_5.mask(rng.random(240) < 0.3, "unsure")
    table["doctor_4"] = table.doctor_4.mask(rng.random(240) < 0.2)
    table = table.assign(
        **{n: (table.filter(like="doctor") == n).sum(axis=1) for n in [*"abc", "unsure"]}
    )
    table["site"] = np.where(table.index >= 210, "far", "near")
    data = SHAPES[shape] | {"site": "site", "external": "far"}
    return embedded(folder, table, data, folds=2, **settings)


@pytest.fixture(scope="module", params=SHAPES)
def cohort(request, tmp_path_factory):
    return Study(opened(tmp_path_factory.mktemp("cohort"), request.param), fold=2).cohort


def poorer_rows(cohort):
    return pd.concat([cohort.train, cohort.validation])


@pytest.mark.parametrize("seed", range(6))
def test_no_condition_changes_a_test_or_external_row(cohort, seed):
    rng, before = np.random.default_rng(seed), cohort.contents()
    found = under(cohort, rng.uniform(0.3, 1), int(rng.integers(1, 6)), rng.uniform(0, 0.6))
    rows = [*cohort.test.index, *cohort.external.index]
    pd.testing.assert_frame_equal(
        found.table.loc[rows, cohort.table.columns], cohort.table.loc[rows]
    )
    pd.testing.assert_frame_equal(found.counts.loc[rows], cohort.counts.loc[rows])
    assert cohort.contents() == before
    own, counts = poorer_rows(found), found.counts.loc[poorer_rows(found).index].to_numpy()
    assert (own.votes == counts.sum(axis=1)).all() and (
        np.array(found.classes)[own.target] == own.label
    ).all()
    agreement = counts[np.arange(len(own)), own.target] / own.votes
    np.testing.assert_allclose(own.agreement, agreement.where(own.votes > 1))
    if found.votes is not None:
        for answer in found.counts:
            assert ((found.votes == answer).sum(axis=1) == found.counts[answer]).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_poorer_condition_lies_within_a_richer_one(cohort, seed):
    low, high = np.sort(np.random.default_rng(seed).uniform(0.2, 0.9, 2))
    small, large = (under(cohort, share=share) for share in (low, high))
    assert set(poorer_rows(small).index) <= set(poorer_rows(large).index)
    assert low <= len(small.train) / len(cohort.train) < low + 0.03
    assert len(small.validation) < len(cohort.validation)
    assert set(small.train.index) == set(
        cohort.train.index[cohort.train.group.isin(small.train.group)]
    )
    few, more = (under(cohort, readers=count).counts for count in (seed + 1, seed + 2))
    assert (few <= more).all(axis=None) and (more <= cohort.counts).all(axis=None)
    assert few.loc[cohort.validation.index].sum(axis=1).max() == seed + 1
    some, many = (under(cohort, wrong_labels=share).table for share in (low, high))
    assert some.label[some.planted].equals(many.label[some.planted])
    assert (some.planted == (some.label != cohort.table.label)).all()
    assert some.planted[cohort.train.index].sum() == round(low * len(cohort.train))
    assert set(some.agreement[some.planted]) == {cohort.train.agreement.min()}


def test_one_readers_vote_is_the_label_and_an_unsure_one_drops_the_image(cohort):
    found = under(cohort, readers=1)
    rows = poorer_rows(cohort).index
    unsure = found.counts.unsure[rows] == 1
    assert unsure.any() and ((found.table.split[rows] == "unused") == unsure).all()
    assert (found.counts.loc[found.train.index].idxmax(axis=1) == found.train.label).all()
    assert found.levels == [1]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_vote_that_was_asked_for_is_charged(tmp_path, shape):
    study = Study(opened(tmp_path, shape))
    images = np.mean([len(each.train) + len(each.undecided) for each in study.cohorts])
    assert readings(study, Condition(readers=1)) == images
    assert readings(study, Condition(readers=2, wrong_labels=0.4)) == 2 * images
    assert readings(study, Condition(wrong_labels=0.4)) == readings(study, Condition(readers=5))


@pytest.mark.parametrize("classes", ["ab", "abc"])
@pytest.mark.parametrize("against", [5, 3])
def test_planted_votes_favour_the_planted_label(tmp_path, classes, against):
    table = simulate(tmp_path, 96, 5, list(classes))
    table.loc[:11, [f"doctor_{k}" for k in range(1, 6)]] = ["b"] * against + ["a"] * (5 - against)
    found = under(Study(embedded(tmp_path, table, {"label": "label"})).cohort, wrong_labels=0.4)
    planted = found.table[found.table.planted]
    assert (found.counts.loc[planted.index].idxmax(axis=1) == planted.label).all()
    assert set(planted.agreement) == {0.6} and set(planted.level) == {max(found.levels)}


def test_the_trade_has_a_planned_questions_interval(tmp_path):
    file = opened(tmp_path, "named readers")
    conditions = [Condition(readers=1), Condition(share=0.22), Condition(wrong_labels=0.1)]
    for fold in (2, 1):
        study = Study(file, tmp_path / "out", fold=fold)
        study.train("vanilla", [Stage(study.cohort.train)])
        for condition in conditions:
            poorer = under(study.cohort, **condition.of_data)
            study.train(arm_name("vanilla", condition), [Stage(poorer.train)], cohort=poorer)
    assert compare(study, conditions, {"vanilla": ["study"]}).trade[2].comparison.confidence == 0.95
    saved = pd.read_csv(study.out / "comparisons.csv").confidence
    assert saved.tolist() == pytest.approx([1 - 0.05 / 3] * 3 + [0.95])


def test_the_draws_ignore_the_order_of_rows_and_private(tmp_path):
    file = opened(tmp_path, "named readers")
    first = under(Study(file).cohort, 0.5, 2, 0.3).table
    pd.read_csv(tmp_path / "labels.csv")[::-1].to_csv(tmp_path / "labels.csv", index=False)
    file.write_text(file.read_text().replace("private: false", "private: true"))
    pd.testing.assert_frame_equal(under(Study(file).cohort, 0.5, 2, 0.3).table, first)


def test_check_refuses_what_cannot_be_met_and_names_the_nearest(tmp_path):
    file = opened(tmp_path, "counts")
    said = easyfirst(
        "check", file, "--set", "conditions=[{share: 0.01}, {readers: 6}]", expect=1
    ).stderr
    least = max(map(least_share, Study(file).cohorts))
    assert f"`share: {least:g}`" in said and "`readers: 5`" in said
    easyfirst("check", file, "--set", f"conditions=[{{share: {least}}}]")
    easyfirst("check", file, "--set", f"conditions=[{{share: {least - 0.01:g}}}]", expect=1)


@pytest.mark.parametrize("is_informative", [True, False])
def test_pacing_helps_with_planted_labels_only_if_agreement_points_at_them(
    tmp_path, is_informative
):
    table = simulate(tmp_path, 600, readers=7)
    file = embedded(tmp_path, table, separation=1.5, width=60, folds=3, seeds=3)
    for fold in (3, 2, 1):
        study = Study(file, tmp_path / "out", fold=fold)
        cohort = under(study.cohort, wrong_labels=0.4)
        train = cohort.train
        scores = -train.agreement.to_numpy()
        scores = scores if is_informative else np.random.default_rng(0).permutation(scores)
        order = paced("quadratic", 0.2, 0.8)
        study.train("vanilla", [Stage(train)], cohort=cohort)
        study.train("paced", [Stage(easiest_first(train, scores, 0), order=order)], cohort=cohort)
    assert (verdict.judge(study, "paced").verdict == "helps") == is_informative


def test_the_trade_is_between_the_furthest_shares_of_about_the_same_cost():
    one, three, five = (Condition(readers=n, share=round(1 / n, 2)) for n in (1, 3, 5))
    assert _trade([(five, 1000), (three, 1001), (one, 1200)]) == (one, five)
    assert _trade([(five, 1000), (three, 1001), (one, 1400)]) == (three, five)
    assert _trade([(five, 1000), (one, 1400)]) is None


def test_the_costs_of_conditions_are_drawn_on_one_scale():
    table = pd.read_csv(ROOT / "outputs" / "mitoses-readers" / "conditions.csv")
    figure = gains(table.assign(condition=table.index), {"vanilla": "plain training"}, AUC)
    ((bottom, top),) = {axes.get_ylim() for axes in figure.axes}
    assert len(figure.axes) > 1 and bottom < 100 * table.low.min() < 100 * table.high.max() < top


@pytest.mark.slow
def test_a_sweep_writes_the_conditions_apart_from_the_verdict(tmp_path):
    conditions = [{"wrong_labels": 0.4, "epochs": 3}, {"readers": 1}, {"share": 0.22, "arms": []}]
    settings = {
        "conditions": conditions,
        "private": True,
        "notebooks": ["09_verdict", "11_conditions"],
    }
    file, out = opened(tmp_path, "named readers", **settings), tmp_path / "out"
    counted = easyfirst("run", file, "--out", out, "--dry-run").stdout
    said = easyfirst("run", file, "--out", out).stdout
    assert f"and {len(trained(out))} remain" in counted and "[" not in said

    found = pd.read_csv(out / "conditions.csv")
    header = (
        "share,readers,wrong_labels,epochs,readings,arm,against,auc,difference,low,high,verdict"
    )
    assert ",".join(found) == header
    pairs = (found.arm + "-" + found.against).tolist()
    assert " ".join(pairs) == (
        "vanilla-study curriculum-vanilla curriculum-vanilla_matched paced-vanilla"
        " paced-paced_random paced-dropped dropped-vanilla soft_labels-vanilla self_paced-vanilla"
        " vanilla-study self_paced-vanilla vanilla-study"
    )
    again = pd.read_csv(io.StringIO(easyfirst("compare", out).stdout)).join(
        pd.read_csv(out / "comparisons.csv")[["role", "confidence"]]
    )
    own = again[again.role == "condition"]
    np.testing.assert_allclose(
        own[["difference", "low", "high"]][:12], found.iloc[:, 8:11], atol=1e-7
    )
    assert own.confidence.tolist() == [1 - (1 - 0.95) / 12] * 12 + [0.95]
    assert again.confidence[again.role == "other"].tolist() == pytest.approx([1 - 0.05 / 3] * 6)
    results = Study(file, out).results
    steps = {
        sum(results.first(arm).steps)
        for arm in results.arms
        if arm.startswith("vanilla [") and "epochs" not in arm
    }
    assert steps == {sum(results.first("vanilla").steps)}
    # Even in three epochs, self-paced learning is not plain training under another name.
    short = pd.read_csv(out / "predictions.csv.gz").query("arm.str.contains('3 epochs')")
    by_arm = short.groupby(short.arm.str.split().str[0])[short.columns[-1]].sum()
    assert by_arm["self_paced"] != by_arm["vanilla"]
    report = (out / "report.html").read_text()
    assert "40% planted wrong labels" in report
    (trade,) = [line for line in said.splitlines() if "more readers an image? " in line]
    assert trade in report.partition("</header>")[0].replace("</strong>", "")
    assert trade in easyfirst("run", file, "--out", out, "--brief").stdout
    assert "made of whole groups" in report and "readers were drawn at random" in report
    assert "agreement does not vary, so the methods that need it are left out" in report


def test_a_method_that_the_notebook_lacks_is_refused_before_training(tmp_path):
    conditions = [{"epochs": 1, "arms": ["pased"]}]
    file = make_study_file(tmp_path, notebooks=["11_conditions"], conditions=conditions)
    for command in (["check"], ["run", "--out", tmp_path / "out"]):
        assert "Did you mean 'paced'?" in easyfirst(*command, file, expect=1).stderr
    assert not (tmp_path / "out" / "store" / "stages").exists()
