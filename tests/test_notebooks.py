"""The notebooks on other shapes of data, and proof that nbval would notice a break."""

import os
import re
import statistics
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy.stats import spearmanr

import both_ends
from easyfirst.analysis import verdict
from easyfirst.scoring import vog
from easyfirst.settings.studyfile import find_study, load_settings
from tiny import ROOT, code_cells, make_study_file, run_cells, simulate

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
TEN = [f"grade {k}" for k in range(10)]
SHAPES = {
    "three readers": (
        {"readers": 3},
        {"difficulty": "score"},
        ["curriculum of 2 stages", "On the test images, the model"],
    ),
    "counts only": (
        {},
        {"votes": None, "counts": {"malignant": "n", "benign": None}, "total": 7, "validation": 0},
        ["does not say who cast each vote", "there is no validation split"],
    ),
    "ten classes": (
        {"count": 200, "classes": TEN},
        {"reference": "score"},
        ["so there is no curve", "Multi-class task", "score alone has a test AUC"],
    ),
    "folds and sites": (
        {"count": 160},
        {"split": None, "site": "site", "external": ["far"], "reference": "score"},
        ["Results span 2 folds", "fold 2 has not been run", "externally, at far", "site:near"],
    ),
    "labels only": (
        {},
        {"votes": None, "label": "label"},
        [
            "does not apply, because no image",
            "agreement does not vary",
            "Does ordering by VoG help?",
        ],
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("shape", SHAPES)
def test_every_notebook_runs_or_says_why_not(shape, tmp_path, monkeypatch, shown):
    options, data, sentences = SHAPES[shape]
    table = simulate(tmp_path, **options)
    table["n"] = (table.filter(like="doctor") == "malignant").sum(axis=1)
    table["site"] = np.where(table.split == "test", "far", "near")
    training, folds = {"epochs": 2, "batch_size": 64, "augment": "none"}, 1 + ("site" in data)
    conditions = [{"wrong_labels": 0.3, "share": 0.9, "epochs": 1}]
    settings = {"training": training, "folds": folds, "conditions": conditions}
    file, said = make_study_file(tmp_path, table, data, seeds=1, **settings), []
    # A verdict comes too early once; then the other folds train, as in a sweep.
    run_cells(ROOT / "notebooks" / "09_verdict.ipynb", file, tmp_path / "out", tagged=folds > 1)
    for fold in range(folds, 0, -1):
        monkeypatch.setenv("EASYFIRST_FOLD", str(fold))
        for path in NOTEBOOKS:
            said.append(run_cells(path, file, tmp_path / "out", tagged=fold == 1).get("excuse", ""))
    text = " ".join([*said, *(output.get("text/html", "") for output in shown)])
    assert not re.search(r"`|\b1 seeds|[+-]0\.0+(?![\d])|\bnan\b", text)
    assert [
        each for each in [*sentences, "one seed cannot give an interval"] if each not in text
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected"), [("mhist", 23), ("elbow", 7)])
def test_a_papers_study_keeps_its_weights_under_22_gb(name, expected, tmp_path):
    """A small copy of the study shows how many weights files a seed keeps."""
    real = load_settings(find_study(name))
    subtypes = ("normal", "ulnar", "radial", "humeral")
    table = simulate(tmp_path, classes=subtypes) if name == "elbow" else None
    data = (
        {"votes": None, "label": "label", "normal": "normal", "difficulty": "score"}
        if name == "elbow"
        else {}
    )
    small = {
        "vog": {"checkpoints": real.vog.checkpoints},
        "proxies": {"teacher": {"width": 0.25}},
        "training": {"epochs": 3, "batch_size": 64},
    }
    file = make_study_file(tmp_path, table, data | {"validation": 0}, **small)
    for path in real.notebooks:
        run_cells(path, file, tmp_path / "out", only_seeds=0, tagged=False)
    with torch.device("meta"):
        state = timm.create_model(real.model.name, num_classes=4).state_dict()
    files = len(list(tmp_path.glob("out/store/weights/*")))
    assert files == expected
    assert (files * real.seeds + 1) * sum(value.nbytes for value in state.values()) < 21.5e9


def test_vog_shows_easy_images_first_its_anti_arm_last_and_a_new_arm_joins(study_file, shown):
    notebook = nbformat.read(ROOT / "notebooks" / "05_vog_elbow.ipynb", 4)
    (cell,) = [cell for cell in notebook.cells if "def arms_for" in cell.source]
    new = '    arms["vog_short"] = [Stage(cohort.train, size=20)]\n    return arms'
    cell.source = cell.source.replace("    return arms", new)
    nbformat.write(notebook, path := study_file.with_name("edited.ipynb"))
    file = make_study_file(study_file.parent, data={"difficulty": "score"})
    study = run_cells(path, file, study_file.parent / "out", 0)["study"]

    def lateness(arm, difficulty):
        (stage,) = study.arm(arm).stages(0)
        plan = stage.plan(study.cohort, study.settings.training, np.random.default_rng(0))
        return spearmanr(plan.order[0].argsort(), difficulty).statistic

    scores = vog(study, "vanilla", 0)
    assert lateness("vog", scores) > 0.25 and lateness("anti_vog", scores) < -0.25
    assert lateness("radiologist", study.cohort.train.difficulty) > 0.15
    within_class = scores - pd.Series(scores).groupby(
        study.cohort.train.label.to_numpy()
    ).transform("mean")
    assert abs(lateness("vog_shuffled", within_class)) < 0.25
    paper = pd.read_csv(study.out / "tables" / "zhou-table-2.csv", index_col="arm").iloc[:, -1]
    assert paper["vog"] == 0.8652 and np.isnan(paper["vog_short"])


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_committed_notebook_is_executed_short_celled_and_clean(path):
    cells = code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert statistics.median(len(cell.source.splitlines()) for cell in cells) <= 6
    assert {output.output_type for cell in cells for output in cell.outputs} <= {
        "display_data",
        "execute_result",
    }
    assert str(ROOT) not in path.read_text()


def test_the_notebooks_defaults_are_one_study():
    assert len({code_cells(path)[0].source for path in NOTEBOOKS}) == 1


def nbval(notebook, tmp_path):
    nbformat.write(notebook, copy := tmp_path / "copy.ipynb")
    sanitise = ["--nbval-sanitize-with", ROOT / "tests" / "nbval.cfg"]
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", *sanitise, copy]
    environment = os.environ | {"EASYFIRST_OUTPUTS": str(tmp_path)}
    return subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env=environment
    ).stdout


@pytest.mark.slow
def test_nbval_fails_on_a_changed_count(tmp_path):
    text = (ROOT / "notebooks" / "01_data_stats.ipynb").read_text()
    assert text.count("<td>421</td>") == 1
    said = nbval(nbformat.reads(text.replace("<td>421</td>", "<td>422</td>"), 4), tmp_path)
    assert " 1 failed" in said and "Cell outputs differ" in said


@pytest.mark.slow
def test_nbval_fails_on_a_broken_trainer(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "02_agreement_curriculum.ipynb", 4)
    notebook.cells[3].source += """
from easyfirst.training.step import Step
learn = Step.eager
Step.eager = lambda self, pixels, draws, targets: learn(self, pixels, draws, targets.flip(1))
"""
    needed = ("Study(", 'train("vanilla"', 'train("curriculum"', "is_stock", "params =")
    notebook.cells = [cell for cell in notebook.cells if any(map(cell.source.count, needed))]
    said = nbval(notebook, tmp_path)
    assert " 1 failed" in said and "AssertionError" in said and "did not learn" in said


@pytest.mark.parametrize("shuffle", [False, True], ids=["noisy labels", "shuffled agreement"])
def test_the_verdict_finds_a_planted_gain_and_no_other(tmp_path, shuffle):
    answer = both_ends.answer(tmp_path, shuffle, head=True)
    assert (answer.verdict == "helps") != shuffle and "simulated" in answer.sentence


@pytest.mark.parametrize("controls", [True, False])
def test_the_subtypes_can_go_without_their_controls(tmp_path, shown, controls):
    table = simulate(tmp_path, classes=("normal", "ulnar", "radial"))
    data = {"votes": None, "label": "label", "normal": "normal", "validation": 0}
    settings = {"vog": {"subtype_controls": controls}, "training": {"epochs": 2}}
    file = make_study_file(tmp_path, table, data, **settings)
    notebook = ROOT / "notebooks" / "05_vog_elbow.ipynb"
    names = run_cells(notebook, file, tmp_path / "out", only_seeds=0, tagged=False)
    arms = ["vanilla", "vog", "anti_vog", "vog_shuffled"]
    subtype_arms = [f"{arm}_multiclass" for arm in (arms if controls else arms[:2])]
    assert names["study"].results.arms == arms + subtype_arms
    answer = verdict.answer_questions(names["study"])[-1]
    assert [row.against for row in answer.rows] == subtype_arms[::3]
    assert ("there is no control" in answer.sentence) != controls
    own = {arm: names["study"].results.first(arm).controls for arm in arms + subtype_arms}
    assert own.pop("vog") == ["vog_shuffled"] and own.pop("vog_multiclass") == subtype_arms[3:]
    assert not any(own.values())
