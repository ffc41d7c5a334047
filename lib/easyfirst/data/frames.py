"""From a frame, its images and a study file's keys to the settings and inputs of a study."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from easyfirst.data.in_memory import FeatureItems, ImageItems
from easyfirst.data.loading import Inputs
from easyfirst.data.tables.formats import MAX_ROWS, cell_text
from easyfirst.data.tables.sheet import Sheet
from easyfirst.data.tables.text import each, tidy
from easyfirst.errors import UserError, listing, suggest
from easyfirst.settings import Data, Settings
from easyfirst.settings.schema import IN_MEMORY, LEAST_SIZE, TEMPLATE_KEYS
from easyfirst.settings.studyfile import settings_from

ONLY_FOR_FILES = ("table", "sheet", "recipe", "source", "sample", "table_file_from")


class FromFrame(NamedTuple):
    settings: Settings
    inputs: Inputs


def checked_frame(table: Any, name: str = "table", times: int = 1) -> pd.DataFrame:
    """With a named index as columns, and rows that count from 0."""
    if not isinstance(table, pd.DataFrame):
        raise UserError(f"`{name}` takes a pandas DataFrame, and got a {type(table).__name__}.")
    if not 0 < len(table) <= times * MAX_ROWS:
        raise UserError(f"The frame has {len(table):,} rows, and needs 1 to {times * MAX_ROWS:,}.")
    if table.columns.nlevels > 1:
        raise UserError("The frame's columns have several levels. Give each one name.")
    named = [name for name in table.index.names if name is not None and name not in table]
    table = table.reset_index(named) if named else table
    table = table.reset_index(drop=True).rename(columns=lambda name: tidy(str(name)))
    if len(twice := table.columns[table.columns.duplicated()]):
        raise UserError(f"The frame has two columns called {listing(list(twice))}. Rename one.")
    return table


def _as_sheet(table: pd.DataFrame) -> Sheet:
    """As text, which is how a file's cells are read. A column of images or arrays is left out."""
    texts = {}
    for name, column in table.items():
        if column.dtype != object:
            texts[name] = each(column.astype(object), lambda cell: tidy(cell_text(cell)))
        elif all(pd.api.types.is_scalar(c) or isinstance(c, list | dict | Path) for c in column):
            texts[name] = each(column.map(cell_text), tidy)
    places = pd.DataFrame({"source": "the frame", "row": table.index})
    return Sheet(pd.DataFrame(texts, table.index, dtype=object), places)


def _as_study_file(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `data` may be given beside those of the top level."""
    tree: dict[str, Any] = {"data": {}}
    for key, value in {**dict(keys.get("data") or {}), **keys}.items():
        takes_one = key in TEMPLATE_KEYS
        if isinstance(value, pd.Series | pd.DataFrame) or (
            takes_one and np.ndim(value) and not isinstance(value, list)
        ):
            raise UserError(f"`{key}` takes names of the frame's columns, and not their values.")
        if key in ONLY_FOR_FILES:
            raise UserError(f"`{key}` is for a table that is read from a file. Remove it.")
        value = value.tolist() if isinstance(value, pd.Index | np.ndarray | np.generic) else value
        if key in Data.model_fields:
            tree["data"][key] = str(value) if takes_one and isinstance(value, int) else value
        elif key not in Settings.model_fields:
            hint = suggest(key, [*Data.model_fields, *Settings.model_fields, "size"])
            raise UserError(f"A study has no key '{key}'.{hint}")
        elif key != "data":
            tree[key] = value
    return tree


def _made_names(sheet: Sheet, inputs: Inputs, data: dict[str, Any]) -> Any:
    """For a frame with no column of names: the images' paths, or else the rows' positions."""
    paths = inputs.images.paths if isinstance(inputs.images, ImageItems) else None
    are_files = any(data.get(key, IN_MEMORY) is not IN_MEMORY for key in ("images", "features"))
    if are_files or (data.get("vote") and not paths):
        raise UserError("Give `image`, the frame's column of image names.")
    # Images are put in order of name, so the zeros keep the frame's order.
    positions = sheet.cells.index.astype(str)
    return paths or positions.str.zfill(len(positions[-1]))


def read_frame(table: Any, images: Any, features: Any, keys: dict[str, Any]) -> FromFrame:
    table, size = checked_frame(table), keys.pop("size", None)
    tree = _as_study_file(keys)
    if isinstance(images, str) and images in table and not Path(images).exists():
        images = table[images]  # a column of paths
    data, given = tree["data"], {"images": images, "features": features}
    if images is None and features is None:
        raise UserError("Give `images` or `features`, with an item for each row of the frame.")
    for key, value in given.items():
        if value is not None:
            data[key] = value if isinstance(value, str | os.PathLike) else IN_MEMORY
    inputs = Inputs()
    if data.get("images") is IN_MEMORY:
        if data.get("ignore"):
            raise UserError("`ignore` is for the files of a folder. Drop those rows instead.")
        inputs.images = ImageItems(images, len(table), data.get("window"))
    if data.get("features") is IN_MEMORY:
        wanted = data.get("feature_columns")
        inputs.features = FeatureItems(
            features, len(table), [wanted] if isinstance(wanted, str) else wanted
        )
        # Turning a frame's own features into text would only cost time.
        shared = set(table.select_dtypes("float")) & set(inputs.features.columns or [])
        table = table.drop(columns=[name for name in shared if repr(name) not in repr(data)])
    inputs.sheet = _as_sheet(table)
    if not data.get("image"):
        data["image"] = "image"
        if "image" not in inputs.sheet.cells:
            inputs.sheet.cells["image"] = _made_names(inputs.sheet, inputs, data)
    data["table"] = IN_MEMORY
    side = inputs.images.side if isinstance(inputs.images, ImageItems) else None
    tree["model"] = _with_size(tree.get("model", {}), size, side)
    return FromFrame(settings_from(tree, Path.cwd(), "Study.from_frame"), inputs)


def labels_from_frame(table: Any, keys: dict[str, Any]) -> tuple[Settings, Sheet]:
    """For a study that has no images."""
    sheet, tree = _as_sheet(checked_frame(table, "labels")), _as_study_file(keys)
    tree["data"] = {"image": "image", **tree["data"], "table": IN_MEMORY}
    return settings_from(tree, Path.cwd(), "easyfirst.judge"), sheet


def _with_size(model: Any, size: int | None, side: int | None) -> Any:
    if not isinstance(model, Mapping):
        return model
    if size and model.get("size", size) != size:
        raise UserError(f"`size` is {size}, and `model.size` is {model['size']}. Give one.")
    if size is None and side:
        size = max(side, LEAST_SIZE)
    return dict(model) if size is None else {"size": size, **model}
