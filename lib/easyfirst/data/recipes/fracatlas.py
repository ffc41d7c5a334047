"""FracAtlas, an open stand-in for Zhou et al.'s private elbow radiographs."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy.sparse.csgraph import connected_components

from easyfirst.data.images.pixels import each_image
from easyfirst.data.images.source import ImageSource
from easyfirst.data.recipes.download import download
from easyfirst.data.splits import linked
from easyfirst.errors import UserError
from easyfirst.files import digest
from easyfirst.settings import Data

URL = "https://ndownloader.figshare.com/files/65518038"
SHA256 = "b67ec2d290a022b3dcf47f78e9a37f7edcc80592c0571f439355bf00bd9f0e23"
ABOUT = (
    "The images are bone radiographs from FracAtlas (Abedeen et al. 2023). Fractures are commoner"
    " at some body sites, so the site alone partly predicts the label, and it defines the subtypes"
    " of fracture. There are no patient ids, so the groups are runs of ids and near-duplicates."
    " Damaged or doubly filed images were left out, as were near-duplicates with opposite labels,"
    " and any normal images beyond the study's sample."
)
ELSEWHERE = "it by way of doi:10.1038/s41597-023-02432-4"
SITES = ["hand", "leg", "hip", "shoulder"]
NEAR_DUPLICATE = 0.995  # correlation of 32 px thumbnails
LONGEST_SIDE = 448


def _grey(pixels: np.ndarray) -> Image.Image:
    image = Image.fromarray(pixels.squeeze()).convert("L")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image


def _look_alikes(images: list[Image.Image]) -> np.ndarray:
    """A number for each image, shared along any chain of near-duplicates."""
    thumbnails = [
        np.asarray(image.resize((32, 32), Image.Resampling.BILINEAR)).ravel() for image in images
    ]
    return connected_components(np.corrcoef(thumbnails) > NEAR_DUPLICATE, directed=False)[1]


def write(folder: Path, data: Data) -> dict[str, Any]:
    source = ImageSource(data.source or download(URL, SHA256, "FracAtlas.zip", ELSEWHERE))
    if len(tables := source.candidates("dataset.csv")) != 1:
        raise UserError(f"{source.root} should hold FracAtlas's one dataset.csv, and its images.")
    table = pd.read_csv(io.BytesIO(source.read(tables[0]))).sort_values("image_id")
    listed = len(table)

    # There are no patient ids. Consecutive ids of one site may be views of one patient.
    table["site"] = table[SITES].dot(pd.Index(SITES) + " ").str.strip().replace("", "unknown")
    ids = table.image_id.str.extract(r"(\d+)")[0].astype(int)
    table["run"] = ((ids.diff() != 1) | (table.site != table.site.shift())).cumsum()

    table["file"] = [
        found[0] if len(found) == 1 else None for found in map(source.candidates, table.image_id)
    ]
    table = table.dropna(subset="file")
    table["picture"] = pd.Series(
        each_image(source, table.file.tolist(), _grey), table.index, object
    )
    table = table[[isinstance(picture, Image.Image) for picture in table.picture]]
    if table.empty:
        raise UserError(f"{source.root} holds none of the images that its dataset.csv lists.")
    unreadable = listed - len(table)

    table["alike"] = _look_alikes(table.picture.tolist())
    table["group"] = [f"run {first}" for first in linked(table.run, table.alike)]
    conflict = table.groupby("alike").fractured.transform("nunique") > 1
    table = table[~conflict]
    normal = sorted(table.image_id[table.fractured == 0], key=digest)
    table = table[(table.fractured == 1) | table.image_id.isin(normal[: data.sample])]

    site = table.site.where(table.site.isin(["hand", "leg"]), "other")
    table["subtype"] = site.where(table.fractured == 1, "normal")
    table["image"] = table.image_id.str.replace(r"\.\w+$", ".png", regex=True)
    for name, picture in zip(table.image, table.picture, strict=True):
        picture.save(folder / "images" / name, compress_level=1)
    table[["image", "subtype", "site", "group"]].to_csv(folder / "labels.csv", index=False)
    return {
        "label": "subtype",
        "normal": "normal",
        "positive": "fractured",
        "group": "group",
        "reference": "site",
        "about": f"{ABOUT} Those three steps took out {unreadable}, {conflict.sum()} and"
        f" {len(normal) - len(normal[: data.sample]):,} images.",
    }
