"""Whether the readers' model knows which majorities are wrong. Usage: reader_doubt.py FOLDER

FOLDER is data/LabelMe of github.com/fmenat/PyLearningCrowds: a crowd's votes, and the truth.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from easyfirst.analysis.dawid_skene import fit_readers, reader_doubt

folder = Path(sys.argv[1])
answers = pd.DataFrame(np.loadtxt(folder / "answers.txt").astype(int))
truth, classes = np.loadtxt(folder / "LabelMe_Z_train.txt"), list(range(8))
counts = pd.DataFrame({k: (answers == k).sum(axis=1) for k in classes})
counts = counts[counts.eq(counts.max(axis=1), axis=0).sum(axis=1) == 1]  # a tie has no label
rows, votes = counts.idxmax(axis=1).to_frame("target"), answers.mask(answers < 0).loc[counts.index]
wrong, agreement = rows.target != truth[rows.index], counts.max(axis=1) / counts.sum(axis=1)

posterior = fit_readers(votes, classes).posterior.to_numpy()
chance = 1 - posterior[np.arange(len(rows)), rows.target]
cohort = SimpleNamespace(votes=votes, classes=classes, has_votes=True)
cohort.data = SimpleNamespace(slots=False)
print(
    f"{wrong.sum()} of {len(rows)} majorities are wrong, and the model expects {chance.sum():.0f}."
)
print(f"It gives {(chance[wrong] < 0.01).sum()} of them under 1%.")
print(f"{(agreement[wrong] == 1).sum()} of them had no vote against.")
for name, score in {"reader_doubt": reader_doubt(cohort, rows), "agreement": -agreement}.items():
    print(f"AUC of {name} for ranking them first: {roc_auc_score(wrong, score):.2f}")
