"""The verdict on simulated data where the truth is known: one curriculum helps, and one cannot.

The majority is wrong on 75% of the disputed training images, while validation and test labels are
true. In the second study the same agreement values are dealt to the training images at random.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from easyfirst import Stage, Study
from easyfirst.analysis.verdict import judge
from easyfirst.scheduling import nested_by_class, nested_random
from easyfirst.settings import Settings

SIZES = {"train": 400, "validation": 80, "test": 240}
SIDE, READERS, UNANIMOUS, MISLED = 16, 7, 0.3, 0.75


def simulate(folder, shuffle):
    rng = np.random.default_rng(0)
    split = np.repeat(list(SIZES), list(SIZES.values()))
    truth, train = rng.integers(2, size=len(split)), split == "train"
    agreeing = np.where(rng.random(len(split)) < UNANIMOUS, READERS, 4)
    label = truth ^ (train & (agreeing < READERS) & (rng.random(len(split)) < MISLED))
    if shuffle:
        agreeing[train] = rng.permutation(agreeing[train])
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    for number, lesion in enumerate(truth):
        pixels = rng.normal(110, 30, (SIDE, SIDE)) + 90 * lesion * np.exp(-4 * (x**2 + y**2))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
    lesion = np.where(label, agreeing, READERS - agreeing)
    table = pd.DataFrame({"lesion": lesion, "split": split})
    table.to_csv(folder / "labels.csv", index_label="image")


def answer(folder, shuffle, seeds=5, head=False):
    """A `head` is a linear model of the pixels, which trains in a moment."""
    simulate(folder, shuffle)
    data = {
        "table": folder / "labels.csv",
        "group": None,
        "images": folder,
        "image": "image",
        "counts": {"lesion": "lesion", "clear": None},
        "total": READERS,
        "split": "split",
        "simulated": True,
    }
    training = {"epochs": 8, "augment": "flips"}
    if head:
        files = sorted(folder.glob("*.png"))
        pixels = pd.DataFrame([np.ravel(Image.open(f)) for f in files], [f.name for f in files])
        pixels.add_prefix("pixel_").to_csv(folder / "features.csv", index_label="image")
        data, training = data | {"features": folder / "features.csv"}, {"epochs": 8}
    settings = Settings(
        data=data, model={"width": 0.125, "size": SIDE}, training=training, seeds=seeds
    )
    study = Study(settings, out=folder / "out")
    train = study.cohort.train
    growing = [train[train.level <= k] for k in study.cohort.levels]
    sizes = [len(rows) for rows in growing]
    study.train("vanilla", [Stage(train)])
    study.train("curriculum", [Stage(rows) for rows in growing])
    study.train("random", lambda seed: [Stage(rows) for rows in nested_random(train, sizes, seed)])
    study.train("vanilla_matched", [Stage(train, size=size) for size in sizes])
    study.train("random_by_class", lambda s: [*map(Stage, nested_by_class(train, growing, s))])
    return judge(study, "curriculum", "vanilla", ["vanilla_matched", "random", "random_by_class"])


if __name__ == "__main__":
    for title, shuffle in {
        "Disputed labels are noise": False,
        "Agreement is shuffled": True,
    }.items():
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{title}. {answer(Path(scratch), shuffle).sentence}")
