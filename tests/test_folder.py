"""A study's folder is one run's, whole."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from easyfirst import Stage, Study
from easyfirst.data.snapshot import load_snapshot, save_snapshot
from easyfirst.files import write
from easyfirst.show import Page
from easyfirst.store import outputs
from tiny import (
    COMMAND,
    ROOT,
    easyfirst,
    make_notebook,
    make_study_file,
    released,
    reopen,
    run_cells,
    simulate,
    trained,
    wait_until,
    zero_data,
)

slow = pytest.mark.slow
MINE = """
import time
from pathlib import Path
from easyfirst.show import Page

if Path("../edited.csv").exists():
    Path("../labels.csv").write_bytes(Path("../edited.csv").read_bytes())
study.train("vanilla", [Stage(train)])
votes = study.cohort.shown_votes
Page(study).table(votes.head(), "named" if "doctor_1" in votes else "private", "Votes")
(study.out / "mine.txt").write_text("kept")
(study.out / "tables").mkdir(exist_ok=True)
(study.out / "tables" / "mine.csv").write_text("kept")
while only_seeds is None and Path("../hold").exists():
    Path("../held").touch()
    time.sleep(0.05)
if Path("../fail").exists():
    raise KeyError(train.image.iloc[0])
"""


def shown(out):
    """Every output, with its content."""
    files = [path for path in out.rglob("*") if path.is_file()]
    found = {str(path.relative_to(out)): path.read_bytes() for path in files}
    return {
        name: content
        for name, content in found.items()
        if not name.startswith(("store", "by-hand"))
    }


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    file = make_study_file(folder, notebooks=[make_notebook(folder / "mine.ipynb", MINE)])
    easyfirst("run", file, "--out", folder / "out")
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def run(folder, *options, **expected):
    return easyfirst("run", folder / "study.yaml", "--out", folder / "out", *options, **expected)


@slow
def test_swapped_readers_and_a_tied_row_are_changes(folder):
    run(folder)  # the copy's paths are new
    assert "Nothing has changed" in run(folder).stderr
    table = pd.read_csv(folder / "labels.csv")
    table = table.rename(columns={"doctor_1": "doctor_2", "doctor_2": "doctor_1"})
    table.to_csv(folder / "labels.csv", index=False)
    assert "Changed: the votes\n" in run(folder).stderr
    assert list(pd.read_csv(folder / "out/tables/named.csv").doctor_1) == list(table.doctor_1[:5])
    tied = {"image": "tied.png", "doctor_1": "benign", "doctor_2": "malignant", "split": "train"}
    pd.concat([table, pd.DataFrame([tied])]).to_csv(folder / "labels.csv", index=False)
    assert "Changed: the rows left out\n" in run(folder).stderr
    assert len(trained(folder / "out")) == 2


@slow
def test_saving_the_table_during_a_sweep_changes_nothing_in_it(folder, finished):
    shutil.rmtree(folder / "out")
    pd.read_csv(folder / "labels.csv")[8:].to_csv(folder / "edited.csv", index=False)
    assert "The table was saved during this run" in run(folder).stderr
    for name in ("results.csv", "split.csv", "tables/named.csv"):
        assert shown(folder / "out")[name] == shown(finished / "out")[name]


@slow
def test_turning_private_on_leaves_no_name_even_after_a_failure(folder):
    out = folder / "out"
    (out / "tables" / "precious.csv").write_text("made by hand")
    (out / "tables" / "named.csv").write_text("edited")
    assert "Changed: private from false to true" in run(folder, "--set", "private=true").stderr
    assert {path.name for path in out.glob("tables/*")} == {
        "private.csv",
        "private.tex",
        "mine.csv",
        "precious.csv",
    }
    assert (out / "mine.txt").exists()
    assert next(out.glob("store/set-aside/*/tables/named.csv")).read_text() == "edited"
    (folder / "fail").touch()
    assert "scan0" in run(folder, "--set", "private=true", "--again", expect=1).stderr
    covered = {
        name: text
        for name, text in shown(out).items()
        if name not in ("split.csv", "settings.yaml")
    }
    assert [name for name, text in covered.items() if b"scan0" in text or b"doctor_2" in text] == []
    assert b"KeyError" in covered["batches/mine.seed-0.ipynb"]
    assert "scan0" in next(out.glob("store/batches/*/traceback-*")).read_text()


@slow
def test_an_interrupted_rerun_leaves_the_last_run_whole(folder):
    out, before = folder / "out", shown(folder / "out")
    (folder / "hold").touch()
    command = [*COMMAND, "run", folder / "study.yaml", "--out", out, "--set", "training.epochs=2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as runner:
        wait_until((folder / "held").exists)
        runner.send_signal(signal.SIGKILL)
        assert "training.epochs from 3 to 2" in runner.stderr.read()
    assert shown(out) == before
    assert Study(folder / "study.yaml", out).results.arms == ["vanilla"]
    (folder / "hold").unlink()
    run(folder, "--set", "training.epochs=2")
    assert json.loads(shown(out)["provenance.json"])["arms"]["vanilla"]["training"]["epochs"] == 2


@slow
def test_a_sweep_finds_zeros_in_the_store(folder, finished):
    for path in folder.glob("out/store/weights/*"):
        zero_data(path)
    assert "was damaged" in run(folder).stderr
    name = "model/model.safetensors"
    assert shown(folder / "out")[name][-9999:] == shown(finished / "out")[name][-9999:]


@pytest.mark.parametrize("moves", range(4))
def test_a_kill_while_publishing_mixes_nothing_and_is_finished_later(
    study_file, monkeypatch, moves
):
    out, names = study_file.parent / "out", ["results.csv", "verdict.csv", "report.html"]
    study, staged = Study(study_file, out), out / "store" / "next"

    def publish(text, names):
        for name in names:
            write(staged / name, text)
        outputs.publish(out, staged, study.origin, study.seeds, study.ledger.folder)

    publish("old", [*names, "verdict.txt"])
    allowed, move = iter(range(moves)), Path.replace

    def mortal(path, place):
        if "ready" in path.parts:
            next(allowed)
        return move(path, place)

    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "replace", mortal)
        publish("new", names)
    assert list(shown(out).values()) == [b"new"] * moves
    Study(study_file, out)
    assert shown(out) == dict.fromkeys(names, b"new") and not (out / "store/set-aside").exists()


@pytest.fixture
def quiet(monkeypatch):
    monkeypatch.setattr("IPython.display.display", lambda *_, **__: None)


@pytest.mark.parametrize("swept", [False, True], ids=["by hand", "a format 1 sweep"])
def test_one_seed_by_hand_never_overwrites_the_whole_studys(tmp_path, quiet, capsys, swept):
    folder = released(1, tmp_path) / "pixels"
    notebook, out = ROOT / "notebooks" / "09_verdict.ipynb", folder / "out"
    if not swept:
        shutil.rmtree(out)
    run_cells(notebook, folder / "study.yaml", out)
    before = shown(out)
    run_cells(notebook, folder / "study.yaml", out, only_seeds=0)
    assert shown(out) == before and "go to by-hand/" in capsys.readouterr().err
    assert "one seed cannot give an interval" in (out / "by-hand/verdict.txt").read_text()


@slow
def test_other_settings_by_hand_stay_out_of_a_sweeps_outputs(folder, capsys):
    before, study = (
        shown(folder / "out"),
        reopen(folder / "study.yaml", "training.epochs=2", seeds=None),
    )
    study.train("vanilla", [Stage(study.cohort.train)])
    assert shown(study.out) == before and "holds a sweep's outputs" in capsys.readouterr().err
    assert (study.out / "by-hand/results.csv").exists()


def test_by_hand_other_settings_replace_what_was_written_by_hand(study_file, quiet, capsys):
    for private in ("false", "true"):
        study = reopen(study_file, f"private={private}", seeds=None)
        Page(study).table(study.cohort.votes.head(), f"votes-{private}", "Votes")
    assert {path.stem for path in study.out.glob("tables/*")} == {"votes-true"}
    assert "changed: private from false to true. So what was written" in capsys.readouterr().err


def test_by_hand_an_edited_file_is_never_lost(study):
    for note in ("first", "second"):
        study.write("hard-cases.csv", "ours")
        (study.out / "hard-cases.csv").write_text(note)
    study.write("hard-cases.csv", None)
    kept = study.out.glob("store/set-aside/*/hard-cases.csv")
    assert {path.read_text() for path in kept} == {"first", "second"} and not shown(study.out)


def test_by_hand_the_study_file_is_never_written_over(study_file):
    file = study_file.rename(study_file.with_name("settings.yaml"))
    text, study = file.read_text(), Study(file, file.parent)
    study.train("vanilla", [Stage(study.cohort.train)])
    study.report()
    assert file.read_text() == text


def test_no_work_by_hand_edits_a_sweeps_outputs(tmp_path, capsys):
    folder = released(3, tmp_path) / "pixels"
    out, before = folder / "out", shown(folder / "out")
    export = ["export", out, "--arm", "mine", "--out", folder / "model"]
    assert "changed by hand" not in easyfirst(*export).stdout
    study = Study(folder / "study.yaml", out)
    for fold in study.each_fold():
        fold.train("mine", [Stage(fold.cohort.train, size=9)])
    study.forget("paced")
    assert study.report() == out / "by-hand" / "report.html" and shown(out) == before
    assert "outputs stay the last sweep's" in capsys.readouterr().err
    assert "paced" not in (out / "by-hand" / "results.csv").read_text()
    assert "changed by hand" in easyfirst(*export).stdout


def test_a_snapshot_is_the_cohort_even_once_the_cache_is_emptied(tmp_path):
    table = simulate(tmp_path).assign(site=["a", "", "b"] * 32)
    table.loc[3, ["doctor_1", "doctor_2", "score"]] = None
    study = Study(make_study_file(tmp_path, table, {"reference": "site", "difficulty": "score"}))
    save_snapshot(tmp_path / "data.json", study.cohorts, study.settings)
    study.cohort.pixel_file.unlink()
    (found,) = load_snapshot(tmp_path / "data.json", study.settings)
    for name in ("table", "counts", "votes"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(study.cohort, name))
    assert found.contents() == study.cohort.contents() and found.data == study.cohort.data
    assert (found.pixels == study.cohort.pixels).all()


def test_planned_seeds_that_never_ran_are_named_and_not_claimed(study_file):
    study = reopen(study_file, seeds=None)
    study.train("vanilla", [Stage(study.cohort.train)])
    study.train("few", [Stage(study.cohort.train, size=9)], seeds=1)
    study = reopen(study_file, "seeds=4", "margin=0.05", seeds=None)
    assert study.results.missing() == {"vanilla": [2, 3]}
    assert "vanilla lacks seed 2, 3" in str(study.compare("few", "vanilla"))
    study.report()
    said = shown(study.out)
    assert b"vanilla lacks seed 2, 3" in said["verdict.txt"] and "results.csv" in said
    assert b"with 2 random seeds" in said["methods.md"]


def test_results_never_replace_the_label_table(tmp_path):
    file = make_study_file(tmp_path, data={"table": "split.csv"})
    (tmp_path / "labels.csv").rename(tmp_path / "split.csv")
    assert "would replace your" in easyfirst("run", file, "--out", tmp_path, expect=1).stderr


def test_export_tells_a_sweeps_model_from_one_of_other_settings_by_hand(tmp_path):
    folder = released(3, tmp_path) / "pixels"
    study = reopen(folder / "study.yaml", "training.epochs=1", seeds=None)
    for fold in study.each_fold():
        fold.train("mine", [Stage(fold.cohort.train)], keep=True)
    study.report()
    said, weights = [], []
    for source in (study.out, study.outputs):
        said.append(easyfirst("export", source, "--arm", "mine", "--out", folder / "m").stdout)
        weights.append((folder / "m" / "fold-1" / "model.safetensors").read_bytes())
    assert ["by hand" in each for each in said] == [True, False] and weights[0] != weights[1]
