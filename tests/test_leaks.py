"""Nothing that is fitted sees a test image, and what could mislead gets a warning."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from easyfirst import Stage
from easyfirst.data import folds
from easyfirst.data.summary import warnings
from easyfirst.errors import UserError
from easyfirst.scheduling import blend, by_ease, ranks
from easyfirst.scoring import vog
from tiny import make_study_file, reopen, simulate


def save_deep(folder, name, rng, top, colour=False):
    if colour:
        pixels = rng.integers(255, size=(16, 16, 3), dtype=np.uint8)
    else:
        pixels = rng.integers(top, size=(16, 16), dtype=np.uint16)
    Image.fromarray(pixels).save(folder / "images" / name)


def all_that_was_learnt(file, out):
    study = reopen(file, out=out)
    train = study.cohort.train
    study.train("vanilla", [Stage(train)])
    study.train("staged", [Stage(train[train.level <= k]) for k in (1, 2)])
    study.train("vog", [Stage(train, order=by_ease(ranks(vog(study, "vanilla", 0)), 1))])
    choices = [study.results.chosen(arm)[0] for arm in study.results.arms]
    found = [(each.epoch, each.threshold, each.validation.tolist()) for each in choices]
    how = study.cohort.preparation
    return study.cohort, [found, train.level.tolist(), study.cohort.moments, how.window]


@pytest.mark.parametrize(("count", "seed"), [(1, 0), (1, 1), (3, 2)])
def test_scrambling_the_test_labels_and_pixels_leaves_training_unchanged(
    tmp_path, monkeypatch, count, seed
):
    rng, table = np.random.default_rng(seed), simulate(tmp_path)
    # Labels decide the folds, so these are held still.
    monkeypatch.setattr(folds, "deal", lambda _, units, k: units.str[1:].astype(int) % k + 1)
    for name in table.image:
        save_deep(tmp_path, name, rng, 1000)
    data = {"split": None} if count > 1 else {}
    settings = {"folds": count, "training": {"epochs": 2}}
    cohort, before = all_that_was_learnt(make_study_file(tmp_path, table, data, **settings), "a")

    tested, readers = table.image.isin(cohort.test.image), table.filter(like="doctor").columns
    answers = ["benign", "malignant", "malignant", "benign", ""]
    table.loc[tested, readers] = rng.choice(answers, (tested.sum(), len(readers)))
    table.loc[tested, "label"] = rng.permutation(table.label[tested])
    for at, name in enumerate(table.image[tested]):
        save_deep(tmp_path, name, rng, 5000, colour=at == 0)
    file = make_study_file(tmp_path, table, data | {"label": "label"}, **settings)
    scrambled, after = all_that_was_learnt(file, "b")
    assert not np.array_equal(scrambled.pixels[cohort.test.index], cohort.pixels[cohort.test.index])
    assert after == before


def test_an_agreement_that_only_test_images_have_makes_no_level(tmp_path):
    table = simulate(tmp_path, readers=5)
    readers = table.filter(like="doctor").columns
    unanimous = table[readers].nunique(axis=1) == 1
    table = table[~unanimous | (table.split == "test")]
    assert reopen(make_study_file(tmp_path, table)).cohort.levels == [1, 2]


@pytest.mark.parametrize(
    ("edit", "keys", "message"),
    [
        (lambda t: t, {"label": "doctor_1", "votes": ["doctor_*"]}, "one reader's vote"),
        (
            lambda t: t.assign(site=np.where((t.index > 80) & (t.label != "c"), "far", "near")),
            {"site": "site", "external": "far", "group": None},
            "No external image is c",
        ),
    ],
)
def test_what_could_mislead_gets_a_warning(tmp_path, edit, keys, message):
    table = simulate(tmp_path, classes=list("abc"))
    for own, data, is_said in [(table, {"label": "label"}, False), (edit(table), keys, True)]:
        said = " ".join(warnings(reopen(make_study_file(tmp_path, own, data)).cohort))
        assert (message in said) == is_said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": lambda epoch: np.full(epoch.rows, 1 / epoch.rows)}, "not whole numbers"),
        ({"order": lambda epoch: np.arange(epoch.rows) > 3}, "gave a mask"),
        ({"order": blend(pd.Series(0.3, range(96)), 0.5)}, "True or False"),
        ({"size": 2.5}, "a number of images"),
    ],
)
def test_an_order_is_never_cast_to_positions(study, options, message):
    with pytest.raises(UserError, match=f"mine, seed 0, stage 1: .*{message}"):
        study.train("mine", [Stage(study.cohort.train, **options)])
