"""What was written against a release, or stored by one, still works."""

import io
import json
import pkgutil
import re

import nbformat
import numpy as np
import pandas as pd
import pytest

from easyfirst import Stage, Study
from easyfirst.cli import main
from easyfirst.errors import UserError
from easyfirst.scheduling import blend, by_ease, paced
from easyfirst.settings.studyfile import load_settings
from tiny import easyfirst, make_notebook, make_study_file, released, run_cells, trained

PATHS = {  # what the released docs show
    "": "Stage Study",
    ".stage": "cycle",
    ".scheduling": "blend by_ease easiest_first nested_random paced sampling_probabilities"
    " nested_by_class shuffled_within",
    ".scoring": "confidence difficulty_percent variance_of_gradients vog training_scores",
    ".conditions": "under",
    ".standard_arms": "train_vanilla train_curriculum",
    ".statistics": "compare compare_external",
    ".analysis.verdict": "judge",
    ".analysis.needs": "require",
    ".errors": "DoesNotApplyError UserError",
    ".show": "Page",
}
PIXELS = ["1/pixels", "2/pixels", "3/pixels"]
# Today's defaults would train these again, for that reason.
CHANGED = {
    "2/embeddings": "head now starts",
    "3/embeddings": "head now starts",
    "3/encoder": "pools in its own way",
    "3/ct": "0007 and 7",
    "3/defaults": "`data.group` is not set",
}


def over(names):
    return pytest.mark.parametrize("folder", list(names), indirect=True)


@pytest.fixture
def folder(request, tmp_path):
    version, name = request.param.split("/")
    return released(version, tmp_path) / name


@pytest.fixture(params=[1, 2], ids="format {}".format)
def release(request, tmp_path):
    return released(request.param, tmp_path / "release")


def study_file(folder):
    tuned = folder / "out" / "tuned.yaml"
    return tuned if tuned.exists() else folder / "study.yaml"


def assert_holds(new, old):
    keys = [name for name in old if name != "value"]
    both = old.merge(new.groupby(keys, as_index=False).value.mean(), "left", keys)
    np.testing.assert_allclose(both.value_y, both.value_x, atol=1e-6)


@pytest.mark.parametrize("module", PATHS)
def test_the_import_paths(module):
    for name in PATHS[module].split():
        assert callable(pkgutil.resolve_name(f"easyfirst{module}:{name}"))


@over([*PIXELS, *CHANGED, "3/by-hand"])
def test_a_folder_opens_whole(folder):
    results = Study(study_file(folder), folder / "out").results
    old = pd.read_csv(folder / "out" / "results.csv")
    assert results.arms == list(old.arm.unique())
    assert_holds(results.values(), old)


def assert_predicts(model, expected):
    (inputs,) = [*expected.parent.glob("images.zip"), *expected.parent.glob("features.csv")]
    found = pd.read_csv(io.StringIO(easyfirst("predict", model, inputs).stdout))
    pd.testing.assert_frame_equal(found, pd.read_csv(expected), atol=1e-4)


@over([*PIXELS, *CHANGED])
def test_a_folder_predicts(folder):
    assert_predicts(folder / "out", folder / "predicted.csv")


@over(name for name in [*PIXELS, *CHANGED] if name[0] == "3")
def test_a_folder_exports_the_model_that_it_did(folder, own_cache, monkeypatch):
    monkeypatch.chdir(folder)
    easyfirst("export", "out", "--arm", "mine", "--out", "again")
    for model in ("exported", "again"):
        assert_predicts(model, folder / "exported.csv")


@pytest.mark.parametrize(("folder", "reason"), CHANGED.items(), indirect=["folder"])
def test_a_folder_says_why_a_new_run_would_train_again(folder, reason, capsys):
    before = (folder / "out" / "results.csv").read_bytes()
    study = Study(study_file(folder), folder / "out", only_seeds=0)
    assert "vanilla" in study.results.arms and reason in capsys.readouterr().err
    if study.refusal:
        for command in (["check"], ["run", "--out", study.out], ["tune", "--out", study.out]):
            assert reason in easyfirst(*command, folder / "study.yaml", expect=1).stderr
        with pytest.raises(UserError, match=reason):
            study.train("vanilla", [Stage(study.cohort.train)])
    else:
        count = len(trained(study.out))
        study.train("vanilla", [Stage(study.cohort.train)])
        assert len(trained(study.out)) == count + 1 and study.results.arms == ["vanilla"]
    assert (folder / "out" / "results.csv").read_bytes() == before


@over(["3/defaults"])
def test_the_changelogs_keys_keep_the_old_ways(folder, capsys):
    file, count = folder / "study.yaml", len(trained(folder / "out"))
    assert Study(load_settings(file, ["data.group=null"]), folder / "out").refusal
    keys = ["data.group=null", "model.pretrained=false"]
    study = Study(load_settings(file, keys), folder / "out")
    assert study.results.arms == ["vanilla", "mine"]
    assert re.search("upside down.*healthy class", capsys.readouterr().err)
    keys += ["training.augment=histology", "data.positive=normal"]
    study = Study(load_settings(file, keys), folder / "out")
    study.train("vanilla", [Stage(study.cohort.train)])
    assert study.results.arms == ["vanilla", "mine"] and len(trained(study.out)) == count


@over(["3/pixels"])
@pytest.mark.parametrize("is_run_again", [False, True])
def test_a_key_that_bears_on_few_arms_hides_only_those(folder, is_run_again):
    def arms(*keys):
        return set(Study(load_settings(folder / "study.yaml", keys), folder / "out").results.arms)

    if is_run_again:
        run_cells(folder / "mine.ipynb", folder / "study.yaml", folder / "out")
    every = {"vanilla", "mine", "vog", "paced"}
    assert arms() == arms("vog.parts=3") == every
    assert arms("pacing.start=0.5") == every - ({"paced"} if is_run_again else {"paced", "vog"})
    assert arms("vog.checkpoints=[2]") == every - {"vog"}
    assert not arms("training.epochs=3")


@over([*PIXELS, "3/by-hand"])
def test_by_hand_its_notebook_trains_nothing_and_computes_no_score(folder, monkeypatch):
    out = folder / "out"
    before, old = trained(out), pd.read_csv(out / "results.csv")
    monkeypatch.setattr(Study, "models", None)
    study = run_cells(folder / "mine.ipynb", study_file(folder), out)["study"]
    assert study.results.arms[:2] == list(old.arm.unique())[:2]
    assert list(study.results.runs("vog")) == [0, 1]
    assert trained(out) == before and (out / "verdict.csv").exists()
    assert_holds(pd.read_csv(study.outputs / "results.csv"), old)


@pytest.mark.slow
@over(PIXELS)
def test_a_new_sweep_trains_nothing(folder):
    out, before = folder / "out", trained(folder / "out")
    results, verdict = (pd.read_csv(out / name) for name in ("results.csv", "verdict.csv"))
    options = ["--set", f"notebooks=[{folder}/mine.ipynb, 09_verdict]"]
    if (folder / "exported").exists():  # format 3's has questions of its own
        options = []
    elif json.loads((out / "store" / "format.json").read_text())["format"] == 1:
        options += ["--set", "verdict_stage=validation"]  # that was its rule
    easyfirst("run", study_file(folder), "--out", out, *options)
    # Format 1's notebook 09 did not have this control.
    assert all("random_by_class" in stage for stage in trained(out)[len(before) :])
    assert 'class="answer"' in (out / "report.html").read_text()
    assert_holds(pd.read_csv(out / "results.csv"), results)
    # The intervals have been corrected since. The differences have not.
    new = pd.read_csv(out / "verdict.csv")
    assert_holds(
        *(each.iloc[:, :4].rename(columns={"difference": "value"}) for each in (new, verdict))
    )
    assert list(new) == list(verdict)


@pytest.mark.slow
@over(["3/ct"])
def test_a_new_sweep_replaces_what_was_read_otherwise(folder):
    before = trained(folder / "out")
    done = easyfirst("run", folder / "study.yaml", "--out", folder / "out")
    assert "0007 and 7" in done.stderr and "CT windows" in done.stderr
    assert len(trained(folder / "out")) > len(before)
    assert Study(folder / "study.yaml", folder / "out").earlier is None


@over([*PIXELS[1:], *CHANGED, "3/by-hand"])
def test_compare_reads_a_folder(folder, capsys):
    out = folder / "out"
    assert main(["compare", str(out)]) == 0
    new, old = pd.read_csv(io.StringIO(capsys.readouterr().out)), pd.read_csv(out / "verdict.csv")
    pd.testing.assert_frame_equal(new.iloc[:, :4], old.iloc[:, :4])
    assert new.low.notna().all()
    if json.loads((out / "store" / "format.json").read_text())["format"] == 3:
        pd.testing.assert_frame_equal(new, old)


def test_stage_keys(tmp_path):
    folder = released(1, tmp_path) / "pixels"
    study = Study(folder / "study.yaml", folder / "fresh", only_seeds=1)
    train = study.cohort.train
    arms = {
        "plain": ([Stage(train)], {}),
        "staged": ([Stage(train[train.level == 1]), Stage(train, size=10)], {}),
        "weighted": ([Stage(train, weights=train.agreement)], {}),
        "soft": ([Stage(train, targets=np.full((len(train), 2), 0.5))], {}),
        "eased": ([Stage(train, order=by_ease(train.votes + train.level, 1))], {}),
        "blended": ([Stage(train, order=blend(train.level > 1, 0.5))], {}),
        "paced": ([Stage(train, order=paced("linear", 0.2, 0.8))], {}),
        "subtypes": ([Stage(study.subtypes.train)], {"cohort": study.subtypes}),
        "whole width": ([Stage(train, size=2)], {"model": {"name": "resnet10t", "width": 1}}),
    }
    for arm, (schedule, options) in arms.items():
        study.train(arm, schedule, **options)
    assert {arm: study.results.first(arm).keys[-1] for arm in arms} == {
        "plain": "14cb404e2f908143c2191a02c4fe3b55",
        "staged": "5a653b9a68c1cd3eda04654051f122d7",
        "weighted": "bb1de53740b5c2fff5e468c9ee790810",
        "soft": "6e649318a02c5a6324fd1412a5b38cb9",
        "eased": "d432b398b9c7b5346d1895daf5c9ea3f",
        "blended": "6f727766cd6384a9e3cb63f0f5d7f4ae",
        "paced": "db63ccf3f52faec94b970206a7e72bea",
        "subtypes": "bf609f998c23fb964ba615c7ce96af86",
        "whole width": "183ba0a08ebd6e50e39aa783f3991c4c",
    }


def test_the_released_study_files_open(release):
    files = sorted(release.glob("params/*"))
    assert files and [load_settings(file).name for file in files] == [file.stem for file in files]


def test_a_copy_of_an_earlier_notebook_is_named_with_the_step_that_refreshes_it(tmp_path):
    easyfirst("init", tmp_path)
    file = make_study_file(tmp_path / "params", notebooks=["01_data_stats", "09_verdict"])
    notebook = nbformat.read(copy := tmp_path / "notebooks" / "09_verdict.ipynb", 4)
    del notebook.metadata["easyfirst"]["revision"]
    nbformat.write(notebook, copy)
    for command in (["check"], ["run", "--out", tmp_path / "out"]):
        said = easyfirst(*command, file, expect=1).stderr
        assert f"easyfirst init {tmp_path}`" in said and "moved: 09_verdict.ipynb." in said
    assert "moved: 09_verdict" in easyfirst("init", tmp_path, expect=1).stderr
    copy.rename(tmp_path / "mine.ipynb")
    easyfirst("init", tmp_path)
    assert "earlier release" not in easyfirst("check", file).stdout and not trained(
        tmp_path / "out"
    )


@pytest.mark.parametrize("line", ["analysis import verdict, balanced", "analysis.gradcam import x"])
def test_so_is_a_notebook_of_any_name_that_imports_what_has_moved(tmp_path, line):
    notebook = make_notebook(tmp_path / "mine.ipynb", f"from easyfirst.{line}")
    said = easyfirst("check", make_study_file(tmp_path, notebooks=[notebook]), expect=1).stderr
    assert "moved: mine.ipynb." in said


@over(["3/ct"])
@pytest.mark.parametrize("arm", ["mine", "new"])
def test_its_models_are_still_exported_after_work_by_hand(folder, arm):
    study = Study(folder / "study.yaml", folder / "out")
    study.train(arm, [Stage(study.cohort.train, size=9)], keep=True)
    easyfirst("export", study.out, "--arm", "mine", "--out", folder / "again")
    assert_predicts(folder / "again", folder / "exported.csv")
