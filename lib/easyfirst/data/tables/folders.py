"""With no table, the images' folders are one."""

import re
from pathlib import PurePosixPath

import pandas as pd

from easyfirst.data.tables.names import EXTENSIONS, Names
from easyfirst.data.tables.sheet import Sheet
from easyfirst.data.tables.text import SPLITS, each, plain_form
from easyfirst.errors import UserError
from easyfirst.settings import Data


def from_folders(data: Data, source: Names) -> tuple[Data, Sheet]:
    """With no table, the folders are one: the first is the class, or a split and then the class."""
    files = [name for name in source.files if name.lower().endswith(EXTENSIONS)] or [
        name for name in source.files if not re.search(r"(?i)DICOMDIR$|\.[a-z]{2,4}$", name)
    ]
    folders = pd.DataFrame([PurePosixPath(name).parts[:-1] for name in files], dtype=object)
    while folders.shape[1] and folders.iloc[:, 0].nunique(dropna=False) == 1:
        folders = folders.iloc[:, 1:]
    has_other_labels = bool(data.join or data.extract) and any(
        [data.label, data.votes, data.vote, data.counts]
    )
    if not folders.shape[1] and not has_other_labels:
        raise UserError(
            "With no `data.table`, the images' folders are the labels, and these are all in one."
            " Put each class in a folder of its own, or name a table."
        )
    cells = folders.fillna("").set_axis(
        [f"folder_{k + 1}" for k in range(folders.shape[1])], axis=1
    )
    has_split = cells.shape[1] > 1 and set(each(cells.folder_1, plain_form)) - {""} <= set(SPLITS)
    usual = {"label": f"folder_{1 + has_split}", "split": "folder_1" if has_split else None}
    usual["label"] = None if has_other_labels else usual["label"]
    keys = {key: getattr(data, key) or name for key, name in usual.items()} | {"image": "image"}
    places = pd.DataFrame({"source": "the folders", "row": cells.index + 1})
    return data.model_copy(update=keys), Sheet(
        cells.assign(image=pd.Series(files, dtype=object)), places
    )
