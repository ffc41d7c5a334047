"""The user's own questions, the planner and the pool."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t as student

from easyfirst import Stage, Study
from easyfirst.analysis import verdict
from easyfirst.analysis.pooling import mean_of
from easyfirst.errors import UserError
from easyfirst.report import conclusion
from easyfirst.statistics import compare
from intervals import trial
from tiny import ROOT, easyfirst, make_notebook, make_study_file, plant, reopen, simulate

PUBLISHED = [ROOT / "outputs" / name for name in ("mitoses", "lidc-ct", "fracatlas")]


def read(done):
    return pd.read_csv(io.StringIO(done.stdout))


def planted(folder, monkeypatch, skills, count=200, **settings):
    """`skills` gives each arm one skill, or one for each fold."""
    data = {"split": None} if "folds" in settings else {}
    file = make_study_file(folder, simulate(folder, count), data, **settings)
    for fold in range(settings.get("folds", 1), 0, -1):
        study = Study(file, folder / "out", fold=fold)
        for size, (arm, skill) in enumerate(skills.items(), 20):
            plant(monkeypatch, np.resize(skill, 9)[fold - 1])
            study.train(arm, [Stage(study.cohort.train, size=size)])
    return study


def test_an_arm_is_judged_against_its_own_baseline(tmp_path, monkeypatch):
    study = planted(tmp_path, monkeypatch, {"vanilla": 4}, 400, seeds=5)
    few = study.cohort.train[:40]
    plant(monkeypatch, 0.5)
    study.train("few", [Stage(few)], against=False, title="plain training on a few")
    plant(monkeypatch, 2)
    study.train("mine", [Stage(few, size=41)], against="few", title="my method")
    _, others = conclusion.conclude(study)
    assert [(row.arm, row.against, row.verdict) for row in others] == [("mine", "few", "helps")]
    answer = verdict.judge(study, "mine")
    assert answer.sentence.startswith("Does my method help? Helps.")
    assert "for plain training on a few" in repr(answer) and "<table" in answer._repr_html_()
    assert "Did you mean 'mine'" in repr(verdict.judge(study, "mien"))


def test_the_best_of_several_is_picked_on_the_other_folds(tmp_path, monkeypatch):
    skills = {"vanilla": 1, "a": [9, 0.8, 0.8], "b": [0.2, 1.5, 1.5]}
    study = planted(
        tmp_path, monkeypatch, skills, 400, folds=3, questions=[{"best_of": ["a", "b"]}]
    )
    (answer,), _ = conclusion.conclude(study)
    assert answer.picks == {1: "b", 2: "a", 3: "a"} and answer.rows[0].comparison.confidence == 0.98
    areas = study.results.values().query(
        "protocol == 'held_out' & stratum == 'all' & metric == 'auc'"
    )
    by_fold = areas.groupby(["arm", "fold"]).value.mean()
    expected = np.mean([by_fold[arm, k] - by_fold["vanilla", k] for k, arm in answer.picks.items()])
    saved = pd.read_csv(study.out / "verdict.csv")
    assert saved.arm[0] == "best_of(a|b)" and saved.difference[0] == pytest.approx(expected)
    pd.testing.assert_frame_equal(read(easyfirst("compare", study.out)), saved, atol=1e-7)


def test_on_one_split_the_best_is_picked_on_validation(tmp_path, monkeypatch):
    study = planted(tmp_path, monkeypatch, {"vanilla": 1, "a": 0, "b": 3})
    assert verdict.judge(study, ["a", "b"]).picks == {1: "b"}


@pytest.mark.parametrize(
    ("questions", "message"),
    [
        ("[{against: vanilla}]", "questions, number 1: give each question either"),
        ("[{arm: a, control: b}]", "unknown key 'control' in `questions`. Did you mean 'controls'"),
        ("[{arm: a, against: a}]", "one arm twice"),
    ],
)
def test_a_slip_in_a_question(study_file, questions, message):
    with pytest.raises(UserError, match=message):
        reopen(study_file, f"questions={questions}")


@pytest.mark.slow
def test_a_question_reaches_the_terminal_the_report_and_the_files_and_keeps_weights(tmp_path):
    body = 'study.train("vanilla", [Stage(train)])\n'
    body += 'study.train("mine", [Stage(train, weights=train.agreement)], title="my weights")'
    table = simulate(tmp_path, 150, classes=list("abc"))
    table["site"] = np.where(table.index >= 120, "far", "near")
    settings = {"notebooks": [make_notebook(tmp_path / "mine.ipynb", body)], "folds": 2}
    settings |= {"questions": [{"arm": "mine"}], "private": True, "note": "We saw <one> trial."}
    file = make_study_file(
        tmp_path, table, {"split": None, "site": "site", "external": "far"}, **settings
    )
    said, out = (
        easyfirst("run", file, "--out", tmp_path / "out", "--brief").stdout,
        tmp_path / "out",
    )
    assert "Does my weights help externally" in said and "We saw <one> trial." in said
    report = (out / "report.html").read_text()
    assert "Does my weights help?" in report and "We saw &lt;one&gt; trial." in report
    assert read(easyfirst("compare", out)).metric.tolist() == ["auc", "external_auc"]
    easyfirst("export", out, "--arm", "mine", "--out", tmp_path / "model")
    assert len(read(easyfirst("predict", tmp_path / "model", tmp_path / "images"))) == 150
    for options in ([], ["--dry-run"]):
        done = easyfirst(
            "run", file, "--out", out, "--set", "questions=[{arm: mien}]", *options, expect=1
        )
        assert "'mien', which no notebook trains. Did you mean 'mine'?" in done.stderr


def simulated(case, seeds, folds, seed=0):
    labels, *arms, patient = trial(case, seeds, np.random.default_rng(seed), folds=folds)
    return compare(labels, *arms, patient, folds=patient % folds)


def test_the_pooled_interval_is_welchs():
    each = [simulated("quirks", 5, folds, folds) for folds in (1, 5)]
    terms = np.array([[one.seed_variance, one.patient_variance] for one in each]).ravel() / 4
    freedom = terms.sum() ** 2 / (terms**2 / [4, 79, 20, 75]).sum()
    mean = np.mean([one.difference for one in each])
    found = mean_of(each)
    assert (found.low, found.high) == pytest.approx(
        student.interval(0.95, freedom, mean, terms.sum() ** 0.5)
    )


def test_pool_writes_a_plot_and_tables_and_imports_no_torch(tmp_path):
    script = "import sys; from easyfirst.cli import main; main(sys.argv[1:])\n"
    script += "assert 'torch' not in sys.modules"
    for words in (["plan", PUBLISHED[0]], ["pool", *PUBLISHED, "--out", tmp_path]):
        done = subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True, check=True
        )
    row = read(done).set_index(["arm", "against"]).loc["curriculum", "vanilla_matched"]
    assert (100 * row[["difference", "low", "high"]].astype(float)).round(1).tolist() == [
        -0.1,
        -0.7,
        0.5,
    ]
    assert row.studies == 2 and (tmp_path / "forest.pdf").exists()
    assert "\\caption{The plain mean" in (tmp_path / "pooled.tex").read_text()


def test_what_cannot_be_planned_or_pooled_gets_a_sentence(tmp_path, monkeypatch):
    study = planted(
        tmp_path, monkeypatch, {"vanilla": 1, "mine": 1}, questions=[{"arm": "mine"}], seeds=1
    )
    conclusion.conclude(study)
    assert "one seed cannot give an interval" in easyfirst("plan", study.out, expect=1).stderr
    said = easyfirst("pool", study.out, PUBLISHED[0], expect=1).stderr
    assert "one seed" in said and "in common" in said
    twins = [PUBLISHED[2], ROOT / "outputs" / "fracatlas-frozen"]
    assert "same test labels, groups and folds" in easyfirst("pool", *twins, expect=1).stderr
