"""A question takes its arm's own controls, and more steps alone never help."""

import pandas as pd
import pytest

from easyfirst import Stage, Study
from easyfirst.analysis import methods, verdict
from easyfirst.standard_arms import CONTROLS, train_curriculum, train_staged, train_vanilla
from tiny import make_study_file, plant, simulate


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("controls")
    return folder, simulate(folder, 320)


@pytest.fixture
def opened(data, tmp_path, monkeypatch):
    plant(monkeypatch)

    def opened(keys=(), fold=None, **settings):
        file = make_study_file(*data, keys, **{"seeds": 4} | settings)
        return Study(file, tmp_path / "out", fold=fold)

    return opened


def rivals(answer):
    return [row.against for row in answer.rows]


@pytest.mark.parametrize(
    ("question", "controls"),
    [
        ({}, CONTROLS),
        ({"controls": []}, CONTROLS),
        ({"against": "vanilla_matched"}, CONTROLS),
        ({"controls": ["vanilla_matched"]}, ["vanilla_matched"]),
        ({"controls": False}, []),
    ],
)
def test_the_curriculums_controls_are_trained_and_taken(opened, question, controls):
    study = opened(questions=[{"arm": "curriculum", **question}])
    train_vanilla(study)
    train_staged(study, study.settings.questioned_arms)
    assert set(study.results.arms) == {"vanilla", "curriculum", *controls}
    (answer,), _ = verdict.conclude(study)
    assert rivals(answer) == list(dict.fromkeys([question.get("against", "vanilla"), *controls]))
    saved = pd.read_csv(study.out / "comparisons.csv").query("role != 'other'")
    assert saved.against.tolist() == rivals(answer)
    assert ("and random stages with" in methods.paragraph(study)) == (controls is CONTROLS)


def test_judge_takes_the_controls_that_were_given_or_the_usual_ones_that_were_trained(opened):
    study = opened()
    train_vanilla(study)
    train_staged(study, ["curriculum", "random"])
    for arm, controls in {"vog": [], "vog_shuffled": [], "mine": ["random"], "odd": ["x"]}.items():
        study.train(arm, [Stage(study.cohort.train)], controls=controls)
    assert rivals(verdict.judge(study, "curriculum")) == ["vanilla", "random"]
    assert rivals(verdict.judge(study, "vog", "vanilla", [])) == ["vanilla", "vog_shuffled"]
    assert rivals(verdict.judge(study, "mine")) == ["vanilla", "random"]
    assert rivals(verdict.judge(study, "mine", controls=["vog"])) == ["vanilla", "vog"]
    assert rivals(verdict.judge(study, "mine", controls=False)) == ["vanilla"]
    assert rivals(verdict.judge(study, ["mine", "vog"])) == ["vanilla", "random", "vog_shuffled"]
    assert "Inconclusive: x did not run" in verdict.judge(study, "odd").sentence


@pytest.mark.parametrize(
    ("questions", "absent"),
    [([{"arm": "mine"}], "mine"), ([{"best_of": ["curriculum", "b"]}], "b"), (None, "vanilla_m")],
)
def test_a_question_about_an_arm_that_is_not_trained_is_a_gap(opened, questions, absent):
    study = opened(questions=questions)
    train_vanilla(study)
    train_curriculum(study)
    verdict.conclude(study)
    for said in (verdict.gaps(study), (study.out / "verdict.txt").read_text()):
        assert f"Incomplete: a question needs {absent}" in said and "Every planned" not in said
