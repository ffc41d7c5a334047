"""Sets nbval and the order of tests up, and keeps them away from earlier stores and caches."""

import gc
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


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no worker is left alone with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)
    gc.freeze()  # or each full collection would scan all of torch again
