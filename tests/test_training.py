"""Stages as pure functions, remembered on disk."""

import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from easyfirst import Stage, Study
from easyfirst import model as models
from easyfirst.analysis.readers import model_kappas
from easyfirst.errors import ModelError, UserError
from easyfirst.handover.export import export_model
from easyfirst.settings import Model
from easyfirst.store import keys
from easyfirst.training.cpu import tune_for_cpu
from easyfirst.training.lane import SETTLING_STEPS
from easyfirst.training.queue import Queue
from tiny import make_study_file, reopen, simulate, trained


def curriculum(study):
    train = study.cohort.train
    return [Stage(train[train.level <= k]) for k in study.cohort.levels]


def predictions(study, arm, seed=0):
    return np.array(
        [record.test for record in study.results.records(study.results.runs(arm)[seed])]
    )


def test_it_learns_and_writes_results(study):
    study.train("curriculum", curriculum(study))
    results = pd.read_csv(study.out / "results.csv")
    assert list(results) == ["arm", "stage", "seed", "protocol", "stratum", "metric", "value"]
    assert len(results) == 4 * 2 * 2 * 5 * 9 and set(results.stratum) == {"all", *"1234"}
    assert study.results.test_auc("curriculum") > 0.95


def test_the_fast_path_equals_a_plain_loop(study_file):
    """Two stages by hand: torch's own Adam, scheduler and loss, on timm's own model."""
    study = reopen(study_file, "training.augment=none", "training.decay=0.5")
    cohort, stages = study.cohort, curriculum(study)[2:]
    study.train("two", stages, keep=True)
    pixels = torch.tensor(cohort.pixels) / 255
    seen = pixels[cohort.train.index]
    images, labels = (
        (pixels - seen.mean()) / seen.std(correction=0),
        torch.tensor(cohort.table.target),
    )
    model = timm.create_model("resnet18", in_chans=1, num_classes=2, channels=(8, 16, 32, 64))
    model.load_state_dict(load_file(study.store.weights(study.results.first("two").keys[0], 3)))
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-4)
    decay = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)
    plan = stages[1].plan(cohort, study.settings.training, np.random.default_rng([0, 1, 0]))
    for order, ours in zip(plan.order, predictions(study, "two")[1], strict=True):
        for rows in torch.tensor(plan.rows[order]).split(16):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model.train()(images[rows]), labels[rows]).backward()
            optimiser.step()
        decay.step()
        expected = model.eval()(images[cohort.test.index]).softmax(dim=1).detach()
        np.testing.assert_allclose(ours, expected, atol=2e-3)


@pytest.mark.parametrize(("name", "size"), [("resnet18", 32), ("resnet18", 20), ("resnet26d", 16)])
def test_cpu_tuning_changes_no_output_or_gradient(name, size):
    plain = models.build(Model(name=name, width=0.125, size=size), 3, 4).double().train()
    for parameter in plain.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    tuned, images = (
        tune_for_cpu(copy.deepcopy(plain)),
        torch.randn(5, 3, size, size).double(),
    )
    for each in (plain, tuned):
        each(images).square().sum().backward()
    assert list(plain.state_dict()) == list(tuned.state_dict())
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (plain, tuned)))


def test_a_short_stage_is_judged_by_its_own_batch_statistics(study_file):
    study = reopen(
        study_file, "training.epochs=1", "training.learning_rate=1e-9", "training.augment=none"
    )
    study.train("vanilla", [Stage(study.cohort.train)])
    assert study.results.first("vanilla").steps[0] < SETTLING_STEPS
    (model,) = study.models("vanilla", 0)
    ((_, images),) = study.trainer("vanilla").inputs(study.cohort.train.index.to_numpy())
    variance = model.conv1(images).var(dim=(0, 2, 3)).detach()
    torch.testing.assert_close(model.bn1.running_var, variance, rtol=0.15, atol=0)


def test_results_do_not_depend_on_order_or_on_what_was_stored(study_file):
    first, second = (
        reopen(study_file, out="first", seeds=[0, 1]),
        reopen(study_file, out="second", seeds=1),
    )
    first.train("vanilla", [Stage(first.cohort.train)])
    first.train("curriculum", curriculum(first))
    second.train("half", curriculum(second)[:2])
    second = reopen(study_file, out="second", seeds=1)
    second.train("renamed", curriculum(second))
    assert (predictions(first, "curriculum", 1) == predictions(second, "renamed", 1)).all()
    assert (predictions(first, "curriculum", 0) != predictions(first, "curriculum", 1)).any()


def test_a_shared_stage_is_trained_once(study_file):
    for _ in range(2):
        study = reopen(study_file)
        study.train("easy_only", curriculum(study)[:1])
        study.train("curriculum", curriculum(study), keep=True)
    assert len(trained(study.out)) == 4


def test_the_key_follows_all_that_decides_the_result(study_file, tmp_path, monkeypatch):
    monkeypatch.setattr(Queue, "train", lambda self, chains, done: list(map(done, chains)))

    def key(*overrides, seeds=0, make=Stage):
        study = reopen(study_file, *overrides, seeds=seeds)
        study.train("arm", [make(study.cohort.train)])
        return study.results.first("arm").keys[0]

    plain = key()
    assert plain == key("seeds=9", "private=true", make=lambda rows: Stage(rows.reset_index()))
    changed = [
        key(seeds=1),
        *map(key, ["model.size=20", "model.width=0.25", "training.decay=1", "data.validation=0.3"]),
        key(make=lambda rows: Stage(rows[1:])),
        key(make=lambda rows: Stage(rows[::-1])),
        key(make=lambda rows: Stage(rows, weights=rows.agreement)),
        key(make=lambda rows: Stage(rows.assign(label="benign"))),
    ]
    table = simulate(tmp_path)
    table.loc[0, "label"] = "malignant"
    make_study_file(tmp_path, table, {"label": "label"})
    changed.append(key())
    monkeypatch.setattr(keys, "REVISION", 0)
    assert len({plain, *changed, key()}) == len(changed) + 2


def test_shuffled_test_labels_change_nothing_that_is_chosen(tmp_path):
    table, found = simulate(tmp_path), []
    for out in ("true", "shuffled"):
        study = Study(make_study_file(tmp_path, table, {"label": "label"}), tmp_path / out)
        study.train("vanilla", [Stage(study.cohort.train)])
        study.train("curriculum", curriculum(study), keep=True)
        choices = [
            (c.stage, c.epoch, c.test.tolist()) for c in study.results.chosen("curriculum").values()
        ]
        thresholds = (
            model_kappas(study, ["curriculum"], named=True).query("chosen").threshold.tolist()
        )
        found.append(
            (
                (choices, thresholds, export_model(study).split(".")[0]),
                study.results.test_auc("curriculum"),
            )
        )
        test = table.split == "test"
        table.loc[test, "label"] = np.random.default_rng(0).permutation(list(table.label[test]))
    assert found[0][0] == found[1][0] and found[0][1] > found[1][1] + 0.2


def test_targets_and_weights_reach_the_loss(study_file):
    study = reopen(study_file, "training.epochs=8")
    train = study.cohort.train
    study.train("flipped", [Stage(train, targets=np.eye(2)[1 - train.target])])
    study.train("one_sided", [Stage(train, weights=train.target)])
    assert study.results.records(study.results.first("one_sided"))[0].test[-1, :, 1].mean() > 0.65
    last = predictions(study, "flipped")[0, -1]
    assert (last.argmax(axis=1) != study.cohort.test.target).mean() > 0.9


@pytest.mark.parametrize("count", [33, 5, 1])
def test_awkward_stage_sizes_take_steps(study_file, count):
    study = reopen(study_file, "training.batch_size=32")
    study.train("few", [Stage(study.cohort.train[:count])])
    test = predictions(study, "few")[0]
    assert study.results.first("few").steps == [3] and (test[0] != test[-1]).any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda cohort: Stage(cohort.train[:0]), "no images"),
        (lambda cohort: Stage(cohort.table), "not in `cohort.train`"),
        (lambda cohort: Stage(cohort.train, weights=[1]), "`weights`"),
        (lambda cohort: Stage(cohort.train, targets=np.ones((len(cohort.train), 2))), "`targets`"),
        (lambda cohort: Stage(cohort.train, order=lambda epoch: [0]), "`order`"),
    ],
)
def test_a_bad_stage_is_named(study, make, message):
    with pytest.raises(UserError, match=f"mine, seed 0, stage 1: .*{message}"):
        study.train("mine", [make(study.cohort)])


def test_a_nan_loss_fails_by_name_and_is_not_stored(study_file):
    study = reopen(study_file, "training.learning_rate=1e30")
    with pytest.raises(UserError, match=r"wild, seed 0, stage 1: .*NaN"):
        study.train("wild", [Stage(study.cohort.train)])
    assert not list(study.out.rglob("*.safetensors"))


def test_weights_are_kept_only_where_needed_and_remade_on_demand(study_file):
    study = reopen(study_file)
    study.train("leaf", [Stage(study.cohort.train, size=32)])
    before = predictions(study, "leaf")
    assert not list(study.out.glob("store/weights/*"))
    assert len(study.models("leaf", 0, epochs=[1, 2])) == 2
    assert (predictions(study, "leaf") == before).all() and len(trained(study.out)) == 2


def test_a_later_format_is_refused(study, study_file):
    study.store.folder.mkdir(parents=True)
    (study.store.folder / "format.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        Study(study_file, study.out)


def test_local_weights_load_and_missing_ones_never_fall_back_to_random(tmp_path, monkeypatch):
    source = timm.create_model("resnet10t")
    save_file(source.state_dict(), tmp_path / "weights.safetensors")
    loaded = models.build(
        Model(name="resnet10t", pretrained=tmp_path / "weights.safetensors", size=32), 3, 2
    )
    assert torch.equal(loaded.layer2[0].conv1.weight, source.layer2[0].conv1.weight)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ModelError, match=r"local \.safetensors file"):
        models.build(Model(name="resnet10t", pretrained=True, size=32), 3, 2)


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet"])
def test_other_timm_models_train(study_file, name):
    study = reopen(study_file, f"model.name={name}", "model.width=1", "model.size=32")
    study.train("vanilla", [Stage(study.cohort.train)])
    (record,) = study.results.records(study.results.first("vanilla"))
    assert record.loss[-1] < record.loss[0]


@pytest.mark.slow
def test_the_training_path_imports_nothing_of_jupyter_or_plotting(study_file):
    script = f"""
import sys
from easyfirst import Stage, Study
study = Study({str(study_file)!r}, {str(study_file.parent)!r}, only_seeds=0)
assert "torch" not in sys.modules
study.train("vanilla", [Stage(study.cohort.train)])
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"IPython", "papermill", "nbformat", "matplotlib", "seaborn"} & set(loaded)
