"""Images and features that are already in memory, an item for each row of a frame."""

import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from easyfirst.data.embeddings import Features
from easyfirst.data.images.decode import decode, from_pillow, windowed, with_own_range
from easyfirst.data.images.limits import check_size
from easyfirst.data.images.pixels import square_hash
from easyfirst.data.images.source import ImageSource, read_bytes
from easyfirst.data.tables.names import Names, without_extension
from easyfirst.data.tables.sheet import matches
from easyfirst.errors import UserError, counted, listing
from easyfirst.files import digest, stamp

SHAPES = "(height, width), (height, width, 3) or (channels, height, width), with 1 or 3 channels"


class Items(Names):
    """Each name stands for the item in its own row, so nothing is matched."""

    def __init__(self, key: str, items: Any) -> None:
        Names.__init__(self, [])
        self._key, self._items, self._row = key, items, dict[str, int]()

    def resolve(self, names: Iterable[str], notes: list[str]) -> dict[str, list[str]]:
        return {name: [name.lstrip("/")] for name in names}

    def find(self, rows: pd.DataFrame) -> None:
        """`rows` has each row's `image`, `file` and position. An image's rows share one item."""
        first = rows.groupby("file").row.transform("first")
        again = rows.assign(first=first)[rows.row != first]
        for name, one, other in zip(again.image, again["first"], again.row, strict=True):
            if not np.array_equal(self._items[one], self._items[other]):
                raise UserError(
                    f"Rows {one} and {other} of the frame are both the image '{name}', and their"
                    f" `{self._key}` differ. Give each image a name of its own."
                )
        for names in (rows.image, rows.file):
            self._row |= zip(names, first, strict=True)


def _refuse_length(key: str, count: int | str, rows: int) -> None:
    if count != rows:
        raise UserError(
            f"The frame has {counted(rows, 'row')}, and `{key}` has {count} items. Give one for"
            " each row, in the frame's order."
        )


def _plain(array: Any) -> Any:
    """A torch tensor as NumPy, without importing torch."""
    return array.detach().cpu().numpy() if hasattr(array, "detach") else array


def _each_item(images: Any, rows: int) -> Iterable[Any]:
    """A Dataset is read once."""
    if isinstance(images, pd.DataFrame | Mapping) or not (
        isinstance(images, Iterable) or hasattr(images, "__getitem__")
    ):
        raise UserError(
            "`images` takes an array, a list of paths or PIL images, a Dataset, a folder or a zip,"
            f" and got a {type(images).__name__}."
        )
    if isinstance(images, Sized):
        _refuse_length("images", len(images), rows)
    if isinstance(images, Sized) and not isinstance(images, Iterable):
        return (images[at] for at in range(rows))  # type: ignore[index]
    items = list(islice(images, rows + 1))
    _refuse_length("images", len(items) if len(items) <= rows else f"over {rows}", rows)
    return items


def _as_image(item: Any, has_window: bool) -> np.ndarray | Path:
    """A path, or pixels (height, width, channels). An array is viewed, and not copied."""
    # A Dataset gives its label too.
    item = item[0] if isinstance(item, tuple) else item
    item = item.get("image", item) if isinstance(item, Mapping) else item
    if isinstance(item, str | os.PathLike):
        return Path(item).expanduser().absolute()
    pixels = from_pillow(item.copy()) if isinstance(item, Image.Image) else _plain(item)
    if not isinstance(pixels, np.ndarray) or pixels.dtype.kind not in "buif":
        raise ValueError(f"it is a {type(item).__name__}, and not a path or an image")
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3) and len(pixels) in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.shape[2:] not in [(), (1,), (3,)] or pixels.ndim < 2 or not pixels.size:
        raise ValueError(f"its shape is {pixels.shape}, and an image's is {SHAPES}")
    check_size(*pixels.shape[:2])
    if pixels.dtype != np.uint8:
        if count := int((~np.isfinite(pixels)).sum()):
            raise ValueError(f"{count:,} of its {pixels.size:,} values are NaN or infinite")
        if not has_window:
            raise ValueError(
                f"it is {pixels.dtype}, from {pixels.min():g} to {pixels.max():g}, and an image is"
                " uint8, from 0 to 255. Convert the images, or give the values that stand for black"
                " and white, as `window=[LOW, HIGH]`"
            )
    return np.atleast_3d(pixels)


def _stem(path: Any) -> str:
    return without_extension(Path(path).name)


def _refuse_a_blinding_window(items: list[Any], window: Any) -> None:
    deep = [each for each in items[:50] if isinstance(each, np.ndarray) and each.dtype != np.uint8]
    limits = np.ravel(window)
    if not deep or len(limits) != 2 or limits.dtype.kind not in "iuf" or limits[0] >= limits[1]:
        return
    levels = [
        (len(np.unique(each)), len(np.unique(windowed(each.astype(float), *limits))))
        for each in deep
    ]
    if all(shown <= 3 and held > 3 * shown for held, shown in levels):
        low, high = min(map(np.min, deep)), max(map(np.max, deep))
        raise UserError(
            f"`window` is {limits[0]:g} to {limits[1]:g}, and the first images run from {low:g} to"
            f" {high:g}, so they would be almost blank. Give a window in the images' own units."
        )


class ImageItems(Items, ImageSource):
    def __init__(self, images: Any, rows: int, window: Any) -> None:
        items = []
        for at, item in enumerate(_each_item(_plain(images), rows)):
            try:
                items.append(_as_image(item, bool(window)))
            except (ValueError, OSError) as error:
                raise UserError(f"`images`, item {at}: {error}.") from None
        Items.__init__(self, "images", items)
        _refuse_a_blinding_window(items, window)
        if all(
            isinstance(each, np.ndarray) and each.dtype == np.uint8 and each.max() <= 1
            for each in items
        ):
            raise UserError(
                "`images` run from 0 to 1, and an image runs from 0 to 255. Multiply them by 255"
                " before converting them to uint8."
            )

        # Torchvision's ImageFolder has an order of its own, and tells it.
        listed = [each[0] for each in getattr(images, "samples", []) if isinstance(each, tuple)]
        self._paths = listed if len(listed) == rows else items

    def find(self, rows: pd.DataFrame) -> None:
        super().find(rows)
        if not all(isinstance(each, str | Path) for each in self._paths):
            return
        given = pd.Series([_stem(self._paths[at]) for at in rows.row], rows.index)
        named = rows.image.map(_stem)
        if len(astray := rows[(named != given) & named.isin(set(given))]):
            name, at = astray.image.iloc[0], astray.row.iloc[0]
            raise UserError(
                f"Row {at} of the frame is the image '{name}', and item {at} of `images` is"
                f" '{Path(self._paths[at]).name}'. Put `images` in the frame's order, or give their"
                " folder."
            )

    @property
    def side(self) -> int | None:
        """The longer one, if all are in memory and of one size."""
        shapes = {getattr(each, "shape", (0,))[:2] for each in self._items}
        return (max(shapes.pop()) or None) if len(shapes) == 1 else None

    @property
    def paths(self) -> list[str] | None:
        """From the folder that holds them all, if every item is a path."""
        if not all(isinstance(each, Path) for each in self._items):
            return None
        home = os.path.commonpath({each.parent for each in self._items})
        return [each.relative_to(home).as_posix() for each in self._items]

    def pixels(self, file: str, own_windows: str, as_shown: bool) -> np.ndarray:
        if isinstance(item := self._items[self._row[file]], Path):
            return decode(read_bytes(item), own_windows, as_shown)
        return with_own_range(item if item.dtype == np.uint8 else item.astype("f4"), own_windows)

    def stamps(self, files: list[str]) -> Any:
        items = (self._items[self._row[file]] for file in files)
        return [
            stamp(each) if isinstance(each, Path) and each.exists() else digest(each)
            for each in items
        ]


class FeatureItems(Items):
    def __init__(self, features: Any, rows: int, wanted: Sequence[str] | None) -> None:
        self.columns: list[str] | None = None
        if isinstance(features, pd.DataFrame):
            features = _chosen_columns(features.rename(columns=str), wanted)
            self.columns, features = list(features), features.to_numpy(na_value=np.nan)
        try:
            with np.errstate(over="ignore"):  # what overflows is refused below
                array = np.asarray(_plain(features), np.float32)
        except (ValueError, TypeError) as error:
            raise UserError(f"`features` takes an array or a frame of numbers: {error}.") from None
        if array.ndim != 2 or not array.shape[1]:
            raise UserError(
                f"`features` has the shape {array.shape}, and needs ({rows}, features)."
            )
        _refuse_length("features", len(array), rows)
        if len(faulty := np.flatnonzero(~np.isfinite(array).all(axis=1))):
            raise UserError(
                f"`features` has NaN or an infinite value in {len(faulty):,} of its {rows:,} rows:"
                f" {listing(faulty.tolist())}."
            )
        super().__init__("features", array)

    def load(self, names: Sequence[str]) -> Features:
        array = np.ascontiguousarray(self._items[[self._row[name] for name in names]])
        array.flags.writeable = False
        return Features(array, [square_hash(row.tobytes()) for row in array], None)


def _chosen_columns(features: pd.DataFrame, wanted: Sequence[str] | None) -> pd.DataFrame:
    fits = {name: matches(name, list(features)) for name in wanted or []}
    if absent := [name for name in fits if not fits[name]]:
        raise UserError(f"`features` has no column '{absent[0]}', only {listing(list(features))}.")
    if wanted:
        features = features.loc[:, features.columns.isin(list(chain(*fits.values())))]
    if len(texts := features.select_dtypes(exclude=["number", "bool"]).columns):
        raise UserError(
            f"`features` has columns that are not numbers: {listing(list(texts))}. Leave them out,"
            " or list the others in `feature_columns`."
        )
    return features
