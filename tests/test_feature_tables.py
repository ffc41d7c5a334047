"""A features table, saved as people and programs save them."""

import io

import h5py
import numpy as np
import pandas as pd
import pytest

from easyfirst import Stage
from easyfirst.errors import UserError
from easyfirst.handover.export import export_model
from easyfirst.handover.predict import predict
from tiny import make_study_file, reopen, simulate


def features(table):
    values = np.random.default_rng(0).normal(size=(len(table), 4)).round(4)
    values[:, 0] += 3 * (table.label == "malignant")
    values[:3] = values[:3].round()  # so that the first rows have no decimal mark
    return pd.DataFrame(values, table.image, list("dcba"))


def opened(folder, save, name="f.csv", table=None, data=()):
    table = simulate(folder) if table is None else table
    frame = features(table)
    if isinstance(text := save(frame, folder / name), str):
        (folder / name).write_text(text, "utf-8")
    data = {"images": None, "features": name, **dict(data)}
    training = {"epochs": 6, "learning_rate": 0.05}
    return reopen(make_study_file(folder, table, data, model={}, training=training)), frame


def with_line(text, at, line):
    lines = text.splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]])


GERMAN = {"sep": ";", "decimal": ",", "float_format": "%g"}
FULL_WIDTH = {ord(mark): ord(mark) + 0xFEE0 for mark in "0123456789.-"}
SAVED = {
    "decimal commas after whole numbers": lambda f, _: f.to_csv(**GERMAN),
    "quoted decimal commas": lambda f, _: f.to_csv(decimal=","),
    "tabs and decimal commas": lambda f, _: f.to_csv(sep="\t", decimal=","),
    "bars": lambda f, _: f.to_csv(sep="|"),
    "spaces": lambda f, _: f.to_csv(sep=" "),
    "a title": lambda f, _: "Features, 2026\n\n" + f.to_csv(),
    "a padded title": lambda f, _: "Features;;;;\n;;;;\n" + f.to_csv(**GERMAN),
    "units": lambda f, _: with_line(f.to_csv(), 1, ",mm,mm,HU,%"),
    "empty rows": lambda f, _: with_line(with_line(f.to_csv(), 1, ""), 9, ",,,,") + "\n\n",
    "two files joined": lambda f, _: f[:50].to_csv() + f[50:].to_csv(),
    "trailing separators": lambda f, _: f.to_csv().replace("\n", ",\n"),
    "a footer": lambda f, _: f.to_csv() + "Exported by a scanner\n",
    "no header": lambda f, _: f.to_csv(header=False),
    "numbered columns": lambda f, _: f.set_axis(range(4), axis=1).rename_axis(None).to_csv(),
    "row numbers": lambda f, _: f.reset_index().to_csv(),
    "R's row names": lambda f, _: f.to_csv(index_label=False),
    "R's row numbers": lambda f, _: f.reset_index().to_csv(index_label=False),
    "names last": lambda f, _: f.assign(file=f.index).to_csv(index=False),
    "a typographer's minus": lambda f, _: f.to_csv().replace("-", "\u2212"),
    "full-width digits": lambda f, _: f.map(lambda x: str(x).translate(FULL_WIDTH)).to_csv(),
    "an empty column": lambda f, _: f.assign(**{"": ""})[["d", "", *"cba"]].to_csv(),
    "a workbook": lambda f, path: f.to_excel(path, startrow=2),
}


@pytest.mark.parametrize("how", SAVED)
def test_every_way_of_saving_gives_the_same_features(tmp_path, how):
    study, frame = opened(tmp_path, SAVED[how], "f.xlsx" if how == "a workbook" else "f.csv")
    np.testing.assert_allclose(study.cohort.features, frame.loc[study.cohort.table.image], 1e-5)


@pytest.mark.parametrize("name", ["f.csv", "f.parquet"])
@pytest.mark.parametrize("column", ["image", "id"])
def test_row_numbers_are_never_taken_for_ids_that_are_numbers(tmp_path, name, column):
    table = simulate(tmp_path).assign(image=np.roll(np.arange(96), 1))

    def save(frame, path):
        frame = frame.rename_axis(column).reset_index()
        return frame.to_csv(path) if name == "f.csv" else frame.to_parquet(path, index=True)

    study, frame = opened(tmp_path, save, name, table)
    expected = frame.loc[study.cohort.table.image.astype(int)]
    np.testing.assert_allclose(study.cohort.features, expected, 1e-6)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda f, _: f[:90].to_csv(sep=";") + f[90:].to_csv(header=False, **GERMAN), "a comma"),
        (lambda f, _: (f.abs() + 1).to_csv(**GERMAN | {"float_format": "%.3f"}), "or thousands"),
        (lambda f, _: f.set_axis(list("abca"), axis=1).to_csv(), "several columns are called 'a'"),
        (lambda f, _: f.to_csv().replace("scan050.png", "scan050.png,1"), "more cells"),
        (lambda f, path: f.to_csv(path, encoding="utf-16"), "not UTF-8"),
        (lambda f, _: f[:0].to_csv(), "no row with a name and then numbers"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, save, message):
    with pytest.raises(UserError, match=message):
        opened(tmp_path, save)


@pytest.mark.parametrize(
    "keys",
    [
        {"votes": ["doctor_*"]},
        {"votes": None, "counts": {"1": "doctor_1", "0": None}, "total": 1},
        {"votes": None, "label": "doctor_1", "reference": "d"},
    ],
)
def test_no_column_of_the_labels_becomes_a_feature(tmp_path, keys):
    table = simulate(tmp_path)
    votes = (table.filter(like="doctor") == "malignant").astype(int)
    table = features(table).reset_index().join(votes)
    data = {"images": None, "features": "labels.csv", "group": None, "split": None, **keys}
    with pytest.raises(UserError, match="is a column of the labels"):
        reopen(make_study_file(tmp_path, table, data))
    cohort = reopen(
        make_study_file(tmp_path, table, data | {"feature_columns": ["a", "b*"]})
    ).cohort
    np.testing.assert_allclose(cohort.features, table[["a", "b"]], 1e-6)


def test_predict_takes_columns_by_name_and_every_row_once(tmp_path):
    study, frame = opened(tmp_path, lambda f, _: f.to_csv())
    study.train("vanilla", [Stage(study.cohort.train)])
    export_model(study)

    def answer(frame, **options):
        frame.to_csv(tmp_path / "new.csv", **options)
        return predict(study.out, tmp_path / "new.csv")

    expected = answer(frame).csv
    assert len(pd.read_csv(io.StringIO(expected))) == 96
    assert answer(frame.assign(more=1).sort_index(axis=1)).csv == expected
    with pytest.raises(UserError, match="no column 'a'"):
        answer(frame.rename(columns={"a": "other"}))
    twice = answer(pd.concat([frame, frame[:1] + 1]))
    assert "scan000" not in twice.csv and "more than once" in twice.failures[0]


def test_identical_features_stay_in_one_split_even_with_other_pixels(tmp_path):
    def save(frame, _):
        frame.iloc[1:40] = frame.iloc[0]
        return frame.to_csv()

    study, _ = opened(tmp_path, save, data={"images": "images", "split": None, "group": None})
    assert study.cohort.table.split[:40].nunique() == 1


def test_tridents_folder_and_tiles_are_found_and_thunders_file_is_explained(tmp_path):
    table = simulate(tmp_path).assign(image=[f"s/{n:06}_x{n * 256}_y0.png" for n in range(96)])

    def save(frame, folder):
        for name, has_features in {"patches/s_patches": False, "features_uni/s": True}.items():
            (path := folder / "20x_256px" / f"{name}.h5").parent.mkdir(parents=True, exist_ok=True)
            with h5py.File(path, "w") as file:
                file["coords"] = [[n * 256, 0] for n in range(96)]
                if has_features:
                    file["features"] = frame.to_numpy()

    study, frame = opened(tmp_path, save, "trident", table)
    np.testing.assert_allclose(study.cohort.features, frame, 1e-6)
    with h5py.File(tmp_path / "embeddings.h5", "w") as file:
        file["0"] = np.ones(4)
    with pytest.raises(UserError, match="numbered and not named"):
        opened(tmp_path, lambda *_: None, "embeddings.h5")
