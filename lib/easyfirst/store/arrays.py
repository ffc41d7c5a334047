"""Files of named arrays, with a checksum: a power cut can leave a whole header over zeros."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from easyfirst.files import write

Arrays = dict[str, np.ndarray]


def _checksum(arrays: Arrays) -> str:
    value = 0
    for name in sorted(arrays):
        value = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, value)
    return str(value)


def as_bytes(arrays: Arrays, facts: Mapping[str, str] | None = None) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return save(arrays, {**(facts or {}), "checksum": _checksum(arrays)})


def save_arrays(path: Path, arrays: Arrays, facts: Mapping[str, str] | None = None) -> None:
    write(path, as_bytes(arrays, facts))


def read_facts(path: Path) -> dict[str, str] | None:
    """The header alone, or None if the file is absent or cut short."""
    try:
        with safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except (FileNotFoundError, SafetensorError):
        return None


def load_arrays(path: Path, verify: bool = True) -> Arrays | None:
    """None if the file is absent or damaged."""
    try:
        with safe_open(path, "numpy") as file:
            names, checksum = file.keys(), (file.metadata() or {}).get("checksum")
            arrays = {name: file.get_tensor(name) for name in names}
    except (FileNotFoundError, SafetensorError):
        return None
    return arrays if not verify or checksum == _checksum(arrays) else None
