"""If `check` passes, `run` starts: one epoch of every documented shape of data."""

import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from dicom_files import dicom
from tiny import easyfirst, make_notebook, simulate

WIDE = {"table": "t.csv", "image": "image", "votes": "doctor_*"}
LONG = {"table": "t.csv", "image": "image", "annotator": "reader", "vote": "vote"}


def saved(table, folder, keys=WIDE, **others):
    table.to_csv(folder / "t.csv", index=False)
    return keys | others


def long(table):
    return table.melt("image", table.filter(like="doctor").columns, "reader", "vote")


def class_folders(table, folder, levels):
    for row in table.itertuples():
        home = folder.joinpath("sorted", *(getattr(row, name) for name in levels))
        home.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "images" / row.image, home)
    return {"images": "sorted"} | ({"group": "folder_3"} if len(levels) > 2 else {})


def a_file_each(table, folder):
    for name, own in long(table).groupby("reader"):
        own[["image", "vote"]].to_csv(folder / f"{name}.csv")
    return {"table": "doctor_*.csv", "image": "image", "vote": "vote"}


def stacked(table, folder):
    table[:20].to_excel(folder / "a.xlsx")
    table[20:].to_parquet(folder / "b.parquet")
    return WIDE | {"table": ["a.xlsx", "b.parquet"], "only": {"split": ["train", "test"]}}


def label_studio(table, folder):
    def annotation(row):
        result = {"from_name": "choice", "value": {"choices": [row.vote]}}
        return {"completed_by": row.reader, "result": [result]}

    tasks = [
        {"data": {"image": name}, "annotations": list(map(annotation, own.itertuples()))}
        for name, own in long(table).groupby("image")
    ]
    (folder / "t.json").write_text(json.dumps(tasks))
    return LONG | {"table": "t.json", "annotator": "annotator", "vote": "choice"}


def zipped_dicom(table, folder):
    with zipfile.ZipFile(folder / "scans.zip", "w") as archive:
        for name in table.image:
            pixels = np.asarray(Image.open(folder / "images" / name), np.uint16) * 9
            dicom(pixels).save_as(folder / "one.dcm", enforce_file_format=True)
            archive.write(folder / "one.dcm", f"{name[:-4]}_ct.dcm")
    keys = {"images": "scans.zip", "image": "{id}_*", "window": [0, 2000]}
    return saved(table.assign(id=table.image.str[:-4]), folder, **keys)


def embeddings(table, folder, kind):
    frame = pd.DataFrame(np.random.default_rng(0).random((len(table), 3)), table.image)
    if kind == "table":
        frame.to_csv(folder / "f.csv")
        return saved(table, folder, images=None, features="f.csv")
    for name, row in frame.iterrows():
        (home := folder / "vectors" / table.label[table.image == name].item()).mkdir(
            0o777, True, True
        )
        np.save(home / name[:-4], row.to_numpy())
    return {"images": None, "features": "vectors"}


SHAPES = {
    "wide": saved,
    "long": lambda t, f: saved(long(t), f, LONG, repeats="last"),
    "counts": lambda t, f: saved(
        t.assign(n=t.score), f, votes=None, counts={"yes": "n", "no": None}, total=5
    ),
    "labels alone": lambda t, f: saved(
        t, f, votes=None, label="label", difficulty={"benign": 1, "malignant": 2}
    ),
    "merged findings": lambda t, f: saved(
        long(t)
        .replace({"vote": {"malignant": "mass"}})
        .assign(
            vote=lambda own: own.vote.mask((own.vote == "mass") & (own.index % 3 == 0), "nodule")
        ),
        f,
        LONG,
        normal=["benign"],
    ),
    "a file for each reader": a_file_each,
    "stacked": stacked,
    "class folders": lambda t, f: class_folders(t, f, ["label"]),
    "class folders in splits": lambda t, f: class_folders(t, f, ["split", "label", "patient"]),
    "Label Studio": label_studio,
    "DICOM in a zip, by a template": zipped_dicom,
    "a features table": lambda t, f: embeddings(t, f, "table"),
    "embeddings in class folders": lambda t, f: embeddings(t, f, "files"),
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_that_is_checked_runs(tmp_path, shape):
    data = {"images": "images", "group": None}
    data |= SHAPES[shape](simulate(tmp_path, 48, readers=3), tmp_path)
    body = 'study.train("vanilla", [Stage(train)])'
    settings = {"data": data, "seeds": 1, "training": {"epochs": 1}}
    settings |= {"notebooks": [make_notebook(tmp_path / "mine.ipynb", body)]}
    settings |= {} if "features" in data else {"model": {"width": 0.125, "size": 16}}
    (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(settings))
    easyfirst("check", file)
    easyfirst("run", file, "--out", tmp_path / "out")
    assert set(pd.read_csv(tmp_path / "out" / "results.csv").arm) == {"vanilla"}
