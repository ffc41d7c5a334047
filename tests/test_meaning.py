"""The keys that say what a table means, and what `check` says of them."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image

from easyfirst import Study
from easyfirst.data.summary import summarise, warnings
from easyfirst.errors import UserError
from easyfirst.settings.studyfile import load_settings, settings_text
from tiny import ROOT, easyfirst, make_notebook, make_study_file, save_noise, simulate

NAMES = [f"x{number:02}.png" for number in range(24)]
ILL = np.arange(24) % 2 == 1
CLASS = np.where(ILL, "malignant", "benign")
WIDE = pd.DataFrame({"image": NAMES, "r1": CLASS, "r2": CLASS, "r3": CLASS})
LONG = {"annotator": "reader", "vote": "answer", "votes": None}


def study_file(folder, tables=WIDE, files=NAMES, **data):
    for seed, name in enumerate(files):
        save_noise(folder / "images" / name, seed)
    for name, table in (tables if isinstance(tables, dict) else {"t.csv": tables}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        text = table.to_csv(index=False) if name.endswith("csv") else json.dumps(table)
        (folder / name).write_text(text)
    data = {"images": "images", "table": "t.csv", "image": "image", "votes": "r*"} | data
    data = {"group": None} | data
    tree = {"data": data, "model": {"width": 0.125, "size": 8}}
    (folder / "study.yaml").write_text(yaml.safe_dump(tree))
    return folder / "study.yaml"


def cohort(folder, *given, **data):
    return Study(study_file(folder, *given, **data)).cohort


def boxes():
    """Odd images have a nodule, which one reader misses on every fourth. Some have a scar too."""
    rows = []
    for at, name in enumerate(NAMES):
        for reader in "abc":
            found = ["nodule"] if ILL[at] and (reader, at % 4) != ("c", 1) else []
            found += ["scar"] if at % 3 == 0 else []
            rows += [(name, reader, answer) for answer in found or ["clear"]]
    return pd.DataFrame(rows, columns=["image", "reader", "answer"])


def in_one_cell(table):
    return table.groupby(["image", "reader"], as_index=False).answer.agg(" | ".join)


def as_export(table):
    def annotation(reader, own):
        marks = [{"from_name": "answer", "value": {"labels": [a]}} for a in own if a != "clear"]
        return {"completed_by": reader, "result": marks}

    return [
        {
            "data": {"image": name},
            "annotations": [annotation(*each) for each in own.groupby("reader").answer],
        }
        for name, own in table.groupby("image")
    ]


def as_counts(table):
    counts = pd.crosstab(table.image, table.answer).reset_index()
    return counts[["image", "nodule"]]


FINDINGS = {
    "a row a box": (boxes, LONG),
    "empty rows for none": (lambda: boxes().replace({"answer": {"clear": ""}}), LONG),
    "one cell": (lambda: in_one_cell(boxes()), LONG | {"separator": "|"}),
    "wide": (
        lambda: (
            in_one_cell(boxes())
            .pivot(index="image", columns="reader", values="answer")
            .add_prefix("r")
            .reset_index()
        ),
        {"separator": "|"},
    ),
    "renamed parts": (
        lambda: in_one_cell(boxes().replace({"answer": {"nodule": "Mass"}})),
        LONG | {"separator": "|", "rename": {"mass": "nodule"}},
    ),
    "counts": (
        lambda: as_counts(boxes()),
        {"votes": None, "counts": {"nodule": "nodule", "other": None}, "total": 3},
    ),
    "Label Studio": (
        lambda: {"t.json": as_export(boxes())},
        LONG | {"table": "t.json", "annotator": "annotator"},
    ),
}


@pytest.mark.parametrize("shape", FINDINGS)
def test_one_finding_against_the_rest(tmp_path, shape):
    make, keys = FINDINGS[shape]
    found = cohort(tmp_path, make(), finding="nodule", **keys)
    assert found.classes == ["no nodule", "nodule"] and (found.table.target == ILL).all()
    np.testing.assert_allclose(found.table.agreement, np.where(np.arange(24) % 4 == 1, 2 / 3, 1))
    assert "The class 'no nodule' takes in" in summarise(found)


def test_an_empty_annotation_is_a_vote_under_normal_and_else_a_warning(tmp_path):
    table = WIDE.melt("image", var_name="reader", value_name="answer")
    table.loc[(table.reader != "r1") & (table.image == "x01.png"), "answer"] = ""
    plain, merged = (cohort(tmp_path, table, normal=name, **LONG) for name in (None, "benign"))
    assert (plain.table.label[1], merged.table.label[1]) == ("malignant", "benign")
    assert "2 annotations are empty, and taken as not read" in " ".join(warnings(plain))
    assert "2 annotations are empty, and counted as 'benign'" in summarise(merged)


def test_the_makers_split_comes_from_the_tables_names_wherever_the_study_file_is(tmp_path):
    parts = {
        "a/train.csv": WIDE[:14],
        "a/val.csv": WIDE[14:18],
        "a/test.csv": WIDE[18:].assign(truth=CLASS[18:]),
    }
    keys = {"table": "a/*.csv", "label": "truth"}
    file = study_file(
        tmp_path, parts, extract={"table_file": r"^a/(?P<part>\w+)"}, split="part", **keys
    )
    (moved := tmp_path / "out").mkdir()
    (moved / "settings.yaml").write_text(settings_text(load_settings(file), moved))
    for found in (Study(file).cohort, Study(moved / "settings.yaml").cohort):
        assert [len(found.train), len(found.validation), len(found.test)] == [14, 4, 6]


def test_extract_and_join_feed_each_other(tmp_path):
    names = [f"s{at // 2:02}-tile{at % 2}.png" for at in range(24)]
    slides = pd.DataFrame({"Slide": [f"S{at:02}" for at in range(1, 14)], "image": "other"})
    slides = slides.assign(r1=CLASS[:13], code=[f"p{at // 2}_left" for at in range(13)])
    tables = {"t.csv": pd.DataFrame({"image": names}), "s.csv": slides}
    keys = {
        "join": {"table": "s.csv", "by": "slide"},
        "group": "patient",
        "only": {"image_joined": "other"},
    }
    keys |= {
        "extract": {"code": "(?P<patient>.+)_", "image": "(?P<slide>.+)-tile"},
        "validation": 0,
    }
    for own in ({}, {"table": None, "image": None}):
        found = cohort(tmp_path, tables, names, **keys | own)
        assert found.table.label.tolist() == list(np.repeat(CLASS[:11], 2))
        assert found.table.group.nunique() == 6
        assert "2 rows found no partner in it, and 2 rows of it found none" in summarise(found)


def test_masks_can_be_ignored(tmp_path):
    files = [
        f"{c}/{n[:3]}{end}.png" for c, n in zip(CLASS, NAMES, strict=True) for end in ("", "_mask")
    ]
    folders = {"table": None, "image": None, "votes": None}
    assert len(cohort(tmp_path, WIDE, files, ignore="*_MASK*", **folders).table) == 24
    named = cohort(tmp_path, WIDE, files, ignore=["*_mask*", "x00.png"])
    assert named.left_out == {"matching `data.ignore`": ["x00.png"]} and len(named.table) == 23


@pytest.mark.parametrize(
    ("table", "keys", "said"),
    [
        (WIDE.assign(eye=NAMES[::-1]), {"group": "eye"}, "Every group has one image"),
        (boxes(), LONG | {"normal": "clear", "positive": "nodule"}, "'nodule' also takes in scar"),
        (boxes(), LONG | {"normal": "clear"}, "'abnormal' takes in the answers nodule, scar"),
        (
            WIDE.assign(r1="unsure", r2=WIDE.r2.mask(WIDE.index < 6, "unsure")),
            {},
            "6 labels rest on a minority",
        ),
        (WIDE, {"rename": {"bening": "benign"}}, "bening, which is no answer"),
    ],
)
def test_check_says_what_it_did_and_what_looks_wrong(tmp_path, table, keys, said):
    assert said in summarise(cohort(tmp_path, table, **keys))


@pytest.mark.parametrize(
    "classes", [("typical", "atypical"), ("grade II", "grade III"), ("hyperplastic", "hypoplastic")]
)
def test_classes_that_look_alike_get_no_warning(tmp_path, classes):
    table = WIDE.assign(**dict.fromkeys(["r1", "r2", "r3"], np.where(np.arange(24) < 4, *classes)))
    assert "misspelling of" not in summarise(cohort(tmp_path, table, validation=0))


CASES = {
    "t.csv": WIDE[["image"]].assign(case=range(24)),
    "l.csv": WIDE.drop(columns="image").assign(case=range(24)),
}
JOIN = {"join": {"table": "l.csv", "by": "case"}}


@pytest.mark.parametrize(
    ("tables", "keys", "message"),
    [
        (WIDE, {"extract": {"image": "(?P<a"}}, "not a regular expression"),
        (WIDE, {"extract": {"image": "(x)"}}, "name each part"),
        (WIDE, {"extract": {"imgae": "(?P<a>x)"}}, "no column 'imgae'. Did you mean 'image'"),
        (WIDE, {"extract": {"image": "(?P<a>x[01])"}}, "row 22: 'x20.png' does not match"),
        (WIDE, {"extract": {"image": "(?P<r1>x)"}}, "a column 'r1' already"),
        (CASES, {"table": ["t.csv", "l.csv"]}, "`data.join`"),
        (CASES | {"l.csv": pd.concat([CASES["l.csv"]] * 2)}, JOIN, "rows 2, 26 .* multiply rows"),
        (CASES | {"l.csv": CASES["l.csv"].assign(case=NAMES)}, JOIN, "no case is in both"),
        (boxes(), LONG | {"finding": "nodul"}, "Did you mean 'nodule'"),
        (in_one_cell(boxes()), LONG | {"finding": "nodule"}, r'`data.separator: "\|"`'),
        (boxes(), LONG | {"normal": ["clear", "scar"]}, r"(?s)^(?!.*repeats).*`data\.finding`"),
    ],
)
def test_a_slip_names_its_cause(tmp_path, tables, keys, message):
    with pytest.raises(UserError, match=message):
        cohort(tmp_path, tables, **keys)


def test_a_taxonomys_class_is_its_leaf(tmp_path):
    cells = [json.dumps([{"taxonomy": [["tumour", name]]}]) for name in CLASS]
    assert cohort(tmp_path, WIDE.assign(r1=cells, r2=cells)).table.label.tolist() == list(CLASS)


@pytest.mark.parametrize(
    ("cell", "template"), [("/data/local-files/?d=p{}/a.png", "image"), ("top/p{}", "{image}/*a*")]
)
def test_a_name_finds_the_file_in_its_own_folder(tmp_path, cell, template):
    table = WIDE.assign(image=[cell.format(at) for at in range(24)])
    found = cohort(tmp_path, table, [f"p{at}/a.png" for at in range(24)], image=template).table
    assert found.set_index("image").label.to_dict() == {
        f"p{at}/a.png": CLASS[at] for at in range(24)
    }


def packed(folder):
    pixels = np.random.default_rng(0).integers(255, size=(24, 8, 8), dtype=np.uint8)
    np.savez(folder / "set.npz", images=pixels, labels=CLASS)
    cells = []
    for each in pixels:
        Image.fromarray(each).save(content := io.BytesIO(), "png")
        cells.append({"bytes": content.getvalue()})
    pd.DataFrame({"image": cells, "label": CLASS}).to_parquet(folder / "train.parquet")
    own = [{"picture": name, "answer": each} for name, each in zip(NAMES, CLASS, strict=True)]
    (folder / "votes.json").write_text(json.dumps([{"reader": "r1", "annotations": own}]))
    tasks = [json.dumps([{"task": "T0", "value": each}]) for each in CLASS]
    WIDE.assign(annotations=tasks).to_csv(folder / "export.csv")
    WIDE[["r1", "image", "r2"]].to_csv(folder / "labels.csv", header=False, index=False)
    (folder / "features").mkdir()
    for at, name in enumerate(NAMES):
        torch.save(np.full(3, at), folder / "features" / f"{name[:3]}.pt")


FOLDERS = {"table": None, "image": None, "votes": None}
NESTED = LONG | {"image": "picture"}
LABEL = {"votes": None, "label": "label"}
UNREAD = [
    (FOLDERS | {"images": "set.npz"}, "NumPy arrays", FOLDERS),
    (FOLDERS | {"images": "train.parquet"}, "a Parquet table", FOLDERS),
    (NESTED | {"table": "votes.json"}, "nested", NESTED | {"table": "votes.csv"}),
    (
        {"table": "export.csv", "votes": "annotations"},
        "cell of JSON",
        {"table": "answers.csv", "votes": "answer"},
    ),
    (LABEL | {"table": "labels.csv"}, "no header", LABEL | {"table": "named.csv"}),
    ({"features": "features"}, "other than a tensor", {"features": "vectors"}),
]


@pytest.mark.parametrize("at", range(len(UNREAD)))
def test_an_unread_format_is_named_and_the_docs_convert_it(tmp_path, monkeypatch, at):
    (before, message, after), files = UNREAD[at], NAMES if at > 1 else []
    packed(tmp_path)
    with pytest.raises(UserError, match=f"{message}.*Other formats"):
        cohort(tmp_path, WIDE, files, **before)
    section = (ROOT / "docs" / "your-data.md").read_text("utf-8").partition("## Other formats")[2]
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"(?s)```python\n(.*?)```", section)[at], {})
    assert cohort(tmp_path, WIDE, files, **after).table.label.value_counts().tolist() == [12, 12]


@pytest.mark.slow
def test_the_keys_work_together_in_a_sweep(tmp_path):
    table = in_one_cell(boxes().replace({"answer": {"nodule": "mass"}}))
    sites = pd.DataFrame(
        {"number": [name[1:3] for name in NAMES], "site": ["near"] * 20 + ["far"] * 4}
    )
    keys = LONG | {"finding": "nodule", "separator": "|", "rename": {"mass": "nodule"}}
    keys |= {"extract": {"image": r"(?P<number>\d+)"}, "join": {"table": "s.csv", "by": "number"}}
    keys |= {"site": "site", "external": "far", "only": {"table_file": "t.csv"}, "ignore": "x00*"}
    file = study_file(tmp_path, {"t.csv": table, "s.csv": sites}, **keys)
    notebook = make_notebook(tmp_path / "mine.ipynb", 'study.train("vanilla", [Stage(train)])')
    settings = {
        "notebooks": [notebook],
        "folds": 2,
        "seeds": 1,
        "private": True,
        "training": {"epochs": 1},
    }
    file.write_text(file.read_text() + yaml.safe_dump(settings))
    easyfirst("run", file, "--out", tmp_path / "out")
    split = pd.read_csv(tmp_path / "out" / "split.csv")
    assert (split.label == "nodule").tolist() == ILL[1:].tolist()


def test_the_advice_for_a_misspelling_keeps_the_earlier_renamings(tmp_path):
    table = simulate(tmp_path)
    table.loc[0, ["doctor_1", "doctor_2"]] = ["B", "malignent"]
    file = make_study_file(tmp_path, table, {"rename": {"B": "benign"}})
    said = easyfirst("check", file, expect=1).stderr
    assert "`rename: {B: benign, malignent: malignant}`" in said
