"""Label tables as people really save them."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from easyfirst import Study
from easyfirst.cli import CSV_COLUMNS, main
from easyfirst.data.summary import summarise
from easyfirst.data.tables import formats
from easyfirst.errors import UserError
from tiny import make_study_file, save_noise, simulate

READERS = [f"doctor_{k}" for k in range(1, 5)]
LONG = {"votes": None, "annotator": "worker", "vote": "answer"}


@pytest.fixture
def table(tmp_path):
    return simulate(tmp_path, 48, readers=4, classes=("bénin", "malin")).astype(object)


@pytest.fixture
def read(tmp_path):
    def read(frame, content=None, **data):
        file = make_study_file(tmp_path, frame, data)
        if content is not None:
            (tmp_path / data.get("table", "labels.csv")).write_bytes(content)
        return Study(file).cohort

    return read


def understood(cohort):
    return cohort.table[CSV_COLUMNS].to_csv()


def long(table):
    return table.melt(["image", "patient", "split"], READERS, "worker", "answer")


SAVED = {
    "semicolons": lambda table: table.to_csv(index=False, sep=";"),
    "tabs": lambda table: table.to_csv(index=False, sep="\t"),
    "quoted semicolons": lambda table: table.to_csv(index=False, sep=";", quoting=1),
    "byte-order mark": lambda table: "\ufeff" + table.to_csv(index=False),
    "CRLF": lambda table: table.to_csv(index=False, lineterminator="\r\n"),
    "empty rows": lambda table: table.to_csv(index=False).replace("\n", "\n,,\n\n", 3),
    "title": lambda table: "VoteTable, 2026\n\n" + table.to_csv(index=False),
    "header case": lambda table: table.rename(columns=lambda c: c.upper() + " ").to_csv(),
    "reordered": lambda table: table.iloc[::-1, ::-1].to_csv(index=False),
    "class spelling": lambda table: (
        table.to_csv(index=False).replace("malin", "MALIN ", 3).replace("bénin", "Be\u0301nin.", 2)
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_saved_another_way_reads_the_same(read, table, form):
    assert understood(read(table, SAVED[form](table).encode())) == understood(read(table))


def test_a_workbook_with_a_title_and_a_sheet_of_notes(read, table):
    with pd.ExcelWriter(content := io.BytesIO()) as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        table.to_excel(book, sheet_name="readings", startrow=2, index=False)
    assert understood(read_as(read, table, content)) == understood(read(table))


def test_two_fitting_sheets_must_be_told_apart(read, table):
    with pd.ExcelWriter(content := io.BytesIO()) as book:
        table.to_excel(book, sheet_name="old")
        table[2:].to_excel(book, sheet_name="new")
    with pytest.raises(UserError, match=r"old, new all fit.*data\.sheet"):
        read_as(read, table, content)
    assert len(read_as(read, table, content, sheet="new").table) == 46


def read_as(read, frame, workbook, **data):
    return read(frame, workbook.getvalue(), table="labels.xlsx", **data)


def test_another_encoding_is_named_and_can_be_set(read, table):
    content = table.to_csv(index=False).encode("cp1252")
    with pytest.raises(UserError, match=r"data\.encoding.*cp1252"):
        read(table, content)
    assert understood(read(table, content, encoding="cp1252")) == understood(read(table))


def test_wide_long_and_counts_agree(read, table):
    counts = table.assign(
        **{f"n_{c[0]}": (table[READERS] == c).sum(axis=1) for c in ("bénin", "malin")}
    )
    wide = read(table)
    assert understood(read(long(table), **LONG)) == understood(wide)
    counted = read(counts, votes=None, counts={"bénin": "n_b", "malin": "n_m"})
    assert understood(counted) == understood(wide)
    assert counted.votes is None and wide.votes.shape == (48, 4)


def test_label_studio_export(read, table, tmp_path):
    export = long(table).rename(columns={"worker": "annotator", "answer": "choice"})
    save_noise(tmp_path / "images" / "unread.png", 99)
    export.loc[len(export)] = {"image": "unread.png"}
    export["image"] = "/data/upload/1/1a2b3c4d-" + export.image
    keys = {"votes": None, "annotator": "annotator", "vote": "choice"}
    cohort = read(export, **keys)
    assert understood(cohort) == understood(read(table))
    assert [len(names) for names in cohort.left_out.values()] == [1]
    save_noise(tmp_path / "images" / "again" / "scan000.png", 98)
    with pytest.raises(UserError, match=r"could be again/scan000\.png, scan000\.png"):
        read(export, **keys)


def test_crowd_kit_shape(read, table):
    crowd = long(table).rename(columns={"image": "task", "answer": "label"})
    cohort = read(crowd, votes=None, image="task", annotator="worker", vote="label")
    assert understood(cohort) == understood(read(table))


def test_cleanlab_shape_where_blanks_turn_one_into_one_point_zero(read, table):
    codes = (table[READERS] == "malin").astype(int).set_axis(list(table.image))
    codes["doctor_4"] = codes.doctor_4.where(np.arange(48) % 5 > 0)
    cohort = read(table, codes.to_csv().encode(), image="Unnamed: 0", group=None, split=None)
    assert cohort.classes == ["0", "1"] and list(cohort.counts) == ["0", "1"]
    assert list(cohort.table.votes[:6]) == [3, 4, 4, 4, 4, 3]


def test_ids_007_and_7_differ_and_none_is_a_class(read, table, tmp_path):
    table = table.replace({"bénin": "None", "malin": "NA"})
    for at, name in enumerate(["007", "7"]):
        save_noise(tmp_path / "images" / f"{name}.png", 100 + at)
        table.loc[at, ["image", "patient"]] = name
    cohort = read(table, classes=["NA", "None"], positive="None")
    assert cohort.classes == ["NA", "None"]
    assert cohort.table[["image", "group"]][:2].to_numpy().tolist() == [["007", "007"], ["7", "7"]]


def test_na_as_a_missing_vote_is_not_guessed(read, table):
    table.loc[0, "doctor_1"] = "NA"
    with pytest.raises(UserError, match=r"row 2: 'NA'.*data\.missing"):
        read(table)
    assert read(table, missing=["NA"]).table.agreement[0] == 1


def test_a_tie_has_no_label_unless_there_is_a_reference_label(read, table):
    table.loc[1, READERS] = ["bénin", "bénin", "malin", "malin"]
    assert read(table).unlabelled.image.tolist() == ["scan001.png"]
    table["senior"] = ["", "malin", *[""] * 46]
    settled = read(table, label="senior").table
    assert (len(settled), settled.label[1], settled.agreement[1]) == (48, "malin", 0.5)


def test_two_readers_label_what_they_agree_on(read, table):
    agreed = (table[READERS[0]] == table[READERS[1]]).sum()
    assert len(read(table, votes=READERS[:2]).table) == agreed < 48
    assert len(read(table, votes=READERS[:2], label="label").table) == 48


def test_one_vote_is_not_unanimous_and_joins_last(read, table):
    table.loc[0, READERS[1:]] = ""
    cohort = read(table)
    assert np.isnan(cohort.table.agreement[0]) and cohort.table.level[0] == max(cohort.levels) == 2


def test_the_same_reader_twice(read, table):
    rows = long(table)
    rows.loc[len(rows)] = rows.loc[0]
    assert understood(read(rows, **LONG)) == understood(read(table))
    rows.loc[len(rows) - 1, "answer"] = "malin"
    with pytest.raises(UserError, match="rows 2 and 194: 'doctor_1' votes both"):
        read(rows, **LONG)


@pytest.mark.parametrize("answer", ["unsure", "atypical"])
def test_an_answer_that_never_wins_is_cast_but_is_no_class(read, table, answer):
    table.loc[0, "doctor_1"] = answer
    cohort = read(table)
    assert cohort.classes == ["bénin", "malin"] and cohort.table.agreement[0] == 0.75
    assert f"'{answer}' gets 1 of the votes but is never a label" in summarise(cohort)


def test_labels_spelt_unlike_the_votes_are_noticed(read, table):
    with pytest.raises(UserError, match="no vote equals any label"):
        read(table.assign(label=table.label.str[0]), label="label")
    table.loc[0, "label"] = "benim"
    said = summarise(read(table, label="label"))
    assert "No reader votes for benim" in said and "'benim' has under 5 images" in said


def test_sixty_readers_with_missing_votes(read, tmp_path):
    table = simulate(tmp_path, 240, readers=61)
    readers = table.filter(like="doctor").columns
    table[readers] = table[readers].mask(np.random.default_rng(0).random((240, 61)) < 0.3)
    cohort = read(table, label="label")
    assert list(cohort.votes) == list(readers) and cohort.levels == [1, 2, 3, 4]
    expected = table[readers].eq(table.label, axis=0).sum(axis=1) / table[readers].count(axis=1)
    np.testing.assert_allclose(cohort.table.agreement, expected)


def test_positive_decides_the_class_order(read, table):
    assert read(table, positive="BÉNIN").classes == ["malin", "bénin"]
    with pytest.raises(UserError, match="Did you mean 'malin'"):
        read(table, positive="malign")


def test_normal_merges_subtypes_and_scores_may_be_by_class(read, tmp_path):
    table = simulate(tmp_path, classes=("normal", "ulnar", "radial", "coronoid"))
    scores = {"normal": 1, "ulnar": 3, "radial": 4, "coronoid": 9}
    cohort = read(
        table, votes=None, label="label", normal="normal", positive="broken", difficulty=scores
    )
    assert cohort.classes == ["normal", "broken"] and list(cohort.table.target[:4]) == [0, 1, 1, 1]
    assert list(cohort.table.difficulty[:4]) == [1, 3, 4, 9]
    three = cohort.by_subtype(["normal", "ulnar", "radial"])
    assert three.classes == ["normal", "radial", "ulnar"] and "coronoid" not in set(
        three.train.label
    )


def test_every_problem_is_found_in_one_pass(read, table, tmp_path):
    table.loc[0, "image"] = "absent.png"
    table.loc[2, "score"] = "hard"
    table.loc[4, "split"] = "tran"
    table.loc[47, "patient"] = "P3"
    (tmp_path / "images" / "scan009.png").write_text("not a picture")
    with pytest.raises(UserError) as raised:
        read(table, difficulty="score")
    expected = [
        "row 2: 'absent.png'",
        "row 4: the diff",
        "row 6: the split",
        "row 11:",
        "rows 8, 9, 49",
    ]
    assert len(raised.value.problems) == 5
    assert all(f"labels.csv, {start}" in str(raised.value) for start in expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text.partition("\n")[0], "no rows of data"),
        (lambda text: text.replace("patient", "patients"), "Did you mean 'patients'"),
        (lambda text: text.replace("score", "patient"), "two columns match"),
        (lambda text: text.replace("scan001", "scan000"), "rows 2 and 3: both are the image"),
        (lambda text: text.replace("scan001.png", ""), "row 3: the image's name is blank"),
        (lambda text: text.replace("p0,", "Doe, J,", 1), "row 2: more cells"),
        (lambda text: text.replace("p3,", '"p3,', 1), "stray quote"),
    ],
)
def test_a_bad_table_names_its_cause(read, table, change, message):
    content = change(table.to_csv(index=False)).encode()
    with pytest.raises(UserError, match=message):
        read(table, content)


@pytest.mark.parametrize("count", ["8", "-1", "2.5", "", "many"])
def test_an_impossible_count_is_refused(read, table, count):
    table["n"] = [count, *[7, 0] * 23, 7]
    with pytest.raises(UserError, match="row 2"):
        read(table, votes=None, counts={"yes": "n", "no": None}, total=7)


def test_tables_past_the_limits_are_refused(read, table, monkeypatch):
    monkeypatch.setattr(formats, "MAX_ROWS", 20)
    with pytest.raises(UserError, match="limit of 20 rows"):
        read(table)
    monkeypatch.setattr(formats, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="over the limit"):
        read(table)
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 10_000)
    with pytest.raises(UserError, match="unpacks past the limit"):
        read_as(read, table, bomb)


def test_check_csv_prints_only_the_table_and_keeps_text_as_text(tmp_path, table, capsys):
    file = make_study_file(tmp_path, table.replace({"malin": "=1+1"}), {"validation": 0})
    assert main(["check", str(file), "--csv"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 49 and lines[0] == "image,label,votes,agreement,level,group,split"
    assert lines[3:5] == [
        "scan002.png,bénin,4,0.75,2,p1,train",
        "scan003.png,'=1+1,4,0.75,2,p1,train",
    ]
