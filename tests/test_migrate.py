"""An earlier release's folder is migrated once, and nothing in it is lost."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load

from easyfirst import Stage, Study
from easyfirst.store.migrate import upgrade
from easyfirst.store.stages import FORMAT
from tiny import easyfirst, released, trained, zero_data

OWN_FILES = ["notes.txt", "tables/mine.csv", "figures/mine.pdf", "model/mine.txt"]
REPORT = """
import sys
from easyfirst import Stage, Study
study = Study(sys.argv[1] + "/study.yaml", sys.argv[1] + "/out")
print(study.results.test_auc("vanilla"), study.refusal)
"""


class Killed(BaseException):
    pass


@pytest.fixture(params=[1, 2, 3], ids="format {}".format)
def folder(request, tmp_path):
    folder = released(request.param, tmp_path / "release") / "pixels"
    for name in OWN_FILES:
        (folder / "out" / name).parent.mkdir(exist_ok=True)
        (folder / "out" / name).write_text("mine")
    return folder


def opened(folder):
    return Study(folder / "study.yaml", folder / "out")


def contents(folder):
    files = (path for path in (folder / "out").rglob("*") if path.is_file())
    return {
        path.relative_to(folder / "out").as_posix(): path.read_bytes()
        for path in files
        if path.suffix not in (".lock", ".part")
    }


def alike(name, one, other):
    if one == other or not name.endswith(".safetensors"):
        return one == other
    one, other = load(one), load(other)
    return one.keys() == other.keys() and all(np.array_equal(one[k], other[k]) for k in one)


def assert_same(one, other):
    assert one.keys() == other.keys()
    assert [name for name in one if not alike(name, one[name], other[name])] == []


def test_it_only_adds_and_does_so_once(folder):
    before = contents(folder)
    facts = opened(folder).store.facts(Path(next(n for n in before if "/stages/" in n)).stem)
    after = contents(folder)
    assert json.loads(after["store/format.json"]) == {"format": FORMAT}
    del before["store/format.json"]
    assert_same(before, {name: after[name] for name in before})
    assert facts["device"] == "CPU" and opened(folder).store.damaged() == []
    assert contents(folder) == after


def test_it_can_be_killed_at_any_step(folder, tmp_path, monkeypatch):
    whole = shutil.copytree(folder, tmp_path / "whole")
    expected = opened(whole).results.values()

    def mortal(move):
        def moving(path, place):
            if path.is_relative_to(copy) and next(steps) == last:
                raise Killed
            return move(path, place)

        return moving

    for kills, last in enumerate([0, 1, 2, 3, 5, 8, 13, 21, 34, 44, 47, 55, 89]):
        copy, steps = shutil.copytree(folder, tmp_path / str(last)), count()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", mortal(Path.replace))
            patch.setattr(Path, "rename", mortal(Path.rename))
            try:
                opened(copy)
            except Killed:
                pass
            else:
                assert kills > 4
                break
        study = opened(copy)
        assert_same(contents(copy), contents(whole))
    pd.testing.assert_frame_equal(study.results.values(), expected)


def test_several_at_once_give_what_one_gives(folder, tmp_path):
    opened(whole := shutil.copytree(folder, tmp_path / "whole"))
    with ThreadPoolExecutor(4) as pool:
        studies = list(pool.map(opened, [folder] * 4))
    assert all(study.results.arms == opened(whole).results.arms for study in studies)
    assert_same(contents(folder), contents(whole))


def test_a_read_only_folder_opens_in_a_copy(folder, tmp_path):
    expected = opened(shutil.copytree(folder, tmp_path / "whole")).results.test_auc("vanilla")
    before, out = contents(folder), folder / "out"
    for path in [out, *out.rglob("*")]:
        path.chmod(0o555)
    # Root may write anywhere, until it gives that right up.
    limits = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*limits, sys.executable, "-c", REPORT, folder]
    area, refusal = subprocess.check_output(command, text=True).split(maxsplit=1)
    assert float(area) == expected and "is read-only" in refusal
    assert contents(folder) == before


@pytest.mark.parametrize("kind", ["stages", "weights", "scores"])
def test_zeros_get_no_checksum(tmp_path, kind):
    folder = released(1, tmp_path) / "pixels"
    zero_data(path := sorted(folder.glob(f"out/store/{kind}/*"))[0])
    assert opened(folder).store.damaged() == [path]


def test_its_arms_are_found_though_it_was_first_opened_with_other_data(folder):
    table = (folder / "labels.csv").read_bytes()
    pd.read_csv(folder / "labels.csv")[4:].to_csv(folder / "labels.csv", index=False)
    assert opened(folder).results.arms == []
    (folder / "labels.csv").write_bytes(table)
    assert "vanilla" in opened(folder).results.arms


def test_it_opens_though_its_format_file_was_cut_short(folder):
    (folder / "out" / "store" / "format.json").write_text('{"for')
    assert "vanilla" in opened(folder).results.arms


def test_a_folder_that_was_shared_without_its_store_is_still_a_sweeps(folder):
    shutil.rmtree(folder / "out" / "store")
    before, study = contents(folder), opened(folder)
    study.train("vanilla", [Stage(study.cohort.train)])
    assert study.outputs == study.out / "by-hand"
    assert {name: contents(folder)[name] for name in before} == before


def test_a_folder_that_was_never_swept_keeps_its_old_outputs(tmp_path):
    folder = released(3, tmp_path) / "by-hand"
    before, study = contents(folder), opened(folder)
    study.train("mine", [Stage(study.cohort.train, size=9)])
    assert not (study.out / "verdict.csv").exists()
    for name in ("verdict.csv", "results.csv", "by-hand/seeds-0/verdict.txt"):
        assert next(study.out.glob(f"store/set-aside/*/{name}")).read_bytes() == before[name]


@pytest.mark.slow
def test_the_next_sweep_loses_no_file(tmp_path):
    folder = released(2, tmp_path) / "deep"
    out = upgrade(folder / "out")
    for name in OWN_FILES:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("mine")
    before, count = contents(folder), len(trained(out))
    easyfirst("run", folder / "study.yaml", "--out", out)
    after, (aside,) = contents(folder), out.glob("store/set-aside/*")
    assert len(trained(out)) > count and all(after[name] == b"mine" for name in OWN_FILES)
    for name in (name for name in before if not name.startswith("store") and name not in OWN_FILES):
        assert (aside / name).read_bytes() == before[name]
