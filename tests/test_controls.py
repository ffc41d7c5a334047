"""A question takes its arm's own controls, and more steps alone never help."""

import io

import numpy as np
import pandas as pd
import pytest

from easyfirst import Stage, Study
from easyfirst.analysis import verdict
from easyfirst.report import conclusion, methods
from easyfirst.standard_arms import CONTROLS, train_curriculum, train_staged, train_vanilla
from tiny import easyfirst, make_study_file, plant, simulate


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
    (answer,), _ = conclusion.conclude(study)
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
    conclusion.conclude(study)
    for said in (conclusion.gaps(study), (study.out / "verdict.txt").read_text()):
        assert f"Incomplete: a question needs {absent}" in said and "Every planned" not in said


def trained(study, monkeypatch, arms):
    """Each arm has a skill, and the images in an epoch of each stage: 16 make a step."""
    for arm, (skill, *sizes) in arms.items():
        plant(monkeypatch, skill)
        study.train(arm, [Stage(study.cohort.train, size=size) for size in sizes])
    return study


def printed(*words):
    return pd.read_csv(io.StringIO(easyfirst(*words).stdout))


@pytest.mark.parametrize(
    ("arms", "settings", "word"),
    [
        ({"mine": (3, 32, 32)}, {}, "It took 12 steps, against 6 for vanilla."),
        ({"mine": (3, 31)}, {}, "helps"),
        ({"mine": (0, 64)}, {}, "hurts"),
        ({"mine": (3, 64), "control": (1, 48)}, {}, "12 steps, against 9 for control, the longest"),
        ({"mine": (3, 64), "control": (1, 63)}, {}, "helps"),
        ({"mine": (3, 31, 32)}, {"verdict_stage": 1}, "helps"),
        ({"mine": (3, 48), "control": (1, 16, 64)}, {"verdict_stage": 1}, "9 steps, against 6"),
        ({"mine": (3, 64), "control": (1, 16, 48)}, {"verdict_stage": "validation"}, "helps"),
    ],
)
def test_more_steps_than_every_rival_never_help(opened, monkeypatch, arms, settings, word):
    question = {"arm": "mine", "controls": list(arms)[1:]}
    study = opened(questions=[question], **settings)
    (answer,), _ = conclusion.conclude(trained(study, monkeypatch, {"vanilla": (1, 32)} | arms))
    planned = easyfirst("plan", study.out).stdout
    if "steps" in word:
        assert answer.rows[0].comparison.low > 0.01 and answer.verdict == "inconclusive"
        assert all(word in text and "`controls: false`" in text for text in (repr(answer), planned))
    else:
        assert answer.verdict == word and "It took" not in repr(answer) + planned
    assert printed("compare", study.out).verdict[0] == answer.verdict
    assert f"? {answer.verdict.capitalize()}." in planned


def test_only_controls_false_lets_more_steps_help(opened, monkeypatch):
    study = opened(questions=[{"arm": "mine", "controls": False}])
    trained(study, monkeypatch, {"vanilla": (1, 32), "mine": (3, 64)})
    assert verdict.judge(study, "mine", controls=[]).verdict == "inconclusive"
    (answer,), _ = conclusion.conclude(study)
    assert answer.verdict == printed("compare", study.out).verdict[0] == "helps"
    assert "took 12 steps, against 6" in answer.notes[0]


@pytest.mark.parametrize(("skills", "word"), [((3, 1), "inconclusive"), ((1, 3), "helps")])
def test_the_best_of_several_has_the_steps_of_its_picks(opened, monkeypatch, skills, word):
    arms = {"vanilla": (1, 32), "long": (skills[0], 64), "short": (skills[1], 31)}
    for fold in (2, 1):
        study = trained(opened({"split": None}, fold, folds=2), monkeypatch, arms)
    assert verdict.judge(study, ["short", "long"]).verdict == word


def test_more_steps_do_not_help_at_an_external_site_or_in_a_pool(tmp_path):
    """Real heads, on simulated features. The baseline has too few steps to learn them."""
    for seed, name in enumerate("ab"):
        rng, folder = np.random.default_rng(seed), tmp_path / name
        folder.mkdir()
        names, ill = [f"{name}{k}" for k in range(240 + seed)], rng.random(240 + seed) < 0.5
        table = pd.DataFrame({"image": names, "patient": names, "label": np.where(ill, "y", "x")})
        table["site"] = np.where(table.index < 80, f"far from {name}", "near")
        features = pd.DataFrame(rng.normal(size=(len(ill), 8)) + ill[:, None], names)
        features.add_prefix("f").to_csv(folder / "features.csv", index_label="image")
        keys = dict.fromkeys(["images", "votes", "split"]) | {"features": "features.csv"}
        keys |= {"label": "label", "site": "site", "external": f"far from {name}"}
        settings = {"training": {"epochs": 1, "batch_size": 4, "learning_rate": 0.01}, "seeds": 10}
        file = make_study_file(folder, table, keys, questions=[{"arm": "mine"}], **settings)
        study = Study(file, folder / "out")
        for arm, size in {"vanilla": 4, "mine": 400}.items():
            study.train(arm, [Stage(study.cohort.train, size=size)])
        (answer,), _ = conclusion.conclude(study)
        assert "It took 100 steps, against 1 for" in answer.external.sentence
    outs = [tmp_path / name / "out" for name in "ab"]
    for rows in (printed("compare", outs[0]), printed("pool", *outs)):
        assert rows.metric.tolist() == ["auc", "external_auc"] and (rows.low > 0.01).all()
        assert set(rows.verdict) == {"inconclusive"}
