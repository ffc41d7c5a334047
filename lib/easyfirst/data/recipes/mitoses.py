"""H&E crops of dividing cells, called normal or atypical by several pathologists.

AtNorM-MD is trained and tested on, and AMi-Br's MIDOG21 rows are the external site.
"""

import hashlib
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from easyfirst.data.images.source import ImageSource
from easyfirst.data.recipes.download import download
from easyfirst.errors import UserError
from easyfirst.files import digest
from easyfirst.settings import Data

HOME = "https://github.com/DeepMicroscopy/AMi-Br_Benchmark"
COMMIT = "3acf4dad662ed71b63f283858892b54c84a49696"
URL = f"{HOME}/archive/{COMMIT}.zip"
# GitHub does not promise an archive's bytes, so the files inside it are checked.
TABLES = {
    "AtNorM-MD_expert_votes.csv": (
        "363db789f5d1814be676d701d89646631703dc963b7f28b8f2c4db76eb543193"
    ),
    "amibr_train_split.csv": "55b9e82113bea36da10461f6c4be3c8c7e920be86176d7def527507c1d9ec3e1",
}
IMAGES = "2b6fb3447c5c53939934cbfdbba00188"
# AtNorM-MD names no slides, but numbers its files slide by slide. These first numbers of each
# group are inferred, by matching crops to MIDOG++. Eleven of the groups may hold several slides.
FIRST_OF_GROUP = """
1 44 70 86 93 105 146 164 186 188 292 432 482 565 634 652 845 1045 1150 1168 1181 1338 1342 1352
1482 1518 1527 1533 1609 1662 1676 1726 1744 1759 1770 1795 1805 1874 1880 2011 2068 2102
"""
ABOUT = (
    "The images are H&E crops of mitotic figures, 128 pixels across, from the slides of Aubreville"
    " et al. 2023. Those of AtNorM-MD (Banerjee et al. 2026) are mostly from canine tumours, and"
    " five pathologists called each normal or atypical. It does not say which slide a crop is from,"
    " so its groups are inferred. The external images are AMi-Br's MIDOG21 rows (Bertram et al."
    " 2025), from human breast cancer, and were called by three."
)


def _read(source: ImageSource, name: str) -> bytes:
    if len(found := source.candidates(name)) != 1:
        raise UserError(f"{source.root} should hold one {name}, as {HOME} does at {COMMIT[:8]}.")
    return source.read(found[0])


def _not_the_makers(source: ImageSource, what: str) -> UserError:
    return UserError(
        f"{what} in {source.root} differ from {HOME}'s at {COMMIT[:8]}. Fetch it again."
    )


def write(folder: Path, data: Data) -> dict[str, Any]:
    archive, elsewhere = f"AMi-Br_Benchmark-{COMMIT[:8]}.zip", f"{HOME} at commit {COMMIT[:8]}"
    source = ImageSource(data.source or download(URL, None, archive, elsewhere))
    contents = {name: _read(source, name) for name in TABLES}
    for name, content in contents.items():
        forms = (content, content.replace(b"\r\n", b"\n"))  # Git on Windows changes them
        if TABLES[name] not in (hashlib.sha256(form).hexdigest() for form in forms):
            raise _not_the_makers(source, f"The rows of {name}")
    atnorm, amibr = (pd.read_csv(io.BytesIO(content)) for content in contents.values())

    numbers = atnorm.Filename.str.removesuffix(".png").astype(int)
    group = np.searchsorted(np.array(FIRST_OF_GROUP.split(), int), numbers, side="right")
    inside = atnorm.filter(like="Expert_").rename(columns=lambda name: f"reader {name[-1]}")
    inside = inside.assign(
        path="AtNorM-MD/" + atnorm.Majority + "/" + atnorm.Filename,
        group=[f"inferred {each}" for each in group],
        site="AtNorM-MD",
    )
    amibr = amibr[amibr.dataset == "MIDOG21"]  # no terms of use were found for its other rows
    outside = amibr.filter(regex=r"expert\d_atypical").map({True: "Atypical", False: "Normal"}.get)
    outside = outside.rename(columns=lambda name: f"reader AMi-Br {name[6]}").assign(
        path="AMi-Br/" + amibr.final_label + "/" + amibr.dataset_uid,
        group=amibr.slide,
        site="AMi-Br",
    )
    table = pd.concat([inside, outside], ignore_index=True)
    table["image"], hashes = table.path.str.rpartition("/")[2], []
    for path, name in zip(table.pop("path"), table.image, strict=True):
        (folder / "images" / name).write_bytes(content := _read(source, path))
        hashes.append(digest(content))
    if digest(hashes) != IMAGES:
        raise _not_the_makers(source, "The images")
    table.to_csv(folder / "labels.csv", index=False)
    keys = {"votes": ["reader *"], "group": "group", "site": "site", "external": ["AMi-Br"]}
    return keys | {"positive": "Atypical", "about": ABOUT}
