"""The fair comparison with readers, from the published predictions and the data's own votes.

Usage: published_kappas.py FOLDER, where FOLDER holds lidc-ct/ and mitoses/.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from easyfirst import Study
from easyfirst.analysis import fairness
from easyfirst.evaluation import predictions
from easyfirst.settings.studyfile import load_settings

OUTPUTS = Path(__file__).parents[1] / "outputs"


def of(name, arm, data):
    keys = [f"data.source={data}/mitoses"]
    if name == "lidc-ct":
        keys = [f"data.table={data}/lidc-ct/labels.csv", f"data.images={data}/lidc-ct/images"]
    with tempfile.TemporaryDirectory() as out:
        study = Study(load_settings(OUTPUTS / name / "settings.yaml", keys), out)
    scores = predictions.scores_of(predictions.load(OUTPUTS / name), arm, "test", 5)
    images = scores.images
    assert (study.cohort.table.target[images.index] == images.target).all()
    votes = fairness.definite_votes(study.cohort.votes, scores).to_numpy(int)
    models = list(scores.by_seed.values())
    return fairness.fair_kappas(models, votes, images.group.to_numpy(), images.fold.to_numpy())


if __name__ == "__main__":
    for name in ("lidc-ct", "mitoses"):
        for arm in ("vanilla", "curriculum"):
            print(name, arm, np.round(of(name, arm, Path(sys.argv[1]).resolve()), 3))
