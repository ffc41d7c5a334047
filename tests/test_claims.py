"""A folder says only what was so."""

import errno
import json

import pandas as pd
import pytest

from easyfirst import Stage, Study
from easyfirst.analysis import hard_cases, verdict
from easyfirst.cli import main
from easyfirst.files import replacing
from easyfirst.handover.export import export_model
from easyfirst.handover.predict import predict
from easyfirst.report import conclusion, methods
from easyfirst.scheduling import by_ease, ranks
from easyfirst.scoring import vog
from easyfirst.show import Page, tables
from tiny import easyfirst, make_notebook, make_study_file, released, reopen, simulate


@pytest.mark.parametrize("how", ["redefined", "forgotten"])
def test_what_rests_on_an_arm_leaves_with_it(study, shown, capsys, how):
    page, train = Page(study), study.cohort.train
    study.train("vanilla", [Stage(train)])
    study.train("mine", [Stage(train[:40])])
    page.table(tables.schedule(study, ["mine"]), "mine", "Mine")
    conclusion.save(study, [verdict.judge(study, "mine", "vanilla")], [])
    study.report()
    (study.outputs / "tables/own.csv").write_text("the user's")
    if how == "forgotten":
        study.forget("mine")
    else:
        study.train("mine", [Stage(train[:30])])
    for name in ("tables/mine.csv", "tables/mine.tex", "methods.md", "verdict.csv"):
        assert not (study.out / name).exists()
    assert (study.outputs / "tables/own.csv").read_text() == "the user's"
    assert (
        "'mine' has changed or left. So what was written by hand before is removed"
        in capsys.readouterr().err
    )


@pytest.mark.slow
def test_a_tuning_leaves_with_its_data(tmp_path):
    notebook = make_notebook(tmp_path / "mine.ipynb", 'study.train("vanilla", [Stage(train)])')
    file = make_study_file(tmp_path, notebooks=[notebook], seeds=1, tune=[{"model.size": 8}])
    out = tmp_path / "out"
    easyfirst("tune", file, "--out", out)
    assert "since `easyfirst tune`" not in easyfirst("run", out / "tuned.yaml").stderr
    assert (out / "tuning.csv").exists()
    pd.read_csv(tmp_path / "labels.csv")[8:].to_csv(tmp_path / "labels.csv", index=False)
    assert "since `easyfirst tune`" in easyfirst("run", out / "tuned.yaml").stderr
    assert not (out / "tuning.csv").exists()
    assert "tuned on other data" in (out / "methods.md").read_text()


def test_too_few_patients_to_tell_is_never_above_chance(tmp_path):
    table = simulate(tmp_path).assign(split=["train"] * 90 + ["test"] * 6)
    study = reopen(make_study_file(tmp_path, table))
    study.train("vanilla", [Stage(study.cohort.train)])
    assert "too few test patients to tell" in export_model(study)
    config = json.loads((study.out / "model" / "config.json").read_text())
    assert config["easyfirst"]["above chance"] is None
    assert "too few test patients" in " ".join(predict(study.out, tmp_path / "images").notes)


def test_the_methods_follow_what_an_arm_did_and_not_its_name(tmp_path):
    study = reopen(make_study_file(tmp_path, data={"label": "label"}))
    train = study.cohort.train
    study.train("not_vog", [Stage(train)])
    text = methods.paragraph(study)
    assert "VoG" not in text and "other targets" not in text and "came with the data" in text

    def ordered(seed):
        return [Stage(train, order=by_ease(ranks(vog(study, "not_vog", seed)), 2))]

    study.train("ordered", ordered)
    study.train("flipped", [Stage(train.assign(label=train.label.to_numpy()[::-1]))])
    text = methods.paragraph(study)
    assert "VoG" in text and "toward other targets than the labels" in text


def test_a_seed_past_the_studys_stays_out_of_its_results(study_file, capsys):
    for seeds in (None, 2):
        study = reopen(study_file, seeds=seeds)
        study.train("vanilla", [Stage(study.cohort.train)])
        assert study.outputs
    assert set(pd.read_csv(study.out / "results.csv").seed) == {0, 1}
    assert 2 in set(pd.read_csv(study.out / "by-hand/results.csv").seed)
    assert "holds the outputs of seeds 0, 1" in capsys.readouterr().err


@pytest.mark.parametrize(("key", "said"), [("folds=2", "folds from 1 to 2"), ("private=true", "")])
def test_a_changed_setting_is_not_blamed_on_the_files(tmp_path, key, said):
    file = make_study_file(tmp_path, data={"split": None})
    (change,) = reopen(file, key).origin.changes_since(reopen(file).origin)
    assert change.startswith(said or "private")


def test_a_full_disk_is_named_with_the_way_on(study_file, tmp_path, monkeypatch, capsys):
    def fill(*_, **__):
        with replacing(tmp_path / "scratch" / "file"):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("easyfirst.sweep.checking.check_study", fill)
    assert main(["check", str(study_file)]) == 1
    said = capsys.readouterr().err
    assert str(tmp_path / "scratch") in said and "the same command" in said


def test_the_hard_cases_need_no_earlier_call(study):
    study.train("vanilla", [Stage(study.cohort.train)])
    assert len(hard_cases.gather(study, "vanilla")) == len(study.cohort.train)


def test_a_folder_that_a_correction_changes_opens_and_says_why_it_trains_again(tmp_path, capsys):
    folder = released(2, tmp_path) / "deep"
    study, old = (
        Study(folder / "study.yaml", folder / "out"),
        pd.read_csv(folder / "out/results.csv"),
    )
    held_out = "protocol == 'held_out' and stratum == 'all' and metric == 'auc'"
    assert study.results.test_auc("vanilla") == pytest.approx(
        old.query(f"{held_out} and arm == 'vanilla'").value.mean()
    )
    assert "its data now reads otherwise" in capsys.readouterr().err
    study.train("other", [Stage(study.cohort.train)])
    assert study.results.arms == ["other"]
