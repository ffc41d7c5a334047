"""One reading of the data, on disk, so that every kernel of a sweep works from the same."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from easyfirst.data.cohort import Cohort, NoPixels
from easyfirst.data.embeddings import mapped
from easyfirst.data.images.decode import Preparation
from easyfirst.data.loading import load_cohorts
from easyfirst.errors import UserError
from easyfirst.files import digest, write
from easyfirst.settings import Data, Settings

FRAMES = ("table", "unlabelled", "counts", "votes")
INPUTS = ("pixels", "pixel_file", "features", "feature_file")
PLAIN = (
    "classes",
    "pixel_digest",
    "external_digest",
    "internal",
    "labelled",
    "unlabelled_digest",
    "left_out",
    "notes",
    "fold",
    "folds",
    "feature_names",
    "merged",
    "steps",
    "source_size",
    "private",
    "conflicts",
)


def _asked_for(settings: Settings) -> str:
    return digest(settings.data.model_dump(), settings.model.size, settings.private, settings.folds)


def _columns(frame: pd.DataFrame | None) -> list[Any] | None:
    if frame is None:
        return None
    return [(name, str(column.dtype), column.tolist()) for name, column in frame.items()]


def _frame(columns: list[Any] | None) -> pd.DataFrame | None:
    if columns is None:
        return None
    return pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, dtype, values in columns})


def _facts(cohort: Cohort) -> dict[str, Any]:
    return {
        "data": cohort.data.model_dump(mode="json"),
        "preparation": asdict(cohort.preparation),
        "files": [file and str(file) for file in (cohort.pixel_file, cohort.feature_file)],
        "stored": cohort.stored,
        **{name: getattr(cohort, name) for name in PLAIN},
        **{name: _columns(getattr(cohort, name)) for name in FRAMES},
    }


def _cohort(facts: dict[str, Any], settings: Settings) -> Cohort:
    how, (pixels, features) = Preparation(**facts["preparation"]), facts["files"]
    shape = (facts["stored"], how.channels, how.size, how.size)
    try:
        fields: dict[str, Any] = {
            "pixels": np.asarray(np.memmap(pixels, np.uint8, "r", shape=shape))
            if pixels
            else NoPixels(),
            "pixel_file": pixels and Path(pixels),
            "features": features and mapped(features, facts["stored"]),
            "feature_file": features and Path(features),
        }
    except (FileNotFoundError, ValueError):  # the cache was emptied, or is another node's
        again = load_cohorts(settings)[facts["fold"] - 1]
        if any(getattr(again, name) != facts[name] for name in PLAIN if name.endswith("_digest")):
            raise UserError("The images changed during the sweep. Run it again.") from None
        fields = {name: getattr(again, name) for name in INPUTS}
    fields |= {name: facts[name] for name in PLAIN}
    fields |= {name: _frame(facts[name]) for name in FRAMES}
    fields["unlabelled"].index += facts["labelled"]
    return Cohort(_data(facts["data"]), **fields, preparation=how)


def _data(keys: dict[str, Any]) -> Data:
    """Key by key: class folders fill keys in that a study file could not have together."""
    kinds = get_type_hints(Data, include_extras=True)
    typed = {name: TypeAdapter(kinds[name]).validate_python(keys[name]) for name in keys}
    return Data.model_construct(**typed)


def save_snapshot(path: Path, cohorts: list[Cohort], settings: Settings) -> None:
    write(path, json.dumps({"for": _asked_for(settings), "folds": list(map(_facts, cohorts))}))


def load_snapshot(path: Path, settings: Settings) -> list[Cohort]:
    """The sweep's cohorts, unless a notebook asks for other data than the sweep read."""
    snapshot = json.loads(path.read_bytes())
    if snapshot["for"] != _asked_for(settings):
        return load_cohorts(settings)
    return [_cohort(facts, settings) for facts in snapshot["folds"]]
