"""Runs the batches as a Slurm job array. The jobs need nothing of the process that submits them."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import submitit

from easyfirst.errors import ModelError, UserError, listing
from easyfirst.files import BUNDLE, PACKAGE, digest, package_digest, read_json, write
from easyfirst.settings import Settings
from easyfirst.settings.schema import Slurm
from easyfirst.settings.studyfile import load_settings
from easyfirst.sweep import processes
from easyfirst.sweep.notebook import SweptNotebook
from easyfirst.sweep.pool import Pool, announce
from easyfirst.sweep.preflight import preflight
from easyfirst.sweep.workers import worker_environments

POLL_SECONDS = (1, 30)  # from the first look at the queue to the slowest
SQUEUE_PAUSES = (0, 2, 10, 60)  # seconds before each try: a busy controller drops some
LONGEST_GRACE = 600  # seconds that a job waits, after SIGTERM, for Slurm to end or requeue it


def job(notebooks: list[SweptNotebook], seeds: list[int], workers: int | None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stops the kernels, and blames none
    params = dict.fromkeys(notebook.params for notebook in notebooks)  # `tune` has several
    studies = {file: load_settings(file, find_notebooks=False) for file in params}
    needs_torch = not all(settings.data.features for settings in studies.values())
    processes.warm(processes.FOR_KERNELS + (processes.FOR_PIXELS if needs_torch else []))
    try:
        for file, settings in studies.items():
            preflight([each for each in notebooks if each.params == file], settings)
        Pool(worker_environments(workers, settings.hardware)).train(notebooks, seeds)
    except ModelError as error:
        for notebook in notebooks:
            for seed in notebook.remaining(seeds):
                write(notebook.mark(seed, "failed"), f"On its node: {error}")
        raise
    except KeyboardInterrupt:
        # A pre-empted job that ended now would count as finished, and not be queued again.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(LONGEST_GRACE)


def train_on_slurm(
    notebooks: list[SweptNotebook],
    settings: Settings,
    workers: int | None,
    follow: Callable[[], None],
) -> None:
    """Submit the seeds that are neither finished nor in the queue, and wait for all."""
    if not shutil.which("sbatch"):
        raise UserError("--slurm needs Slurm's sbatch on the PATH. Run it on a login node.")
    folder = notebooks[0].job.out / "slurm"
    # Jobs for other settings or data have another name, so they are never taken for this run's.
    name = f"easyfirst-{digest(notebooks[0].params.resolve())[:10]}"
    jobs = still_queued(name, read_json(folder / "jobs.json") or {})
    seeds = list(range(settings.seeds))
    lacking = {seed for notebook in notebooks for seed in notebook.remaining(seeds)}
    if jobs:
        announce(f"Collecting jobs {listing(list(jobs))}, which are already in the queue")
    if fresh := sorted(lacking - {seed for own in jobs.values() for seed in own}):
        submitted = _submit(notebooks, settings, workers, fresh, folder, name)
        jobs |= submitted
        write(folder / "jobs.json", json.dumps(jobs))
        announce(
            f"Submitted jobs {listing(list(submitted))}. They go on if this command is stopped"
        )

    waiting, (pause, longest) = jobs, map(float, POLL_SECONDS)
    while waiting := still_queued(name, waiting):
        time.sleep(pause)
        pause = min(longest, pause * 1.05)
        follow()
    for number, own in jobs.items():
        for notebook in notebooks:
            for seed in notebook.remaining(own):
                if not (mark := notebook.mark(seed, "failed")).exists():
                    reason = "it may have been cancelled, or run out of time or memory"
                    write(
                        mark,
                        f"Slurm job {number} ended before this: {reason}. Its log is in {folder}",
                    )


def still_queued(name: str, jobs: dict[str, list[int]]) -> dict[str, list[int]]:
    # squeue, because sacct works only where the cluster keeps accounts.
    command = ["squeue", "--all", "--noheader", "--array", "--format=%i", f"--name={name}"]
    # SQUEUE_STATES and the like would hide jobs that are still alive.
    plain = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    for pause in SQUEUE_PAUSES:
        time.sleep(pause)
        answer = subprocess.run(command, capture_output=True, text=True, check=False, env=plain)
        if not answer.returncode:
            return {number: own for number, own in jobs.items() if number in answer.stdout.split()}
    raise UserError(f"squeue failed: {answer.stderr.strip()}. The jobs are unharmed; try again.")


def _frozen_package(folder: Path) -> Path:
    """A copy of the package for jobs to import, so that editing it cannot change a waiting job."""
    copy = folder / f"code-{package_digest()[:12]}"
    if not (copy / "complete").exists():
        parts = {PACKAGE: "", BUNDLE / "notebooks": "notebooks", BUNDLE / "params": "params"}
        for source, name in parts.items():
            shutil.copytree(source, copy / "easyfirst" / name, dirs_exist_ok=True)
        write(copy / "complete", "")
    return copy


def sbatch_options(slurm: Slurm) -> dict[str, Any]:
    """The user's own `options` win, and replace any of ours that they would clash with."""
    given = {
        name.lstrip("-").replace("-", "_"): {"true": True, "false": False}.get(
            str(value).lower(), value
        )
        for name, value in slurm.options.items()
    }
    gpus = f"{slurm.gpu_type}:{slurm.gpus}" if slurm.gpu_type and slurm.gpus else slurm.gpus
    asks_for_gpus = "gpu" in str(given.get("gres")) or {"gpus", "gpus_per_task"} & set(given)
    asks_for_memory = {"mem_per_cpu", "mem_per_gpu"} & set(given)
    ours = {
        **slurm.model_dump(include={"partition", "account", "constraint", "qos"}),
        "time": slurm.minutes,
        "gpus_per_node": not asks_for_gpus and gpus,
        "cpus_per_task": "cpus_per_gpu" not in given and slurm.cpus,
        "mem": not asks_for_memory and slurm.memory_gb and f"{slurm.memory_gb}G",
    }
    wanted = {name: value for name, value in ours.items() if value} | given
    return {name: value for name, value in wanted.items() if value is not False}


def minutes_in(limit: object) -> int:
    """A time limit as sbatch spells it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    days, dash, clock = str(limit).rpartition("-")
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", str(limit)):
        return 10**7  # UNLIMITED, or a slip for sbatch to name
    parts = list(map(int, clock.split(":")))
    hours, minutes = [*parts, 0][:2] if dash or len(parts) == 3 else (0, parts[0])
    return (int(days or 0) * 24 + hours) * 60 + minutes


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Inside a job, its memory and GPUs would be inherited by the new ones, and stop `srun`."""
    own = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_")  # the user's, not the job's
    kept = {name: value for name, value in os.environ.items() if name.startswith(own)}
    with submitit.helpers.clean_env(["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]):
        os.environ.update(kept)
        yield


def _submit(
    notebooks: list[SweptNotebook],
    settings: Settings,
    workers: int | None,
    seeds: list[int],
    folder: Path,
    name: str,
) -> dict[str, list[int]]:
    slurm = settings.slurm
    code = shlex.quote(str(_frozen_package(folder)))
    executor = submitit.SlurmExecutor(folder)
    options = sbatch_options(slurm)
    executor.update_parameters(
        job_name=name,
        time=minutes_in(options["time"]),  # by this, submitit tells pre-emption from a time-out
        additional_parameters=options,
        # From Slurm 22.05 to 23.11, srun does not inherit this from sbatch.
        srun_args=[f"--cpus-per-task={cpus}"] if (cpus := options.get("cpus_per_task")) else [],
        setup=[*slurm.setup, f"export PYTHONPATH={code}${{PYTHONPATH:+:$PYTHONPATH}}"],
    )
    # Without task binding a job sees all of its node's cores, so it is told its share.
    on_gpus = slurm.gpus and settings.hardware.device != "cpu" and not settings.network.frozen
    workers = workers or (None if on_gpus else max(1, slurm.cpus // settings.hardware.threads))
    shares = [
        seeds[at : at + slurm.seeds_per_job] for at in range(0, len(seeds), slurm.seeds_per_job)
    ]
    try:
        with _outside_any_job(), executor.batch():
            jobs = [executor.submit(job, notebooks, own, workers) for own in shares]
    except submitit.core.utils.FailedJobError as error:
        raise UserError(
            f"Slurm refused the jobs. Check the study's `slurm` keys.\n{error}"
        ) from None
    return {each.job_id: own for each, own in zip(jobs, shares, strict=True)}
