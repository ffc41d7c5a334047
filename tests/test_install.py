"""The wheel works away from the checkout, and the environment can be activated."""

import os
import shutil
import subprocess
import sys

import pytest

from tiny import ROOT, easyfirst, make_study_file


@pytest.mark.slow
def test_a_wheel_carries_the_notebooks_and_studies(tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, ROOT]
    subprocess.run(install, check=True, capture_output=True)
    work.mkdir()
    environment = os.environ | {"PYTHONPATH": str(site)}
    del environment["EASYFIRST_OUTPUTS"]
    there = {"cwd": work, "env": environment}
    where = "from easyfirst.files import BUNDLE; print(BUNDLE)"
    assert subprocess.check_output([sys.executable, "-c", where], text=True, **there).startswith(
        str(site)
    )

    easyfirst("run", make_study_file(work, notebooks=["01_data_stats"]), **there)
    assert (work / "outputs" / "study" / "report.html").exists()

    easyfirst("init", "mine", **there)
    copied = {path.relative_to(work / "mine") for path in work.glob("mine/*/*")}
    originals = [
        *ROOT.glob("notebooks/*.ipynb"),
        *ROOT.glob("params/*.yaml"),
        *ROOT.glob("docs/*.md"),
    ]
    assert copied == {path.relative_to(ROOT) for path in originals}
    (edited := work / "mine" / "params" / "quick.yaml").write_text("edited")
    assert (
        "Kept your" in easyfirst("init", "mine", **there).stdout and edited.read_text() == "edited"
    )


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_an_environment_without_an_activation_script_gets_one(tmp_path):
    """As conda leaves it: built, with a Python and no `activate`."""
    folder = tmp_path / "my checkout"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    (folder / ".venv" / "bin" / "activate").unlink()
    for name in ("Makefile", "environment.yml", "pyproject.toml"):
        shutil.copy2(ROOT / name, folder)
    (folder / ".venv" / ".ready").touch()
    script = "make -s env && source .venv/bin/activate && cd / && command -v python"
    found = subprocess.check_output(["bash", "-c", script], cwd=folder, text=True)
    assert found.strip() == str(folder / ".venv" / "bin" / "python")
