"""After each fault, the same command ends with an undisturbed run's results."""

import shutil
import signal
import subprocess
from contextlib import contextmanager

import pandas as pd
import psutil
import pytest

from tiny import ARMS, COMMAND, easyfirst, make_notebook, make_study_file, trained, wait_until

pytestmark = pytest.mark.slow
STAGES = 10
# While the file `hold` exists, seed 1 stops in the middle of its fourth stage and says who it is.
HOLD = """
import os, time
from pathlib import Path

if Path("../hold").exists():
    from easyfirst.training.pixels import Trainer

    start, epoch = Trainer.start, Trainer.epoch

    def held_epoch(*arguments):
        steps = epoch(*arguments)
        Path("../kernel.part").write_text(str(os.getpid()))
        Path("../kernel.part").rename("../kernel")
        while Path("../hold").exists():
            time.sleep(0.05)
        return steps

    def held_start(trainer, requests):
        Trainer.epoch = held_epoch if (requests[0].seed, requests[0].place) == (1, 2) else epoch
        return start(trainer, requests)

    Trainer.start = held_start
"""


def prepare(folder):
    file = make_study_file(folder, notebooks=[make_notebook(folder / "mine.ipynb", HOLD + ARMS)])
    return ["run", file, "--out", folder / "out", "--workers", "2"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    easyfirst(*prepare(folder))
    return folder / "out"


@pytest.fixture
def run(tmp_path):
    return prepare(tmp_path)


@pytest.fixture
def finishes(run, tmp_path, undisturbed):
    def finishes(repeated=0):
        easyfirst(*run)
        assert (tmp_path / "out/results.csv").read_text() == (
            undisturbed / "results.csv"
        ).read_text()
        assert len(trained(tmp_path / "out")) == STAGES + repeated

    return finishes


@contextmanager
def held_mid_stage(run, folder):
    (folder / "hold").touch()
    command = [*COMMAND, *run]

    def hear_ctrl_c():  # a test run in the background would pass on its deafness
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    runner = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c)
    try:
        wait_until((folder / "kernel").exists)
        yield runner, psutil.Process(int((folder / "kernel").read_text()))
    finally:
        (folder / "hold").unlink(missing_ok=True)
        runner.kill()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("blow", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_runner_is_stopped_and_no_kernel_outlives_it(run, tmp_path, finishes, blow, status):
    with held_mid_stage(run, tmp_path) as (runner, _):
        kernels = psutil.Process(runner.pid).children(recursive=True)
        runner.send_signal(blow)
        assert "Traceback" not in runner.communicate(timeout=120)[1]
        assert runner.returncode == status and kernels
        wait_until(lambda: all(map(is_gone, kernels)), seconds=60)
    assert len(trained(tmp_path / "out")) < STAGES
    finishes()


def test_ctrl_c_stops_a_dry_run_and_its_kernels(run, tmp_path):
    stall = (
        HOLD.partition("if Path")[0]
        + """
Path("../kernel.part").write_text(str(os.getpid()))
Path("../kernel.part").rename("../kernel")
while Path("../hold").exists():
    time.sleep(0.05)
"""
    )
    make_notebook(tmp_path / "mine.ipynb", stall)
    with held_mid_stage([*run, "--dry-run"], tmp_path) as (runner, kernel):
        runner.send_signal(signal.SIGINT)
        runner.communicate(timeout=120)
        assert runner.returncode == 130
        wait_until(lambda: is_gone(kernel), seconds=60)


def test_a_kernel_is_killed_mid_stage(run, tmp_path, finishes):
    with held_mid_stage(run, tmp_path) as (runner, kernel):
        kernel.kill()
        (tmp_path / "hold").unlink()
        assert "mine, seed 1 failed: its kernel died" in runner.communicate(timeout=240)[1]
        assert runner.returncode == 1
    finishes()


def test_two_runs_on_one_folder(run, tmp_path, finishes):
    with held_mid_stage(run, tmp_path) as (first, _):
        second = subprocess.Popen([*COMMAND, *run], stderr=subprocess.PIPE, text=True)
        assert any("Another run" in line for line in second.stderr)
        (tmp_path / "hold").unlink()
        for runner in (first, second):
            runner.communicate(timeout=240)
            assert runner.returncode == 0
    finishes()


def test_the_disk_fills(run, tmp_path, finishes):
    (out := tmp_path / "out").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o"]
    if subprocess.run([*mount, "size=4m", "tmpfs", out], capture_output=True).returncode:
        pytest.skip("making a small disk needs root")
    try:
        assert "No space left" in easyfirst(*run, expect=1).stderr
        assert 0 < len(trained(out)) < STAGES
        subprocess.run([*mount, "remount,size=200m", "tmpfs", out], check=True)
        finishes()
    finally:
        subprocess.run(["umount", "--lazy", out], check=True)


def test_files_in_the_store_are_cut_short(tmp_path, undisturbed, finishes):
    out = shutil.copytree(undisturbed, tmp_path / "out")
    ledger = next(out.glob("store/arms/*/curriculum*.0.json"))
    key = pd.read_json(ledger, typ="series")["keys"][1]
    for path in [*out.glob(f"store/*/{key}*"), ledger, out / "store" / "format.json"]:
        path.write_bytes(path.read_bytes()[:-5])
    finishes(repeated=1)


def test_one_failing_seed_does_not_stop_its_batch_and_is_named(tmp_path):
    body = """
def schedule(seed):
    assert seed != 1, "unlucky"
    return [Stage(train)]
study.train("mine", schedule)
"""
    table_file = make_study_file(
        tmp_path,
        data={"votes": None, "label": "label"},
        seeds=3,
        notebooks=[make_notebook(tmp_path / "risky.ipynb", body), "09_verdict"],
    )
    done = easyfirst("run", table_file, "--out", tmp_path / "out", "--workers", 2, expect=1)
    assert done.stderr.endswith("risky, seed 1 failed: AssertionError: unlucky\n")
    seeds = pd.read_csv(tmp_path / "out" / "results.csv").groupby("arm").seed.unique().map(list)
    assert seeds.to_dict() == {"mine": [0, 2], "vanilla": [0, 1, 2]}
    assert "risky, seed 1 failed; mine lacks seed 1" in done.stdout
    assert "Incomplete: risky, seed 1 failed" in (tmp_path / "out" / "report.html").read_text()


def test_a_model_that_cannot_be_built_stops_the_sweep_at_once(run):
    done = easyfirst(*run, "--set", "model.name=resnet81", "--set", "seeds=20", expect=1)
    assert "timm has no model 'resnet81'" in done.stderr and done.stderr.count("failed") <= 2
