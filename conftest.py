"""Sets nbval up, and keeps every test away from stores and caches left from before."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.nbval_current_env = True
    config.option.nbval_sanitize_with = str(Path(__file__).parent / "tests" / "nbval.cfg")
    if hasattr(config, "workerinput"):  # xdist's workers inherit the folders
        return
    scratch = Path(tempfile.mkdtemp(prefix="easyfirst-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    os.environ["EASYFIRST_OUTPUTS"] = str(scratch / "outputs")
    os.environ["EASYFIRST_CACHE"] = str(scratch / "cache")
    # A download's progress bar would count as output.
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_VERBOSITY="error")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
