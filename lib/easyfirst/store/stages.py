"""Stages, weights and scores on disk, each under the hash of all that decided it."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from easyfirst.errors import UserError
from easyfirst.files import read_json, write
from easyfirst.store.arrays import Arrays, load_arrays, read_facts, save_arrays

FORMAT = 4
STALE_AFTER = 600  # seconds; a younger partial file may still have its writer
KINDS = ("stages", "weights", "scores")


class Record(NamedTuple):
    """What a stage leaves: for each epoch, class probabilities and the mean training loss."""

    validation: np.ndarray  # (epochs, images, classes)
    test: np.ndarray
    loss: np.ndarray


class Store:
    def __init__(self, out: Path) -> None:
        self.folder = out / "store"
        self.log = self.folder / "trained.log"  # a line for each stage, as it is trained
        self._format = self.folder / "format.json"
        if (self.format or 0) > FORMAT:
            raise UserError(
                f"{out} is in format {self.format}, and this easyfirst reads up to {FORMAT}."
                " Upgrade easyfirst."
            )

    @property
    def format(self) -> int | None:
        return (read_json(self._format) or {}).get("format")

    def take_on_format(self, number: int = FORMAT) -> None:
        write(self._format, json.dumps({"format": number}))

    def lock(self, name: str) -> FileLock:
        """Every writer takes a lock, so this is where a new folder gets its format."""
        if self.format is None:
            self.take_on_format()
        return FileLock(self.folder / "locks" / f"{name}.lock")

    def trained(self) -> list[str]:
        return self.log.read_text("utf-8", "replace").splitlines() if self.log.exists() else []

    def predictions(self, key: str) -> Path:
        return self.folder / "stages" / f"{key}.safetensors"

    def has(self, key: str) -> bool:
        return self.read(key) is not None

    def read(self, key: str) -> Record | None:
        arrays = load_arrays(self.predictions(key))
        return Record(**arrays) if arrays else None

    def facts(self, key: str) -> dict[str, str]:
        """The device and versions that trained a stage, and its model's timm arguments."""
        return read_facts(self.predictions(key)) or {}

    def weights(self, key: str, epoch: int, stand_in: bool = False) -> Path:
        """A stand-in is from training the stage again, on a device that gave other numbers."""
        kind = "stand-in" if stand_in else "epoch"
        return self.folder / "weights" / f"{key}.{kind}-{epoch}.safetensors"

    def find_weights(self, key: str, epochs: Iterable[int], verify: bool) -> list[Path] | None:
        """These epochs' files, all from one training. `verify` reads them, not just a header."""
        is_there, epochs = load_arrays if verify else read_facts, list(epochs)
        for stand_in in (False, True):
            paths = [self.weights(key, epoch, stand_in) for epoch in epochs]
            if all(is_there(path) is not None for path in paths):
                return paths
        return None

    def save_weights(self, key: str, weights: Mapping[int, Arrays], stand_in: bool) -> None:
        if stand_in:
            for path in (self.folder / "weights").glob(f"{key}.stand-in-*"):
                path.unlink()
        for epoch, arrays in weights.items():
            save_arrays(self.weights(key, epoch, stand_in), arrays)

    def save(
        self, key: str, record: Record, weights: Mapping[int, Arrays], facts: dict[str, str]
    ) -> None:
        # Any that are there belong to predictions that are lost. By name, as the folder is large.
        for epoch, stand_in in product(range(1, len(record.loss) + 1), (False, True)):
            self.weights(key, epoch, stand_in).unlink(missing_ok=True)
        self.save_weights(key, weights, stand_in=False)
        # Written last: this file is what says that the stage finished.
        save_arrays(self.predictions(key), record._asdict(), facts)

    def _scores(self, key: str) -> Path:
        return self.folder / "scores" / f"{key}.safetensors"

    def recall(self, key: str) -> np.ndarray | None:
        return (load_arrays(self._scores(key)) or {}).get("scores")

    def note(self, key: str, array: np.ndarray) -> None:
        save_arrays(self._scores(key), {"scores": array})

    def remember(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        path = self._scores(key)
        if (found := load_arrays(path)) is None:
            with self.lock(key):
                if (found := load_arrays(path)) is None:
                    save_arrays(path, found := {"scores": np.ascontiguousarray(compute())})
        return found["scores"]

    def files(self) -> list[Path]:
        return [path for kind in KINDS for path in self.folder.glob(f"{kind}/*.safetensors")]

    def damaged(self) -> list[Path]:
        return [path for path in self.files() if load_arrays(path) is None]

    def sweep_partial_files(self) -> None:
        for path in self.folder.glob("*/*.part"):
            if time.time() - path.stat().st_mtime > STALE_AFTER:
                path.unlink(missing_ok=True)
