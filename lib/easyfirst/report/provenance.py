"""The record of what a study was run with: versions, hardware and each arm's definition."""

import platform
from importlib.metadata import version
from typing import Any

import psutil

from easyfirst import __version__
from easyfirst.study import Study

LIBRARIES = ("torch", "timm", "transformers", "numpy")


def _keys(study: Study, arms: list[str]) -> set[str]:
    views = ((arm, view) for arm in arms for view in study.results.by_fold(arm))
    return {key for arm, view in views for run in view.runs(arm).values() for key in run.keys}


def recorded(study: Study, arms: list[str], *names: str) -> dict[str, list[str]]:
    """Each value that these arms' stages recorded under these names."""
    facts = [study.store.facts(key) for key in _keys(study, arms)]
    found = {name: sorted({each[name] for each in facts if each.get(name)}) for name in names}
    return {name: values for name, values in found.items() if values}


def _definition(study: Study, arm: str) -> dict[str, Any]:
    run = study.results.first(arm)
    return {
        "seeds": list(study.results.runs(arm)),
        "images by stage": run.images,
        "steps by stage": run.steps,
        "cohort": run.cohort,
        "model": run.network,
        "pretrained weights": recorded(study, [arm], "weights").get("weights", []),
        "training": run.training,
    }


def provenance(study: Study) -> dict[str, Any]:
    results = study.results
    return {
        "easyfirst": __version__,
        "python": platform.python_version(),
        **{
            name: version(name)
            for name in ("numpy", "pandas", "scipy", "scikit-learn", "papermill")
        },
        "machine": f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores",
        "stages": len(_keys(study, results.arms)),
        "arms": {arm: _definition(study, arm) for arm in results.arms},
        "trained with": recorded(study, results.arms, "device", "encoded on", *LIBRARIES),
    }
