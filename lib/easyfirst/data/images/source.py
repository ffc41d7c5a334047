"""Finds images by name in a folder, at any depth, or in a zip that is never unpacked."""

import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from easyfirst.data.images.decode import decode
from easyfirst.data.tables.names import Names
from easyfirst.errors import CONVERT, UserError
from easyfirst.files import stamp

CONTAINERS = {".npz": "a file of NumPy arrays", ".npy": "a NumPy array"}
CONTAINERS |= {".h5": "an HDF5 file", ".hdf5": "an HDF5 file", ".parquet": "a Parquet table"}
MAX_FILE_BYTES = 1_000_000_000
MAX_UNPACKED_BYTES = 500_000_000_000


def _check_length(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_FILE_BYTES // 10**6:,} MB a file")


def read_bytes(path: Path) -> bytes:
    _check_length(path.stat().st_size)
    return path.read_bytes()


class ImageSource(Names):
    def __init__(self, root: Path, or_one_file: bool = False) -> None:
        self.root = root
        self._zip: zipfile.ZipFile | None = None
        if root.is_dir():
            names = [
                (Path(folder) / name).relative_to(root).as_posix()
                for folder, _, found in os.walk(root, followlinks=True)
                for name in found
            ]
        elif root.suffix.lower() in CONTAINERS:
            kind = CONTAINERS[root.suffix.lower()]
            raise UserError(f"{root.name} is {kind}. Images are read as files. {CONVERT}.")
        elif zipfile.is_zipfile(root):
            self._zip = zipfile.ZipFile(root)
            if sum(member.file_size for member in self._zip.infolist()) > MAX_UNPACKED_BYTES:
                limit = MAX_UNPACKED_BYTES // 10**9
                raise UserError(f"{root.name} unpacks past the limit of {limit} GB.")
            names = [member.filename for member in self._zip.infolist() if not member.is_dir()]
        elif or_one_file and root.is_file():
            self.root, names = root.parent, [root.name]
        else:
            raise UserError(f"{root} is neither a folder nor a whole zip file.")
        super().__init__(sorted(n for n in names if not re.search(r"(^|/)(\.|__MACOSX/)", n)))

    def read(self, file: str) -> bytes:
        if not self._zip:
            return read_bytes(self.root / file)
        _check_length(self._zip.getinfo(file).file_size)
        return self._zip.read(file)

    def pixels(self, file: str, own_windows: str, as_shown: bool) -> np.ndarray:
        return decode(self.read(file), own_windows, as_shown)

    def stamps(self, files: list[str]) -> Any:
        """Changes whenever one of these files does."""
        if self._zip:
            return stamp(self.root), files
        return [stamp(path) if (path := self.root / file).exists() else file for file in files]
