"""The tables' numbers, worked again with scikit-learn from predictions that are planted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

from easyfirst import Stage
from easyfirst.analysis import verdict
from easyfirst.settings.schema import Vog
from easyfirst.show import tables
from easyfirst.show.theme import GREY, palette
from easyfirst.statistics import compare
from tiny import defined_in, make_study_file, plant, reopen, simulate

ARMS = {"base": 1, "staged": 2, "second": 1, "third": 1}


@pytest.fixture
def study(tmp_path, monkeypatch):
    file = make_study_file(tmp_path, simulate(tmp_path, count=320), seeds=3)
    study = reopen(file, "training.epochs=8", seeds=None)
    plant(monkeypatch)
    for size, (arm, stages) in enumerate(ARMS.items(), 20):
        study.train(arm, [Stage(study.cohort.train, size=size)] * stages)
    return study


def areas(rows, epochs, among=slice(None)):
    return np.array([roc_auc_score(rows.target[among], each[among, 1]) for each in epochs])


def records(study, arm):
    return [study.results.records(run) for run in study.results.runs(arm).values()]


def held_out(study, record):
    on_validation = areas(study.cohort.validation, record.validation).round(12)
    return record.test[np.flatnonzero(on_validation == on_validation.max())[-1]]


def test_auc_by_level(study):
    test, table = study.cohort.test, tables.auc_by_level(study, ["base", "staged"], "held_out")
    for stage in (1, 2):
        chosen = [held_out(study, run[stage - 1]) for run in records(study, "staged")]
        for level, name in enumerate(["very easy", "easy", "hard", "very hard"], 1):
            found = 100 * areas(test, chosen, (test.level == level).to_numpy())
            assert (
                table.loc[("staged", stage), name].text
                == f"{found.mean():.1f} ± {found.std(ddof=1):.1f}"
            )
    chosen = [held_out(study, run[0]) for run in records(study, "base")]
    expected = 100 * areas(test, chosen, (test.level == 3).to_numpy()).mean()
    assert tables.chosen_by_level(study, ["base"], "auc").hard["base"].value == round(expected, 1)


def test_flattery(study):
    test, runs = study.cohort.test, records(study, "staged")
    best_five = [[np.sort(areas(test, each.test))[-5:].mean() for each in run] for run in runs]
    paper = 100 * np.mean(best_five, axis=0).max()
    honest = 100 * areas(test, study.results.test_probabilities("staged")).mean()
    expected = [f"{value:.1f}" for value in (paper, honest, paper - honest)]
    assert (
        tables.flattery(study, ["staged"]).loc["staged"].map(str).tolist() == expected
        and paper > honest + 0.2
    )


def test_other_arms_share_five_per_cent(study):
    answer = verdict.judge(study, "staged", "base")
    rows, test = verdict.other_arms(study, ["base"], [answer]), study.cohort.test
    assert [row.arm for row in rows] == ["second", "third"]
    for row, confidence in [(answer.rows[0], 0.95), (rows[0], 0.975), (rows[1], 0.975)]:
        scores = map(study.results.test_probabilities, (row.arm, "base"))
        assert row.comparison == compare(test.target, *scores, test.group, confidence=confidence)


def test_the_balanced_test_weighs_each_class_as_its_parts_do(study):
    """With equal parts, the mean accuracy has a closed form that no draw can change."""
    test, by_default = study.cohort.test, defined_in("05").balanced_test(study, ["base"])
    whole = study.results.values(["base"]).query("protocol == 'held_out' and stratum == 'all'")
    balanced = whole.value[whole.metric == "balanced_accuracy"]
    assert by_default.accuracy.tolist() == pytest.approx(balanced.tolist())
    study.settings = study.settings.model_copy(update={"vog": Vog(parts=4)})
    found = defined_in("05").balanced_test(study, ["base"])
    assert test.target.value_counts().tolist() == [40, 40]
    for seed, (record,) in enumerate(records(study, "base")):
        chosen, weights = held_out(study, record), np.where(test.target, 1, 1 / 4)
        says_yes = chosen[:, 1] >= study.results.chosen("base")[seed].threshold
        accuracy = accuracy_score(test.target, says_yes, sample_weight=weights)
        assert found.accuracy["base", seed] == pytest.approx(accuracy)
        assert found.AUC["base", seed] == pytest.approx(areas(test, [chosen])[0])


def test_a_second_tasks_arms_get_the_papers_figures_and_new_arms_none():
    arms = ["plain_many", "ours_many", "ours_slow_many"]
    scores = pd.DataFrame(
        {"AUC": 0.5}, pd.MultiIndex.from_product([arms, [0]], names=["arm", "seed"])
    )
    table = tables.over_seeds(scores, {"plain": 0.1, "ours": 0.2})
    assert list(map(str, table.iloc[:, -1])) == ["0.1000", "0.2000", ""]


def test_arms_in_one_figure_never_share_a_colour():
    shades = palette(map(str, range(9)), first_is_baseline=True)
    assert len(set(shades.values())) == 9 and shades["0"] == GREY
    assert palette(["1"])["1"] == shades["1"]
