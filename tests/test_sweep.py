"""`easyfirst run` and `predict`, as a user runs them."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import nbformat
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

from easyfirst import Study
from easyfirst.cli import main
from easyfirst.settings import Hardware
from easyfirst.settings.schema import Slurm
from easyfirst.sweep import pool, processes
from easyfirst.sweep.kernel import NotebookError, execute
from easyfirst.sweep.slurm import sbatch_options
from easyfirst.sweep.workers import worker_environments
from tiny import ARMS, ROOT, easyfirst, make_notebook, make_study_file, simulate, trained

slow = pytest.mark.slow
HOSTILE = "=<script>$a$_&"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A private study with a class name that HTML, LaTeX and spreadsheets would each misread."""
    folder = tmp_path_factory.mktemp("swept {x}").resolve()
    table = simulate(folder, classes=("benign", HOSTILE))
    notebooks = ["09_verdict", "01_data_stats", make_notebook(folder / "mine.ipynb"), "07_grad_cam"]
    file = make_study_file(folder, table, private=True, notebooks=notebooks)
    return folder, easyfirst("run", file, "--out", folder / "out", "--workers", 2, fresh=True)


@slow
def test_it_leaves_the_documented_folder_and_prints_the_answer(swept):
    folder, done = swept
    out = folder / "out"
    results, verdicts = pd.read_csv(out / "results.csv"), pd.read_csv(out / "verdict.csv")
    assert set(results.arm) == {
        "vanilla",
        "curriculum",
        "random",
        "random_by_class",
        "vanilla_matched",
    }
    assert list(verdicts) == ["arm", "against", "metric", "difference", "low", "high", "verdict"]
    assert list(verdicts.against[verdicts.arm == "curriculum"]) == [
        "vanilla",
        "vanilla_matched",
        "random",
        "random_by_class",
    ]
    assert len(trained(out)) == len(set(trained(out))) == 2 * 17
    assert json.loads((out / "provenance.json").read_text())["stages"] == 34
    assert Study(out / "settings.yaml", out).results.arms[0] == "vanilla"
    assert (out / "figures" / "forest.pdf").read_bytes().startswith(b"%PDF")
    assert "Does the agreement curriculum help?" in done.stdout and "held out" in done.stdout
    assert len((done.stdout + done.stderr).splitlines()) < 40
    assert (
        "Protocol paper"
        in easyfirst("run", out.parent / "study.yaml", "--out", out, "--full").stdout
    )
    assert done.stdout.endswith(f"Report: {out / 'report.html'}\n")


@slow
def test_the_report_opens_with_the_verdict_and_needs_no_network(swept):
    report = (swept[0] / "out" / "report.html").read_text()
    assert report.index("Does the agreement curriculum help?") < report.index(
        "The planned comparisons"
    )
    assert "<script" not in report and 'src="http' not in report and "<link" not in report


@slow
def test_a_private_study_shows_no_names_pixels_or_paths(swept):
    out = swept[0] / "out"
    for path in [
        out / "report.html",
        *out.glob("executed/*"),
        *out.glob("batches/*"),
        *out.glob("tables/*"),
    ]:
        text = path.read_text()
        assert not any(secret in text for secret in ("scan0", "doctor_", str(swept[0]), str(ROOT)))
    assert any("Reader 7" in path.read_text() for path in out.glob("executed/*"))
    assert not {"wei-figure-4", "wei-figure-5"} & {path.stem for path in out.glob("figures/*")}


@slow
def test_a_users_text_stays_text(swept):
    out = swept[0] / "out"
    report = (out / "report.html").read_text()
    assert "<script" not in report and "=&lt;script&gt;$a$_&amp;" in report
    assert f"\n'{HOSTILE}," in (out / "tables" / "wei-table-1.csv").read_text()
    assert r"\$a\$\_\&" in (out / "tables" / "wei-table-1.tex").read_text()


@slow
def test_predict_and_plain_timm_repeat_the_stored_predictions(swept, capsys):
    folder, out = swept[0], swept[0] / "out"
    config = json.loads((out / "model" / "config.json").read_text())
    arm, seed, stage = re.match(
        r"(\w+), seed (\d+), stage (\d+)", config["easyfirst"]["chosen"]
    ).groups()
    study = Study(folder / "study.yaml", out)
    choice, names = study.results.chosen(arm)[int(seed)], study.cohort.test.image
    expected = choice.test
    assert (choice.stage, choice.threshold) == (int(stage), config["easyfirst"]["threshold"])

    assert main(["predict", str(out), str(folder / "images")]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="image")
    np.testing.assert_allclose(table.loc[names].iloc[:, :2], expected, atol=1e-4)

    model = timm.create_model(f"local-dir:{out / 'model'}", pretrained=True).eval()
    pixels = np.stack([Image.open(folder / "images" / name) for name in names])[:, None] / 255
    images = (pixels - model.pretrained_cfg["mean"][0]) / model.pretrained_cfg["std"][0]
    found = model(torch.tensor(images).float()).softmax(dim=1).detach()
    np.testing.assert_allclose(found, expected, atol=1e-4)


@slow
def test_predict_skips_other_files_and_refuses_broken_images(swept, tmp_path, capsys):
    out = str(swept[0] / "out")
    shutil.copy(swept[0] / "images" / "scan000.png", tmp_path)
    (tmp_path / "notes.txt").write_text("hello")
    assert main(["predict", out, str(tmp_path)]) == 0 and "notes.txt" in capsys.readouterr().err
    (tmp_path / "bad.png").write_text("hello")
    assert main(["predict", out, str(tmp_path)]) == 1 and "bad.png" in capsys.readouterr().err
    assert main(["predict", out, str(tmp_path / "scan000.png")]) == 0
    assert main(["predict", str(tmp_path), str(tmp_path)]) == 1


@slow
def test_reruns_train_only_what_is_new_and_workers_change_nothing(swept, tmp_path):
    make_notebook(tmp_path / "mine.ipynb")
    table = simulate(tmp_path, classes=("benign", HOSTILE))
    run = [
        "run",
        make_study_file(tmp_path, table, notebooks=["mine.ipynb"]),
        "--out",
        out := tmp_path / "out",
    ]
    assert "0 stages are stored, and 10 remain" in easyfirst(*run, "--dry-run").stdout
    assert not out.exists()
    first = easyfirst(*run, "--set", "seeds=1", "--workers", 1)
    again = easyfirst(*run, "--set", "seeds=1")
    assert again.stdout == first.stdout and "Nothing has changed" in again.stderr
    assert len(trained(out)) == 5
    assert "5 stages are stored, and 5 remain" in easyfirst(*run, "--dry-run").stdout
    easyfirst(*run, "--workers", 1)
    assert len(trained(out)) == 10 and all("seed 1" in stage for stage in trained(out)[5:])
    rows = [
        set((each / "results.csv").read_text().splitlines()) for each in (out, swept[0] / "out")
    ]
    assert len(rows[0]) == 901 and rows[0] < rows[1]

    make_notebook(tmp_path / "mine.ipynb", ARMS.replace('"curriculum"', '"renamed"'))
    easyfirst(*run)
    assert set(pd.read_csv(out / "results.csv").arm) == {"vanilla", "renamed"}
    assert len(trained(out)) == 10


@slow
def test_a_dry_run_says_what_it_cannot_know(tmp_path):
    file = make_study_file(tmp_path, notebooks=["05_vog_elbow"])
    said = easyfirst("run", file, "--out", tmp_path / "out", "--dry-run").stdout
    assert "2 remain" in said and "6 more runs" in said and "vog, anti_vog" in said


@slow
def test_plain_papermill_by_hand(study_file, tmp_path):
    parameters = ["-p", "params", study_file, "-p", "out", "by-hand", "-p", "only_seeds", "3"]
    notebook = ROOT / "notebooks" / "06_pathologist_kappa.ipynb"
    command = [sys.executable, "-m", "papermill", notebook, "run.ipynb", *parameters]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert set(pd.read_csv(tmp_path / "by-hand" / "results.csv").seed) == {3}


def test_seeds_are_dealt_so_that_the_first_few_fall_to_different_workers():
    assert pool.deal([0, 1, 2, 3, 4], 2) == [[0, 2, 4], [1, 3]] and pool.deal([7], 4) == [[7]]


@slow
def test_two_workers_share_the_arms_of_one_seed(tmp_path):
    """Neither arm can end until the other has begun, so one kernel alone would fail."""
    body = """
import os, time
from pathlib import Path
from easyfirst.training.pixels import Trainer

start = Trainer.start

def meet(*arguments):
    Path(f"kernel-{os.getpid()}").touch()
    deadline = time.monotonic() + 120
    while len(list(Path().glob("kernel-*"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return start(*arguments)

Trainer.start = meet
"""
    notebook = make_notebook(tmp_path / "mine.ipynb", body + ARMS)
    file = make_study_file(tmp_path, seeds=1, notebooks=[notebook])
    easyfirst("run", file, "--out", tmp_path / "out", "--workers", 2)
    assert len(trained(tmp_path / "out")) == len(set(trained(tmp_path / "out"))) == 5
    assert set(pd.read_csv(tmp_path / "out" / "results.csv").arm) == {"vanilla", "curriculum"}


def one_cell(source):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])


@slow
def test_eight_kernels_starting_together_all_start(tmp_path):
    def start(number):
        notebook = one_cell(f"open('{number}.txt', 'w').close()")
        execute(notebook, {}, tmp_path / f"{number}.ipynb", tmp_path, {})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(start, range(8)))
    assert len(list(tmp_path.glob("*.txt"))) == 8


@slow
def test_a_quiet_exit_is_no_success(tmp_path):
    with pytest.raises(NotebookError, match="stopped before its last cell"):
        execute(one_cell("import sys; sys.exit(0)"), {}, tmp_path / "x.ipynb", tmp_path, {})


@pytest.mark.parametrize(
    ("visible", "workers", "expected"),
    [
        ("2,5", None, "2525"),
        ("2,5", 3, "252"),
        ("7,-1,3", 2, "77"),
        ("", None, "..."),
        ("", 1, "."),
    ],
)
def test_workers_share_the_inherited_gpus_or_cores(monkeypatch, visible, workers, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 4, 9}, raising=False)
    shares = worker_environments(workers, Hardware(workers_per_gpu=2))
    assert "".join(share.get("CUDA_VISIBLE_DEVICES", ".") for share in shares) == expected


@slow
@pytest.mark.parametrize("can_fork", [True, False])
def test_each_kernel_has_its_own_environment_folder_and_chance(tmp_path, monkeypatch, can_fork):
    monkeypatch.setattr(processes, "CAN_FORK", can_fork and processes.CAN_FORK)
    processes.warm(["numpy.random"])
    (tmp_path / "beside.py").write_text("import os\nNAME = os.environ['NAME']")
    source = "import beside, numpy; left_open = open(beside.NAME, 'w');"
    source += "left_open.write(str(numpy.random.rand()))"
    for name in "ab":
        (tmp_path / name).mkdir()
        own = {"NAME": f"{name}.txt", "PYTHONPATH": str(tmp_path)}
        execute(one_cell(source), {}, tmp_path / "x.ipynb", tmp_path / name, own)
    assert (tmp_path / "a" / "a.txt").read_text() != (tmp_path / "b" / "b.txt").read_text()


@pytest.mark.parametrize(
    ("keys", "absent", "present"),
    [
        ({"options": {"mem-per-cpu": "4G"}}, "mem", {"mem_per_cpu": "4G", "gpus_per_node": 1}),
        ({"options": {"gres": "gpu:a100:1"}}, "gpus_per_node", {"mem": "16G"}),
        ({"options": {"time": "2-0", "exclusive": "false"}}, "exclusive", {"time": "2-0"}),
    ],
)
def test_a_users_sbatch_options_replace_those_that_clash(keys, absent, present):
    options = sbatch_options(Slurm(**keys))
    assert absent not in options and present.items() <= options.items()


def test_a_fork_server_that_is_still_importing_ends_with_the_command(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(20)\nprint('still here')")
    script = "from easyfirst.sweep import processes\nprocesses.warm(['slow'])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b""
