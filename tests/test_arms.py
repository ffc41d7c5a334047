"""A run says what it was: two definitions never meet under one name."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from easyfirst import Stage, Study
from easyfirst.analysis import verdict
from easyfirst.errors import UserError
from easyfirst.evaluation.results import Results
from easyfirst.handover.export import export_model
from easyfirst.report import methods
from easyfirst.scheduling import by_ease, nested_random, ranks
from easyfirst.scoring import vog
from easyfirst.settings.studyfile import load_settings, settings_text
from easyfirst.store.arms import Ledger, Run, outdated
from easyfirst.store.cohorts import CohortRecords
from easyfirst.store.stages import Store
from easyfirst.training import loop
from tiny import reopen, trained


def seeds_of(study_file, arm="mine"):
    study = reopen(study_file, seeds=None)
    written = pd.read_csv(study.out / "results.csv")
    assert set(written.seed[written.arm == arm]) == set(study.results.runs(arm))
    return list(study.results.runs(arm))


@pytest.mark.parametrize("before", [None, 1], ids=["every seed", "another seed"])
@pytest.mark.parametrize(
    "again",
    [
        lambda train: {"schedule": [Stage(train[:40])]},
        lambda train: {"schedule": [Stage(train[:40]), Stage(train[:50])]},
        lambda train: {"schedule": lambda seed: [Stage(train[:40]), Stage(train[seed:])]},
        lambda train: {"schedule": [Stage(train[:40]), Stage(train)], "training": {"epochs": 2}},
    ],
    ids=["fewer stages", "other rows", "only the other seed differs", "other training"],
)
def test_seeds_of_an_old_definition_leave(study_file, before, again):
    study = reopen(study_file, seeds=before)
    train = study.cohort.train
    study.train("mine", [Stage(train[:40]), Stage(train)])
    reopen(study_file, seeds=0).train("mine", **again(train))
    assert seeds_of(study_file) == [0]
    assert reopen(study_file, seeds=None).results.missing() == {"mine": [1]}


def test_seeds_of_one_definition_gather_when_run_one_by_one(study_file):
    def notebook(seed):
        study = reopen(study_file, seeds=seed)
        train = study.cohort.train
        own = {seed: nested_random(train, [30], seed)[0]}

        def by_vog(seed):
            return [Stage(train, order=by_ease(ranks(vog(study, "vanilla", seed)), 2))]

        study.train("vanilla", [Stage(train)])
        study.train("by dict", lambda s: [Stage(own[s])])
        study.train("vog", by_vog)
        return study, own

    notebook(1)
    study, own = notebook(0)
    assert [seeds_of(study_file, arm) for arm in ("vanilla", "by dict", "vog")] == [[0, 1]] * 3
    assert len(trained(study.out)) == 6
    study.train("by dict", lambda s: [Stage(own[s], size=20)])
    assert seeds_of(study_file, "by dict") == [0]


@pytest.mark.parametrize("stopped_at", [0, 1])
def test_an_interrupted_redefinition_leaves_no_old_seed(study_file, monkeypatch, stopped_at):
    study = reopen(study_file, seeds=None)
    train = study.cohort.train
    study.train("mine", [Stage(train)])

    fit = loop.fit

    def stopped(trainer, requests, *rest):
        if requests[0].seed == stopped_at:
            raise KeyboardInterrupt
        return fit(trainer, requests, *rest)

    monkeypatch.setattr(loop, "fit", stopped)
    with pytest.raises(KeyboardInterrupt):
        study.train("mine", [Stage(train[:40])])
    assert [run.seed for run in study.ledger.runs()] == list(range(stopped_at))


def a_run(seed=0, keys=("a",), fold=1, **others):
    facts = {"images": [], "steps": [], "task": "", "network": {}, "listed": True, "kept": False}
    facts |= {"place": [0, 0], "outline": ["plain", 1, 0], "fold": fold}
    return Run("mine", seed, 2, list(keys), **facts | others)


@pytest.mark.parametrize(
    ("now", "code", "gone"),
    [
        ({0: a_run(0), 1: a_run(1)}, "", []),
        ({0: a_run(0)}, "", []),
        ({0: a_run(0)}, "edited", [(1, 1), (0, 2)]),
        ({0: a_run(0), 1: a_run(1)}, "edited", []),
        ({0: a_run(0, "b")}, "", [(0, 1), (1, 1), (0, 2)]),
        ({0: a_run(0, "b"), 1: a_run(1)}, "", [(0, 1), (0, 2)]),
        ({0: a_run(0), 1: None}, "", [(1, 1), (0, 2)]),
        ({2: a_run(2, outline=["paced", 1, 0])}, "", [(0, 2)]),
    ],
)
def test_which_runs_a_definition_outdates(now, code, gone):
    recorded = [a_run(0), a_run(1), a_run(0, "other", fold=2)]
    found = outdated(recorded, a_run(keys=[], schedule=code), now)
    assert [(run.seed, run.fold) for run in found] == gone


def flipped_test(cohort):
    table = cohort.table.copy()
    table.loc[cohort.test.index, "target"] = 1 - cohort.test.target
    return replace(cohort, table=table.assign(label=np.array(cohort.classes)[table.target]))


def test_an_arm_is_scored_by_its_own_cohort_with_no_study(study):
    own = flipped_test(study.cohort)
    study.train("vanilla", [Stage(study.cohort.train)])
    study.train("own", [Stage(own.train)], cohort=own)
    store = Store(study.out)
    cohorts, ledger = CohortRecords(store.folder / "cohorts"), Ledger(study.ledger.folder)
    results = Results(store, cohorts, ledger.runs, [0, 1], study.out, study.settings)
    areas = [roc_auc_score(own.test.target, run[:, 1]) for run in results.test_probabilities("own")]
    assert results.test_auc("own") == pytest.approx(np.mean(areas))
    assert results.test_auc("own") == pytest.approx(1 - results.test_auc("vanilla"))
    written = pd.read_csv(study.out / "results.csv").query("arm == 'own' and stratum == 'all'")
    found = written.query("metric == 'auc' and protocol == 'held_out'").value
    assert found.tolist() == pytest.approx(areas) and max(areas) < 0.3
    with pytest.raises(UserError, match="cannot be compared"):
        verdict.judge(study, "own", "vanilla")
    assert verdict.other_arms(study, ["vanilla"], []) == []


def test_a_cohort_with_other_pixels_or_rows_is_not_taken_for_the_studys(study_file):
    study = reopen(study_file)
    cohort, table = study.cohort, study.cohort.table
    cohorts = {
        "inverted": replace(cohort, pixels=255 - cohort.pixels),
        "first": replace(cohort, table=table.drop(cohort.test.index[:8])),
        "last": replace(cohort, table=table.drop(cohort.test.index[-8:])),
        "same": cohort,
    }
    for arm, own in cohorts.items():
        study.train(arm, [Stage(own.train)], cohort=own)
    assert len({study.results.first(arm).keys[0] for arm in cohorts}) == 4
    assert " is same," in export_model(study)
    for edited, message in [
        (table[2:].reset_index(), "row numbers"),
        (table.assign(target=0), "disagree"),
    ]:
        with pytest.raises(UserError, match=message):
            study.train("bad", [Stage(cohort.train)], cohort=replace(cohort, table=edited))


def test_an_arms_own_training_is_what_the_study_file_would_give(study_file):
    study, other = reopen(study_file), reopen(study_file, "training.epochs=5", out="other")
    study.train("long", [Stage(study.cohort.train)], training={"epochs": np.int64(5)})
    other.train("long", [Stage(study.cohort.train)])
    run = study.results.first("long")
    assert run.keys == other.results.first("long").keys and run.training["epochs"] == 5
    assert len(study.results.records(run)[0].loss) == 5
    assert (vog(study, "long", 0) == vog(other, "long", 0)).all()
    assert "For long, the number of epochs was 5." in methods.paragraph(study)


@pytest.mark.parametrize(
    ("slip", "cure"),
    [
        ({"model": {"widht": 0.5}}, "unknown key 'model.widht'. Did you mean 'width'"),
        ({"model": {"width": 9}}, "model.width: .*less than or equal to 4"),
        ({"model": {"pretrained": True}}, "only for `width: 1`"),
        ({"model": {"size": 32}}, "Set it in the study file"),
        ({"model": {"epochs": 3}}, "Did you mean 'training.epochs'"),
        ({"model": "resnet34"}, 'model={"name": "resnet34"}'),
        ({"training": {"epoch": 3}}, "Did you mean 'epochs'"),
        ({"training": 3}, 'training={"epochs"'),
        ({"seeds": [0, 1]}, "only_seeds"),
        ({"cohort": pd.DataFrame()}, r"Stage\(rows\)"),
    ],
)
def test_a_wrong_argument_names_its_cure(study, slip, cure):
    with pytest.raises(UserError, match=cure):
        study.train("mine", [Stage(study.cohort.train)], **slip)
    assert not study.out.exists()


def test_other_slips_name_their_cures(study):
    train = study.cohort.train
    for schedule in (Stage(train), train, [train], lambda seed: Stage(train), None):
        with pytest.raises(UserError, match=r"as in \[Stage\(rows\)\]"):
            study.train("mine", schedule)
    with pytest.raises(UserError, match=r"give it rows of `cohort\.train`"):
        study.train("mine", [Stage(train.index)])
    with pytest.raises(UserError, match=r"as in \['polish'\]"):
        study.results.values("polish")
    with pytest.raises(UserError, match='params = "quick"'):
        Study(None)


def test_forget(study_file):
    study = reopen(study_file, seeds=None)
    for arm in ("vanilla", "mine"):
        study.train(arm, [Stage(study.cohort.train, size=20 + len(arm))])
    later = reopen(study_file)
    with pytest.raises(UserError, match="Did you mean 'mine'"):
        later.forget("mien")
    later.forget("mine")
    assert reopen(study_file, seeds=None).results.arms == later.results.arms == ["vanilla"]
    assert set(pd.read_csv(study.out / "results.csv").arm) == {"vanilla"}
    study.train("mine", [Stage(study.cohort.train, size=24)])
    assert len(trained(study.out)) == 4


def test_options_keep_their_types_through_a_sweeps_settings(study_file):
    text = (
        "options: {rate: 1e-4, n: 3, on: true, id: 007, say: no, text: '1e-4', at: [1, x, null]}\n"
    )
    study_file.write_text(study_file.read_text() + text)
    settings = load_settings(study_file, ["options.share=0.5"])
    expected = {"rate": 1e-4, "n": 3, "on": True, "id": "007", "say": "no", "text": "1e-4"}
    assert settings.options == expected | {"at": [1, "x", None], "share": 0.5}
    (copy := study_file.with_name("copy.yaml")).write_text(settings_text(settings, copy.parent))
    assert load_settings(copy).options == settings.options
    assert Study(settings).fingerprint != Study(study_file).fingerprint


@pytest.mark.slow
def test_ctrl_c_while_torch_is_imported_leaves_the_kernel_usable(study_file):
    script = f"""
import signal, sys
from easyfirst import Stage, Study

class Impatient:
    def find_spec(self, name, *_):
        if name == "torch.nn.modules.linear":
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Impatient())
study = Study({str(study_file)!r}, {str(study_file.parent)!r}, only_seeds=0)
try:
    study.train("vanilla", [Stage(study.cohort.train)])
except KeyboardInterrupt:
    study.train("vanilla", [Stage(study.cohort.train)])
    print(study.results.arms)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['vanilla']\n"
