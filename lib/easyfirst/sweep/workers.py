"""Shares the GPUs or cores that this process may use among workers."""

import platform

from easyfirst.settings import Hardware
from easyfirst.training.devices import usable_cores, usable_gpus


def worker_environments(
    workers: int | None, hardware: Hardware, heads: bool = False
) -> list[dict[str, str]]:
    """One environment a worker. GPUs are dealt out in turn, and `heads` train on the cores."""
    gpus = usable_gpus(hardware.device)
    is_apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    cards = len(gpus) or (is_apple and hardware.device in ("auto", "mps"))
    by_cores = max(1, usable_cores() // hardware.threads)
    count = workers or (cards * hardware.workers_per_gpu if cards and not heads else by_cores)
    return [{"CUDA_VISIBLE_DEVICES": gpus[at % len(gpus)]} if gpus else {} for at in range(count)]
