"""Simulated colour tiles of MHIST's size, with seven simulated votes each."""

import numpy as np
import pandas as pd
from PIL import Image

MHIST_IMAGES, MHIST_TRAIN = 3152, 2175
# 64.5% of MHIST has at most one dissenting vote. How each half divides is a guess.
DISSENT_SHARES = [0.3225, 0.3225, 0.1775, 0.1775]


def write_tiles(folder, count=MHIST_IMAGES):
    """Positive tiles have finer texture. Returns the study's `data` keys."""
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    positive, dissent = rng.random(count) < 0.31, rng.choice(4, count, p=DISSENT_SHARES)
    names = [f"{number:06}.png" for number in range(count)]
    for name, is_positive in zip(names, positive, strict=True):
        grain = max(4, round(rng.normal(20 + 8 * is_positive, 5)))
        tile = Image.fromarray(rng.integers(256, size=(grain, grain, 3), dtype=np.uint8))
        tile.resize((224, 224), Image.Resampling.BILINEAR).save(
            folder / "images" / name, compress_level=0
        )
    table = {
        "image": names,
        "label": np.where(positive, "fine", "coarse"),
        "fine": np.where(positive, 7 - dissent, dissent),
        "split": np.where(np.arange(count) < count * MHIST_TRAIN / MHIST_IMAGES, "train", "test"),
    }
    pd.DataFrame(table).to_csv(folder / "labels.csv", index=False)
    return {
        "table": str(folder / "labels.csv"),
        "images": str(folder / "images"),
        "counts": {"fine": "fine", "coarse": None},
        "total": 7,
        "positive": "fine",
        "simulated": True,
    }
