"""Choosing the device, and the CUDA path's placement of tensors, with no GPU."""

import contextlib
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from easyfirst import Stage
from easyfirst.errors import ModelError
from easyfirst.settings import Hardware
from easyfirst.sweep.workers import worker_environments
from easyfirst.training import devices, loop, pixels
from easyfirst.training.step import Step
from tiny import reopen

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    def install(script):
        (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        tool.chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@without_gpu
@pytest.mark.parametrize("script", ["echo GPU-1", "echo Driver/library version mismatch; exit 18"])
def test_a_card_that_torch_cannot_use_stops_training(study_file, driver, script, monkeypatch):
    driver(script)
    study = reopen(study_file)
    with pytest.raises(ModelError, match=r"(?s)has a GPU, but torch .*hardware\.device: cpu"):
        study.train("vanilla", [Stage(study.cohort.train)])
    study = reopen(study_file, "hardware.device=cpu")
    study.train("vanilla", [Stage(study.cohort.train)])
    assert study.store.facts(study.results.first("vanilla").keys[0])["device"] == "CPU"
    assert worker_environments(1, study.settings.hardware) == [{}]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.choose_device().type == "cpu"


@without_gpu
def test_each_device_is_given_only_where_it_is(driver, monkeypatch):
    driver("echo could not communicate with the driver; exit 9")
    assert devices.choose_device().type == "cpu"
    for wanted in ("cuda", "mps"):
        with pytest.raises(ModelError, match=f"is {wanted}"):
            devices.choose_device(wanted)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert devices.choose_device().type == "mps" and len(worker_environments(None, Hardware())) == 1


@pytest.mark.parametrize(("has", "cost"), [(False, 0.5), (True, 0.5), (True, 1.4)])
def test_bfloat16_halves_training_and_warns_without_the_instructions(
    study_file, monkeypatch, capsys, has, cost
):
    assert devices.bfloat16_cost() > 0
    monkeypatch.setattr(devices, "bfloat16_cost", lambda: cost)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": has})
    study, seen = reopen(study_file, "training.precision=bfloat16", "hardware.device=cpu"), set()
    study.train("first", [Stage(study.cohort.train)])
    layer = study.trainer("first").model.fc
    layer.register_forward_hook(lambda own, _, output: seen.add((own.training, output.dtype)))
    study.train("second", [Stage(study.cohort.train[:30])])
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}
    said = capsys.readouterr().err
    assert ("no bfloat16 instructions" in said, "are slow" in said) == (not has, cost > 1)


def test_adamw_is_torchs(study_file):
    study = reopen(study_file, "training.optimiser=adamw", "training.weight_decay=0.5")
    study.train("vanilla", [Stage(study.cohort.train)])
    step = study.trainer("vanilla").step
    step.restart()
    before = step.model.fc.weight.detach().clone()
    for parameter in step.model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    step.optimiser.step()
    torch.testing.assert_close(step.model.fc.weight, before * (1 - 0.5 * step.rate))


@pytest.fixture
def fake_cuda(monkeypatch):
    """Tensors with a shape and a device but no data. Mixing devices raises, as on a real card."""
    stream, nothing = Mock(), lambda *_, **__: contextlib.nullcontext()
    cuda = {
        "get_device_name": lambda *_: "Fake",
        "get_device_capability": lambda *_: (9, 0),
        "is_bf16_supported": lambda *_: True,
        "mem_get_info": lambda: (10**9, 10**9),
        "Stream": lambda: stream,
        "synchronize": nothing,
        "empty_cache": nothing,
        "memory_reserved": lambda: 0,
        "stream": nothing,
        "graph": nothing,
        "CUDAGraph": Mock,
    }
    for name, value in cuda.items():
        monkeypatch.setattr(torch.cuda, name, value)

    monkeypatch.setattr(Step, "can_be_replayed", lambda *_: True)
    monkeypatch.setattr(pixels, "choose_device", lambda _: torch.device("cuda", 0))
    monkeypatch.setattr("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)

    def numpy(tensor):
        assert tensor.device.type == "cpu", "a tensor must come to the CPU first"
        return np.full(tensor.shape, 0.5, np.float32)

    def step(optimiser):
        (group,) = optimiser.param_groups
        assert {each.device.type for each in [group["lr"], *group["params"]]} == {"cuda"}

    def move(module, change, recurse=True):
        """Torch would swap fake parameters in place, which it cannot."""
        for part in module.modules():
            for name, each in [
                *part.named_parameters(recurse=False),
                *part.named_buffers(recurse=False),
            ]:
                moved = change(each.detach())
                setattr(part, name, torch.nn.Parameter(moved) if each.requires_grad else moved)
        return module

    monkeypatch.setattr(torch.nn.Module, "_apply", move)
    monkeypatch.setattr(torch.optim.Adam, "step", step)
    monkeypatch.setattr(torch.Tensor, "backward", lambda _: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(FakeTensor, "item", lambda _: 1.0, raising=False)
    monkeypatch.setattr(FakeTensor, "__bool__", lambda _: True, raising=False)
    # A real copy would take in the fake mode too, and torch would then free its storages twice.
    monkeypatch.setattr(FakeTensor, "__deepcopy__", lambda tensor, _: tensor, raising=False)
    monkeypatch.setattr(FakeTensor, "numpy", numpy, raising=False)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda _: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda *_: None)
    return FakeTensorMode(allow_non_fake_inputs=True)


@without_gpu
@pytest.mark.skipif(not torch.version.cuda, reason="this torch was built without CUDA")
@pytest.mark.parametrize(
    ("overrides", "resident"),
    [
        (["training.augment=histology"], 1),
        (
            [
                "training.augment=radiograph",
                "training.precision=full",
                "hardware.cuda_graphs=false",
            ],
            0,
        ),
    ],
)
@pytest.mark.parametrize("has_hooks", [False, True])
def test_every_tensor_of_the_cuda_path_is_on_the_card(
    study_file, fake_cuda, monkeypatch, overrides, resident, has_hooks
):
    study = reopen(study_file, "training.epochs=1", "training.batch_size=4", *overrides)
    settings, cohort = study.settings, study.cohort
    monkeypatch.setattr(pixels, "GPU_SHARE_FOR_PIXELS", resident)
    # A stage's own functions get tensors on the card too.
    hooks = {
        "loss": lambda z, t: (z * t).sum(dim=1),
        "augment": lambda x, u: x * u[:, :1, None, None],
    }
    stage = Stage(cohort.train, **hooks if has_hooks else {})
    plan = stage.plan(cohort, settings.training, np.random.default_rng(0))
    with fake_cuda:
        own = pixels.Trainer(cohort, settings)
        ((record, weights, *_),) = loop.fit(own, [loop.Request(stage, plan, 0, 0, None, {1}, True)])
        _, images = next(batches := own.inputs(cohort.test.index.to_numpy()))
        assert torch.backends.cudnn.allow_tf32 == (settings.training.precision != "full")
        batches.close()
        with pytest.raises(RuntimeError, match="device"):
            images + torch.ones(images.shape)
    assert record.test.shape == (1, len(cohort.test), 2) and "fc.weight" in weights[1]
    assert images.is_cuda and own.facts["device"] == "Fake"
    assert (own.resident is not None) == resident == (own.step.graph is not None)
