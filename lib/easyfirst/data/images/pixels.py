"""Decodes a study's images once, into a cached array that every worker maps."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from filelock import FileLock

from easyfirst.data.images.decode import Preparation, fit
from easyfirst.data.images.limits import WITH_CT, NotAnImageError
from easyfirst.data.images.source import ImageSource
from easyfirst.files import cache_folder, digest, read_json, replacing, write
from easyfirst.settings import Data

REVISION = 4  # raise it when a file would decode to other pixels
FEW_GREY_LEVELS = 40
THREADS = 2  # each holds one whole decoded image, which bounds the memory

T = TypeVar("T")
Range = tuple[float, float] | None


@dataclass
class Pixels:
    array: np.ndarray  # (N, C, H, W), uint8, read-only
    hashes: list[str]
    ranges: list[Range]  # each deep image's lowest and highest value
    preparation: Preparation
    file: Path
    shapes: list[list[int]]  # each file's own height, width and channels


def faint(pixels: Pixels) -> int:
    """How many images the shared window leaves with few grey levels."""
    if not pixels.preparation.window:
        return 0
    low, high = pixels.preparation.window
    ranges = np.array(list(filter(None, pixels.ranges))).reshape(-1, 2)
    levels = np.diff(ranges.clip(low, high))[:, 0] * 255 / (high - low)
    return int(((levels < FEW_GREY_LEVELS) & (ranges[:, 1] > ranges[:, 0])).sum())


def square_hash(square: bytes) -> str:
    return hashlib.sha256(square).hexdigest()[:24]


def row_hashes(path: Path, size: int) -> list[str]:
    """Of a cached array now. A power cut can leave the right length, filled with zeros."""
    with path.open("rb") as file:
        return [square_hash(row) for row in iter(lambda: file.read(size), b"")]


def pixel_digests(
    hashes: list[str], shape: tuple[int, ...], internal: int, labelled: int, data: Data
) -> dict[str, Any]:
    """A cohort's hashes: of the internal images, the external ones, and those with no label.

    Under a truth, any of the last may be an external one that is tested.
    """
    external = hashes[internal : None if data.truth and data.external else labelled]
    return {
        "pixel_digest": digest(hashes[:internal], (internal, *shape[1:])),
        "external_digest": digest(external, shape[1:]) if external else "",
        "unlabelled_digest": digest(hashes[labelled:], shape[1:]) if hashes[labelled:] else "",
    }


def each_image(
    source: ImageSource,
    files: Sequence[str],
    use: Callable[[np.ndarray], T],
    own_windows: str = "none",
    as_shown: bool = True,
) -> Iterator[T | Exception]:
    """`use` applied to each file's pixels in turn, or the reason that it could not be."""

    def attempt(file: str) -> T | Exception:
        try:
            return use(source.pixels(file, own_windows, as_shown))
        except NotAnImageError as error:
            return NotAnImageError(error.is_dicom)
        except Exception as error:  # decoders raise many types, and all mean "not this file"
            return ValueError(str(error))  # without its traceback, which holds the pixels

    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(files), 64):
            yield from pool.map(attempt, files[start : start + 64])


def prepare(
    source: ImageSource,
    files: list[str],
    data: Data,
    size: int,
    internal: int | None = None,
    like: Preparation | None = None,
    as_shown: bool = True,
) -> Pixels | dict[str, str]:
    """The files' pixels or, if any is unreadable, the reason for each that is.

    Only the first `internal` files have a say in the channels and the window, unless those are
    given in `like`.
    """
    by_default = WITH_CT if as_shown and not data.features else "radiographs"
    own = "all" if data.window == "file" else "none" if data.window else by_default
    shared = data.window if isinstance(data.window, tuple) else None
    given = like and asdict(like)
    asked = (size, data.crop, shared, own, as_shown, internal, given)
    key = digest(REVISION, source.stamps(files), *asked)
    path = cache_folder() / f"pixels-{key}.u8"
    with FileLock(path.with_suffix(".lock")):
        if cached := _open(path):
            return cached
        surveys: list[Any] = list(each_image(source, files, _survey, own, as_shown))
        pairs = list(zip(files, surveys, strict=True))
        if broken := {file: str(found) for file, found in pairs if isinstance(found, Exception)}:
            return broken
        shapes, ranges = map(list, zip(*surveys, strict=True))
        window = shared or widest(ranges[:internal], as_shown)
        if not window and any(ranges):
            reason = "it is DICOM or 16-bit, and the other sites' are 8-bit. Set `data.window`"
            return {file: reason for file, (_, found) in pairs if found}
        how = like or Preparation(
            size,
            data.crop,
            max(shape[2] for shape in shapes[:internal]),
            window,
            None,
            own,
            as_shown,
        )
        hashes = []
        with replacing(path) as output:
            for square in each_image(
                source, files, lambda pixels: fit(pixels, how).tobytes(), own, as_shown
            ):
                if isinstance(square, Exception):
                    raise square
                output.write(square)
                hashes.append(square_hash(square))
        facts = {"hashes": hashes, "ranges": ranges, "shapes": shapes, **asdict(how)}
        write(path.with_suffix(".json"), json.dumps(facts))
        return _mapped(path, hashes, ranges, shapes, how)


def _survey(pixels: np.ndarray) -> tuple[list[int], Range]:
    deep = pixels.dtype != np.uint8
    return list(pixels.shape), (
        float(np.nanmin(pixels)),
        float(np.nanmax(pixels)),
    ) if deep else None


def widest(ranges: Sequence[Range], as_shown: bool) -> Range:
    """The window that holds every deep image's values."""
    if not (deep := [found for found in ranges if found]):
        return None
    low, high = min(low for low, _ in deep), max(high for _, high in deep)
    if as_shown and len(deep) < len(ranges) and low >= 0 and 1 < high <= 255:
        return 0, 255  # 8-bit DICOM must match the 8-bit images beside it
    return low, high if high > low else low + 1


def _open(path: Path) -> Pixels | None:
    if not (facts := read_json(path.with_suffix(".json"))) or not path.exists():
        return None
    hashes, ranges, shapes = (facts.pop(name) for name in ("hashes", "ranges", "shapes"))
    how = Preparation(**facts | {"window": facts["window"] and tuple(facts["window"])})
    is_intact = row_hashes(path, how.channels * how.size**2) == hashes
    return _mapped(path, hashes, ranges, shapes, how) if is_intact else None


def _mapped(
    path: Path, hashes: list[str], ranges: list[Range], shapes: list[list[int]], how: Preparation
) -> Pixels:
    how = replace(how, has_8_bit=not all(ranges))
    shape = (len(hashes), how.channels, how.size, how.size)
    array = np.asarray(np.memmap(path, np.uint8, "r", shape=shape))
    return Pixels(array, hashes, ranges, how, path, shapes)


def size_ranges(shapes: Sequence[Sequence[int]]) -> list[list[int]]:
    """The least and greatest height, then the same of the width."""
    return [[min(sides), max(sides)] for sides in list(zip(*shapes, strict=True))[:2]]


def fitted_to(pixels: Pixels, split: pd.Series, keep_window: bool) -> Preparation:
    """The channels and the window that the training and validation rows alone call for."""
    rows = split.index[split.isin(["train", "validation"])].tolist()
    how = replace(pixels.preparation, channels=max(pixels.shapes[row][2] for row in rows))
    window = widest([pixels.ranges[row] for row in rows], how.as_shown)
    return how if keep_window or not window else replace(how, window=window)
