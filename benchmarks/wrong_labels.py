"""How well the list of hard cases finds planted wrong labels. Usage: wrong_labels.py FOLDER

FOLDER holds lidc-ct's labels.csv and images. A tenth of the labels are flipped, and no votes are
given. The model is the CPU benchmark's.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from easyfirst import Stage, Study
from easyfirst.analysis.hard_cases import gather
from easyfirst.settings import Settings


def planted(table, images, folder, seeds=1, **settings):
    """Each score's AUC for telling the flipped labels from the rest."""
    flipped = pd.Series(
        np.random.default_rng(0).permutation(len(table)) < len(table) / 10, table.image
    )
    one, other = table.label.unique()
    wrong = table.label.mask(flipped.to_numpy(), table.label.map({one: other, other: one}))
    table.assign(label=wrong).to_csv(folder / "flipped.csv", index=False)
    data = {"table": folder / "flipped.csv", "images": images, "image": "image", "label": "label"}
    settings["training"] = {"augment": "histology"} | settings.get("training", {})
    settings = Settings(data=data | {"group": "patient"}, seeds=seeds, **settings)
    for fold in range(1, settings.folds + 1):
        study = Study(settings, folder / "out", fold=fold)
        study.train("vanilla", [Stage(study.cohort.train)])
        for seed in study.seeds:
            study.history("vanilla", seed)
    cases = gather(study, "vanilla").set_index("image").iloc[:, 2:]
    scores = cases.assign(aum=-cases.aum).items()
    return pd.Series(
        {name: roc_auc_score(flipped[own.dropna().index], own.dropna()) for name, own in scores}
    )


if __name__ == "__main__":
    source, found = Path(sys.argv[1]).resolve(), {}
    for folds in (1, 5):
        with tempfile.TemporaryDirectory() as scratch:
            table, model = pd.read_csv(source / "labels.csv"), {"width": 0.25, "size": 32}
            found[f"folds: {folds}"] = planted(
                table, source / "images", Path(scratch), model=model, folds=folds
            )
    print(pd.DataFrame(found).round(3))
