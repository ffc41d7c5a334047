"""The report follows from a folder's files, and says only what applies."""

import re
import shutil
from html import unescape

import numpy as np
import pytest

from easyfirst import Stage
from easyfirst.analysis.comparisons import NO_MATTER, Row
from easyfirst.analysis.estimates import in_points, in_words
from easyfirst.errors import UserError
from easyfirst.report import wording
from easyfirst.report.references import WORKS
from easyfirst.statistics import Comparison
from tiny import easyfirst, make_study_file, plant, released, reopen, simulate


def text_of(report):
    html = re.sub(r"(?s)<head>.*</head>", "", report.read_text("utf-8"))
    return unescape(re.sub("<.*?>", " ", html))


def headings(report):
    return re.findall("<h2>(.*?)</h2>", report.read_text("utf-8"))


def trained(folder, monkeypatch, classes=("benign", "malignant"), data=(), **settings):
    plant(monkeypatch)
    table = simulate(folder, 180, classes=classes)
    table["site"] = np.array(["here", "there"])[table.index // 12 % 2]
    file = make_study_file(folder, table, {"split": None, **dict(data)}, **settings)
    study = reopen(file, seeds=None)
    for fold in study.each_fold():
        fold.train("vanilla", [Stage(fold.cohort.train)], title="plain training")
        if settings.get("questions") != []:
            fold.train("mine", [Stage(fold.cohort.train, size=40)], about="Mine was short.")
    return study


def test_it_has_its_parts_in_order_and_compare_writes_the_same_again(tmp_path, monkeypatch):
    settings = {"folds": 2, "questions": [{"arm": "mine"}], "note": "We had peeked."}
    study = trained(tmp_path, monkeypatch, ("a", "b", "c"), {"site": "site"}, **settings)
    report = study.report()
    assert headings(report) == [
        "Against the readers",
        "Caveats",
        "The planned comparisons",
        "Performance",
        "What would settle it",
        "Methods",
        "References",
    ]
    text = text_of(report)
    assert text.strip().startswith("Does mine help a model to tell 3 classes apart?")
    assert re.findall(r"Table (\d)\.", text) == list("12345") and "The AUC at each site" in text
    assert text.count("Mine was short.") == text.count("We had peeked.") == 1
    assert [words in text for words in WORKS] == [work in text for work in WORKS.values()]
    for part in (
        "cross-entropy",
        "The test images were 60 of 'a'",
        "4 levels had",
        "16 pixels wide",
    ):
        assert part in text
    shutil.copytree(
        study.out,
        shared := tmp_path / "shared",
        ignore=shutil.ignore_patterns("store", "report.html", "split.csv"),
    )
    done = easyfirst("compare", shared, "--out", tmp_path / "again")
    assert done.stdout == (study.out / "verdict.csv").read_text()
    for name in ("report.html", "methods.md"):
        assert (tmp_path / "again" / name).read_text() == (study.out / name).read_text()
    assert "another study's" in easyfirst("compare", shared, "--out", study.out, expect=1).stderr


def test_a_study_that_only_wants_a_classifier_opens_with_its_performance(tmp_path, monkeypatch):
    study = trained(tmp_path, monkeypatch, questions=[], seeds=1)
    text = text_of(report := study.report())
    assert "How well does a model tell 'malignant' from 'benign'?" in text
    area = f"{100 * study.results.test_auc('vanilla'):.1f}"
    assert re.search(rf"plain training had an AUC of {area} \(95% interval \d", text)
    assert not {"The planned comparisons", "What would settle it"} & set(headings(report))
    assert "Obuchowski 1997" in text and not re.search("margin|Bonferroni|Rockette", text)


def test_a_question_still_needs_two_seeds_and_never_compares_an_arm_with_itself(
    tmp_path, monkeypatch
):
    study = trained(tmp_path, monkeypatch, seeds=1)
    assert "one seed cannot give an interval" in study.compare("mine").sentence
    with pytest.raises(UserError, match=r"with itself.*`questions: \[\]`"):
        study.compare("vanilla")
    words = ["check", tmp_path / "study.yaml", "--set", "questions=[{arm: vanilla}]"]
    assert "with itself" in easyfirst(*words, expect=1).stderr


@pytest.mark.parametrize("version", [2, 3])
def test_an_earlier_releases_report_is_written_again_and_the_old_one_kept(tmp_path, version):
    old = min(released(version, tmp_path).rglob("predictions.csv.gz")).parent
    (old / "report.html").write_text("the old report")
    easyfirst("compare", old, "--out", old)
    assert "The test images were" in text_of(old / "report.html")
    assert [each.read_text() for each in old.glob("store/set-aside/*/report.html")] == [
        "the old report"
    ]


@pytest.mark.parametrize(
    ("figures", "baseline", "shown"),
    [
        ((-0.003, -0.0096, 0.003), 0.9, "-0.3 (-0.96 to +0.3)"),
        ((-0.004, -0.0103, 0.002), 0.9, "-0.4 (-1.03 to +0.2)"),
        ((0.007, -0.0103, 0.025), 0.9, "+0.7 (-1.0 to +2.5)"),
        ((0.0004, -0.005, 0.006), 0.9114, "+0.04 (-0.5 to +0.6)"),
        ((0.0004, -0.005, 0.006), 0.9110, "0.0 (-0.5 to +0.6)"),
        ((0.157, 0.032, 0.25), 0.75, "+15.7 (+3.2 to +25.0, the ceiling)"),
    ],
)
def test_a_figure_shows_the_digit_that_decides(figures, baseline, shown):
    found = Comparison(*figures, 3, 100, baseline=baseline, margin=0.01)
    assert in_points(found).text == shown
    assert in_words(found).replace(" points", "").replace("95% interval ", "") == shown


def test_a_verdict_that_rests_on_the_controls_leads_with_the_order():
    rows = [
        Row("vog", "vanilla", Comparison(-0.004, -0.02, 0.002, 3, 99, baseline=0.9), NO_MATTER),
        Row("vog", "shuffled", Comparison(0, -0.005, 0.005, 3, 99, baseline=0.9), NO_MATTER),
    ]
    parts = wording.parts(rows, 0.01, blind=False)
    assert parts["figures"].startswith("That is about the order itself")
    assert "real loss" in parts["reason"] and "real loss" not in parts["figures"]
