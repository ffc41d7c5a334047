"""Embeddings made elsewhere, found by name: a table, a file an image or a file a slide."""

import csv
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock

from easyfirst.data.images.pixels import row_hashes
from easyfirst.data.images.source import ImageSource
from easyfirst.data.tables.names import Names, without_extension
from easyfirst.errors import UserError, some, uninterrupted
from easyfirst.files import cache_folder, digest, read_json, replacing, stamp, write

REVISION = 1  # raise it when a file would give other numbers
TABLES, ONE_EACH, SLIDES = (".csv", ".tsv", ".gz", ".parquet"), (".npy", ".pt"), (".h5", ".hdf5")
ROWS_AT_ONCE = 2048


class Features(NamedTuple):
    array: np.ndarray  # (images, features), float32, read-only
    hashes: list[str]
    file: Path


def _table_parts(path: Path, names_only: bool = False) -> Iterator[pd.DataFrame]:
    """Indexed by the first column, as text."""
    if path.suffix.lower() == ".parquet":
        from pyarrow.parquet import ParquetFile

        file = ParquetFile(path)
        saved = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        indexes = [name for name in saved if isinstance(name, str)]
        texts = [each.name for each in file.schema_arrow if "string" in str(each.type)]
        columns = [name for name in file.schema_arrow.names if name not in indexes]
        first = next((name for name in indexes if name in texts), columns[0])
        columns = [first] if names_only else list(dict.fromkeys([first, *columns]))
        for batch in file.iter_batches(ROWS_AT_ONCE, columns=columns):
            part = batch.to_pandas(ignore_metadata=True).astype({first: str})
            yield part.set_index(first)
        return
    top = pd.read_csv(path, sep="\0", header=None, nrows=2, dtype=str, quoting=csv.QUOTE_NONE)[0]
    mark = csv.Sniffer().sniff(top.iloc[0], ",;\t").delimiter
    options: dict[str, Any] = {"usecols": [0]} if names_only else {}
    decimal = "," if mark == ";" and "," in top.iloc[-1] else "."
    with pd.read_csv(
        path, sep=mark, decimal=decimal, converters={0: str}, chunksize=ROWS_AT_ONCE, **options
    ) as parts:
        yield from (part.set_index(part.columns[0]) for part in parts)


def _vector(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        return np.load(path)
    with uninterrupted():
        import torch

    found = torch.load(path, "cpu", weights_only=True)
    return (torch.stack(found) if isinstance(found, list) else found).detach().float().numpy()


def _tiles(path: Path, file: Any) -> list[str]:
    slide = path.with_suffix("").as_posix()
    if file["features"].ndim == 1:
        return [slide]
    if len(places := file["coords"][:]) != len(file["features"]):
        raise ValueError("its `features` and `coords` differ in length")
    return [f"{slide}_{x}_{y}" for x, y in places.astype(int).tolist()]


class Embeddings(Names):
    """Like an `ImageSource`. Its `files` are the names of the vectors."""

    def __init__(self, root: Path, label_columns: Collection[str] = ()) -> None:
        self.root, self._labels = root, {name.casefold() for name in label_columns}
        files = [root] if root.is_file() else [root / name for name in ImageSource(root).files]
        kinds = (*TABLES, *ONE_EACH, *SLIDES) if root.is_file() else (*ONE_EACH, *SLIDES)
        self._held = {path: self._names(path) for path in files if path.suffix.lower() in kinds}
        if not any(self._held.values()):
            raise UserError(
                f"{root} holds no embeddings. Give a CSV or Parquet table whose first column names"
                " the image, or a folder of NAME.npy, NAME.pt or SLIDE.h5 files."
            )
        super().__init__([name for names in self._held.values() for name in names])

    def _names(self, path: Path) -> list[str]:
        own = path.relative_to(self.root if self.root.is_dir() else self.root.parent)
        try:
            if path.suffix.lower() in TABLES:
                return [name.strip() for part in _table_parts(path, True) for name in part.index]
            if path.suffix.lower() in ONE_EACH:
                return [own.with_suffix("").as_posix()]
            import h5py

            with h5py.File(path) as file:
                return _tiles(own, file)
        except (OSError, ValueError, KeyError, csv.Error) as error:
            raise UserError(f"The embeddings in {own} cannot be read: {error}") from None

    def _match(self, name: str) -> tuple[list[str], int, bool]:
        found = super()._match(name)
        return found if found[0] else super()._match(without_extension(name))

    def _rows(self, path: Path, places: list[int]) -> Iterator[Any]:
        if path.suffix.lower() in ONE_EACH:
            yield _vector(path)
        elif path.suffix.lower() in SLIDES:
            import h5py

            with h5py.File(path) as file:
                yield from np.atleast_2d(file["features"][:])[places]
        else:
            start, wanted = 0, set(places)
            for part in _table_parts(path):
                if taken := [name for name in part if name.casefold() in self._labels]:
                    raise ValueError(f"'{taken[0]}' is a column of the labels. Keep only features")
                rows = part.iloc[:, 0] if part.shape[1] == 1 else part.to_numpy(np.float32)
                yield from (row for at, row in enumerate(rows, start) if at in wanted)
                start += len(part)

    def vectors(self, names: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """In the order in which they are stored."""
        for path, held in self._held.items():
            if places := [at for at, name in enumerate(held) if name in names]:
                try:
                    for at, row in zip(places, self._rows(path, places), strict=True):
                        yield held[at], np.atleast_1d(np.asarray(row, np.float32).squeeze())
                except Exception as error:  # each format's library raises its own
                    said = " ".join(str(error).split())[:200]
                    raise UserError(
                        f"The embeddings in {path.name} cannot be read: {said}"
                    ) from None

    def load(self, names: Sequence[str]) -> Features:
        """A row for each of a table's names, in a cached array that every worker maps."""
        key = digest(REVISION, list(map(stamp, self._held)), names, sorted(self._labels))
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
        matches = list(map(self.resolve(names, []).__getitem__, names))
        found = dict(self.vectors({each[0] for each in matches if len(each) == 1}))
        lengths = pd.Series([len(each) for each in found.values() if each.ndim == 1], dtype=int)
        usual, faults = lengths.mode().max(), defaultdict(list)
        for name, each in zip(names, matches, strict=True):
            if len(each) != 1:
                faults["have several" if each else "have none"].append(name)
            elif (vector := found[each[0]]).ndim > 1:
                faults["have a matrix, not one vector"].append(name)
            elif len(vector) != usual:
                faults[f"have another length than the usual {usual}"].append(name)
            elif not np.isfinite(vector).all():
                faults["have a value that is blank or not finite"].append(name)
        if faults:
            told = [f"{len(own):,} {fault} ({some(own, 3)})" for fault, own in faults.items()]
            like = f" Its names are like '{self.files[0]}'." * ("have none" in faults)
            raise UserError(
                f"Each image needs one embedding in {self.root.name}, and of {len(names):,},"
                f" {'; '.join(told)}.{like}"
            )
        return [found[each[0]] for each in matches]


def mapped(path: Path, rows: int) -> np.ndarray:
    return np.asarray(np.memmap(path, np.float32, "r")).reshape(rows, -1)


def _hashes(path: Path, rows: int) -> list[str]:
    return row_hashes(path, max(1, path.stat().st_size // rows))
