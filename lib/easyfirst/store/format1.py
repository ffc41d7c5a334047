"""All that handles a folder of format 1, which had no checksums, origin or cohort records."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.data.loading import load_cohorts
from easyfirst.errors import UserError
from easyfirst.files import as_text
from easyfirst.settings import Settings
from easyfirst.store.keys import arms_key, earlier_arms_key

KEPT = (
    "This folder's split is kept, though rare subtypes leave its classes uneven between training"
    " and test. A new folder gets an even one."
)


def looks_whole(kind: str, arrays: dict[str, np.ndarray]) -> bool:
    """For a stored file with no checksum, which a power cut may have left full of zeros."""
    if kind == "weights":
        return all(each.any() for each in arrays.values() if each.ndim > 1)
    if kind == "scores":
        return bool(arrays["scores"].any()) and bytes(4096) not in arrays["scores"].tobytes()
    sums = (arrays[split].sum(axis=-1) for split in ("validation", "test"))
    return all(np.allclose(each, 1, atol=1e-3) for each in sums) and arrays["loss"].any().item()


def completed(
    runs: dict[Path, dict[str, Any]], settings: Settings, cohort_of_task: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Its runs name only a task, and have the study's training settings.

    It could hold two definitions of an arm. Where that shows, the later one stands.
    """

    def outline(run: dict[str, Any]) -> list[Any]:
        return [len(run["keys"]), run["task"], run["network"]]

    in_turn = [runs[path] for path in sorted(runs, key=lambda path: path.stat().st_mtime)]
    latest, training = {run["arm"]: outline(run) for run in in_turn}, settings.training.model_dump()
    return [
        run | {"cohort": cohort_of_task.get(run["task"], "unknown"), "training": training}
        for run in in_turn
        if outline(run) == latest[run["arm"]]
    ]


def settings_as_meant(settings: Settings) -> Settings:
    """Its settings.yaml spells out a default that is no longer one."""
    if settings.vog.parts != 4:
        return settings
    return settings.model_copy(update={"vog": settings.vog.model_copy(update={"parts": None})})


def cohorts_for(settings: Settings, out: Path, as_stored: bool = False) -> list[Cohort]:
    """A folder keeps the split that it was trained on, where a new study would get a better one."""
    cohorts = load_cohorts(settings, as_stored=as_stored)
    if not cohorts[0].is_evened:
        return cohorts
    with suppress(UserError):
        (skewed,), file = load_cohorts(settings, False, as_stored), out / "split.csv"
        if file.exists():
            held = pd.read_csv(file, dtype=str, keep_default_na=False)
            pairs = zip(map(as_text, skewed.table.image), skewed.table.split, strict=True)
            is_held = set(pairs) == set(
                zip(held.get("image", []), held.get("split", []), strict=False)
            )
        else:  # work by hand writes no split.csv
            now = settings.for_images(skewed.augment)
            keys = (
                arms_key([skewed], now),
                earlier_arms_key([skewed], settings.for_images("histology")),
            )
            is_held = any((out / "store" / "arms" / key).exists() for key in keys)
        if is_held:
            skewed.notes.append(KEPT)
            return [skewed]
    return cohorts
