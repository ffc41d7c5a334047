"""A run uses the user's modules as they stood at its start, and sees every later edit."""

import shutil
from pathlib import Path

import pytest

from easyfirst import Study
from easyfirst.sweep.modules import modules_beside
from easyfirst.sweep.workspace import Workspace
from tiny import easyfirst, make_notebook, make_study_file


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_the_folders_that_are_named_are_listed(tmp_path, monkeypatch):
    own = {"beside.py": "from lab.deep import (\n a,\n er,\n)", "lab/deep/er/x.py": "import far.y"}
    own |= {"far/y.py": ""}
    put(tmp_path, own | {".venv/lab/z.py": "", "images/a/1.png": "", "outputs/study/z.py": ""})
    (tmp_path / "lab" / "lab").symlink_to(tmp_path / "lab")
    listed, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda own, pattern: listed.append(own) or glob(own, pattern))
    assert modules_beside(tmp_path / "mine.ipynb", "images = 1") == own
    assert {each.name for each in listed} == {tmp_path.name, "lab", "deep", "er", "far"}


SAYS = """
import sys
from lab.deep import losses
sys.path.append({elsewhere!r})
import far
open("../said.txt", "w").write(f"{{losses.q}} {{losses.beside}} {{far.q}}")
"""
LOSSES = "from pathlib import Path\nq = {}\nbeside = Path(__file__).with_name('q.txt').read_text()"


@pytest.fixture
def file(tmp_path):
    put(tmp_path / "mine", {"lab/deep/losses.py": LOSSES.format(1), "lab/deep/q.txt": "data"})
    put(tmp_path, {"else-where/far.py": "q = 1"})
    body = SAYS.format(elsewhere=str(tmp_path / "else-where"))
    notebook = make_notebook(tmp_path / "mine" / "mine.ipynb", body)
    return make_study_file(tmp_path, notebooks=[f"mine/{notebook}"], seeds=1)


@pytest.mark.slow
def test_an_edit_to_any_imported_module_runs_again(file, tmp_path, monkeypatch):
    monkeypatch.setattr("easyfirst.sweep.runner.preflight", lambda *_, **__: None)

    def run():
        said = easyfirst("run", file, "--out", tmp_path / "out").stderr
        return "Nothing has changed" in said or (tmp_path / "said.txt").read_text()

    assert run() == "1 data 1"
    put(tmp_path, {"mine/lab/deep/losses.py": LOSSES.format(2)})
    assert run() == "2 data 1"
    put(tmp_path, {"else-where/far.py": "q = 3"})
    assert [run(), run()] == ["2 data 3", True]


@pytest.mark.slow
def test_an_edit_after_the_start_does_not_reach_the_run(file, tmp_path):
    (tmp_path / "out").mkdir()
    (notebook,) = Workspace(Study(file, tmp_path / "out"), tmp_path / "work").prepare("batch")
    put(tmp_path, {"mine/lab/deep/losses.py": LOSSES.format(2)})
    notebook.run_batch([0], {})
    assert (tmp_path / "said.txt").read_text() == "1 data 1"

    put(tmp_path, {"else-where/far.py": "q = 3"})
    shutil.rmtree(tmp_path / "mine" / "lab")
    with pytest.raises(Exception, match=r"q\.txt"):  # the module is found, and its data is gone
        notebook.run_batch([0], {})
    put(tmp_path, {"mine/lab/deep/q.txt": "new"})
    notebook.run_batch([0], {})
    assert (tmp_path / "said.txt").read_text() == "1 new 1"
