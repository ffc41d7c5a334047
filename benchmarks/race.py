"""Times the baseline and `easyfirst run` on one study, each as a whole process."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import yaml

from easyfirst import Study
from easyfirst.settings.studyfile import load_settings
from easyfirst.sweep.dry_run import planned_runs
from easyfirst.sweep.workers import usable_cores

HERE = Path(__file__).parent
EASYFIRST = [sys.executable, "-m", "easyfirst"]


def timed(*command):
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stdout


def write_study(folder, data, **settings):
    """Vanilla training with no validation split, so that both sides see the same images."""
    data = {"image": "image", "label": "label", "split": "split", "validation": 0} | data
    data = {"group": None} | data
    if "features" not in data:  # the plain loop's, whether or not the images are grey
        settings["training"] = {"augment": "histology"} | settings.get("training", {})
    tree = {"data": data, "notebooks": [str(HERE.resolve() / "vanilla.ipynb")], **settings}
    (folder / "study.yaml").write_text(yaml.safe_dump(tree))
    os.environ["EASYFIRST_CACHE"] = str(folder / "cache")  # so that decoding is timed too
    return folder / "study.yaml"


def baseline(file):
    # DeepSlide has eight loader workers. On two cores any at all make the baseline slower.
    workers = min(8, max(0, usable_cores() - 2))
    seconds, said = timed(sys.executable, HERE / "baseline.py", file, workers)
    print(f"baseline, {workers} loader workers: {seconds:.1f} s, AUC {float(said):.3f}", flush=True)
    return seconds


def ours(file, out, baseline_seconds, *options):
    """The whole command's seconds, and those that each stage spent training."""
    seconds, _ = timed(*EASYFIRST, "run", file, "--out", out, *options)
    results = pd.read_csv(out / "results.csv")
    auc = results.query(
        "protocol == 'held_out' and stratum == 'all' and metric == 'auc'"
    ).value.mean()
    title = " ".join(["easyfirst run", *options])
    print(
        f"{title}: {seconds:.1f} s, AUC {auc:.3f}, {baseline_seconds / seconds:.1f} times",
        flush=True,
    )
    log = (out / "store" / "trained.log").read_text().splitlines()
    return seconds, [float(line.split()[-2]) for line in log]


def table_3_steps(file, *overrides):
    """Table 3's steps for one seed: each row trained alone, each arm alone, and with sharing."""
    notebooks = "notebooks=[02_agreement_curriculum, 03_controls]"
    settings = load_settings(file, [notebooks, "seeds=1", *overrides])
    runs, _ = planned_runs(Study(settings, file.parent / "plan"), None)
    shared = {key: steps for run in runs for key, steps in zip(run.keys, run.steps, strict=True)}
    rows = sum(sum(run.steps[: at + 1]) for run in runs for at in range(len(run.steps)))
    return rows, sum(sum(run.steps) for run in runs), sum(shared.values())
