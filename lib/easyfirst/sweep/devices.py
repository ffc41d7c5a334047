"""Shares the GPUs or cores that this process may use among workers."""

import os
import shutil
import subprocess

from easyfirst.settings import Hardware


def visible_gpus() -> list[str]:
    if (inherited := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in inherited.split(",")]
        valid = [bool(name) and not name.startswith("-") and name != "NoDevFiles" for name in names]
        return names[: [*valid, False].index(False)]  # CUDA stops at the first invalid entry
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_environments(workers: int | None, hardware: Hardware) -> list[dict[str, str]]:
    """One environment a worker. GPUs are dealt out in turn."""
    if gpus := visible_gpus():
        count = workers or len(gpus) * hardware.workers_per_gpu
        return [{"CUDA_VISIBLE_DEVICES": gpus[at % len(gpus)]} for at in range(count)]
    return [{} for _ in range(workers or max(1, usable_cores() // hardware.threads))]
