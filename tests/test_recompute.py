"""From `tune` to a cross-validated verdict that `compare` repeats, as a user runs them."""

import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from easyfirst import Study
from easyfirst.cli import main
from easyfirst.statistics import compare
from tiny import easyfirst, make_notebook, make_study_file, simulate, trained

slow = pytest.mark.slow
MINE = """
from sklearn.metrics import roc_auc_score

study.train("=mine", [Stage(train, size=16)])
for run in study.results.test_probabilities("=mine"):
    roc_auc_score(study.cohort.test.target, run[:, 1])
"""
CANDIDATES = [
    {"training.learning_rate": "1e-9"},
    {"training": {"learning_rate": 0.002, "decay": 1}},
]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folded")
    table = simulate(folder, count=160, readers=3, classes=("NA", "-x"))
    table["site"] = np.where(table.split == "test", "far", "near")
    noisy = np.random.default_rng(0).random(160) < 0.15
    table["image"] = np.where(noisy, np.roll(table.image, 1), table.image)
    table.loc[np.roll(noisy, -1) & ~noisy, "image"] = None
    file = make_study_file(
        folder,
        table.dropna().drop_duplicates("image"),
        {"split": None, "site": "site", "external": "far", "validation": 0.25}
        | {"classes": ["-x", "NA"]},
        folds=2,
        tune=CANDIDATES,
        notebooks=[make_notebook(folder / "mine.ipynb", MINE), "09_verdict"],
    )
    tuning = easyfirst("tune", file, "--out", out := folder / "out", "--workers", 2, fresh=True)
    after_tuning = trained(out)
    return out, tuning, after_tuning, easyfirst("run", out / "tuned.yaml")


@pytest.fixture
def shared(done, tmp_path):
    """All that an outsider is given."""
    for name in ("predictions.csv.gz", "comparisons.csv", "settings.yaml"):
        shutil.copy(done[0] / name, tmp_path)
    return tmp_path


@slow
def test_tune_ranks_on_validation_and_its_stages_serve_the_study(done):
    out, tuning, after_tuning, _ = done
    assert len(after_tuning) == 8 and not any("vanilla," in line for line in trained(out))
    assert tuning.stdout.index("rate=0.002") < tuning.stdout.index("rate=1e-9")
    study = Study(out / "tuned.yaml")
    assert study.out == out and study.settings.training.learning_rate == 0.002
    areas = [
        roc_auc_score(cohort.validation.target, choice.validation[:, 1])
        for cohort in study.cohorts
        for choice in study.results.in_fold(cohort.fold).chosen("vanilla").values()
    ]
    assert pd.read_csv(out / "tuning.csv").validation_auc[0] == pytest.approx(
        np.mean(areas), abs=1e-6
    )
    report = (out / "report.html").read_text()
    assert "tried with 2 candidate settings" in report and "The best was used for every" in report
    assert "favours plain training a little" in report and tuning.stderr.count("Device: ") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": {"validation": 0}, "tune": CANDIDATES}, "this study has none"),
        ({}, "no candidates"),
        ({"tune": [{"training.rate": 1}]}, "training.rate=1: unknown key"),
        ({"tune": [{"data.test": 0.5}]}, "same images and labels"),
    ],
)
def test_tune_refuses(tmp_path, capsys, settings, message):
    assert (
        main(["tune", str(make_study_file(tmp_path, **settings)), "--out", str(tmp_path / "out")])
        == 1
    )
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@slow
def test_the_verdict_answers_for_inside_and_outside_apart(done):
    out, said = done[0], done[3].stdout
    assert "agreement curriculum help? " in said and "help externally, at far? " in said
    assert "in fold 1 of 2" in said and "Every planned run is here" in said
    rows = pd.read_csv(out / "verdict.csv")
    assert rows.metric.tolist() == ["auc"] * 8 + ["external_auc"] * 8 and rows.low.notna().all()
    split, table = (
        pd.read_csv(out / "split.csv", keep_default_na=False),
        pd.read_csv(out / "predictions.csv.gz", keep_default_na=False),
    )
    assert list(table) == [
        "arm",
        "task",
        "seed",
        "fold",
        "row",
        "group",
        "site",
        "split",
        "label",
        "prediction",
        "p_-x",
        "p_NA",
    ]
    both = table.merge(split, on="row", suffixes=["", "_listed"])
    assert (both.label == both.label_listed).all() and both.group.dtype == int
    assert (both.fold == both.fold_listed)[both.split == "test"].all()
    assert (both.groupby("group").group_listed.nunique() == 1).all()


@slow
def test_compare_repeats_the_verdict_without_store_images_or_torch(done, shared):
    script = "import sys; from easyfirst.cli import main; main(sys.argv[1:])"
    script += "; assert 'torch' not in sys.modules"
    said = subprocess.check_output([sys.executable, "-c", script, "compare", shared], text=True)
    assert said == (done[0] / "verdict.csv").read_text()


@slow
def test_the_differences_are_scikit_learns(done):
    table = pd.read_csv(done[0] / "predictions.csv.gz", keep_default_na=False)
    runs = table.groupby(["arm", "split", "seed", "fold"])
    areas = (
        runs.apply(lambda run: roc_auc_score(run.label == "NA", run.p_NA))
        .groupby(["arm", "split"])
        .mean()
    )
    rows = pd.read_csv(done[0] / "verdict.csv")
    assert rows.difference.abs().max() > 0.001
    for row in rows.itertuples():
        split = "test" if row.metric == "auc" else "external"
        assert row.difference == pytest.approx(
            areas[row.arm, split] - areas[row.against, split], abs=1e-7
        )
    test = table[table.split == "test"]
    images = test.drop_duplicates("row").sort_values("row")
    arms = (
        test[test.arm == arm].pivot(index="seed", columns="row", values="p_NA")
        for arm in ("curriculum", "vanilla")
    )
    found = compare(images.label == "NA", *arms, images.group, folds=images.fold)
    assert (rows.low[0], rows.high[0]) == pytest.approx((found.low, found.high))


@slow
def test_compare_sets_two_studies_side_by_side(done, shared, capsys):
    out, file = str(done[0]), shared / "predictions.csv.gz"
    table = pd.read_csv(file, keep_default_na=False)
    table.loc[table.arm == "vanilla", "p_NA"] *= -1
    table.to_csv(file, index=False)
    assert main(["compare", out, str(shared)]) == 0
    rows = (
        pd.read_csv(io.StringIO(capsys.readouterr().out)).query("metric == 'auc'").set_index("arm")
    )
    area = Study(done[0] / "tuned.yaml").results.test_auc("vanilla")
    assert rows.difference.to_dict() == pytest.approx(
        dict.fromkeys(table.arm, 0) | {"vanilla": 2 * area - 1}
    )

    table[table.row != table.row[0]].to_csv(file, index=False)
    assert (
        main(["compare", out, str(shared)]) == 1 and "same test images" in capsys.readouterr().err
    )
    table[:-1].to_csv(file, index=False)
    assert main(["compare", str(shared)]) == 1 and "Is it whole" in capsys.readouterr().err
    file.unlink()
    assert main(["compare", str(shared)]) == 1 and "has no predictions" in capsys.readouterr().err
