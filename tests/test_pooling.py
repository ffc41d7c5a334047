"""`pool` counts no image twice, and averages only what belongs together."""

import io

import numpy as np
import pandas as pd
import pytest

from easyfirst.cli import main

with_and_without_names = pytest.mark.parametrize("named", [True, False], ids=["named", "unnamed"])


def data_set(seed, count=200, classes=2, split="test", name="{}.png"):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "image": [name.format(number) for number in range(count)],
            "label": rng.choice(list("abcde")[:classes], count),
            "group": [f"p{each}" for each in np.cumsum(rng.random(count) < 0.5)],
            "split": split,
        }
    )


def finished(folder, images, named, folds=2, gain=0.0):
    """The files of a study of these images, in which `mine` is asked about."""
    rng, classes = np.random.default_rng(list(folder.name.encode())), sorted(set(images.label))
    images = images.reset_index(drop=True).reset_index(names="row")
    rows = images.assign(group=pd.factorize(images.group)[0], task="label", site="")
    inside, outside = rows[rows.split == "test"], rows[rows.split == "external"]
    rows = pd.concat(
        [inside.assign(fold=inside.group % folds + 1)]
        + [outside.assign(fold=k + 1) for k in range(folds)]
    )
    truth, runs = rows.label.to_numpy()[:, None] == np.array(classes), []
    for seed in range(3):
        luck = rng.normal(size=truth.shape)
        for arm, skill in {"vanilla": 1, "mine": 1 + gain}.items():
            scores = skill * truth + luck + rng.normal(0, 0.1, truth.shape)
            said = {f"p_{name}": own for name, own in zip(classes, scores.T, strict=True)}
            runs.append(rows.assign(arm=arm, seed=seed, **said))
    folder.mkdir()
    pd.concat(runs).drop(columns="image").to_csv(folder / "predictions.csv.gz", index=False)
    (folder / "comparisons.csv").write_text(
        "arm,against,metric,confidence,role\nmine,vanilla,auc,0.95,baseline\n"
    )
    (folder / "settings.yaml").write_text(
        f"name: {folder.name}\nfolds: {folds}\ndata: {{images: images, group: null}}\n"
    )
    if named:
        images.to_csv(folder / "split.csv", index=False)
    return folder


@pytest.fixture
def pool(tmp_path, capsys):
    """Gives the pooled row, or None if it is refused; and what was said."""

    def run(one, other, named=True, gains=(0, 0), folds=(2, 2)):
        each = zip(["one", "other"], [one, other], folds, gains, strict=True)
        folders = [finished(tmp_path / name, rows, named, *rest) for name, rows, *rest in each]
        status, said = main(["pool", *map(str, folders)]), capsys.readouterr()
        return None if status else pd.read_csv(io.StringIO(said.out)).iloc[0], said.err

    return run


SAME = {
    "as they are": lambda rows: rows,
    "a row missing": lambda rows: rows.drop(0),
    "several missing": lambda rows: rows.drop(range(5, 200, 20)),
    "a part": lambda rows: rows[60:160],
    "renamed classes": lambda rows: rows.replace({"a": "z"}).drop(7),
    "corrected labels": lambda rows: rows.assign(label=rows.label.mask(rows.index % 20 == 0, "a")),
    "no groups": lambda rows: rows.assign(group=rows.image).drop(7),
    "renamed patients": lambda rows: rows.assign(group="x" + rows.group),
    "other files": lambda rows: rows.assign(image="all/" + rows.image.str.replace("png", "jpg")),
    "another task": lambda rows: rows.assign(label=data_set(9).label),
    "as an external site": lambda rows: pd.concat(
        [data_set(1, name="own{}.png").assign(group=lambda own: "x" + own.group), rows]
    ).assign(split=np.repeat(["test", "external"], 200)),
}


@with_and_without_names
@pytest.mark.parametrize("change", SAME)
def test_the_same_images_are_refused(pool, named, change):
    row, said = pool(data_set(0), SAME[change](data_set(0)), named, folds=(2, 3))
    assert row is None and "count twice" in said


@with_and_without_names
def test_a_shared_external_site_is_refused(pool, named):
    site = data_set(2, 80, split="external", name="far/{}.png")
    site["group"] = "far " + site.group
    row, said = pool(*(pd.concat([data_set(k, 200 + k), site]) for k in (0, 1)), named)
    assert row is None and "count twice" in said


@with_and_without_names
def test_two_draws_of_a_test_set_are_refused(pool, named):
    draws = (data_set(0, 400) for _ in range(2))
    one, other = (
        rows.assign(split=np.where(rows.group.str[1:].astype(int) % k, "train", "test"))
        for k, rows in enumerate(draws, 2)
    )
    assert "count twice" in pool(one, other, named, folds=(1, 1))[1]


def test_a_few_shared_images_are_found_by_name(pool):
    one = data_set(0, name="one{}.png")
    said = pool(one, pd.concat([data_set(1), one[:3]]))[1]
    assert "3 images of the same name, such as 'one0.png'" in said


@with_and_without_names
@pytest.mark.parametrize("seed", range(1, 4))
def test_other_images_under_the_same_names_are_pooled(pool, named, seed):
    assert pool(data_set(0), data_set(seed, 100 * seed), named)[0].studies == 2


@pytest.mark.parametrize(
    ("change", "is_pooled"),
    [
        ({}, False),
        ({"image": lambda rows: "x" + rows.image}, True),
        ({"group": lambda rows: "x" + rows.group}, True),
        ({"group": lambda rows: rows.index // 3}, True),
        ({"label": lambda rows: np.resize(list("abba"), 200)}, True),
    ],
)
def test_labels_that_take_turns_are_no_proof_either_way(pool, change, is_pooled):
    rows = data_set(0).assign(label=np.resize(list("ab"), 200))
    rows["group"] = (rows.index // 2).astype(str)
    assert (pool(rows, rows.assign(**change))[0] is not None) == is_pooled


def test_the_same_pixels_are_refused_under_any_names(tmp_path, capsys):
    folders = [finished(tmp_path / str(seed), data_set(seed), True) for seed in (0, 1)]
    for folder in folders:
        (folder / "provenance.json").write_text('{"contents": {"the images": "c280"}}')
    assert main(["pool", *map(str, folders)]) == 1 and "same images" in capsys.readouterr().err


def test_two_classes_are_not_averaged_with_five(pool):
    row, said = pool(data_set(0), data_set(1, classes=5))
    assert row is None and "2 classes in one and 5 classes in other" in said


def test_a_gain_and_a_loss_do_not_average_to_no_difference(pool):
    row, said = pool(data_set(0, 3000), data_set(1, 3000), gains=(0.1, -0.1))
    assert row.low < -0.015 and row.high > 0.015 and row.verdict == "inconclusive"
    assert "disagree" in said


def test_studies_that_agree_keep_their_narrow_interval(pool):
    row, said = pool(data_set(0, 3000), data_set(1, 3000))
    assert row.verdict == "no difference that matters" and not said
