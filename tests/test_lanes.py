"""Seeds in lanes give what they give alone. Only a GPU has lanes, so here the CPU stands in."""

import weakref

import pytest
import torch

from easyfirst import Stage, Study
from easyfirst.settings.studyfile import load_settings
from easyfirst.training import loop
from easyfirst.training.pixels import Trainer


def trained(study_file, name, *overrides):
    settings = load_settings(study_file, ["seeds=3", "training.epochs=2", *overrides])
    study = Study(settings, study_file.parent / name)
    rows = study.cohort.train
    study.train("arm", [Stage(rows[:40]), Stage(rows)], keep=True)
    records = [
        each for run in study.results.runs("arm").values() for each in study.results.records(run)
    ]
    weights = {path.name: path.read_bytes() for path in study.store.folder.glob("weights/*")}
    return [[part.tolist() for part in record] for record in records], weights


@pytest.mark.parametrize(
    ("setting", "that_fit", "together"),
    [
        ("lanes=4", 8, [3, 3]),
        ("lanes=2", 8, [2, 2, 1, 1]),
        ("lanes=4", 2, [2, 1, 2, 1]),
        ("cuda_graphs=false", 8, [1] * 6),
    ],
)
def test_lanes_change_no_result(study_file, monkeypatch, setting, that_fit, together):
    alone = trained(study_file, "alone", "hardware.device=cpu")
    sizes, fit = [], loop.fit

    def counted(learner, requests, advance):
        sizes.append(len(requests))
        return fit(learner, requests, advance)

    monkeypatch.setattr(loop, "fit", counted)
    monkeypatch.setattr("easyfirst.training.devices.visible_gpus", lambda: ["0"])
    monkeypatch.setattr("easyfirst.training.pixels.choose_device", lambda _: torch.device("cpu"))
    monkeypatch.setattr(Trainer, "lanes_that_fit", lambda _: that_fit)
    monkeypatch.setattr(Trainer, "capture", lambda *_: True)
    records, weights = trained(study_file, "lanes", f"hardware.{setting}")
    assert sizes == together
    assert records == alone[0] and records[1] != records[3]
    assert weights.keys() == alone[1].keys() and len(weights) >= 6


def test_a_kernel_keeps_one_network_at_a_time(study):
    rows = study.cohort.train
    study.train("first", [Stage(rows)], training={"epochs": 1})
    first = weakref.ref(study.trainer("first"))
    assert study.trainer("first") is first()
    study.train("second", [Stage(rows)], training={"epochs": 2})
    assert first() is None
