"""A study from a frame and an array: the same as from files, and no trouble to its host."""

import io
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from PIL import Image

from easyfirst import Stage, Study
from easyfirst.analysis import verdict
from easyfirst.errors import NotTrainedError, UserError
from easyfirst.report import conclusion
from tiny import ROOT, easyfirst, make_study_file, simulate

KEYS = {"votes": ["doctor_*"], "group": "patient", "seeds": 2, "model": {"width": 0.125}}
KEYS["training"] = {"epochs": 3, "batch_size": 16, "augment": "flips"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    make_study_file(folder, simulate(folder))
    return folder


@pytest.fixture
def table(home):
    """Shuffled, and with an index that says nothing of the order."""
    return pd.read_csv(home / "labels.csv").sample(frac=1, random_state=0)


@pytest.fixture
def pixels(home, table):
    return np.stack([np.asarray(Image.open(home / "images" / name)) for name in table.image])


@pytest.fixture
def features(table):
    noise = np.random.default_rng(0).normal(size=(len(table), 6))
    return noise + (table.label == "malignant").to_numpy()[:, None]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("EASYFIRST_OUTPUTS")


class Scans(torch.utils.data.Dataset):
    def __init__(self, pixels):
        self.pixels, self.reads = pixels, 0

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, at):
        self.reads += 1
        return torch.tensor(self.pixels[at])[None], 0


def two_arms(study):
    for fold in study.each_fold():
        train = fold.cohort.train
        fold.train("vanilla", [Stage(train)])
        fold.train("easy", [Stage(train[train.level <= 2], size=len(train))])
    return study


def test_every_kind_of_images_gives_the_cohort_that_the_files_do(home, table, pixels):
    paths, scans = [home / "images" / name for name in table.image], Scans(pixels)
    kinds = [pixels, pixels[:, None], pixels[..., None], torch.tensor(pixels), list(pixels), scans]
    kinds += [paths, pd.Series(map(str, paths)), map(Image.open, paths), home / "images"]
    expected = Study(home / "study.yaml", "files")
    for images in kinds:
        study = Study.from_frame(table, images, split="split", size=16, **KEYS)
        assert study.fingerprint == expected.fingerprint
        pd.testing.assert_frame_equal(study.cohort.table, expected.cohort.table)
    assert scans.reads == len(table)


def test_it_trains_the_models_that_the_files_do(home, table, pixels):
    ours = two_arms(Study.from_frame(table, pixels, split="split", **KEYS))
    theirs = two_arms(Study(home / "study.yaml", "files"))
    pd.testing.assert_frame_equal(ours.predictions(), theirs.predictions(), check_exact=True)


def test_features_give_the_cohort_that_their_file_does(tmp_path, table, features):
    frame = pd.DataFrame(features.astype("f4")).add_prefix("f").set_axis(table.index)
    frame.assign(image=table.image).to_parquet("f.parquet", index=False)
    data = {"images": None, "features": "f.parquet"}
    expected = Study(make_study_file(tmp_path, table, data), "files").fingerprint
    for given in (features, frame, "f.parquet"):
        assert (
            Study.from_frame(table, features=given, split="split", **KEYS).fingerprint == expected
        )
    both = table.join(frame)
    study = Study.from_frame(both, features=both, feature_columns="f*", split="split", **KEYS)
    assert study.fingerprint == expected


@pytest.mark.parametrize("layout", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_row_i_is_item_i_when_rows_are_left_out_or_external(table, layout):
    pixels = np.random.default_rng(0).integers(255, size=(96, 12, 12, 3), dtype="u1")
    table = table.drop(columns="image").assign(site=np.where(table.split == "test", "b", "a"))
    table.iloc[5, table.columns.str.startswith("doctor")] = np.nan
    study = Study.from_frame(table, pixels.transpose(layout), site="site", external="b", **KEYS)
    found = study.cohort.table
    at = found.image.astype(int)
    assert len(found) == 95 and 5 not in set(at) and list(found.label) == list(table.label.iloc[at])
    np.testing.assert_array_equal(study.cohort.pixels, pixels[at].transpose(0, 3, 1, 2))


def test_a_long_frame_has_an_item_for_each_row(table, pixels):
    long = table.assign(at=range(96)).melt(
        ["image", "patient", "at"], ["doctor_1", "doctor_2", "doctor_3"]
    )
    keys = {"annotator": "variable", "vote": "value", "group": "patient"}
    cohort = Study.from_frame(long.set_index("image"), pixels[long["at"]], **keys).cohort
    assert set(cohort.table.votes) == {3}
    np.testing.assert_array_equal(cohort.pixels[:, 0], pixels[cohort.table["at"].astype(int)])
    with pytest.raises(UserError, match=r"Rows 0 and 96 .* differ"):
        Study.from_frame(long, np.roll(pixels, 1, axis=0).repeat(3, axis=0), **keys)
    with pytest.raises(UserError, match="Give `image`"):
        Study.from_frame(long.drop(columns="image"), pixels[long["at"]], **keys)


def with_nan(array):
    array = array.astype(float)
    array[3].flat[0] = np.nan
    return array


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: {"images": p[1:]}, "96 rows.*95 items"),
        (lambda p: {"images": iter([*p, *p])}, "96 rows.*over 96"),
        (lambda p: {"images": p / 255}, r"float64, from 0.* to 0\.\d+.*uint8, from 0 to 255"),
        (lambda p: {"images": p.astype(int)}, "int64"),
        (lambda p: {"images": [Image.fromarray(each / np.float32(9)) for each in p]}, "float32"),
        (lambda p: {"images": p / 255, "window": [0, 255]}, "0 to 255.*from 0 to 0.9.*blank"),
        (lambda p: {"images": p, "label": np.zeros(96)}, "names of the frame's columns"),
        (lambda p: {"images": p // 200}, "from 0 to 1.*from 0 to 255"),
        (lambda p: {"images": with_nan(p), "window": [0, 255]}, "item 3: 1 of its 256"),
        (lambda p: {"images": p.reshape(96, -1)}, r"shape is \(256,\)"),
        (lambda p: {"images": p[..., None].repeat(5, axis=3)}, r"shape is \(16, 16, 5\)"),
        (lambda p: {"images": [None] * 96}, "NoneType"),
        (lambda p: {"images": 7}, "got a int"),
        (lambda p: {"images": [f"{at}.png" for at in range(96)]}, "cannot be read"),
        (lambda p: {"features": p[1:, 0]}, "96 rows.*95 items"),
        (lambda p: {"features": p}, r"\(96, 16, 16\).*\(96, features\)"),
        (lambda p: {"features": with_nan(p[:, 0])}, "1 of its 96 rows: 3"),
        (lambda p: {"features": pd.DataFrame({"a": ["x"] * 96})}, "not numbers: a"),
        (lambda p: {}, "Give `images` or `features`"),
        (lambda p: {"images": p, "fold": 3}, "Did you mean 'folds'"),
        (lambda p: {"images": p, "seeds": 0}, "seeds: .*1"),
        (lambda p: {"images": p, "group": "patients"}, "Did you mean 'patient'"),
        (lambda p: {"images": p, "group": pd.Series(range(96))}, "names of the frame's columns"),
        (lambda p: {"images": p, "size": 8, "model": {"size": 16}}, "is 8.*is 16"),
        (lambda p: {"images": p, "size": 0}, "model.size: .*8"),
    ],
)
def test_a_wrong_input_gets_a_sentence(table, pixels, spoil, message):
    with pytest.raises(UserError, match=message):
        Study.from_frame(table, **KEYS | spoil(pixels))


def test_it_has_the_checks_of_a_study_file(table, pixels, features):
    with pytest.raises(UserError, match="`group: patient`"):
        Study.from_frame(table, pixels, votes="doctor_*")
    with pytest.raises(UserError, match="copy of it"):
        Study.from_frame(table, features=np.c_[features, table.label == "benign"], **KEYS)
    with pytest.raises(UserError, match="'score' is a column of the labels"):
        Study.from_frame(table, features=table[["score"]] / 2, difficulty="score", **KEYS)
    with pytest.raises(UserError, match=r"same pixels|identical"):
        Study.from_frame(table, pixels[[*range(48)] * 2], split="split", **KEYS)


def test_paths_in_another_order_than_their_names_are_refused(home, table):
    for images in (sorted((home / "images").iterdir()), torchvision.datasets.ImageFolder(home)):
        with pytest.raises(UserError, match="frame's order"):
            Study.from_frame(table, images, **KEYS)
    named = table.assign(path=[home / "images" / name for name in table.image])
    study = Study.from_frame(named.rename(columns={"patient": 3}), "path", **KEYS | {"group": 3})
    assert study.cohort.table.group.nunique() == 48


def test_pool_knows_images_that_have_no_names(table, features):
    keys = KEYS | {"split": "split", "questions": [{"arm": "easy"}]}
    for out, start in {"a": 0, "b": 2}.items():
        rows = table.drop(columns="image")[start:]
        two_arms(Study.from_frame(rows, features=features[start:], out=out, **keys)).report()
    assert "identical images" in easyfirst("pool", "a", "b", expect=1).stderr


def test_a_window_says_how_to_read_other_numbers(table, pixels):
    study = Study.from_frame(table, pixels / 255, window=[0, 1], **KEYS)
    assert study.fingerprint == Study.from_frame(table, pixels, **KEYS).fingerprint


def test_an_edited_array_is_another_study(table, pixels):
    before = Study.from_frame(table, pixels, **KEYS)
    pixels[0, 0, 0] += 1
    after = Study.from_frame(table, pixels, **KEYS)
    assert after.fingerprint != before.fingerprint
    assert (after.cohort.pixels != before.cohort.pixels).sum() == 1


def test_the_folds_share_their_inputs(table, pixels, features):
    folds = list(Study.from_frame(table, pixels, features, folds=3, **KEYS).each_fold())
    assert [fold.fold for fold in folds] == [1, 2, 3]
    assert sorted(row for fold in folds for row in fold.cohort.test.index) == list(range(96))
    for name in ("pixels", "features"):
        assert np.shares_memory(*(getattr(fold.cohort, name) for fold in folds[::2]))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_report_is_a_folder_that_the_commands_read(classes, tmp_path):
    def finished(out, shift):
        table = simulate(tmp_path, 180, classes=["a", "b", "c"][:classes])
        table = table.assign(image=out + table.image, site=np.where(table.index < 150, "in", "out"))
        noise = np.random.default_rng(shift).normal(size=(180, 6))
        features = noise + 2 * np.eye(6)[table.index % classes]
        keys = KEYS | {"site": "site", "external": "out", "folds": 2, "out": out}
        keys |= {"questions": [{"arm": "easy"}], "training": {"epochs": 3, "learning_rate": 0.05}}
        study = two_arms(Study.from_frame(table, features=features, **keys))
        assert "Does easy help" in study.report().read_text("utf-8")
        return study

    study, _ = finished("one", 0), finished("two", 1)
    answer = study.compare("easy", "vanilla")
    assert answer.low < answer.difference < answer.high and "Does easy help" in repr(answer)
    first = pd.read_csv(io.StringIO(easyfirst("compare", "one").stdout)).iloc[0]
    assert first.verdict == answer.verdict
    assert [*first[["difference", "low", "high"]]] == pytest.approx(
        [answer.difference, answer.low, answer.high], abs=1e-6
    )
    saved = pd.read_csv("one/predictions.csv.gz")
    pd.testing.assert_frame_equal(saved, study.predictions(), check_dtype=False)
    assert "Does easy help" in easyfirst("plan", "one").stdout
    assert "easy,vanilla" in easyfirst("pool", "one", "two").stdout
    assert "Study.from_frame" in easyfirst("check", "one/settings.yaml", expect=1).stderr


def test_a_comparison_waits_for_every_fold_and_then_sees_it(table, features):
    study = Study.from_frame(table, features=features, folds=2, **KEYS)
    with pytest.raises(NotTrainedError, match="nothing to report"):
        study.report()
    found = []
    for fold in study.each_fold():
        fold.train("vanilla", [Stage(fold.cohort.train)])
        fold.train("half", [Stage(fold.cohort.train[::2], size=40)])
        found.append(study.compare("half", "vanilla").difference)
    assert np.isnan(found).tolist() == [True, False]
    assert all(fold.models("vanilla", 0) for fold in study.each_fold())
    with pytest.raises(NotTrainedError, match="Did you mean 'half'"):
        study.compare("halv", "vanilla")
    assert "were not planned" in study.report().read_text("utf-8")


def test_asking_one_question_changes_no_other(table, features):
    study = Study.from_frame(table, features=features, **KEYS)
    for at, arm in enumerate(["vanilla", "a", "b"], 1):
        study.train(arm, [Stage(study.cohort.train)], training={"decay": 1 / at})
    before = verdict.contrast(study, "a", "vanilla")
    assert study.compare("a", "vanilla").rows[0].comparison.confidence == 0.95
    conclusion.save(study, [verdict.judge(study, "a")], [])
    for each in (study, Study.from_frame(table, features=features, **KEYS)):
        assert verdict.contrast(each, "a", "vanilla").confidence == before.confidence == 0.975


HOST = """
import signal, sys
import numpy as np, pandas as pd, torch
from easyfirst import Stage, Study
from easyfirst.scoring import vog

def state():
    cudnn = torch.backends.cudnn
    flags = [cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32, sys.float_info.min / 2]
    draws = [torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()]
    return [torch.get_num_threads(), signal.getsignal(signal.SIGINT), flags, draws]

def loss(logits, targets):
    return torch.nn.functional.cross_entropy(logits + torch.rand(1), targets, reduction="none")

torch.set_num_threads(3)
torch.backends.cudnn.benchmark = True
before = state()
table = pd.DataFrame({"label": [0, 1] * 30})
images = np.random.default_rng(0).integers(255, size=(60, 16, 16), dtype="u1")
for model in [{"width": 0.05}, {"name": "resnet10t", "frozen": True, "hidden": 4}]:
    keys = {"label": "label", "group": None, "seeds": 2, "training": {"epochs": 3}}
    study = Study.from_frame(table, images, model=model, out=str(len(model)), **keys)
    study.train("vanilla", [Stage(study.cohort.train)])
    study.train("mine", [Stage(study.cohort.train, loss=loss)])
    vog(study, "vanilla", 0), study.compare("mine", "vanilla")
    assert state() == before
assert not {"papermill", "matplotlib", "pydicom"} & set(sys.modules)

import matplotlib
style = matplotlib.rcParams.copy()
keys["questions"] = [{"arm": "mine"}]
assert "<img" in Study.from_frame(table, images, model=model, out="3", **keys).report().read_text()
assert matplotlib.rcParams.copy() == style and state() == before
"""


@pytest.mark.slow
def test_it_leaves_its_host_alone():
    subprocess.run([sys.executable, "-c", HOST], check=True)


def test_the_example_in_the_docs(table, pixels):
    page = (ROOT / "docs" / "library.md").read_text("utf-8")
    code = re.search(r"(?s)```python\n(.*?)```", page)[1]
    names = {"table": table, "pixels": pixels, "readers": table.filter(like="doctor").columns}
    exec(code.replace("folds=5", "folds=2").replace('"epochs": 10', '"epochs": 1'), names)
    assert (names["study"].out / "report.html").exists()
