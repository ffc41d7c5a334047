"""Folds and external sites: what is held out has no say in what is learnt."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

from easyfirst import Stage, Study
from easyfirst.analysis import readers
from easyfirst.cli import main
from easyfirst.data.folds import make_folds
from easyfirst.errors import UserError
from easyfirst.report.provenance import as_finished
from easyfirst.settings import Data
from tiny import make_study_file, plant, simulate, trained

FOLDED = {"split": None}
SITES = {"split": None, "site": "site", "external": ["Far"]}


def patients(seed, count=80, ill=0.3):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(count), rng.geometric(0.3, count))
    label = np.where((group < ill * count) & (rng.random(len(group)) < 0.7), "ill", "well")
    return pd.DataFrame({"group": group.astype(str), "label": label, "subtype": label})


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_patients_whole_and_classes_even_in_any_order(seed):
    table, data = patients(seed), Data(recipe="lidc")
    fold, splits = make_folds(table, table.group, data, 5)
    counts = pd.crosstab(fold, table.label)
    assert (counts.max() - counts.min() <= 4).all()
    for number, split in enumerate(splits, 1):
        assert (split.groupby(table.group).nunique() == 1).all()
        assert (split == "test").equals(fold == number) and (split == "validation").any()
    mixed = table.sample(frac=1, random_state=seed)
    again = make_folds(mixed, mixed.group, data, 5)
    assert again[0].sort_index().equals(fold) and again[1][2].sort_index().equals(splits[2])


def test_too_many_folds_gives_the_largest_number_that_works():
    table = pd.DataFrame(
        {"group": list("abcdefghijklmnopqrst"), "label": ["ill"] * 3 + ["well"] * 17}
    )
    table["subtype"], data = table.label, Data(recipe="lidc")
    with pytest.raises(UserError, match=r"no test image of 'ill'.*`folds: 3`"):
        make_folds(table, table.group, data, 5)
    assert set(make_folds(table, table.group, data, 3)[0][:3]) == {1, 2, 3}
    with pytest.raises(UserError, match="No smaller number"):
        make_folds(table[1:], table.group[1:], data, 3)


def test_check_prints_the_folds_and_a_split_beside_them_is_an_error(tmp_path, capsys):
    assert main(["check", str(make_study_file(tmp_path, folds=3))]) == 1
    assert "Remove one" in capsys.readouterr().err
    file = make_study_file(tmp_path, data=FOLDED, folds=3)
    assert main(["check", str(file)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert all([fold, "16", "16", "32", "16"] in lines for fold in "123")
    with pytest.raises(UserError, match="no fold 4"):
        Study(file, fold=4)


def test_the_window_and_the_levels_are_fitted_without_the_test_fold(tmp_path):
    table = simulate(tmp_path).assign(score=np.arange(96) ** 2 % 97)
    for number, name in enumerate(table.image):
        pixels = np.asarray(Image.open(tmp_path / "images" / name), np.uint16) * 4
        pixels[0, 0] = 1000 + number
        Image.fromarray(pixels).save(tmp_path / "images" / name)
    study = Study(make_study_file(tmp_path, table, FOLDED | {"difficulty": "score"}, folds=3))
    for cohort in study.cohorts:
        seen = cohort.table[cohort.table.split != "test"]
        assert cohort.preparation.window[1] == 1000 + seen.index.max()
        assert cohort.pixels[seen.index.max(), 0, 0, 0] == 255
        assert seen.direct_level.value_counts().between(14, 18).all()
    assert len({cohort.preparation.window[1] for cohort in study.cohorts}) > 1
    assert not study.cohorts[0].table.direct_level.equals(study.cohorts[1].table.direct_level)


def test_results_span_the_folds_and_a_redefinition_empties_the_others(tmp_path, monkeypatch):
    plant(monkeypatch)
    file, areas = make_study_file(tmp_path, data=FOLDED, folds=3), []
    for fold in (1, 2, 3):
        study = Study(file, tmp_path / "out", fold=fold)
        study.train("mine", [Stage(study.cohort.train)])
        assert study.results.missing() == ({} if fold == 3 else {"mine": [0, 1]})
        found = study.results.test_probabilities("mine")
        areas += [roc_auc_score(study.cohort.test.target, run[:, 1]) for run in found]
    assert study.results.test_auc("mine") == pytest.approx(np.mean(areas))
    written = pd.read_csv(study.out / "results.csv")
    assert list(written)[-2:] == ["value", "fold"]
    found = written.query("protocol == 'held_out' and stratum == 'all' and metric == 'auc'")
    assert found.value.tolist() == pytest.approx(areas)

    study.train("mine", [Stage(study.cohort.train[5:])])
    assert set(pd.read_csv(study.out / "results.csv").fold) == {3}
    study = Study(file, tmp_path / "out")
    study.train("mine", [Stage(study.cohort.train, size=9)])
    assert set(pd.read_csv(study.out / "results.csv").fold) == {1}


def with_sites(folder):
    """The external images come first by name, have other votes, and one is in colour."""
    table = simulate(folder, count=128)
    table["site"] = ["far"] * 32 + ["north", "north", "south", "south"] * 24
    table.loc[:31, ["doctor_1", "doctor_2"]] = None
    Image.open(folder / "images/scan000.png").convert("RGB").save(folder / "images/scan000.png")
    return table


@pytest.mark.parametrize("folds", [1, 2])
def test_external_images_enter_no_stage_and_get_their_own_predictions(tmp_path, folds):
    table, keys = with_sites(tmp_path), []
    for rows, data in [(table[32:], FOLDED), (table, SITES)]:
        file = make_study_file(tmp_path, rows, data | {"label": "label"}, folds=folds)
        study = Study(file, tmp_path / "out", only_seeds=0)
        train = study.cohort.train
        study.train("mine", [Stage(train[train.level <= 2]), Stage(train)], keep=True)
        keys.append(study.results.first("mine").keys)
    assert keys[0] == keys[1] and len(trained(study.out)) == 2

    external, (mean, sd) = study.cohort.external, study.cohort.moments
    assert sorted(external.image) == list(table.image[:32])
    pixels = np.stack(
        [Image.open(tmp_path / "images" / name).convert("L") for name in external.image]
    )
    images = (torch.tensor(pixels[:, None]) / 255 - mean[0]) / sd[0]
    expected = study.models("mine", 0)[0](images).softmax(dim=1).detach().numpy()
    np.testing.assert_allclose(
        study.results.external(study.results.first("mine"), 2), expected, atol=1e-5
    )
    values = study.results.values().query(
        "stage == 2 and metric == 'auc' and protocol == 'held_out'"
    )
    values, test = values.set_index("stratum").value, study.cohort.test
    assert (
        values["external"]
        == values["site:far"]
        == pytest.approx(roc_auc_score(external.target, expected[:, 1]))
    )
    north, found = test.site == "north", study.results.test_probabilities("mine")[0]
    assert values["site:north"] == pytest.approx(roc_auc_score(test.target[north], found[north, 1]))

    Image.new("L", (16, 16), 255).save(tmp_path / "images" / "scan002.png")
    study = Study(file, tmp_path / "out", only_seeds=0)
    study.train("mine", [Stage(train[train.level <= 2]), Stage(train)])
    changed = np.abs(study.results.external(study.results.first("mine"), 2) - expected).max(axis=1)
    assert np.flatnonzero(changed > 1e-4).tolist() == [2] and len(trained(study.out)) == 2
    with pytest.raises(UserError, match=r"not in `cohort\.train`"):
        study.train("leak", [Stage(external)])


@pytest.mark.parametrize(
    ("edit", "data", "message"),
    [
        ({"patient": "p0"}, {}, "'p0' is at an external site and an internal one"),
        ({"site": None}, {}, "the site is blank"),
        ({}, {"external": ["fra"]}, "Did you mean 'far'"),
        ({}, {"external": ["far", "north", "south"]}, "Leave one"),
        ({}, {"site": None}, "name that column in `site`"),
    ],
)
def test_a_site_that_cannot_be_held_out(tmp_path, edit, data, message):
    table = with_sites(tmp_path)
    for column, value in edit.items():
        table.loc[50, column] = value
    with pytest.raises(UserError, match=message):
        Study(make_study_file(tmp_path, table, SITES | data | {"label": "label"}))


def test_the_best_threshold_is_each_folds_own_as_the_chosen_one_is():
    curves = pd.DataFrame(
        {
            "fold": [1, 1, 2, 2],
            "threshold": [0.2, 0.8, 0.2, 0.8],
            "kappa": [0.5, 0.1, 0.2, 0.6],
            "chosen": [True, False, True, False],
        }
    ).assign(arm="vanilla", seed=0)
    assert readers.kappas_by_seed(curves).iloc[0].tolist() == pytest.approx([0.35, 0.55])


def test_the_readers_agreement_leaves_an_external_site_out(tmp_path):
    table = simulate(tmp_path)
    table["site"] = np.where(table.split == "test", "far", "near")
    table.loc[table.site == "far", [f"doctor_{k}" for k in range(2, 8)]] = None
    table.loc[table.site == "far", "doctor_2"] = table.doctor_1
    data = {"split": None, "label": "label", "site": "site"}
    both = Study(make_study_file(tmp_path, table, data | {"external": "far"}), tmp_path / "a")
    alone = Study(make_study_file(tmp_path, table[table.site == "near"], data), tmp_path / "b")
    facts = [as_finished(each).facts.data for each in (both, alone)]
    assert facts[0].agreement == facts[1].agreement and facts[0].readers == [7, 7]
