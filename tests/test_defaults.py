"""A default is right, or the study stops and gives the line to add."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
import yaml
from PIL import Image
from safetensors.torch import save_file

from dicom_files import dicom
from easyfirst import Stage, Study
from easyfirst.analysis import records
from easyfirst.data.tables.healthy import health
from easyfirst.errors import UserError
from easyfirst.handover.export import export_arm
from easyfirst.model import build
from easyfirst.settings import Model
from easyfirst.settings.studyfile import load_settings, with_candidate
from tiny import ROOT, easyfirst, save_noise

COUNT = 80
NAMES = [f"x{at:02}.png" for at in range(COUNT)]
LABELS = np.resize(["benign", "malignant"], COUNT).astype(object)
TABLE = pd.DataFrame({"image": NAMES, "label": LABELS, "patient": np.arange(COUNT) // 4})
USUAL = {"table": "t.csv", "images": "images", "image": "image", "label": "label"}
ABSENT = object()


class Folder:
    def __init__(self, path):
        self.path, self.file = path, path / "study.yaml"

    def images(self, names=NAMES):
        for at, name in enumerate(names):
            save_noise(self.path / "images" / name, at, (8, 8), lift=100 * (at % 2))

    def open(self, table=TABLE, data=(), **keys):
        if not (self.path / "images").exists():
            self.images()
        if table is not None:
            table.to_csv(self.path / "t.csv", index=False)
        data = USUAL | {"group": "patient"} | dict(data)
        self.data = {key: value for key, value in data.items() if value is not ABSENT}
        tree = {"data": self.data, "model": {"width": 0.05, "stages": 1, "size": 8}, "seeds": 1}
        self.keys = {"training": {"epochs": 1}} | keys
        self.file.write_text(yaml.safe_dump(tree | self.keys))
        return Study(self.file, self.path / "out")

    def refused(self, *given, **keys):
        with pytest.raises(UserError) as caught:
            self.open(*given, **keys)
        return str(caught.value)

    def following(self, message, *keys):
        """The study with the message's first line for each of these keys added under `data`."""
        lines = [re.search(rf"`({key}: [^`]+)`", message)[1] for key in keys]
        added = yaml.safe_load("\n".join(lines))
        return self.open(None, {"group": ABSENT} | self.data | added, **self.keys)

    def features(self, values, names=NAMES):
        pd.DataFrame(values).set_axis(names).rename_axis("image").to_csv(self.path / "f.csv")
        return {"features": "f.csv", "images": None}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def most_splits(study, patients):
    return max(each.table.split.groupby(patients).nunique().max() for each in study.cohorts)


def test_no_group_names_the_likely_column(folder):
    table = TABLE.assign(age_group=np.arange(COUNT) % 3, size=np.linspace(0, 1, COUNT))
    said = folder.refused(table, {"group": ABSENT})
    assert "`group: null`" in said and "age_group" not in said
    assert most_splits(folder.following(said, "group"), TABLE.patient) == 1
    assert folder.open(table, {"group": None}).cohort.table.group.is_unique


@pytest.mark.parametrize(
    "name",
    [
        "{p}_{i}.png",
        "patient{p}/view-{i}.png",
        "a-{p}-{i}.png",
        "s{p}/{i}.png",
        "{p}_j.rf.{i}.png",
    ],
)
def test_no_group_gives_a_pattern_that_finds_the_patients(folder, name):
    names = [name.format(p=at // 4, i=at) for at in range(COUNT)]
    folder.images(names)
    said = folder.refused(TABLE[["label"]].assign(image=names), {"group": ABSENT})
    found = folder.following(said, "extract", "group").cohort.table.set_index("image").group[names]
    assert list(found.factorize()[0]) == list(TABLE.patient)


def test_all_that_must_be_decided_comes_in_one_message(folder):
    votes = {f"r{k}": np.where(np.arange(COUNT) == k, "?", LABELS) for k in range(3)}
    table = TABLE.assign(**votes).drop(columns="label")
    table[:60].to_csv(folder.path / "all_train.csv", index=False)
    table[60:].to_csv(folder.path / "all_test.csv", index=False)
    data = {"table": "all_*.csv", "votes": "r*", "label": None, "group": ABSENT}
    said = folder.refused(None, data)
    cohort = folder.following(said, "group", "missing", "extract", "split").cohort
    assert list(cohort.test.image) == NAMES[60:] and list(cohort.counts) == cohort.classes
    assert len(folder.open(None, folder.data | {"split": None, "test": 0.3}).cohort.test) == 24
    assert "named like splits" in folder.refused(None, folder.data | {"test": ABSENT})
    assert folder.open(None, folder.data, folds=2).cohort.folds == 2


@pytest.mark.parametrize("blank", ["", "NA", "unknown"])
def test_a_blank_group_is_refused(folder, blank):
    table = TABLE.assign(patient=TABLE.patient.astype(str).mask(TABLE.index > 20, blank))
    assert re.search(r"(?s)59 times.*two splits", folder.refused(table))


@pytest.mark.parametrize("other", ["{:04}", "{}\u200b", "{}."])
@pytest.mark.parametrize("folds", [1, 3])
def test_two_spellings_of_a_patient_stay_in_one_split_and_count_once(folder, other, folds):
    spelt = [other.format(at // 4) if at % 4 < 2 else str(at // 4) for at in range(COUNT)]
    study = folder.open(TABLE.assign(patient=spelt), folds=folds)
    assert most_splits(study, TABLE.patient) == 1 and study.cohort.patients.nunique() == 20
    split = np.where(np.arange(COUNT) % 4 < 2, "train", "test")
    assert "in test and train" in folder.refused(
        TABLE.assign(patient=spelt, split=split), {"split": "split", "validation": 0}
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("changed", [0, 2])
def test_a_copy_of_the_label_among_the_features_is_refused(folder, classes, changed):
    target, rng = np.arange(COUNT) % classes, np.random.default_rng(0)
    copy = (target == 1) ^ (np.arange(COUNT) < changed)
    values = {f"f_{k}": rng.normal(size=COUNT) for k in range(3)}
    values |= {"f_sex": rng.integers(2, size=COUNT), "outcome": copy.astype(int)}
    table, data = TABLE.assign(label=target), folder.features(values)
    said = folder.refused(table, data)
    assert "'outcome'" in said and "f_sex" not in said
    assert folder.following(said, "feature_columns").cohort.features.shape[1] == 4
    assert "'outcome'" in folder.refused(table, data | {"feature_columns": "*"})
    named = folder.open(table, data | {"feature_columns": ["f_*", "outcome"]})
    assert named.cohort.features.shape[1] == 5


def test_masks_in_class_folders_are_refused_until_all_are_ignored(folder):
    images = [f"{label}/{name}" for label, name in zip(LABELS, NAMES, strict=True)]
    masks = [name.replace(".", "_seg." if at % 3 else "_mask.") for at, name in enumerate(images)]
    folder.images(images + masks)
    data = {"table": None, "image": None, "label": None, "group": None}
    for ignore in ([], ["*_mask*"]):
        said = folder.refused(None, data | {"ignore": ignore})
        assert sorted(folder.following(said, "ignore").cohort.table.image) == sorted(images)


@pytest.mark.parametrize("word", ["NA", "-1", "?", "#N/A"])
@pytest.mark.parametrize("keys", [{}, {"finding": "malignant"}, {"normal": "benign"}])
def test_a_word_for_a_blank_is_no_vote_until_the_study_says_so(folder, word, keys):
    unread = np.where(np.arange(COUNT) < 30, word, LABELS)
    table = TABLE.assign(r1=LABELS, r2=unread, r3=unread)
    data = {"votes": "r*", "label": None} | keys
    cohort = folder.following(folder.refused(table, data), "missing").cohort
    assert list(cohort.table.target) == [0, 1] * 40 and cohort.table.agreement.min() == 1
    assert folder.open(table, data | {"abstain": word}).cohort.table.votes.min() == 3


@pytest.mark.parametrize("keys", [{}, {"finding": "malignant"}, {"normal": "benign"}])
@pytest.mark.parametrize("key", ["missing", "abstain"])
def test_one_line_settles_every_such_word_and_keeps_unsure(folder, keys, key):
    words = ["unsure", "NA", "?", "not read", *(["uncertain"] if keys else [])]
    unread = np.where(np.arange(COUNT) < 30, np.resize(words, COUNT), LABELS)
    table, data = TABLE.assign(r1=LABELS, r2=unread, r3=unread), {"votes": "r*", "label": None}
    cohort = folder.following(folder.refused(table, data | keys), key).cohort
    assert list(cohort.table.target) == [0, 1] * 40
    assert "'unsure'" in folder.refused(table, data | keys | {"abstain": words[1:]})


def test_a_pattern_finds_patients_who_are_named_in_two_ways(folder):
    kinds = ["IM-{p}-{i}.png", "person{p}_virus_{i}.png", "person{p}_bacteria_{i}.png"]
    names = [kinds[(at >= 40) * (1 + at % 2)].format(p=at // 4, i=at) for at in range(COUNT)]
    folder.images(names)
    said = folder.refused(TABLE[["label"]].assign(image=names), {"group": ABSENT})
    assert folder.following(said, "extract", "group").cohort.table.group.nunique() == 20


def test_a_blurred_copy_of_the_label_is_refused_with_the_true_features_names(folder):
    values = np.random.default_rng(0).normal(size=(COUNT, 4))
    table = pd.DataFrame(values, columns=["f0", "f1", "size", "code"])
    table["code"] = table.code / 1000 + np.arange(COUNT) % 2
    said = folder.refused(TABLE, folder.features(table), model={})
    assert folder.following(said, "feature_columns").cohort.feature_names == ["f0", "f1", "size"]


def test_such_a_word_can_be_a_class(folder):
    table = TABLE.assign(label=np.resize([-1, 1], COUNT))
    assert "data.classes" in folder.refused(table)
    assert folder.open(table, {"classes": [-1, 1]}).cohort.classes == ["-1", "1"]


@pytest.mark.parametrize("keys", [{}, {"finding": "malignant"}])
def test_a_misspelt_answer_is_refused(folder, keys):
    table = TABLE.assign(label=np.where(np.arange(COUNT) == 1, "maligant", LABELS))
    study = folder.following(folder.refused(table, keys), "rename")
    assert list(study.cohort.table.target) == [0, 1] * 40


def test_several_answers_in_one_cell_are_refused(folder):
    table = TABLE.assign(r1=LABELS, r2=LABELS, r3="benign;malignant")
    assert '`data.separator: ";"`' in folder.refused(table, {"votes": "r*"})
    assert folder.open(table, {"votes": "r*", "abstain": "benign;malignant"}).cohort.has_votes


def test_a_label_that_the_votes_spell_otherwise_is_refused(folder):
    votes = np.resize(["benign", "cancer"], COUNT)
    said = folder.refused(TABLE.assign(r1=votes, r2=votes), {"votes": "r*"})
    assert folder.following(said, "rename").cohort.table.agreement.min() == 1


def test_a_window_that_one_bright_image_would_set_is_refused(folder):
    (folder.path / "images").mkdir()
    for at, name in enumerate(NAMES):
        values = np.random.default_rng(at).integers(60_000 if at % 9 == 0 else 500, size=(8, 8))
        Image.fromarray(values.astype("u2")).save(folder.path / "images" / name)
    assert "grey levels" in folder.refused()
    assert folder.open(data={"window": "file"}).cohort.pixels.max(axis=(1, 2, 3)).min() == 255


def test_a_code_for_a_blank_is_no_difficulty(folder):
    table = TABLE.assign(score=np.resize([1, 2, 3, -99], COUNT))
    said = folder.refused(table, {"difficulty": "score"})
    assert folder.following(said, "missing").cohort.table.difficulty.min() == 1
    signed = folder.open(TABLE.assign(score=np.resize([-1, 0, 1], COUNT)), {"difficulty": "score"})
    assert signed.cohort.table.difficulty.min() == -1


def test_a_missing_partner_is_never_a_vote_against(folder):
    ids = [f"{at:03}" for at in range(COUNT)]
    rows = pd.concat(TABLE.assign(reader=who, id=ids) for who in "ab").drop(columns="label")
    answers = rows[["id", "reader"]].assign(answer=np.tile(LABELS, 2))
    join = {"table": "answers.csv", "by": ["id", "reader"]}
    data = {"join": join, "annotator": "reader", "vote": "answer", "label": None}
    data |= {"finding": "malignant"}
    answers[:100].to_csv(folder.path / "answers.csv", index=False)
    table = folder.open(rows, data).cohort.table
    assert list(table.target) == [0, 1] * 40 and table.votes.sum() == 100
    answers.assign(id=[*ids[:9], *range(9, COUNT)] * 2).to_csv(folder.path / "answers.csv")
    assert "leading zeros" in folder.refused(rows, data)
    assert re.search(r"answers.csv.*answer", folder.refused(rows, data | {"vote": "anser"}))


@pytest.mark.parametrize(
    "pair",
    [
        "normal cancer",
        "NORMAL COVID",
        "healthy diseased",
        "Non_fractured Fractured",
        "notumor glioma",
        "Uninfected Parasitized",
        "normal abnormal",
        "normal benign",
        "negative carcinoma",
        "NoFinding Effusion",
        "typical atypical",
        "low-grade high-grade",
        "- +",
        "benign nodule",
        "normal not_normal",
        "benign non-small-cell",
        "reactive non-Hodgkin",
        "non-invasive invasive",
        "ER- ER+",
        "wildtype mutant",
    ],
)
def test_the_healthy_class_is_told_by_its_name(pair):
    healthy, ill = pair.split()
    assert health(healthy) > health(ill)


def test_the_healthy_class_is_not_positive_unless_the_study_says_so(folder):
    table = TABLE.assign(label=np.resize(["normal", "cancer"], COUNT))
    assert folder.open(table).cohort.classes == ["normal", "cancer"]
    assert folder.open(table, {"positive": "normal"}).cohort.classes == ["cancer", "normal"]


@pytest.mark.parametrize(
    ("mode", "expected"), [("L", "radiograph"), ("RGB", "radiograph"), ("colour", "histology")]
)
def test_grey_images_stay_upright(folder, mode, expected):
    folder.images()
    for path in (folder.path / "images").iterdir():
        pixels = np.asarray(Image.open(path).convert("RGB")) + np.uint8([30, 0, 0])
        (Image.fromarray(pixels) if mode == "colour" else Image.open(path).convert(mode)).save(path)
    assert folder.open().settings.training.augment == expected
    assert f"Augmentation: {expected}" in easyfirst("check", folder.file, "--csv").stderr
    assert folder.open(training={"augment": "flips"}).settings.training.augment == "flips"


def save_ct(folder, **window):
    (folder.path / "images").mkdir(exist_ok=True)
    for at in range(COUNT):
        units = np.full((8, 8), 40 + 12 * (at % 2))
        units[0, :3] = -1000, 3000, at
        file = dicom((units + 1024).astype("u2"), Modality="CT", RescaleIntercept=-1024, **window)
        file.save_as(folder.path / "images" / f"x{at:02}.dcm", enforce_file_format=True)
    return TABLE.assign(image=TABLE.image.str.removesuffix(".png"))


def test_ct_gets_its_own_window_or_is_refused(folder):
    def contrast(study):
        return np.diff(study.cohort.pixels[:2, 0, 4, 4].astype(int))[0]

    said = folder.refused(save_ct(folder))
    assert contrast(folder.following(said, "window")) == round(12 * 255 / 400) - 1
    assert contrast(folder.open(save_ct(folder, WindowCenter=40, WindowWidth=81))) in (38, 39)


def rare_class(folder, shares, count=600, **keys):
    rng = np.random.default_rng(0)
    target = rng.choice(len(shares), count, p=shares)
    names = [f"x{at:03}" for at in range(count)]
    values = rng.normal(size=(count, 4)) + 1.3 * np.eye(4)[target]
    data = folder.features(pd.DataFrame(values).add_prefix("f"), names) | {"group": None}
    table = pd.DataFrame({"image": names, "label": target})
    study = folder.open(table, data | keys.pop("data", {}), model={}, **keys)
    study.train("vanilla", [Stage(study.cohort.train)])
    return study


@pytest.mark.parametrize("balance", ["none", "weights"])
def test_a_head_starts_from_the_shares_of_its_loss(folder, balance):
    training = {"epochs": 1, "learning_rate": 1e-9, "balance": balance}
    study = rare_class(folder, [0.8, 0.2], training=training)
    shares = study.cohort.train.target.value_counts(normalize=True).sort_index()
    start = study.models("vanilla", 0)[0][-1].bias.softmax(0).detach()
    np.testing.assert_allclose(start, shares if balance == "none" else [0.5, 0.5], atol=1e-4)


@pytest.mark.parametrize("shares", [[0.6, 0.35, 0.05], [0.93, 0.07]])
def test_a_rare_class_is_named_in_the_results_and_by_the_exported_model(folder, shares):
    training = {"epochs": 20, "learning_rate": 0.01}
    study = rare_class(folder, shares, training=training, data={"validation": 0})
    test, found = study.cohort.test, study.results.test_probabilities("vanilla")[0]
    seen = study.cohort.train.target.value_counts(normalize=True).sort_index().to_numpy()
    expected = (found / seen).argmax(axis=1)
    recalls = (test.target == expected).groupby(test.target).mean()
    assert recalls.min() > 0.5
    values = study.results.values().query("protocol == 'held_out' and stratum == 'all'")
    assert values.set_index("metric").value.balanced_accuracy == pytest.approx(recalls.mean())

    records.save_questions(study, [], {})
    export_arm(study.out, "vanilla", folder.path / "model", None)
    said = easyfirst("predict", folder.path / "model", folder.path / "f.csv").stdout
    named = pd.read_csv(io.StringIO(said), index_col="image").prediction
    assert list(named[test.image]) == list(expected)


def test_predict_needs_a_header_and_finds_the_studys_column_of_names(folder):
    study = rare_class(folder, [0.5, 0.5], count=100)
    study.train("unasked", [Stage(study.cohort.train, size=40)])
    records.save_questions(study, [], {})
    export_arm(study.out, "unasked", model := folder.path / "model", None)
    table, new = pd.read_csv(folder.path / "f.csv"), folder.path / "new.csv"
    table.to_csv(new, header=False, index=False)
    assert "no header" in easyfirst("predict", model, new, expect=1).stderr
    table.set_axis([f"scanner {at}" for at in table.index]).rename_axis("by").to_csv(new)
    said = easyfirst("predict", model, new).stdout
    assert list(pd.read_csv(io.StringIO(said)).image) == list(table.image)


def test_predict_refuses_another_size_and_uses_a_given_normalisation(folder):
    overlay = {"mean": [0.2, 0.4, 0.6], "std": [0.1, 0.2, 0.3]}
    model = {"width": 0.05, "stages": 1, "size": 8}
    study = folder.open(model=model | {"arguments": {"pretrained_cfg_overlay": overlay}})
    study.train("vanilla", [Stage(study.cohort.train)])
    _, seen = next(study.trainer("vanilla").inputs(np.array([0])))
    expected = (study.cohort.pixels[0, 0, 0, 0] / 255 - np.array(overlay["mean"])) / overlay["std"]
    np.testing.assert_allclose(seen[0, :, 0, 0], expected, atol=1e-5)

    records.save_questions(study, [], {})
    export_arm(study.out, "vanilla", exported := folder.path / "model", None)
    assert timm.create_model(f"local-dir:{exported}", pretrained=True).conv1.in_channels == 3
    save_noise(folder.path / "images" / "larger.png", size=(16, 16))
    done = easyfirst("predict", exported, folder.path / "images", expect=1)
    assert "larger" not in done.stdout and re.search("larger.png.*--any-size", done.stderr)
    found = pd.read_csv(io.StringIO(done.stdout), index_col="image").malignant
    tested = study.results.test_probabilities("vanilla")[0, :, 1]
    np.testing.assert_allclose(found[study.cohort.test.image], tested, atol=1e-4)
    assert "larger" in easyfirst("predict", exported, folder.path / "images", "--any-size").stdout


def test_a_tag_means_pretrained_wherever_a_model_is_named(folder):
    tagged, usual = {"name": "resnet18.a1_in1k"}, folder.open(model={"size": 8}).settings
    assert not usual.model.pretrained and Model(**tagged).pretrained
    assert not Model(**tagged, pretrained=False).pretrained
    assert with_candidate(usual, {"model.name": tagged["name"]}).model.pretrained
    assert "pretrained: false" in folder.refused(model=tagged | {"width": 0.5})
    assert "proxies.teacher" in folder.refused(proxies={"teacher": tagged | {"width": 0.5}})
    study = folder.open()
    with pytest.raises(UserError, match="pretrained: false"):
        study.train("other", [Stage(study.cohort.train)], model=tagged)


def test_a_frozen_bare_weights_file_needs_its_mean_and_sd(folder):
    save_file(timm.create_model("resnet10t").state_dict(), folder.path / "w.safetensors")
    model = {"name": "resnet10t", "pretrained": "w.safetensors", "frozen": True, "size": 8}
    line = re.search("`(arguments: .*?)`", folder.refused(model=model))[1]
    assert folder.open(model=model | yaml.safe_load(line)).settings.model.normalisation
    assert folder.open(model=model | {"name": "resnet10t.c3_in1k"}).settings.model.frozen


def test_a_study_is_private_unless_it_says_otherwise(folder):
    cohort = folder.open(TABLE.assign(ann=LABELS, ben=LABELS), {"votes": ["ann", "ben"]}).cohort
    assert list(cohort.votes) == ["ann", "ben"] and "ann" not in cohort.shown_votes
    files = sorted((ROOT / "params").glob("*.yaml"))
    public = [file.stem for file in files if not load_settings(file).private]
    assert public == ["first", "quick-elbow", "quick"]


def test_mhist_starts_as_torchvisions_resnet_does():
    settings = load_settings(ROOT / "params" / "mhist.yaml")
    ours, theirs = build(settings.model, 3, 2), torchvision.models.resnet18(num_classes=2)
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    assert ours.layer1[0].bn2.weight.equal(theirs.layer1[0].bn2.weight)
    assert settings.teacher.name == "resnet18.tv_in1k"


def test_elbow_has_the_dropouts_and_the_normalisation_of_torchvisions_vgg():
    def dropouts(model):
        return [each.p for each in model.modules() if isinstance(each, torch.nn.Dropout)]

    network = load_settings(ROOT / "params" / "elbow.yaml").model
    with torch.device("meta"):
        ours = build(network.model_copy(update={"pretrained": False}), 3, 2)
        assert dropouts(ours) == dropouts(torchvision.models.vgg16())
    theirs = torchvision.models.VGG16_Weights.IMAGENET1K_V1.transforms()
    assert json.dumps(network.normalisation) == json.dumps([theirs.mean, theirs.std])
