"""Data sets that need preparing.

A recipe's `write(folder, data)` leaves `labels.csv` and `images/` in the cache, and returns the
`data` keys that describe them. From there they are read like anyone's files.
"""

import json
import shutil
import zlib
from importlib import import_module
from pathlib import Path

from filelock import FileLock

from easyfirst.errors import UserError
from easyfirst.files import cache_folder, digest, read_json, stamp, write
from easyfirst.settings import Data

REVISION = 3  # raise it when a recipe would write other files


def _checksum(folder: Path) -> str:
    files = [*folder.glob("labels.csv"), *sorted(folder.glob("images/*"))]
    return digest([zlib.crc32(file.read_bytes()) for file in files])


def run_recipe(data: Data) -> Data:
    """The settings with the recipe's keys filled in. Keys that the user gave win."""
    assert data.recipe is not None
    stamps = []
    if data.source:
        if not data.source.exists():
            raise UserError(f"`data.source`: there is no {data.source}. {data.obtain}".strip())
        paths = [data.source, *sorted(data.source.rglob("*"))]
        stamps = [stamp(path) for path in paths if path.is_file()]
    folder = cache_folder() / f"{data.recipe}-{digest(REVISION, stamps, data.sample)[:12]}"
    with FileLock(folder.with_suffix(".lock")):
        keys = read_json(folder / "keys.json")
        if keys is None or read_json(folder / "checksum.json") != _checksum(folder):
            shutil.rmtree(folder, ignore_errors=True)
            (folder / "images").mkdir(parents=True)
            recipe = import_module(f"easyfirst.data.recipes.{data.recipe.replace('-', '_')}")
            keys = recipe.write(folder, data)
            write(folder / "keys.json", json.dumps(keys))
            write(folder / "checksum.json", json.dumps(_checksum(folder)))
    keys |= {"table": folder / "labels.csv", "images": folder / "images", "image": "image"}
    given = data.model_dump(exclude_defaults=True)
    return data.model_copy(update={key: keys[key] for key in keys if key not in given})
