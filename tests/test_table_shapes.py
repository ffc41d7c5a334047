"""Tables as their makers ship them: each shape gives the right labels with no script."""

import base64
import datetime
import fnmatch
import gzip
import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
import yaml

from easyfirst import Study
from easyfirst.data.loading import load_cohorts
from easyfirst.data.summary import summarise
from easyfirst.data.tables.names import ANYTHING, Names
from easyfirst.errors import UserError
from easyfirst.files import write
from easyfirst.settings.studyfile import load_settings, settings_text
from tiny import SHARED, easyfirst, needs_shared, save_noise

READERS = ["r1", "r2", "r3"]
LONG = "annotator: reader, vote: vote"


@pytest.fixture
def wide(tmp_path):
    """Twenty images, half of each class. The third reader dissents on every fourth."""
    names = [f"i{at:02}.png" for at in range(20)]
    for at, name in enumerate(names):
        save_noise(tmp_path / "images" / name, at)
    label = np.resize(["a", "b"], 20).astype(object)
    third = np.where(np.arange(20) % 4, label, "b")
    return pd.DataFrame({"image": names, "r1": label, "r2": label, "r3": third}, dtype=object)


@pytest.fixture
def read(tmp_path):
    """`keys` are typed as a user would, so that YAML has its say."""

    def read(table, keys="votes: [r*]", out="out"):
        if table is not None:
            table.to_csv(tmp_path / "t.csv", index=False)
        usual = {"table": "t.csv", "image": "image", "group": "null"}
        lines = [f"{key}: {value}" for key, value in usual.items() if f"{key}:" not in keys]
        rest = "model: {size: 16, width: 0.1}\ntraining: {epochs: 1}\nseeds: 1"
        data = ", ".join(["images: images", *lines, keys])
        (tmp_path / "study.yaml").write_text(f"data: {{{data}}}\n{rest}")
        return Study(tmp_path / "study.yaml", tmp_path / out).cohort

    return read


def long(wide):
    return wide.melt("image", wide.columns[1:], "reader", "vote")


def is_right(cohort):
    table = cohort.table
    expected = (["a", "b"] * 10, [3] * 20, [2 / 3, 1, 1, 1] * 5)
    return (list(table.label), list(table.votes), list(table.agreement)) == expected


@pytest.mark.parametrize("shape", ["wide", "long", "counts"])
def test_classes_are_merged_before_the_vote(read, wide, shape):
    votes = [
        ["clear", "clear", "polyp", "cancer", "ulcer"],
        ["polyp", "polyp", "cancer", "cancer", "ulcer"],
    ]
    votes += [[name] * 5 for name in ["clear", "polyp", "fine"] * 6]
    table = pd.DataFrame(votes).add_prefix("r").assign(image=wide.image).iloc[:, ::-1]
    counts = table.iloc[:, 1:].apply(pd.Series.value_counts, axis=1)
    table, keys = {
        "wide": (table, "votes: [r*]"),
        "long": (long(table), LONG),
        "counts": (counts.assign(image=wide.image), f"counts: { {name: name for name in counts} }"),
    }[shape]
    cohort = read(table, f"{keys}, normal: [clear, fine], validation: 0")
    assert cohort.classes == ["clear", "abnormal"] and not cohort.left_out
    assert list(cohort.table.target[:5]) == [1, 1, 0, 1, 0]
    assert list(cohort.table.agreement[:3]) == [0.6, 1, 1]


def test_an_image_with_no_one_subtype_sits_out_the_subtype_task(read, wide):
    wide[READERS] = np.resize(["clear", "polyp", "cancer"], 20)[:, None].repeat(3, axis=1)
    wide.loc[0, READERS] = ["clear", "polyp", "cancer"]
    subtypes = read(wide, "votes: [r*], normal: clear").by_subtype()
    assert subtypes.classes == ["clear", "cancer", "polyp"] and subtypes.table.split[0] == "unused"


def test_a_row_for_each_box_is_one_answer(read, wide):
    rows = long(wide).replace({"b": "nodule"})
    boxes = pd.concat([rows, rows[rows.vote == "nodule"].assign(vote="effusion")[::2]])
    assert is_right(read(boxes, f"{LONG}, normal: a, positive: b"))
    alone = read(boxes[boxes.reader == "r1"], "label: vote, normal: a, positive: b")
    assert list(alone.table.label) == ["a", "b"] * 10


@pytest.mark.parametrize("shape", ["wide", "long"])
def test_a_reader_who_answered_twice(read, wide, shape):
    twice = pd.concat([wide, wide[2:3].assign(r3="b")])
    table, keys = (twice, "votes: [r*]") if shape == "wide" else (long(twice), LONG)
    with pytest.raises(UserError, match=r"data\.repeats"):
        read(table, keys)
    found = {
        how: read(table, f"{keys}, repeats: {how}").table.loc[2]
        for how in ("first", "last", "drop")
    }
    assert [(row.votes, row.agreement) for row in found.values()] == [(3, 1), (3, 2 / 3), (2, 1)]


def test_repeated_counts_are_never_added_up(read, wide):
    counts = wide[["image"]].assign(n=[1, 3, 0, 3] * 5)
    keys = "counts: {b: n, a: null}, total: 3"
    assert is_right(read(pd.concat([counts, counts[:1]]), keys))
    with pytest.raises(UserError, match="rows 2 and 22: both are the image"):
        read(pd.concat([counts, counts[:1].assign(n=0)]), keys)


@pytest.mark.parametrize("table", ["[r1/t.csv, r2/t.csv, r3/t.csv]", "'r*/t.csv'"])
def test_a_file_for_each_reader(read, wide, tmp_path, table):
    for reader, mark in zip(READERS, ",;\t", strict=True):
        (tmp_path / reader).mkdir()
        own = wide[["image", reader]].set_axis(["Image", "answer"], axis=1)
        own.sample(frac=1).to_csv(tmp_path / reader / "t.csv", sep=mark, index=False)
    assert is_right(read(None, f"table: {table}, vote: answer"))
    settings = load_settings(tmp_path / "study.yaml")
    (tmp_path / "r1" / "again.yaml").write_text(settings_text(settings, tmp_path / "r1"))
    assert load_settings(tmp_path / "r1" / "again.yaml").data == settings.data


def test_stacked_tables_may_have_other_rows_and_other_readers(read, wide, tmp_path):
    parts = [
        wide[:9],
        wide[9:][["image", "r1"]],
        wide[9:].drop(columns="r1").rename(columns=str.upper),
    ]
    for at, part in enumerate(parts):
        part.to_csv(tmp_path / f"part{at}.csv", index=False)
    cohort = read(None, "table: part*.csv, votes: [r*]")
    assert is_right(cohort) and list(cohort.votes) == READERS
    wide[:1].assign(r1="b").to_csv(tmp_path / "part3.csv", index=False)
    with pytest.raises(UserError, match=r"part0\.csv, row 2, and part3\.csv, row 2"):
        read(None, "table: part*.csv, votes: [r*]")


@pytest.mark.parametrize("layout", ["{label}/{name}", "set/{split}/{label}/p{patient}/{name}"])
def test_class_folders_need_no_table(read, wide, tmp_path, layout):
    for at, (name, label) in enumerate(zip(wide.image, wide.r1, strict=True)):
        facts = {"split": "Test" if at > 13 else "train", "patient": at // 2}
        file = tmp_path / "images" / layout.format(label=label, name=name, **facts)
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(tmp_path / "images" / name, file)
    (file.parent / "notes.txt").touch()
    is_deep = "split" in layout
    table = read(None, "table: null, image: null" + ", group: folder_3" * is_deep).table
    table = table.sort_values("image", key=lambda names: names.str[-7:])
    assert list(table.label) == list(wide.r1) and table.group.nunique() == (10 if is_deep else 20)
    assert not is_deep or list(table.split == "test") == [False] * 14 + [True] * 6


def test_templates_filters_and_classes_that_yaml_would_misread(read, wide):
    table = (
        wide.replace({"a": False, "b": True})
        .assign(n=range(20), kind="I", set="x")
        .drop(columns="image")
    )
    table = pd.concat([table, table.assign(set="y", kind="other")])
    keys = "votes: [r*], image: '{kind}{n:02}', group: '{set}/{n}', only: {set: X}, positive: False"
    cohort = read(table, keys)
    assert cohort.classes == ["True", "False"] and list(cohort.table.group[:2]) == ["x/0", "x/1"]
    assert [len(names) for names in cohort.left_out.values()] == [20]
    coded = read(wide.replace({"a": 0, "b": 1}), "votes: [r*], classes: [0, 1], normal: 1")
    assert coded.classes == ["1", "0"]
    with pytest.raises(UserError, match="'z' is not among set's x, y"):
        read(table, keys.replace("set: X", "set: [x, z]"))


def test_names_that_start_their_files_get_a_template(read, wide, tmp_path):
    for at, name in enumerate(wide.image):
        shutil.move(tmp_path / "images" / name, tmp_path / "images" / f"{at}_left view.png")
    (tmp_path / "images" / "3_left view.json").touch()
    wide["image"] = range(20)
    with pytest.raises(UserError, match=r"'0'.*'0_left view.png'.*image: .\{image\}_\*") as caught:
        read(wide)
    assert len(caught.value.problems) == 1
    table = read(wide, "votes: [r*], image: '{image}_*'").table.set_index("image")
    assert [table.label[f"{at}_left view.png"] for at in range(20)] == list(wide.r1)


def test_patterns_agree_with_fnmatch():
    rng = np.random.default_rng(0)
    files = sorted({"".join(rng.choice(list("ab_"), 5)) + ".png" for _ in range(150)})
    patterns = {"".join(rng.choice(list("ab_*"), 4)) + "a" for _ in range(80)}
    found = Names(files).resolve([each.replace("*", ANYTHING) for each in patterns], [])
    for pattern in patterns:
        assert found[pattern.replace("*", ANYTHING)] == fnmatch.filter(files, f"{pattern}.png")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["/m/p3/v1/x.png", "/m/p3/v2/x.png"], ["p3/v1/x.png", None]),
        (["/m/p3/v1/x.png", "/m/p9/v2/x.png"], ["p3/v1/x.png", None]),
        (["C:\\m\\p3\\v2\\x.png"], [None]),
        (["s3://m/p7/v2/x.png", "s3://m/p9/only.png"], ["p7/v2/x.png", None]),
        (["/elsewhere/only.png"], ["p7/only.png"]),
    ],
)
def test_a_path_is_never_given_another_patients_file(names, expected):
    found = Names(["p3/v1/x.png", "p7/v1/x.png", "p7/v2/x.png", "p7/only.png"]).resolve(names, [])
    assert [found[name] for name in names] == [[file] if file else [] for file in expected]


def test_two_patients_paths_cannot_share_a_flat_file(read, wide):
    rows = pd.concat([wide, wide[:1]], ignore_index=True)
    rows["image"] = [f"/scans/p{at}/{name}" for at, name in enumerate(rows.image)]
    with pytest.raises(UserError, match=r"rows 2 and 22.*both lead to i00\.png"):
        read(rows)


STORED = [
    "/data/upload/1/0a1b2c3d-my_scan_2.png",
    "0a1b2c3d-my_scan_2.png",
    "/data/upload/my_scan_2_aB3dE14.png",
    "/storage-data/uploaded/?filepath=upload/1/0a1b2c3d-my_scan_2.png",
    "/data/local-files/?d=set/my%20scan%20%282%29.png",
    "https://bucket.example/set/my%20scan%20(2).png?X-Amz-Date=1",
    "azure-blob://set/my scan (2).png",
    "/tasks/7/resolve/?fileuri=" + base64.urlsafe_b64encode(b"gs://b/my scan (2).png").decode(),
]


def test_label_studio_names_however_it_stored_the_file():
    names = Names(["my scan (2).png", "my_scan.png"])
    assert [names.candidates(name) for name in STORED] == [["my scan (2).png"]] * len(STORED)
    assert len(Names(["my scan (2).png", "my_scan_2.png"]).candidates(STORED[0])) == 2


def label_studio(wide, value):
    def annotation(who, vote):
        return {
            "completed_by": {"id": who},
            "result": [{"from_name": "vote", "value": value(vote)}],
        }

    skipped = {"completed_by": 9, "was_cancelled": True, "result": annotation(9, "a")["result"]}
    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
            "annotations": [*map(annotation, range(3), votes), skipped],
        }
        for name, *votes in wide.to_numpy()
    ]
    return json.dumps(tasks).encode()


def as_r_writes(wide, mark):
    return wide.set_axis(range(1, 21)).to_csv(sep=mark, quoting=1, index_label=False).encode()


FORMATS = {
    "records.json": lambda wide: wide.to_json(orient="records").encode(),
    "columns.json": lambda wide: wide.to_json().encode(),
    "split.json": lambda wide: wide.to_json(orient="split").encode(),
    "t.jsonl.gz": lambda wide: gzip.compress(wide.to_json(orient="records", lines=True).encode()),
    "t.parquet": lambda wide: wide.set_index("image").to_parquet(),
    "T.CSV.GZ": lambda wide: gzip.compress(wide.to_csv(sep=";").encode()),
    "r.tsv": lambda wide: as_r_writes(wide, "\t"),
    "r.txt": lambda wide: as_r_writes(wide, " "),
    "joined.csv": lambda wide: (wide[:7].to_csv() + wide[7:].to_csv()).encode(),
    "studio choices.json": lambda wide: label_studio(wide, lambda vote: {"choices": [vote]}),
    "studio boxes.json": lambda wide: label_studio(
        wide, lambda v: {"x": 1, "rectanglelabels": [v]}
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_other_formats(read, wide, tmp_path, name):
    (tmp_path / name).write_bytes(FORMATS[name](wide))
    keys = "annotator: annotator, vote: vote" if "studio" in name else "votes: [r*]"
    assert is_right(read(None, f"table: {name}, {keys}"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xml", b"<a/>", "not read: XML"),
        ("t.npy", b"\x93NUMPY", "not read: NumPy"),
        ("t.json", b'[{"image": ', "cannot be read"),
        ("t.parquet", b"PAR1", "cannot be read"),
        # The bytes are part of the test's id, which every worker must see alike: no time stamp.
        ("t.csv.gz", gzip.compress(b"image,r1" * 99, mtime=0)[:-9], "cannot be read"),
        ("t.csv", b"who,image,r1\nDoe, J,i00.png,a\nRoe, R,i01.png,b", "more cells"),
    ],
)
def test_what_cannot_be_read_is_named(read, wide, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(None, f"table: {name}, votes: [r*]")


def test_a_cell_is_what_the_sheet_shows(read, wide, tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["image", *READERS, "patient", "day", "mm"])
    for at, (_, *votes) in enumerate(wide.to_numpy()):
        sheet.append([at, *votes, at // 2, datetime.date(2026, 3, 4), 1.26])
        for cell, layout in zip("AEFG", ['"i"00', "000\\-0", "d.mm.yyyy", "0.0"], strict=True):
            sheet[f"{cell}{at + 2}"].number_format = layout
    for top in range(2, 22, 2):
        sheet.merge_cells(f"E{top}:E{top + 1}")
    book.save(tmp_path / "t.xlsx")
    cohort = read(None, keys := "table: t.xlsx, votes: [r*], group: patient")
    assert is_right(cohort) and list(cohort.table.group) == [f"000-{at // 2}" for at in range(20)]
    assert (cohort.table.day[0], cohort.table.mm[0]) == ("4.03.2026", 1.26)
    sheet["B5"] = "=C5"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="row 5: the formula in 'r1' has no result"):
        read(None, keys)


def test_a_pattern_leaves_out_the_label_unless_that_is_a_readers(read, wide):
    cohort = read(wide.assign(r=wide.r1), "votes: [r*], label: r")
    assert is_right(cohort) and "Readers: r1, r2, r3." in summarise(cohort)
    assert is_right(read(wide, "votes: [r*], label: r1"))


def test_a_word_for_a_blank_site_gets_a_warning_and_is_refused_beside_an_external_one(read, wide):
    table, keys = wide.assign(x=["n/a"] * 6 + ["near"] * 10 + ["far"] * 4), "votes: [r*], site: x"
    assert "'n/a' in 'x' is read as a site" in summarise(read(table, keys))
    assert not read(table, f"{keys}, missing: [n/a]").notes
    with pytest.raises(UserError, match="could be external"):
        read(table, f"{keys}, external: far")


def test_other_columns_reach_the_cohort_and_no_key(read, wide, tmp_path):
    before = read(long(wide), LONG)
    key = Study(tmp_path / "study.yaml").fingerprint
    facts = wide[["image"]].assign(age=range(20), code="007", level="senior", fold=3)
    cohort = read(long(wide).merge(facts).assign(seconds=range(60)), LONG)
    assert list(cohort.table.columns[12:]) == ["age", "code", "level_in_table", "fold_in_table"]
    assert list(cohort.table.age) == list(range(20)) and cohort.table.code[0] == "007"
    assert (
        cohort.own_table.equals(before.table) and Study(tmp_path / "study.yaml").fingerprint == key
    )
    assert cohort.contents() != before.contents()


def test_rare_subtypes_do_not_skew_a_split_and_a_folder_keeps_its_own(read, tmp_path):
    findings = ["clear"] * 30 + ["A"] * 6 + ["B"] * 4 + [f"rare {at}" for at in range(20)]
    table = pd.DataFrame({"image": range(60), "finding": findings})
    for at in table.image:
        save_noise(tmp_path / "images" / f"{at}.png", at)

    def tested(out):
        return list(read(table, "label: finding, normal: clear", out).test.groupby("target").size())

    assert tested("new") == [9, 9]
    settings = load_settings(tmp_path / "study.yaml")
    (skewed,) = load_cohorts(settings, even=False)
    for name in ("by hand", "swept"):
        write(tmp_path / name / "store" / "format.json", '{"format": 1}')
    key = "d5d2ffb43d70ab136bd0d773590d3d4b"  # as format 1 named these arms
    (tmp_path / "by hand" / "store" / "arms" / key).mkdir(parents=True)
    skewed.table.to_csv(tmp_path / "swept" / "split.csv")
    assert tested("by hand") == tested("swept") == [9, 3]
    folds = load_cohorts(load_settings(tmp_path / "study.yaml", ["folds=3"]))
    assert all(8 <= size <= 12 for each in folds for size in each.test.groupby("target").size())


@pytest.mark.parametrize(
    ("spoil", "keys", "message"),
    [
        (lambda t: t.assign(s=["val", "test"] * 10), "split: s", "'s' has no training rows"),
        (
            lambda t: t.assign(s=["hard"] * 19 + ["1"]),
            "difficulty: s",
            "(?s)19 times.*row 2:.*row 4:.*right column",
        ),
        (
            lambda t: t.assign(s=["train"] * 10 + ["test"] * 10, g=[*range(10)] * 2),
            "split: s, group: g",
            "10 times",
        ),
    ],
)
def test_one_fault_on_many_rows_is_one_message_with_its_cause(read, wide, spoil, keys, message):
    with pytest.raises(UserError, match=message) as caught:
        read(spoil(wide), f"votes: [r*], validation: 0, {keys}")
    assert len(caught.value.problems) == 1


def test_redcaps_repeating_rows_are_one_message(read, wide):
    named = wide[["image"]].reset_index(names="record")
    readings = long(wide).merge(named).drop(columns="image")
    with pytest.raises(UserError, match="only some of each record's rows") as caught:
        read(pd.concat([named, readings]), LONG)
    assert len(caught.value.problems) == 1


@pytest.mark.slow
def test_a_refusal_trains_and_overwrites_nothing(read, wide, tmp_path):
    read(wide)
    run = [
        "run",
        tmp_path / "study.yaml",
        "--out",
        tmp_path / "out",
        "--set",
        "notebooks=[01_data_stats]",
    ]
    easyfirst(*run)
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    (tmp_path / "images" / "i03.png").unlink()
    assert "not found" in easyfirst(*run, expect=1).stderr
    assert before == {
        path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()
    }


@needs_shared
@pytest.mark.parametrize(
    ("table", "keys", "expected"),
    [
        (
            "AtNorM-MD_expert_votes.csv",
            "{images: AtNorM-MD, image: Filename, votes: [Expert_*], group: null}",
            [2107, 219, 5, 2107],
        ),
        (
            "amibr_train_split.csv",
            """{images: AMi-Br, only: {dataset: MIDOG21}, image: "{dataset}_{uid}", group: slide,
                votes: [expert*_atypical], positive: True}""",
            [1292, 307, 3, 99],
        ),
    ],
)
def test_the_mitoses_tables_are_read_as_they_stand(tmp_path, table, keys, expected):
    (tmp_path / "study.yaml").write_text(f"data: {keys}\nmodel: {{size: 8}}")
    paths = {"table": table, "images": yaml.safe_load(keys)["images"]}
    paths = [f"data.{key}={SHARED / 'mitoses' / name}" for key, name in paths.items()]
    found = load_cohorts(load_settings(tmp_path / "study.yaml", paths))[0].table
    assert [len(found), found.target.sum(), found.votes.min(), found.group.nunique()] == expected
