"""`easyfirst judge`, on simulated predictions unless a test says otherwise."""

import io
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit, softmax
from sklearn.metrics import cohen_kappa_score, recall_score, roc_auc_score

import easyfirst as library
from easyfirst.errors import UserError
from easyfirst.statistics import compare, compare_external
from tiny import SHARED, easyfirst, make_study_file, needs_shared, plant, reopen, simulate

TWO, THREE = ["benign", "malignant"], ["a", "b", "c"]
KEYS = {"label": "label", "group": "patient"}


def labels_of(classes=TWO, images=240):
    number = np.arange(images)
    return pd.DataFrame(
        {
            "image": [f"scan{each:04}.png" for each in number],
            "patient": [f"p{each // 2}" for each in number],
            "label": np.array(classes)[number // 2 % len(classes)],
            "site": np.where(number < images * 2 // 3, "near", "far"),
        }
    )


def logits_of(labels, skill, seeds=1, luck=0):
    """(seeds, images, classes)."""
    truth = pd.get_dummies(labels.label).to_numpy()
    rng = np.random.default_rng([luck, int(100 * skill)])
    return (
        skill * truth + rng.normal(size=truth.shape) + 0.5 * rng.normal(size=(seeds, *truth.shape))
    )


def frame_of(labels, values, **columns):
    names = sorted(set(labels.label))
    return pd.concat(
        pd.DataFrame(own, columns=names).assign(image=labels.image.tolist(), seed=seed, **columns)
        for seed, own in enumerate(values)
    ).reset_index(drop=True)


@pytest.fixture
def two():
    labels = labels_of()
    said = {"old": logits_of(labels, 1, 3), "new": logits_of(labels, 2, 3)}
    return labels, {arm: frame_of(labels, softmax(own, -1)) for arm, own in said.items()}


def limits(answer):
    return [answer.difference, answer.low, answer.high]


def saved(folder, labels, frames, **keys):
    labels.to_csv(folder / "labels.csv", index=False)
    data = {"table": "labels.csv", "image": "image", **KEYS, **keys.pop("data", {})}
    (folder / "mine.yaml").write_text(yaml.safe_dump({"data": data, **keys}))
    for arm, frame in frames.items():
        frame.to_csv(folder / f"{arm}.csv", index=False)
    return [folder / "mine.yaml", *(folder / f"{arm}.csv" for arm in frames)]


@pytest.mark.parametrize("classes", [TWO, THREE])
@pytest.mark.parametrize(("seeds", "folds"), [(1, 1), (1, 3), (3, 1), (3, 3)])
def test_it_gives_the_interval_of_the_arrays_and_a_folder_that_compare_and_plan_read(
    tmp_path, classes, seeds, folds
):
    labels = labels_of(classes)
    target, fold = pd.factorize(labels.label)[0], np.arange(240) // 12 % folds
    old, new = (logits_of(labels, skill, seeds) for skill in (1, 1.4))
    frames = {
        "old": frame_of(labels, softmax(old, -1), fold=fold),
        "new": frame_of(labels, new, fold=fold + 1),
    }
    frames["new"] = frames["new"].sample(frac=1, random_state=0)
    out = tmp_path / "out"
    printed = easyfirst("judge", *saved(tmp_path, labels, frames), "--out", out).stdout
    found = compare(
        target, softmax(new, -1), softmax(old, -1), labels.patient, folds=fold, of_models=True
    )
    verdict = pd.read_csv(out / "verdict.csv")
    assert verdict.iloc[0].tolist()[:6] == pytest.approx(["new", "old", "auc", *found.limits])
    assert (
        "'old' were taken for probabilities" in printed and "'new' were taken for logits" in printed
    )
    assert ("these trained models, and not of their methods" in printed) == (seeds == 1)
    assert easyfirst("compare", out).stdout == (out / "verdict.csv").read_text()
    grid = pd.read_csv(io.StringIO(easyfirst("plan", out, "--csv").stdout))
    own = grid.query("seeds == @seeds & groups == 120").half_width.item()
    assert own == pytest.approx(found.reach)

    each = [(target[fold == k], run[fold == k]) for run in softmax(old, -1) for k in range(folds)]
    area = np.mean([roc_auc_score(np.eye(len(classes))[y], p) for y, p in each])
    average = "binary" if classes is TWO else "macro"
    recall = np.mean([recall_score(y, p.argmax(1), average=average) for y, p in each])
    table = pd.read_csv(out / "performance.csv").query("arm == 'old'")
    assert table.value[:2].tolist() == pytest.approx([area, recall])
    assert (table.low < table.value).all()


def test_the_command_and_python_agree_and_neither_imports_torch(tmp_path, two):
    labels, frames = two
    words = ["judge", *map(str, saved(tmp_path, labels, frames)), "--out", str(tmp_path / "cli")]
    code = f"import sys, easyfirst.cli as c; assert not c.main({words})"
    code += "; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    judged = library.judge(labels, frames, out=tmp_path / "python", name="mine", **KEYS)
    for name in ("verdict.csv", "performance.csv", "predictions.csv.gz", "report.html"):
        assert (tmp_path / "cli" / name).read_bytes() == (tmp_path / "python" / name).read_bytes()
    assert judged.answers[0].verdict == "helps" and judged.answers[0].sentence in repr(judged)


def one_column(frame, name, change=lambda p: p):
    return frame[["image", "seed"]].assign(**{name: change(frame.malignant)})


def logit(p):
    return np.log(p / (1 - p))


@pytest.mark.parametrize(
    ("respell", "kind"),
    [
        (lambda f: one_column(f, "score"), "probabilities"),
        (lambda f: one_column(f, "score", lambda p: p.mask(p == p.min(), -1e-9)), "probabilities"),
        (lambda f: one_column(f, "P_Malignant"), "probabilities"),
        (lambda f: f.drop(columns="malignant"), "probabilities"),
        (lambda f: one_column(f, "score", logit), "logits"),
        (lambda f: one_column(f, "score", lambda p: 500 * logit(p)), "logits"),
        (lambda f: one_column(f, "score", lambda p: 1 + 4 * p), "only rank"),
        (lambda f: f.assign(benign=100 * f.benign, malignant=100 * f.malignant), "percentages"),
        (
            lambda f: f.assign(benign=90 * np.log(f.benign), malignant=90 * np.log(f.malignant)),
            "logits",
        ),
        (lambda f: f.assign(image="/scans/" + f.image.str.upper()), "probabilities"),
        (lambda f: f.assign(image=f.image.str[:-4], seed=40 + f.seed), "probabilities"),
    ],
)
def test_any_way_to_give_the_scores_keeps_their_order(tmp_path, two, respell, kind):
    labels, frames = two
    usual = library.judge(labels, frames, out=tmp_path / "usual", **KEYS)
    found = library.judge(
        labels, frames | {"new": respell(frames["new"])}, out=tmp_path / "o", **KEYS
    )
    assert limits(found.answers[0]) == pytest.approx(limits(usual.answers[0]))
    assert re.search(rf"'new' were taken for [^.]*{kind}", repr(found))
    assert (
        easyfirst("compare", tmp_path / "o").stdout == (tmp_path / "usual/verdict.csv").read_text()
    )
    rates = [
        each.performance.query("arm == 'new' & metric != 'auc'").value for each in (found, usual)
    ]
    assert rates[0].isna().all() if kind == "only rank" else np.allclose(*rates)


def test_a_file_as_a_spreadsheet_saves_it_reads_as_a_clean_one(tmp_path, two):
    words = saved(tmp_path, *two)
    easyfirst("judge", *words, "--out", tmp_path / "clean")
    text = two[1]["new"].rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    words[2].write_text(f"My predictions\n\n{text}\n;;;\n", encoding="utf-8-sig")
    easyfirst("judge", *words, "--out", tmp_path / "messy")
    files = [(tmp_path / each / "predictions.csv.gz").read_bytes() for each in ("clean", "messy")]
    assert files[0] == files[1]


def swap(frame, rows=slice(None)):
    frame = frame.copy()
    frame.loc[rows, TWO] = frame.loc[rows, TWO[::-1]].to_numpy(copy=True)
    return frame


FOLD = np.tile(np.arange(240) // 4 % 3, 3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda f: f.drop([5, 7]),
            r"'new', seed 0, is missing 2 images, such as 'scan0005.png', 'scan0007",
        ),
        (lambda f: pd.concat([f, f[:4]]), r"several rows for 4 images, such as 'scan0000.png'"),
        (
            lambda f: f.replace({"image": {"scan0003.png": "x.png"}}),
            r"row 3: 'x.png' matches none",
        ),
        (lambda f: f.assign(image="x" + f.image), r"(?s)240 times.*'xscan0000.png'"),
        (
            lambda f: f.assign(benign=f.benign.mask(f.index < 9)),
            r"(?s)9 times.*'scan0000.png' is blank, NaN",
        ),
        (
            lambda f: f.assign(benign=f.benign.astype(object).mask(f.index == 2, "high")),
            "not a number",
        ),
        (
            lambda f: f.assign(fold=f.index % 2),
            r"120 patients would be tested in two folds, such as 'p0'",
        ),
        (lambda f: f.assign(fold=(FOLD + f.seed) % 3), "120 patients would be tested in two folds"),
        (lambda f: f.assign(fold=np.where(f.index == 1, None, FOLD)), "row 1: the fold is blank"),
        (
            lambda f: f.assign(fold=f.index // 2 % 2),
            "2 of the 2 folds have images of only one class",
        ),
        (swap, r"swapped classes: on 240 images.*'benign' for 'malignant'.*2 more seeds"),
        (lambda f: swap(f.assign(fold=FOLD), FOLD == 1), "swapped classes: on 80 images"),
        (
            lambda f: f.assign(prediction=np.where(f.benign > 0.5, *TWO[::-1])),
            "does not follow its scores",
        ),
        (
            lambda f: one_column(f, "score", lambda p: np.maximum(p, 1 - p)).assign(
                prediction=np.where(f.benign > 0.5, *TWO)
            ),
            "not the confidence",
        ),
        (lambda f: f.assign(score=f.benign), "'malignant', 'score' could each be the score"),
        (lambda f: one_column(f, "score", lambda p: p.mask(p.index < 9, -1)), "9 rows lie outside"),
        (
            lambda f: one_column(f, "score", lambda p: p.mask(f.seed == 1, logit(p))),
            "look like probabilities",
        ),
        (lambda f: f.assign(label="benign"), "(?s)120 times.*the label of 'scan0002.png'"),
        (lambda f: f.assign(prediction=1), "the prediction '1' is not a class"),
        (lambda f: f[f.seed < 2], "'old' has 3 and 'new' has 2"),
        (lambda f: f.assign(benign=f.benign / 2), "do not add up to 1"),
        (lambda f: f.rename(columns={"benign": "p_normal"}), "has 'p_normal', and the classes are"),
        (lambda f: f[["image", "seed"]], "lacks a column of scores"),
        (lambda f: f.rename(columns={"image": "id"}), "no column 'image'"),
    ],
)
def test_what_would_not_be_a_fair_comparison_is_refused(tmp_path, two, spoil, message):
    labels, frames = two
    with pytest.raises(UserError, match=message):
        library.judge(labels, frames | {"new": spoil(frames["new"])}, out=tmp_path / "out", **KEYS)
    assert not (tmp_path / "out").exists()


def test_two_swapped_classes_of_many_are_found_and_a_blind_model_is_not_accused(tmp_path):
    labels = labels_of(list("abcde"), 600)
    frame = frame_of(labels, logits_of(labels, 2))
    with pytest.raises(UserError, match="'b' for 'd', 'd' for 'b'"):
        library.judge(labels, frame.rename(columns={"b": "d", "d": "b"}), out=tmp_path, **KEYS)
    blind = frame_of(labels, logits_of(labels, 0, 20))
    assert library.judge(labels, blind, out=tmp_path, **KEYS).performance.value[0] < 0.55


@pytest.mark.parametrize("each_fold", [True, False], ids=["each fold's model", "one model"])
def test_an_external_site_is_judged_apart(tmp_path, each_fold):
    labels = labels_of(THREE, 360)
    near, far = (labels[labels.site == site] for site in ("near", "far"))
    frames, outside = {}, {}
    for arm, skill in {"old": 1, "new": 1.5}.items():
        folds = range(3) if each_fold else [None]
        runs = [softmax(logits_of(far, skill, 2, k or 0), -1) for k in folds]
        parts = [frame_of(far, run, fold=k) for k, run in zip(folds, runs, strict=True)]
        inside = frame_of(
            near, softmax(logits_of(near, skill, 2), -1), fold=np.arange(240) // 6 % 3
        )
        frames[arm], outside[arm] = pd.concat([inside, *parts]), np.stack(runs, axis=1)
    keys = KEYS | {"site": "site", "external": ["far"], "out": tmp_path}
    _, external = library.judge(labels, frames, **keys).answers
    found = compare_external(
        pd.factorize(far.label, sort=True)[0], outside["new"], outside["old"], far.patient
    )
    assert (
        limits(external) == pytest.approx(found.limits)
        and "externally, at far" in external.sentence
    )
    assert easyfirst("compare", tmp_path).stdout == (tmp_path / "verdict.csv").read_text()
    with pytest.raises(UserError, match="'new', seed 1, is missing 1 image"):
        library.judge(labels, frames | {"new": frames["new"][:-1]}, **keys)
    turned = pd.concat([inside, *(each.rename(columns={"a": "b", "b": "a"}) for each in parts)])
    with pytest.raises(UserError, match="swapped classes: on 120 images"):
        library.judge(labels, frames | {"new": turned}, **keys)
    with pytest.raises(UserError, match="1 patient would be both external and not, such as 'p0'"):
        library.judge(labels.replace({"patient": {"p179": "p0"}}), frames, **keys)


def test_it_judges_only_the_named_images_and_says_how_many_had_no_label(tmp_path, two):
    labels, frames = two
    labels = labels.assign(label=labels.label.mask(labels.index < 2), split="train")
    some = {arm: frame[frame.image < "scan0100"] for arm, frame in frames.items()}
    said = repr(library.judge(labels, some, out=tmp_path, split="split", **KEYS))
    assert "98 of the study's 238" in said and "2 images that the study leaves out" in said


def test_a_lone_model_meets_every_seed_and_is_said_to_be_one(tmp_path, two):
    labels, frames = two
    judged = library.judge(
        labels, frames | {"old": frames["old"][:240].drop(columns="seed")}, out=tmp_path, **KEYS
    )
    old, new = (frames[arm].malignant.to_numpy().reshape(3, 240) for arm in frames)
    found = compare(labels.label, new, old[[0, 0, 0]], labels.patient)
    assert limits(judged.answers[0]) == pytest.approx(found.limits)
    assert "'old' stands for that trained model" in repr(judged)


def test_unplanned_arms_share_their_confidence_and_a_planned_one_has_its_controls(tmp_path, two):
    labels, frames = two
    one = pd.concat(
        frame.assign(arm=arm) for arm, frame in (frames | {"copy": frames["new"]}).items()
    )
    library.judge(labels, one, out=tmp_path, against="new", **KEYS)
    plans = pd.read_csv(tmp_path / "comparisons.csv")
    assert plans.iloc[:, [0, 1, 3]].values.tolist() == [
        ["old", "new", 0.975],
        ["copy", "new", 0.975],
    ]
    questions = [{"arm": "new", "against": "old", "controls": ["copy"]}, {"arm": "curriculum"}]
    (answer,) = library.judge(labels, one, out=tmp_path, questions=questions, **KEYS).answers
    assert answer.low > 0.01 and answer.verdict == "no difference that matters"
    with pytest.raises(UserError, match="no arm 'nwe'"):
        library.judge(labels, one, out=tmp_path, against="nwe", **KEYS)


def test_readers_are_compared_and_leave_with_their_columns(tmp_path, two):
    labels, frames = two
    rng = np.random.default_rng(0)
    for name in ("ann", "bo"):
        labels[name] = labels.label.mask(rng.random(240) < 0.3, rng.choice(TWO, 240))
    library.judge(labels, frames, out=tmp_path, votes=["ann", "bo"], **KEYS)
    readers = pd.read_csv(tmp_path / "readers.csv")
    assert readers.readers_kappa.tolist() == pytest.approx(
        [cohen_kappa_score(labels.ann, labels.bo)] * 2
    )
    report = (tmp_path / "report.html").read_text()
    assert "Against the readers" in report and not re.search(r"\bann\b|scan0|\bp0\b", report)
    (tmp_path / "verdict.txt").write_text("my own notes")
    library.judge(labels, frames, out=tmp_path, **KEYS)
    assert not (tmp_path / "readers.csv").exists()
    assert [each.read_text() for each in tmp_path.glob("store/set-aside/*/*")] == ["my own notes"]


def test_a_trained_studys_own_predictions_give_its_verdict_and_its_folder_is_safe(
    tmp_path, monkeypatch
):
    plant(monkeypatch)
    file = make_study_file(tmp_path, simulate(tmp_path, 192), {"split": None}, folds=2)
    study = reopen(file, seeds=None)
    for fold in study.each_fold():
        fold.train("vanilla", [library.Stage(fold.cohort.train)])
        fold.train("short", [library.Stage(fold.cohort.train, size=40)])
    study.report()
    table = study.predictions()
    table["image"] = study.cohort.table.image[table.row].to_numpy()
    table.to_csv(tmp_path / "own.csv", index=False)
    easyfirst("judge", file, tmp_path / "own.csv", "--out", tmp_path / "judged")
    for name in ("verdict.csv", "performance.csv", "readers.csv"):
        assert (tmp_path / "judged" / name).read_text() == (study.out / name).read_text()
    assert not pd.read_csv(
        io.StringIO(easyfirst("compare", tmp_path / "judged", study.out).stdout)
    ).difference.any()
    refused = easyfirst("judge", file, tmp_path / "own.csv", "--out", study.out, expect=1)
    assert "a study that easyfirst trained" in refused.stderr


def test_judged_studies_pool(tmp_path):
    found = []
    for luck, images in enumerate((240, 400)):
        labels = labels_of(images=images)
        labels["image"] = f"site{luck}-" + labels.image
        frames = {
            arm: frame_of(labels, expit(logits_of(labels, skill, 1, luck)))[["image", "malignant"]]
            for arm, skill in (("old", 1), ("new", 1.2))
        }
        found.append(library.judge(labels, frames, out=tmp_path / str(luck), **KEYS).answers[0])
    done = easyfirst("pool", tmp_path / "0", tmp_path / "1")
    assert pd.read_csv(io.StringIO(done.stdout)).difference[0] == pytest.approx(
        np.mean([each.difference for each in found])
    )
    assert "one seed" in done.stderr


def test_names_stay_text(tmp_path, two):
    labels, frames = two
    name = '=cmd,"<b>x'
    library.judge(labels, {"old": frames["old"], name: frames["new"]}, out=tmp_path, **KEYS)
    assert "<b>x" not in (tmp_path / "report.html").read_text()
    assert pd.read_csv(tmp_path / "predictions.csv.gz").arm.iloc[-1] == f"'{name}"
    assert easyfirst("compare", tmp_path).stdout == (tmp_path / "verdict.csv").read_text()


@needs_shared
@pytest.mark.parametrize(
    ("name", "standard"), [("van-dyke", [-4.38, -8.80, 0.04]), ("franken", [1.09, -0.51, 2.68])]
)
def test_two_real_reader_studies_agree_with_mrmcaov(tmp_path, name, standard):
    """Its version 0.3.0, whose covariances are a jackknife's where ours are DeLong's."""
    table = pd.read_csv(SHARED / "reader-studies" / f"{name}.csv").rename(columns={"case": "image"})
    ratings = table.rename(columns={"reader": "seed", "treatment": "arm", "rating": "score"})
    labels = table[["image", "truth"]].drop_duplicates()
    judged = library.judge(labels, ratings, out=tmp_path, against="2", label="truth", group=None)
    assert 100 * np.array(limits(judged.answers[0])) == pytest.approx(standard, abs=0.02)
