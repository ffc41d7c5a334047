"""Small simulated studies, and ways to run them."""

import ast
import io
import subprocess
import sys
import time
import zipfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from scipy.special import softmax

from easyfirst import Study
from easyfirst.cli import main
from easyfirst.errors import DoesNotApplyError
from easyfirst.settings.studyfile import load_settings
from easyfirst.store.stages import Record
from easyfirst.sweep import processes
from easyfirst.training.loop import Fitted

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data is not at hand")
COMMAND = [sys.executable, "-m", "easyfirst"]
ARMS = """
study.train("vanilla", [Stage(train)])
study.train("curriculum", [Stage(train[train.level <= k]) for k in study.cohort.levels])
"""


def released(version, folder):
    """What the release with that store format left behind, unpacked."""
    with zipfile.ZipFile(ROOT / "tests" / "released" / f"format-{version}.zip") as archive:
        archive.extractall(folder)
    return folder


def save_noise(path, seed=0, size=(16, 16), lift=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(120, size=size[::-1]) + lift
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def simulate(folder, count=96, readers=7, classes=("benign", "malignant")):
    """Brighter images for later classes. Every level of agreement holds every class."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        target, dissent = number % len(classes), number // len(classes) % ((readers + 1) // 2)
        name = f"scan{number:03}.png"
        save_noise(folder / "images" / name, number, lift=120 * target // (len(classes) - 1))
        votes = rng.permutation([target - 1] * dissent + [target] * (readers - dissent))
        rows.append(
            {
                "image": name,
                "patient": f"p{number // 2}",
                "label": classes[target],
                "split": "test" if number >= count * 3 // 4 else "train",
                "score": int(rng.integers(1, 5)),
                **{f"doctor_{k}": classes[vote] for k, vote in enumerate(votes, 1)},
            }
        )
    return pd.DataFrame(rows)


def make_study_file(folder, table=None, data=(), **settings):
    (simulate(folder) if table is None else table).to_csv(folder / "labels.csv", index=False)
    columns = {"image": "image", "votes": ["doctor_*"], "group": "patient", "split": "split"}
    tree = {
        "data": {"table": "labels.csv", "images": "images", **columns, **dict(data)},
        "model": {"width": 0.125, "size": 16},
        "training": {"epochs": 3, "batch_size": 16, "augment": "flips"},
        "seeds": 2,
        "private": False,
        "proxies": {"teacher": None},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(tree | settings), encoding="utf-8")
    return folder / "study.yaml"


def embeddings(table, width=7):
    values = np.random.default_rng(0).normal(size=(len(table), width)).astype(np.float32)
    values[:, 0] += 3 * (table.label == "malignant")
    return pd.DataFrame(values, table.image).add_prefix("f")


def with_features(folder, spoil=lambda frame: frame, data=(), **settings):
    table = simulate(folder)
    spoil(embeddings(table)).to_csv(folder / "features.csv")
    data = {"images": None, "features": "features.csv", **dict(data)}
    training = {"epochs": 4, "batch_size": 16, "learning_rate": 0.05}
    return make_study_file(folder, table, data, **{"model": {}, "training": training} | settings)


def make_notebook(path, body=ARMS):
    """A user's own notebook: no tag but `parameters`, and a kernel that is not installed."""
    new = nbformat.v4.new_code_cell
    cells = [
        new("params = 'quick'\nout = None\nonly_seeds = None", metadata={"tags": ["parameters"]}),
        new(
            "from easyfirst import Stage, Study\n"
            "study = Study(params, out=out, only_seeds=only_seeds)\ntrain = study.cohort.train"
        ),
        new(body),
    ]
    kernel = {"name": "elsewhere", "display_name": "Elsewhere", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path.name


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def defined_in(name):
    """The functions of the notebook whose name starts so, without running the rest of it."""
    (path,), names = ROOT.glob(f"notebooks/{name}*.ipynb"), {}
    tree = ast.parse("\n".join(cell.source for cell in code_cells(path)))
    kept = ast.Import | ast.ImportFrom | ast.FunctionDef
    tree.body = [node for node in tree.body if isinstance(node, kept)]
    exec(compile(tree, path.name, "exec"), names)
    return SimpleNamespace(**names)


def run_cells(path, params, out, only_seeds=None, tagged=True):
    """A notebook run by hand, in this process. Returns its variables."""
    names = {"params": params, "out": out, "only_seeds": only_seeds}
    for cell in code_cells(path)[1:]:
        if tagged or not cell.metadata.get("tags"):
            try:
                exec(compile(cell.source, f"{Path(path).name}, cell {cell.id}", "exec"), names)
            except DoesNotApplyError as error:
                return names | {"excuse": str(error)}
    return names


def easyfirst(*words, expect=0, fresh=False, **options):
    """The command. Unless it must be `fresh`, it runs here, where the fork server is warm."""
    words = list(map(str, words))
    if fresh or options:
        done = subprocess.run(
            [*COMMAND, *words], capture_output=True, text=True, timeout=900, **options
        )
    else:
        processes.warm([*processes.FOR_KERNELS, *processes.FOR_PIXELS, *processes.FOR_REPORTS])
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
            status = main(words)
        done = subprocess.CompletedProcess(words, status, out.getvalue(), errors.getvalue())
    assert done.returncode == expect, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def reopen(study_file, *overrides, out="out", seeds=0):
    return Study(load_settings(study_file, overrides), study_file.parent / out, seeds)


def plant(monkeypatch, skill=1.0):
    """In place of training, noisy predictions that depend on the stage's plan and seed."""

    def fit(trainer, requests, advance=None):
        (request,), cohort = requests, trainer.cohort
        epochs, size = request.plan.order.shape
        rng = np.random.default_rng([request.seed, request.place, epochs, size])

        def predict(rows):
            truth = skill * np.eye(len(cohort.classes))[rows.target]
            return softmax(truth + rng.normal(size=(epochs, *truth.shape)), axis=-1)

        record = Record(predict(cohort.validation), predict(cohort.test), np.ones(epochs))
        weights = {epoch: {"weight": np.ones(1)} for epoch in range(1, epochs + 1)}
        return [Fitted(record, weights, None, predict(cohort.train) if request.watch else None)]

    monkeypatch.setattr("easyfirst.training.loop.fit", fit)


def zero_data(path, last=None):
    """A safetensors file as a power cut leaves it: its header, then zeros."""
    content = path.read_bytes()
    count = last or len(content) - 8 - int.from_bytes(content[:8], "little")
    path.write_bytes(content[:-count] + bytes(count))


def trained(out):
    """The stages that have been trained in a folder, once for each time."""
    log = Path(out) / "store" / "trained.log"
    return (
        [line.rpartition(":")[0] for line in log.read_text().splitlines()] if log.exists() else []
    )


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
