"""A study's labels, groups, sites and votes, read without its images."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from easyfirst.data import decisions
from easyfirst.data.cohort import patients
from easyfirst.data.images.source import ImageSource
from easyfirst.data.loading import name_images, put_external_last
from easyfirst.data.recipes import run_recipe
from easyfirst.data.tables.folders import other_readings
from easyfirst.data.tables.labels import Labels, settle
from easyfirst.data.tables.names import Names, path_parts
from easyfirst.data.tables.rows import TableRows
from easyfirst.data.tables.sheet import Sheet, table_files
from easyfirst.errors import UserError
from easyfirst.settings import Data
from easyfirst.settings.schema import IN_MEMORY


class Labelled(NamedTuple):
    data: Data  # with all that a recipe or the folders filled in
    labels: Labels  # in the cohort's order, and with each image's `patient`


class _Unseen(Names):
    """Names that differ only in letter case or extension are one image, as they are for a file."""

    def resolve(self, names: Iterable[str], notes: list[str]) -> dict[str, list[str]]:
        return {name: ["/".join(path_parts(name))] for name in names}


def _source(data: Data) -> Names:
    """The images' folder is listed only where its names say something that no table does."""
    if not (data.table is None or data.ignore or re.search(r"\*", data.image or "")):
        return _Unseen([])
    if not (data.images and data.images.exists()):
        raise UserError(
            "This study takes its labels, a `*` in `data.image`, or `data.ignore` from the names in"
            " `data.images`, which is not there. Give that folder, or a table of whole names."
        )
    return ImageSource(data.images)


def load_labels(data: Data, sheet: Sheet | None = None) -> Labelled:
    data = run_recipe(data) if data.recipe else data
    if data.table == IN_MEMORY and sheet is None:
        raise UserError(
            "This study's labels were in a frame. Give it to `easyfirst.judge` in Python."
        )
    for path in [*table_files(data), *(join.table for join in data.join)]:
        if path != IN_MEMORY and not path.exists():
            raise UserError(f"There is no table {path}. {data.obtain}".strip())
    unused = dict.fromkeys(["split", "difficulty", "reference"])
    data, problems = data.model_copy(update=unused), list[str]()
    rows = TableRows(data, _source(data), problems, False, False, sheet)
    problems += decisions.no_group(rows)
    if data.table is None and (unclear := other_readings(rows.sheet.cells, data, rows.data, 1)):
        raise UserError(*unclear, *problems)
    labels = settle(rows)
    if labels.table.label.any():
        put_external_last(labels, rows.data, problems)
    if problems:
        raise UserError(*problems)
    name_images(labels.table)
    labels.table["patient"] = patients(labels.table, rows.data)
    return Labelled(rows.data, labels)
