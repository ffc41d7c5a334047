"""What bears on a result stands beside it, once, wherever the result is given."""

import pytest

from easyfirst import Stage, Study
from easyfirst.analysis import verdict
from easyfirst.report import conclusion
from easyfirst.sweep.printout import summaries
from tiny import easyfirst, make_notebook, make_study_file, plant, simulate

OF_THE_DATA = ["each image is taken as its own patient", "3 images have under two votes"]
RANDOM = "The frozen encoder has random weights"


def doubtful_study(folder, **settings):
    table = simulate(folder)
    table.loc[:2, table.columns.str.match("doctor_[2-7]")] = None
    return make_study_file(folder, table, {"group": None}, **settings)


@pytest.mark.parametrize("questions", [None, [], [{"arm": "a"}, {"best_of": ["a", "b"]}]])
def test_each_caution_is_beside_the_answer_once(tmp_path, monkeypatch, questions):
    plant(monkeypatch)
    study = Study(doubtful_study(tmp_path, questions=questions), tmp_path / "out")
    for arm in ("vanilla", "a", "b"):
        study.train(arm, [Stage(study.cohort.train)])
    texts = [repr(verdict.judge(study, "a")), verdict.judge(study, "absent")._repr_html_()]
    if questions is not None:
        conclusion.conclude(study)
        texts.append((study.out / "verdict.txt").read_text())
    for text in [*texts, study.report().read_text(), *summaries(study, [], []).values()]:
        assert [text.count(caution) for caution in OF_THE_DATA] == [1, 1]
        assert RANDOM not in text and "No image shares a group" not in text


@pytest.mark.slow
def test_a_brief_run_with_no_verdict_and_its_model_card_have_the_cautions(tmp_path):
    notebook = make_notebook(tmp_path / "mine.ipynb", 'study.train("vanilla", [Stage(train)])')
    model = {"name": "resnet10t", "size": 16, "frozen": True}
    file = doubtful_study(tmp_path, notebooks=[notebook], model=model, training={"epochs": 20})
    out = tmp_path / "out"
    first, again = (easyfirst("run", file, "--out", out, "--brief") for _ in range(2))
    assert "Nothing has changed" in again.stderr and "had an AUC of" in first.stdout
    files = [(out / name).read_text() for name in ("report.html", "model/README.md")]
    for text in (first.stdout, again.stdout, *files):
        assert [text.count(caution) for caution in [*OF_THE_DATA, RANDOM]] == [1, 1, 1]


def test_an_arm_whose_name_is_guarded_in_spreadsheets_is_printed(tmp_path, monkeypatch):
    plant(monkeypatch)
    study = Study(make_study_file(tmp_path, questions=[{"arm": "=gce"}]), tmp_path / "out")
    for size, arm in enumerate(("vanilla", "=gce"), 20):
        study.train(arm, [Stage(study.cohort.train, size=size)])
    conclusion.conclude(study)
    table = summaries(study, [], [])["usual"].strip().split("\n\n")[0]
    assert [line.split()[0] for line in table.splitlines()] == ["arm", "vanilla", "=gce"]
