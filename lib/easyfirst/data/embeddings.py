"""Embeddings made elsewhere, found by name: a table, a file an image or a file a slide."""

import json
import pickle
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock

from easyfirst.data.images.pixels import row_hashes
from easyfirst.data.images.source import ImageSource
from easyfirst.data.tables.features import KINDS, ONLY_FEATURES, FeatureTable
from easyfirst.data.tables.formats import kind_of
from easyfirst.data.tables.names import Names, without_extension
from easyfirst.data.tables.sheet import matches
from easyfirst.errors import CONVERT, UserError, listing, uninterrupted
from easyfirst.files import cache_folder, digest, read_json, replacing, stamp, write

REVISION = 2  # raise it when a file would give other numbers
ONE_EACH, SLIDES = (".npy", ".pt"), (".h5", ".hdf5")
DUMPED_TILE = r"/\d+_x(\d+)_y(\d+)$"  # TRIDENT saves a tile as SLIDE/000000_x0_y0.png


class Features(NamedTuple):
    array: np.ndarray  # (images, features), float32, read-only
    hashes: list[str]
    file: Path | None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each format's library raises its own
        said = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(f"The embeddings in {path.name} cannot be read: {said}.") from None


def _vector(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        return np.load(path)
    with uninterrupted():
        import torch

    other = f"it is a torch file that holds something other than a tensor. {CONVERT}"
    try:
        found = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(other) from None
    if isinstance(found, list) and all(map(torch.is_tensor, found)):
        found = torch.stack(found)
    if not torch.is_tensor(found):
        raise ValueError(other)
    return found.detach().float().numpy()


def _tiles(path: Path, file: Any) -> list[str]:
    slide = path.with_suffix("").as_posix()
    if "features" not in file:
        if all(name.isdecimal() for name in file):
            raise ValueError(
                "its vectors are numbered and not named, as THUNDER saves them. Save them as a"
                " table whose first column names the image"
            )
        raise ValueError(f"it has no `features`, only {listing(list(file))}")
    if file["features"].ndim == 1:
        return [slide]
    if "coords" not in file or len(places := file["coords"][:]) != len(file["features"]):
        raise ValueError("it needs `coords`, with a row for each row of `features`")
    return [f"{slide}_{x}_{y}" for x, y in places.astype(int).tolist()]


def _slide_files(root: Path, paths: list[Path]) -> list[Path]:
    """TRIDENT keeps each slide's `coords` in one folder, and each encoder's features in another."""
    encoders = sorted({path.parent for path in paths if path.parent.name.startswith("features_")})
    if not encoders or not any(path.stem.endswith("_patches") for path in paths):
        return paths
    if len(encoders) > 1:
        folders = [each.relative_to(root).as_posix() for each in encoders]
        raise UserError(
            f"{root.name} holds several encoders' features. Name one folder in `data.features`:"
            f" {listing(folders)}."
        )
    return [path for path in paths if path.parent == encoders[0]]


class Embeddings(Names):
    """Like an `ImageSource`. Its `files` are the names of the vectors.

    For a table, `image` is the likely name of its column of names, and `columns` are the features.
    """

    def __init__(
        self,
        root: Path,
        image: str | None = None,
        columns: Sequence[str] | None = None,
        encoding: str = "utf-8-sig",
    ) -> None:
        self.root, self.table, self.columns = root, None, None
        if root.is_file() and (kind_of(root) in KINDS or root.suffix.lower() == ".gz"):
            with _reading(root):
                self.table = FeatureTable(root, image, encoding)
                self.columns = self.table.select(columns)
            self._held = {root: self.table.names}
        else:
            files = [root] if root.is_file() else [root / name for name in ImageSource(root).files]
            files = [path for path in files if path.suffix.lower() in (*ONE_EACH, *SLIDES)]
            files = files if root.is_file() else _slide_files(root, files)
            self._held = {path: self._names(path) for path in files}
        if not any(self._held.values()):
            raise UserError(
                f"{root} holds no embeddings. Give a CSV or Parquet table whose first column names"
                " the image, or a folder of NAME.npy, NAME.pt or SLIDE.h5 files."
            )
        super().__init__([name for names in self._held.values() for name in names])

    def _names(self, path: Path) -> list[str]:
        own = path.relative_to(self.root if self.root.is_dir() else self.root.parent)
        if path.suffix.lower() in ONE_EACH:
            return [own.with_suffix("").as_posix()]
        import h5py

        with _reading(path), h5py.File(path) as file:
            return _tiles(own, file)

    def _match(self, name: str) -> tuple[list[str], int, bool]:
        bare = without_extension(name.replace("\\", "/"))
        for spelling in dict.fromkeys([name, bare, re.sub(DUMPED_TILE, r"_\1_\2", bare)]):
            if (found := super()._match(spelling))[0]:
                break
        return found

    def _rows(self, path: Path, names: Collection[str]) -> Iterator[Any]:
        if self.table:
            yield from self.table.vectors(names, self.columns)
        elif path.suffix.lower() in ONE_EACH:
            yield _vector(path)
        else:
            import h5py

            with h5py.File(path) as file:
                is_wanted = [name in names for name in self._held[path]]
                yield from np.atleast_2d(file["features"][:])[is_wanted]

    def vectors(self, names: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """In the order in which they are stored."""
        for path, held in self._held.items():
            if wanted := [name for name in held if name in names]:
                with _reading(path):
                    for name, row in zip(wanted, self._rows(path, names), strict=True):
                        yield name, np.atleast_1d(np.asarray(row, np.float32).squeeze())

    def load(self, names: Sequence[str]) -> Features:
        """A row for each of a table's names, in a cached array that every worker maps."""
        key = digest(REVISION, list(map(stamp, self._held)), names, self.files[:9], self.columns)
        path = cache_folder() / f"features-{key}.f32"
        with FileLock(path.with_suffix(".lock")):
            hashes = read_json(path.with_suffix(".json"))
            if not hashes or not path.exists() or _hashes(path, len(names)) != hashes:
                rows = self._gather(names)
                with replacing(path) as file:
                    file.writelines(row.tobytes() for row in rows)
                write(path.with_suffix(".json"), json.dumps(hashes := _hashes(path, len(names))))
        return Features(mapped(path, len(names)), hashes, path)

    def _gather(self, names: Sequence[str]) -> list[np.ndarray]:
        owners = list(map(self.resolve(names, []).__getitem__, names))
        found = dict(self.vectors({each[0] for each in owners if len(each) == 1}))
        lengths = pd.Series([len(each) for each in found.values() if each.ndim == 1], dtype=int)
        usual, faults = lengths.mode().max(), defaultdict(list)
        for name, each in zip(names, owners, strict=True):
            if len(each) != 1:
                faults["have several" if each else "have none"].append(name)
            elif (vector := found[each[0]]).ndim > 1:
                faults["have a matrix, not one vector"].append(name)
            elif len(vector) != usual:
                faults[f"have another length than the usual {usual}"].append(name)
            elif not np.isfinite(vector).all():
                faults["have a value that is blank or not finite"].append(name)
        if faults:
            told = [f"{len(own):,} {fault} ({listing(own, 3)})" for fault, own in faults.items()]
            like = f" Its names are like '{self.files[0]}'." if "have none" in faults else ""
            raise UserError(
                f"Each image needs one embedding in {self.root.name}, and of {len(names):,},"
                f" {'; '.join(told)}.{like}"
            )
        return [found[each[0]] for each in owners]


def refuse_labels(columns: list[str] | None, used: Mapping[str, str], source: str) -> None:
    """`used` gives each column that the label table's keys read, and its key."""
    for name, key in used.items():
        if taken := matches(name, columns or []):
            raise UserError(
                f"{source}: '{taken[0]}' is a column of the labels, which `data.{key}` reads, so it"
                f" cannot be a feature. {ONLY_FEATURES}."
            )


def mapped(path: Path, rows: int) -> np.ndarray:
    return np.asarray(np.memmap(path, np.float32, "r")).reshape(rows, -1)


def _hashes(path: Path, rows: int) -> list[str]:
    return row_hashes(path, max(1, path.stat().st_size // rows))
