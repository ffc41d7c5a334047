"""Folders, scores and copies that could be misread. Each piece of advice is followed."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from pydicom import Dataset

from dicom_files import dicom
from easyfirst import Study
from easyfirst.data.summary import cautions, summarise
from easyfirst.errors import UserError
from easyfirst.settings.studyfile import load_settings
from tiny import ROOT, easyfirst, make_notebook, save_noise

NAMES = [f"x{at:02}" for at in range(24)]
TRUTH = dict(zip(NAMES, ["benign", "malignant"] * 12, strict=True))
OTHER = {"benign": "malignant", "malignant": "benign"}
LABELS = pd.DataFrame({"image": NAMES, "diagnosis": TRUTH.values()})
ONE_EACH = {"table": "labels.csv", "image": "image", "label": "diagnosis"}
LONG = {"table": "reads.csv", "image": "image", "annotator": "reader", "vote": "opinion"}


def reads():
    """Chi is wrong on x00, x01, x04, x05 and so on."""
    rows = [
        (name, who, OTHER[truth] if who == "chi" and at % 4 < 2 else truth)
        for at, (name, truth) in enumerate(TRUTH.items())
        for who in ("ann", "ben", "chi")
    ]
    return pd.DataFrame(rows, columns=["image", "reader", "opinion"])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def save(here, layout="{name}", names=NAMES, **parts):
    for name in names:
        at = NAMES.index(name)
        path = layout.format(name=name, truth=TRUTH[name], at=at, **parts)
        save_noise(here / "images" / f"{path}.png", at, (8, 8), lift=100 * (at % 2))


def write(here, data, **keys):
    data = {"images": "images", "group": None} | data
    tree = {"data": {key: value for key, value in data.items() if value is not ...}}
    tree |= {"model": {"width": 0.05, "stages": 1, "size": 8}, "training": {"epochs": 1}}
    (here / "study.yaml").write_text(yaml.safe_dump(tree | {"seeds": 1} | keys))
    return here / "study.yaml"


def read(here, data=(), table=None, **keys):
    if table is not None:
        table.to_csv(dict(data)["table"], index=False)
    if not (here / "images").exists():
        save(here)
    return Study(write(here, dict(data), **keys), here / "out").cohort


def refused(*given, **keys):
    with pytest.raises(UserError) as caught:
        read(*given, **keys)
    return str(caught.value)


def advice(message, start=""):
    """The keys on the first line of a message that holds these words."""
    line = next(line for line in message.splitlines() if start in line)
    return yaml.safe_load("\n".join(re.findall(r"`(\w+: [^`]+)`", line[line.index(start) :])))


def mend(message):
    """Runs the lines in the docs that a message points to."""
    title = re.search(r'"([^"]+)" in docs/your-data.md', message)[1]
    page = (ROOT / "docs" / "your-data.md").read_text("utf-8")
    exec(re.search(rf"(?s)\*\*{title}.*?```python\n(.*?)```", page)[1], {"pd": pd})
    return {"table": "mended.csv"}


def labels(cohort):
    return dict(zip(cohort.table.image.str.extract(r"(x\d\d)")[0], cohort.table.label, strict=True))


def splits(cohort):
    return cohort.table.split.value_counts().to_dict()


def test_a_folder_beside_the_splits_is_named(here):
    for part, names in {"train": NAMES[:12], "val": NAMES[12:16], "test": NAMES[16:]}.items():
        save(here, part + "/{truth}/{name}", names)
    save(here, "test_auto/{name}", NAMES[:4])
    said = refused(here)
    assert "test_auto stands beside" in said
    cohort = read(here, advice(said, "to keep that split"))
    assert labels(cohort) == TRUTH and splits(cohort) == {"train": 12, "test": 8, "validation": 4}


@pytest.mark.parametrize(
    "layout", ["{part}_set/{truth}", "seg_{part}/{truth}", "{part}Data/{truth}", "{truth}/{part}"]
)
def test_a_split_is_no_class_however_it_is_named(here, layout):
    save(here, layout + "/{name}", NAMES[:16], part="train")
    save(here, layout + "/{name}", NAMES[16:], part="test")
    said = refused(here)
    kept = read(here, advice(said, "to keep that split"))
    assert labels(kept) == TRUTH and sorted(kept.test.image.str[-7:-4]) == NAMES[16:]
    assert labels(read(here, advice(said, "to make a new one"))) == TRUTH


@pytest.mark.parametrize("top", ["patient_{n}", "{n}0417", "St Mary {n}", "Hospital-{n}"])
def test_a_patient_or_a_site_is_no_class(here, top):
    for n in range(6):
        save(here, top + "/{truth}/{name}", NAMES[4 * n : 4 * n + 4], n=n)
    keys = advice(refused(here), "if folder_2 is the class")
    cohort = read(here, {"label": keys["label"], "group": keys["group"]})
    assert labels(cohort) == TRUTH and cohort.table.group.nunique() == 6


def test_patients_with_no_class_in_their_folders_need_a_table(here):
    for n in range(12):
        save(here, "p{n}/{name}", NAMES[2 * n : 2 * n + 2], n=n)
    assert "name a `table`" in refused(here)


@pytest.mark.parametrize(
    "top",
    ["HAM_images_part_{n}", "images_00{n}", "TCGA-A{n}-A0T2", "1025{n}", "2026-03-0{n}", "{n}0X"],
)
def test_batches_dates_and_magnifications_are_no_classes(here, top):
    for n in (1, 2):
        save(here, top + "/{name}", NAMES[n - 1 :: 2], n=n)
    assert "name a `table`" in refused(here)
    assert len(read(here, {"label": "folder_1"}).classes) == 2


def test_sites_with_classes_of_their_own(here):
    for at, folder in enumerate(["Leeds/cyst", "Leeds/mass", "Oslo/mass", "Oslo/stone"]):
        save(here, folder + "/{name}", NAMES[at::4])
    keys = advice(refused(here), "if folder_2 is the class")
    assert read(here, {"label": keys["label"]}).classes == ["cyst", "mass", "stone"]


@pytest.mark.parametrize(
    ("sorted_in", "unsorted"),
    [
        ("", "test"),
        ("", "pred"),
        ("", "all_images"),
        ("train/", "test"),
        ("train/", "test/unknown"),
    ],
)
def test_unsorted_images_are_left_out(here, sorted_in, unsorted):
    save(here, sorted_in + "{truth}/{name}")
    save(here, unsorted + "/other{at}", NAMES[:6])
    assert labels(read(here, advice(refused(here), "to leave it out"))) == TRUTH


def test_folds_across_the_folders_split(here):
    save(here, "train/{truth}/{name}", NAMES[:16])
    save(here, "test/{truth}/{name}", NAMES[16:])
    cohort = read(here, advice(refused(here, folds=2), "To make folds"), folds=2)
    assert labels(cohort) == TRUTH and list(cohort.table.fold.value_counts()) == [12, 12]
    assert len(read(here, {"split": None}).test) == 8  # as an earlier settings.yaml spells it


def test_a_split_beneath_a_label_that_was_chosen(here):
    save(here, "{truth}/train/{name}", NAMES[:16])
    save(here, "{truth}/test/{name}", NAMES[16:])
    assert len(read(here, advice(refused(here, {"label": "folder_1"}), "to keep")).test) == 8


def sorted_by_readers(here):
    for name, who, opinion in reads().to_numpy():
        save(here, f"{who}/{opinion}/{name}", [name])
    return advice(refused(here), "if each reader")


def test_a_folder_for_each_reader_gives_votes(here):
    cohort = read(here, keys := sorted_by_readers(here))
    assert labels(cohort) == TRUTH and list(cohort.votes) == ["ann", "ben", "chi"]
    assert list(cohort.table.agreement) == [2 / 3, 2 / 3, 1, 1] * 6
    save_noise(here / "images" / "ann" / "benign" / "x00.png", 99, (8, 8))
    assert "files of 'x00.png' differ" in refused(here, keys)


@pytest.mark.parametrize(
    ("layout", "classes"),
    [
        ("{truth}", 2),
        ("all/{truth}/images", 2),
        ("{truth}/patient{sixth}", 2),
        ("{truth}/{zoom}X", 2),
        ("{part}/{truth}", 2),
        ("{part}/{truth}/slide_{sixth}", 2),
        ("{third}", 3),
        ("grade_{third}", 3),
        ("DR{third}", 3),
        ("p16_{truth}", 2),
        ("{animal}", 3),
        ("{animal}/case{sixth}", 3),
    ],
)
def test_ordinary_class_folders_are_not_refused(here, layout, classes):
    for at, name in enumerate(NAMES):
        parts = {"sixth": at // 4, "third": at % 3, "zoom": [40, 100][at // 12]}
        parts |= {"part": ["train", "test"][at // 16], "animal": ["pig", "cat", "dog"][at % 3]}
        save(here, layout + "/{name}", [name], **parts)
    assert len(read(here).classes) == classes


@pytest.mark.parametrize("word", ["no_label", "Unlabelled", "unsorted", "todo"])
def test_a_folder_of_unread_images_is_no_class(here, word):
    save(here, "{truth}/{name}")
    save(here, word + "/other{at}", NAMES[:6])
    said = refused(here)
    assert "data.classes" in said
    assert labels(read(here, {"missing": advice(said)["missing"]})) == TRUTH


@pytest.mark.parametrize("ending", ["_jpg.rf.{n}ab3", "_aug{n}", " - Copy ({n})", "_rot{n}0"])
@pytest.mark.parametrize("group", [..., None])
def test_named_copies_stay_in_one_split(here, ending, group):
    def copy(part, name, n):
        file = here / "images" / part / TRUTH[name] / f"{name}{ending.format(n=n)}.png"
        save_noise(file, 100 * n + NAMES.index(name), (8, 8))

    for name in NAMES[:16]:
        copy("train", name, 1)
        copy("train", name, 2)
    for name in NAMES[16:]:
        copy("test", name, 1)
    said = refused(here, {"group": group})
    keys = advice(said.partition("If every image")[0], "`extract")
    assert read(here, keys).table.group.nunique() == 24
    copy("test", "x03", 3)
    assert "x03" in refused(here, keys)


@pytest.mark.parametrize(
    "copy",
    ["{name} (1)", "flipped_{name}", "a_original_{name}.png_" + "0123abcd-" * 4, "Copy of {name}"],
)
def test_a_copy_is_grouped_with_its_original(here, copy):
    save(here, "{truth}/{name}")
    for at, name in enumerate(NAMES):
        save_noise(here / "images" / TRUTH[name] / f"{copy.format(name=name)}.png", 50 + at, (8, 8))
    assert set(read(here, advice(refused(here), "`extract")).table.group) == set(NAMES)


def test_files_that_were_numbered_together_are_no_copies(here):
    save(here, "{truth}/{truth} ({at})")
    assert read(here).table.group.nunique() == 24


def test_a_blank_part_of_a_group_is_refused(here):
    table = LABELS.assign(site="a", patient=["NA", *range(23)])
    assert "is blank" in refused(here, ONE_EACH | {"group": "{site}/{patient}"}, table)


def test_shares_of_votes_are_no_classes(here):
    assert "scores" in refused(here, ONE_EACH, LABELS.assign(diagnosis=[0, 0.33, 0.67, 1] * 6))


def test_the_guess_keeps_a_denial_of_the_finding(here):
    answers = ["No pleural effusion", "Pleural effusion", "effusion ruled out", "Effusion"]
    keys = ONE_EACH | {"finding": "Effusion"}
    said = refused(here, keys, LABELS.assign(diagnosis=answers * 6))
    assert list(read(here, keys | advice(said)).table.target) == [0, 1] * 12


def test_another_word_for_normal_is_not_abnormal(here):
    keys = ONE_EACH | {"normal": "normal"}
    answers = ["normal", "crack", "no fracture", "chip", "WNL", "crack"]
    said = refused(here, keys, LABELS.assign(diagnosis=answers * 4))
    assert list(read(here, keys | advice(said)).table.target) == [0, 1] * 12


def test_one_image_in_two_classes_is_named_only_in_the_terminal(here):
    save(here, "{truth}/{name}")
    save(here, "benign/again{at}", NAMES[1:8:2])
    cohort = read(here, folds=2)
    assert "benign/again7.png and malignant/x07.png" in summarise(cohort)
    (said,) = [each for each in cautions(cohort) if "4 pairs" in each]
    assert "x07" not in said
    fold = cohort.table.set_index("image").fold
    assert all(fold[one] == fold[other] for one, other in cohort.conflicts)


@pytest.mark.parametrize("unit", ["", "%", ".5"])
def test_scores_are_no_classes(here, unit):
    table = reads()
    scores = table.pop("opinion").map({"benign": 5, "malignant": 60}) + table.index % 7 * 5
    keys = LONG | {"vote": "confidence"}
    said = refused(here, keys, table.assign(confidence=scores.astype(str) + unit))
    assert said.startswith("The answers look like scores")
    cohort = read(here, keys | mend(said) | {"vote": "answer"})
    assert labels(cohort) == TRUTH and list(cohort.table.agreement) == [2 / 3, 2 / 3, 1, 1] * 6


@pytest.mark.parametrize("grades", [[0, 1, 2, 3, 4, 5], [6, 7, 9], [3, 4]])
def test_grades_are_classes(here, grades):
    table = LABELS.assign(diagnosis=np.resize(grades, 24))
    assert read(here, ONE_EACH, table).classes == list(map(str, grades))


@pytest.mark.parametrize("kind", ["sarcoma (low grade)", "Osteosarcoma", "Ewing sarcoma"])
def test_a_kind_of_the_finding_is_no_vote_against(here, kind):
    table = LABELS.assign(diagnosis=["cyst", "sarcoma", "No sarcoma", kind] * 6)
    keys = ONE_EACH | {"finding": "sarcoma"}
    cohort = read(here, keys | advice(refused(here, keys, table)))
    assert list(cohort.table.target) == [0, 1] * 12


@pytest.mark.parametrize("has_labels", [False, True])
def test_a_form_that_nobody_opened_is_no_vote(here, has_labels):
    table = pd.DataFrame({"record_id": NAMES})
    for k, unopened in enumerate([0, 6, 10]):
        is_open = table.index >= unopened
        table[f"seen{k}___1"], table[f"form{k}_complete"] = table.index % 2 * is_open, 2 * is_open
    if has_labels:
        table[["form0_complete", "form1_complete", "form2_complete"]] += 10
        table = table.replace({0: "Unchecked", 1: "Checked", 10: "Incomplete", 12: "Complete"})
        table.columns = [re.sub("form.*", "Complete?", name) for name in table]
    keys = {"table": "export.csv", "image": "record_id", "votes": "seen*"}
    said = refused(here, keys, table)
    assert "16 votes" in said
    found = read(here, keys | mend(said)).table
    assert list(found.target) == [0, 1] * 12 and found.agreement.min() == 1
    assert found.votes.sum() == 72 - 16


def test_repeats_says_that_the_order_of_rows_decides(here):
    table = pd.concat([reads(), reads()[:1].assign(opinion="malignant")])
    assert "order of the rows" in refused(here, LONG, table)
    cohort = read(here, LONG | {"repeats": "last"})
    assert cohort.votes.ann[0] == "malignant" and "order of the rows decides" in summarise(cohort)


def save_dicom(here, name, pixels, **attributes):
    (here / "images").mkdir(exist_ok=True)
    file = dicom(pixels, BitsStored=8, Modality="US", **attributes)
    file.save_as(here / "images" / f"{name}.dcm", enforce_file_format=True)


@pytest.mark.parametrize("depth", [1, 257])
def test_a_palette_is_scaled_to_8_bits(here, depth):
    stored = np.random.default_rng(0).integers(20, 200, (24, 8, 8), np.uint8)
    palette = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour in ("Red", "Green", "Blue"):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = (
            np.arange(256, dtype="<u2") * depth
        ).tobytes()
    for at, name in enumerate(NAMES):
        save_dicom(here, name, stored[at], **(palette if at % 4 == 0 else {}))
    np.testing.assert_array_equal(read(here, ONE_EACH, LABELS).pixels[:, 0], stored)


def ultrasound_region():
    region = Dataset()
    region.update({"RegionSpatialFormat": 1, "PhysicalDeltaX": 0.01, "PhysicalDeltaY": 0.02})
    return {"SequenceOfUltrasoundRegions": [region]}


@pytest.mark.parametrize(
    "spacing",
    [
        ultrasound_region(),
        {"PixelSpacing": [0.4, 0.2]},
        {"PixelAspectRatio": [2, 1]},
        {"ImagerPixelSpacing": [1, 0.5]},
    ],
)
def test_oblong_pixels_are_made_square(here, spacing):
    for at, name in enumerate(NAMES):
        pixels = np.random.default_rng(at).integers(100, 200, (4 + at % 2 * 4, 8), np.uint8)
        save_dicom(here, name, pixels, **({} if at % 2 else spacing))
    assert read(here, ONE_EACH | {"window": [0, 255]}, LABELS).pixels.min() >= 100


def test_a_template_works_under_every_key_that_takes_one_column(here):
    table = pd.concat([reads().assign(session=each) for each in ("glass", "screen")])
    table = table.assign(n=table.image.str[1:].astype(int), truth=table.image.map(TRUTH))
    table = table.assign(half=table.n // 20, part=np.where(table.n < 14, "train", "test"))
    keys = {"image": "x{n:02}", "annotator": "{reader}-{session}", "vote": "is {opinion}"}
    keys |= {"label": "is {truth}", "group": "p{n}", "site": "s{half}", "split": "{part}ing"}
    keys |= {"difficulty": "{n}.5", "reference": "{n}0", "external": "s1"}
    cohort = read(here, LONG | keys, table)
    assert list(cohort.votes)[::5] == ["ann-glass", "chi-screen"] and set(cohort.table.votes) == {6}
    assert list(cohort.table.label) == [f"is {truth}" for truth in TRUTH.values()]
    assert list(cohort.table.difficulty) == list(np.arange(24) + 0.5)
    assert list(cohort.table.reference) == list(range(0, 240, 10))
    assert (len(cohort.test), len(cohort.external)) == (6, 4)
    assert load_settings(here / "study.yaml", ["data.site={a}/{b}"]).data.site == "{a}/{b}"


@pytest.mark.parametrize(
    "keys",
    [
        {"votes": ["{a}{b}", "c"]},
        {"counts": {"yes": "{a}{b}", "no": "c"}},
        {"only": {"{a}{b}": "c"}},
        {"join": {"table": "t.csv", "by": "{a}{b}"}},
    ],
)
def test_other_keys_refuse_a_template(here, keys):
    assert "not a template" in refused(here, ONE_EACH | keys, LABELS)


def label_studio_tasks():
    def annotation(who, opinion):
        return {
            "completed_by": who,
            "result": [{"from_name": "c", "value": {"choices": [opinion]}}],
        }

    return [
        {"data": {"image": name}, "annotations": list(map(annotation, own.reader, own.opinion))}
        for name, own in reads().groupby("image")
    ]


LABEL_STUDIO = {"table": "*.json", "image": "image", "annotator": "annotator", "vote": "c"}


@pytest.mark.parametrize("result", [None, [None], [{"from_name": "c", "value": None}]])
def test_a_null_result_is_an_empty_annotation(here, result):
    tasks = label_studio_tasks()
    tasks[5]["annotations"][2]["result"] = result
    (here / "export.json").write_text(json.dumps(tasks))
    cohort = read(here, LABEL_STUDIO)
    assert labels(cohort) == TRUTH and list(cohort.table.votes) == [3] * 5 + [2] + [3] * 18


def test_label_studios_storage_files_are_named(here):
    for at, task in enumerate(label_studio_tasks()):
        own = task["annotations"][0] | {"task": {"data": task["data"]}}
        (here / f"{at}.json").write_text(json.dumps(own))
    assert re.search("Label Studio.*[Ee]xport", refused(here, LABEL_STUDIO))


def test_a_joined_label_that_is_named_like_the_vote(here):
    LABELS.rename(columns={"diagnosis": "opinion"}).to_csv("panel.csv", index=False)
    keys = LONG | {"label": "opinion", "join": {"table": "panel.csv", "by": "image"}}
    for repeats in ("error", "last"):
        said = refused(here, keys | {"repeats": repeats}, reads())
        assert "repeats" not in said and labels(read(here, keys | advice(said))) == TRUTH


def test_a_join_lists_the_columns_of_the_table_that_lacks_its_key(here):
    LABELS.rename(columns={"image": "file"}).to_csv("panel.csv", index=False)
    said = refused(here, LONG | {"join": {"table": "panel.csv", "by": "image"}}, reads())
    assert "file, diagnosis" in said and "must match" in said


@pytest.mark.parametrize("other", ["scar", "cyst,scar"])
def test_the_advice_quotes_the_mark_that_is_in_the_cell(here, other):
    table = LABELS.assign(diagnosis=["clear", other, "cyst", "cyst\uff0cscar"] * 6)
    keys = ONE_EACH | {"finding": "scar", "separator": ","}
    said = refused(here, keys, table).replace("`data.separator: ", "`separator: ")
    assert list(read(here, keys | advice(said)).table.target) == [0, 1] * 12


def test_a_title_is_not_offered_as_a_header(here):
    rows = reads()[["reader", "image", "opinion"]].to_csv(index=False, header=False)
    (here / "reads.csv").write_text(f"A reader study of each case\nN0: 12\nBEGIN DATA:\n{rows}")
    assert "no header was found" in refused(here, LONG)


def test_a_row_for_each_reader(here):
    form = reads().pivot(index="reader", columns="image", values="opinion")
    form = form.rename_axis("Your name").reset_index().assign(Timestamp="2026/03/01")
    keys = LONG | {"table": "form.csv", "annotator": "Your name", "vote": "answer"}
    cohort = read(here, keys | mend(refused(here, keys, form)))
    assert labels(cohort) == TRUTH and set(cohort.table.votes) == {3}


def test_two_images_in_a_row(here):
    table = pd.DataFrame({"patient": range(12), "left_file": NAMES[::2], "right_file": NAMES[1::2]})
    table = table.assign(left_grade="benign", right_grade="malignant")
    keys = {"table": "eyes.csv", "group": "patient"}
    lists = {"image": ["left_file", "right_file"], "label": ["left_grade", "right_grade"]}
    keys |= mend(refused(here, keys | lists, table))
    cohort = read(here, keys | {"image": "file", "label": "grade"})
    assert labels(cohort) == TRUTH and cohort.table.group.nunique() == 12


def test_each_readings_difficulty_gives_the_readers_mean(here):
    table = reads().assign(how_hard=np.arange(72) % 3 + np.arange(72) // 3)
    table = pd.concat([table, table[table.reader == "chi"]])  # a second box is no second reading
    cohort = read(here, LONG | {"difficulty": "how_hard"}, table)
    assert list(cohort.table.difficulty) == list(range(1, 25))
    assert "mean of its readers' scores" in summarise(cohort)


def test_difficulty_in_words(here):
    keys = ONE_EACH | {"difficulty": "how_hard"}
    said = refused(here, keys, LABELS.assign(how_hard=["low", "medium", "high"] * 8))
    assert "problems" not in said
    assert list(read(here, keys | mend(said)).table.difficulty) == [1, 2, 3] * 8


@pytest.mark.slow
def test_readers_folders_run_with_folds_and_predict(here):
    keys = sorted_by_readers(here)
    notebook = make_notebook(here / "mine.ipynb", 'study.train("vanilla", [Stage(train)])')
    file = write(here, keys, folds=2, notebooks=[notebook, "09_verdict"])
    easyfirst("run", file, "--out", "out")
    found = pd.read_csv("out/split.csv")
    assert dict(zip(found.image.str[:3], found.label, strict=True)) == TRUTH


def test_a_mask_is_known_by_its_pixels(here):
    save(here, "{truth}/{name}")
    save(here, "{truth}/{name}_left", NAMES[:6])
    for name in NAMES:
        mask = Image.fromarray(np.tri(8, k=NAMES.index(name) % 5, dtype="u1") * 255)
        mask.save(here / "images" / TRUTH[name] / f"{name}_tumor.png")
    assert advice(refused(here)) == {"ignore": ["*_tumor*"]}
