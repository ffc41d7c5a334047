"""Finds the device to train on. A card that torch cannot use is an error, never a slow week."""

from __future__ import annotations

import os
import shutil
import subprocess
import timeit
import warnings
from functools import partial
from typing import TYPE_CHECKING

from easyfirst.errors import ModelError

if TYPE_CHECKING:
    import torch

SLOW_BFLOAT16 = "Warning: {}, so `training.precision: bfloat16` will not speed training up here."


def _ask_the_driver() -> tuple[list[str], str]:
    """The cards that nvidia-smi lists, and what it said if it failed."""
    if not shutil.which("nvidia-smi"):
        return [], ""
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return ([], answer.stdout + answer.stderr) if answer.returncode else (answer.stdout.split(), "")


def visible_gpus() -> list[str]:
    if (inherited := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return _ask_the_driver()[0]
    names = [name.strip() for name in inherited.split(",")]
    valid = [bool(name) and not name.startswith("-") and name != "NoDevFiles" for name in names]
    return names[: [*valid, False].index(False)]  # CUDA stops at the first invalid entry


def usable_gpus(wanted: str) -> list[str]:
    """The visible GPUs, or none if `hardware.device` asks for another kind of device."""
    return visible_gpus() if wanted in ("auto", "cuda") else []


def has_card() -> bool:
    """Whether this process was meant to have a GPU, whatever torch thinks."""
    if "CUDA_VISIBLE_DEVICES" in os.environ and not visible_gpus():
        return False
    cards, failure = _ask_the_driver()
    return bool(cards or "mismatch" in failure or os.environ.get("SLURM_JOB_GPUS"))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_device(wanted: str = "auto") -> torch.device:
    import torch

    if wanted == "mps" and not torch.backends.mps.is_available():
        raise ModelError("`hardware.device` is mps, and torch finds no Apple GPU here.")
    if wanted in ("cpu", "mps"):
        return torch.device(wanted)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        if wanted == "auto" and not torch.cuda.is_available() and not has_card():
            return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
        try:
            # A card can be "available" and still have no kernels in this build.
            torch.ones(1, device="cuda").add(1).item()
        except (RuntimeError, AssertionError) as error:
            why = " ".join(" ".join([str(error), *(str(each.message) for each in said)]).split())
            build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
            has = "`hardware.device` is cuda" if wanted == "cuda" else "This machine has a GPU"
            raise ModelError(
                f"{has}, but torch {torch.__version__}, built {build}, cannot use one: {why[:400]}"
                "\nInstall the torch that pytorch.org lists for your driver and card, or set"
                " `hardware.device: cpu` to train without it."
            ) from None
    return torch.device("cuda")


def device_name(device: torch.device) -> str:
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_name()
    return "Apple GPU" if device.type == "mps" else "CPU"


def bfloat16_cost() -> float:
    """A convolution's time on this CPU in bfloat16, over its time in float32."""
    import torch

    def seconds(kind: torch.dtype) -> float:
        maps = torch.ones(8, 128, 14, 14, dtype=kind).to(memory_format=torch.channels_last)
        step = partial(torch.conv2d, maps, torch.ones(128, 128, 3, 3, dtype=kind))
        return min(timeit.repeat(step, number=1, repeat=8))

    return seconds(torch.bfloat16) / seconds(torch.float32)


def bfloat16_warning(device: torch.device) -> str:
    import torch

    if device.type != "cpu":
        if device.type == "cuda" and torch.cuda.get_device_capability()[0] < 8:
            return SLOW_BFLOAT16.format("this GPU has no bfloat16 instructions")
        return ""
    if not any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16"))):
        return SLOW_BFLOAT16.format("this CPU has no bfloat16 instructions")
    # Some have the instructions, and run them no faster.
    if bfloat16_cost() > 1:
        return SLOW_BFLOAT16.format("this CPU's bfloat16 instructions are slow")
    return ""
