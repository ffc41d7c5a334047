"""The GPU's fast paths against plain fp32 and each other. They skip where there is no GPU."""

import numpy as np
import pytest
import timm
import torch

from easyfirst import Stage, Study
from easyfirst.settings.studyfile import load_settings
from easyfirst.training import pixels as on_pixels
from easyfirst.training.augment import augment, draw

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def train(study_file, name, *overrides):
    """Two stages, with ragged last batches: (seeds, stages, epochs, images, classes)."""
    common = ["training.augment=histology", "training.learning_rate=1e-4", "training.epochs=5"]
    study = Study(load_settings(study_file, [*common, *overrides]), study_file.parent / name)
    rows = study.cohort.train
    study.train("arm", [Stage(rows[:40]), Stage(rows)])
    runs = study.results.runs("arm").values()
    return study, np.array([[record.test for record in study.results.records(run)] for run in runs])


@pytest.fixture
def on_cpu(study_file):
    return train(study_file, "cpu", "hardware.device=cpu")[1]


@pytest.mark.parametrize("graphs", ["false", "true"])
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("full", 0.005), ("mixed", 0.03), ("bfloat16", 0.03)]
)
def test_it_agrees_with_fp32_on_the_cpu(study_file, on_cpu, graphs, precision, tolerance):
    settings = [f"training.precision={precision}", f"hardware.cuda_graphs={graphs}"]
    found = train(study_file, "gpu", *settings)[1]
    assert (
        np.abs(found - on_cpu).mean()
        < tolerance
        < np.abs(on_cpu[:, 1, -1] - on_cpu[:, 0, 0]).mean()
    )


def lanes_and_graphs(study):
    return [lane.step.graph is not None for lane in study.trainer("arm").lanes]


@pytest.mark.parametrize("precision", ["mixed", "full"])
def test_lanes_and_graphs_change_no_result(study_file, precision):
    """With the papers' network, whose steps are long enough to overlap."""
    common = ["model.width=1", "model.size=128", "seeds=4", f"training.precision={precision}"]
    study, together = train(study_file, "together", *common)
    assert lanes_and_graphs(study) == [True] * 4
    assert not np.array_equal(together[0], together[1])
    for name, graphs in {"lanes=1": [True], "cuda_graphs=false": [False]}.items():
        study, alone = train(study_file, name, *common, f"hardware.{name}")
        assert lanes_and_graphs(study) == graphs
        np.testing.assert_array_equal(alone, together, err_msg=name)


def test_a_card_with_no_memory_to_spare_has_one_lane(study_file, monkeypatch):
    roomy = train(study_file, "roomy")[1]
    monkeypatch.setattr(on_pixels, "GPU_SHARE_FOR_LANES", 0)
    study, found = train(study_file, "full")
    assert lanes_and_graphs(study) == [True]
    np.testing.assert_array_equal(found, roomy)


def test_a_model_with_dropout_is_not_captured_and_repeats_itself(study_file):
    dropout = "model.arguments={drop_rate: 0.3}"
    study, found = train(study_file, "two", dropout)
    assert lanes_and_graphs(study) == [False]
    np.testing.assert_array_equal(train(study_file, "one", dropout, "seeds=1")[1], found[:1])


def test_a_model_that_waits_for_the_card_is_not_captured(study_file, on_cpu, monkeypatch):
    usual = timm.models.ResNet.forward
    monkeypatch.setattr(
        timm.models.ResNet, "forward", lambda own, x: x.sum().item() * 0 + usual(own, x)
    )
    study, found = train(study_file, "gpu", "training.precision=full")
    assert lanes_and_graphs(study) == [False]
    assert np.abs(found - on_cpu).mean() < 0.005


@pytest.mark.parametrize("name", ["vgg16", "efficientnet_b0", "vit_tiny_patch16_224"])
def test_other_networks_train_in_lanes_as_alone(study_file, name):
    common = [f"model.name={name}", "model.width=1", "model.size=32", "training.epochs=4"]
    study, together = train(study_file, "together", *common)
    assert lanes_and_graphs(study) == [True] * 2
    alone = train(study_file, "alone", *common, "hardware.cuda_graphs=false", "seeds=1")[1]
    np.testing.assert_array_equal(alone, together[:1])


def test_an_encoders_features_are_the_cpus(study_file, monkeypatch):
    frozen = ["model.frozen=true", "training.learning_rate=1e-2"]
    found = train(study_file, "gpu", *frozen)[1]
    monkeypatch.setenv("EASYFIRST_CACHE", str(study_file.parent / "another cache"))
    assert (
        np.abs(found - train(study_file, "cpu", *frozen, "hardware.device=cpu")[1]).mean() < 0.005
    )


def test_pixels_that_do_not_fit_are_streamed(study_file, on_cpu, monkeypatch):
    monkeypatch.setattr(on_pixels, "GPU_SHARE_FOR_PIXELS", 0)
    assert np.abs(train(study_file, "gpu", "training.precision=full")[1] - on_cpu).mean() < 0.005


def test_older_cards_scale_a_float16_loss(study_file, on_cpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 0))
    assert np.abs(train(study_file, "gpu")[1] - on_cpu).mean() < 0.05


@pytest.mark.parametrize("recipe", ["histology", "radiograph"])
def test_augmentation_is_the_cpus(recipe):
    pixels = torch.randint(256, (16, 3, 32, 32), dtype=torch.uint8)
    draws = torch.from_numpy(draw(16, np.random.default_rng(0)))
    found = augment(pixels.cuda(), draws.cuda(), recipe).cpu()
    torch.testing.assert_close(found, augment(pixels, draws, recipe), atol=1e-4, rtol=0)


def test_a_step_never_waits_for_the_device(study_file):
    step = train(study_file, "gpu")[0].trainer("arm").step
    pixels = torch.randint(256, (16, 1, 16, 16), dtype=torch.uint8).cuda()
    batch = (
        pixels,
        torch.from_numpy(draw(16, np.random.default_rng(0))).cuda(),
        torch.ones(16, 2).cuda(),
    )
    step.model.train()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step.loss > 0
