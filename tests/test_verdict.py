"""The rule and its words, on planted predictions."""

import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_curve

from easyfirst import Stage, Study
from easyfirst.analysis import classes, estimates, readers, verdict
from easyfirst.analysis.comparisons import Row, combine
from easyfirst.cli import main
from easyfirst.evaluation.predictions import scores_so_far
from easyfirst.handover.export import export_model
from easyfirst.report import conclusion, methods, wording
from easyfirst.report.caveats import caveats
from easyfirst.show import Page, tables
from easyfirst.show.exports import with_numbers
from easyfirst.statistics import Comparison
from easyfirst.store.stages import Record
from easyfirst.sweep.checking import idle_keys
from tiny import defined_in, make_study_file, plant, reopen, simulate


@pytest.fixture
def file(tmp_path):
    table = simulate(tmp_path, count=400)
    table["size"] = (table.label == "malignant") + np.arange(400) / 1000
    return make_study_file(tmp_path, table, seeds=5)


def planted(file, monkeypatch, skills, *overrides):
    """An arm for each skill, or for each list of its stages' skills."""
    study = reopen(file, *overrides, seeds=None)
    for size, (arm, skill) in enumerate(skills.items(), 20):
        stages = []
        for each in np.atleast_1d(skill):
            plant(monkeypatch, each)
            stages.append(Stage(study.cohort.train, size=size))
            study.train(arm, stages)
    return study


@pytest.mark.parametrize(
    ("rule", "stage", "word"),
    [("last", 3, "hurts"), (2, 2, "helps"), ("validation", 2, "helps"), (9, 3, "hurts")],
)
def test_the_judged_stage(file, monkeypatch, rule, stage, word):
    overrides = [] if rule == "last" else [f"verdict_stage={rule}"]
    study = planted(file, monkeypatch, {"base": 1, "ours": [1, 3, 0.2]}, *overrides)
    assert {choice.stage for choice in study.results.chosen("ours").values()} == {stage}
    assert verdict.judge(study, "ours", "base", controls=False).verdict == word
    assert verdict.contrast(study, "ours", "base", stage=2).low > 0


@pytest.mark.parametrize(
    ("control", "word", "reason"),
    [(1, "helps", "Yes"), (2, "inconclusive", "Not shown"), (9, "inconclusive", "No: it loses")],
)
def test_two_questions_get_two_answers(file, monkeypatch, control, word, reason):
    study = planted(file, monkeypatch, {"base": 1, "ours": 2, "control": control})
    answer = verdict.judge(study, "ours", "base", ["control"])
    assert "It beats base: the gain is above zero, and is beyond" in answer.sentence
    assert f"Does it beat its controls? {reason}" in answer.sentence and answer.verdict == word


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (0.0001, 0.0101, "above zero, but may be within the 1-point margin"),
        (0.005, 0.0099, "above zero, but is within"),
        (0.011, 0.03, "above zero, and is beyond"),
        (-0.03, -0.011, "below zero, and is beyond"),
        (-0.005, 0.005, "Any difference is within"),
        (-0.02, 0.005, "rule out a useful gain"),
        (-0.005, 0.02, "fit both no gain and a useful one"),
        (-0.02, 0.02, "a useful gain, no difference, or a real loss"),
    ],
)
def test_a_sentence_gives_both_facts(low, high, words):
    found = Comparison((low + high) / 2, low, high, 5, 50, 1e-5, 1e-5)
    assert words in wording.against_baseline(Row("ours", "base", found, ""), 0.01, blind=False)
    assert "+0.0 to" not in estimates.in_points(found).text


@pytest.mark.parametrize(("low", "says_so"), [(-0.0103, True), (-0.0097, False)])
def test_a_verdict_that_rests_on_the_controls_says_so(low, says_so):
    word = "no difference that matters"
    rows = [
        Row("ours", "base", Comparison(-0.004, low, 0.002, 5, 50, 1e-5, 1e-5), word),
        Row("ours", "control", Comparison(0, -0.005, 0.005, 5, 50, 1e-5, 1e-5), word),
    ]
    reason = wording.parts(rows, 0.01, blind=False)["reason"]
    assert ("not rest on the comparison with base" in reason) == says_so


def test_two_arms_at_chance_get_no_verdict_and_no_model(file, monkeypatch):
    study = planted(file, monkeypatch, {"base": 0})
    for arm in ("vanilla", "twin"):
        study.train(arm, [Stage(study.cohort.train)])
    answer = verdict.judge(study, "twin", "vanilla")
    assert (answer.rows[0].comparison.low, answer.rows[0].comparison.high) == (0, 0)
    assert answer.verdict == "inconclusive" and "clearly above chance." in answer.sentence
    assert answer.parts["cure"].startswith("Check the labels")
    assert "No model is exported" in export_model(study) and not (study.out / "model").exists()


def test_too_few_patients_of_a_class_get_no_verdict(tmp_path, monkeypatch):
    table = simulate(tmp_path)
    table = table[(table.split == "train") | (table.label == "benign") | (table.index > 89)]
    study = planted(make_study_file(tmp_path, table), monkeypatch, {"base": 0, "ours": 9})
    answer = verdict.judge(study, "ours", "base")
    assert answer.verdict == "inconclusive" and "one has 3. More test patients" in answer.sentence


def test_the_notes_beside_a_verdict(file, monkeypatch):
    def notes(*overrides, skill=1):
        study = planted(file, monkeypatch, {"base": skill, "ours": 1}, *overrides)
        return " ".join(verdict.judge(study, "ours", "base").notes)

    assert notes("training.epochs=9") == "" == notes("training.epochs=9", "data.reference=score")
    assert "measurement beats base: size alone, with no image, has an AUC of 100.0" in notes(
        "data.reference=size"
    )
    assert "taken as its own patient" in notes("data.group=null")
    study = planted(file, monkeypatch, {"base": 1})
    study.train("half", [Stage(study.cohort.train[:100])])
    fewer = verdict.judge(study, "half", "base")
    assert "trained on different images" in " ".join(fewer.notes)
    assert fewer.rows[0].comparison.confidence == 0.98


@pytest.mark.parametrize(("skills", "warns"), [([0, 1, 3], True), ([0, 30, 30], False)])
def test_a_best_epoch_that_is_usually_the_last(file, monkeypatch, skills, warns):
    study = planted(file, monkeypatch, {"ours": 1})
    read, labels = study.store.read, study.cohort.validation.target.to_numpy()

    def rising(key):
        noise = np.random.default_rng(0).normal(size=len(labels))
        scores = np.array([noise + skill * labels for skill in skills])
        return Record(np.stack([-scores, scores], axis=-1), *read(key)[1:])

    monkeypatch.setattr(study.store, "read", rising)
    assert any("last in 5 of 5 runs" in note for note in caveats(study, "ours")) == warns


def test_the_confusion_matrix_and_roc_curves(file, monkeypatch):
    study = planted(file, monkeypatch, {"base": 1})
    labels, choices = study.cohort.test.target, study.results.chosen("base").values()
    counts = [confusion_matrix(labels, each.test[:, 1] >= each.threshold) for each in choices]
    np.testing.assert_allclose(
        classes.confusion_matrix(study.results, "base"), np.mean(counts, axis=0)
    )
    rates = classes.by_class(study.results, "base").loc["malignant"]
    assert rates.sensitivity.tolist() == pytest.approx([each[1, 1] / 50 for each in counts])
    assert rates.precision.tolist() == pytest.approx(
        [each[1, 1] / each[:, 1].sum() for each in counts]
    )
    curve = classes.mean_roc(scores_so_far(study.results, "base", "test"))
    assert curve.mean() == pytest.approx(study.results.test_auc("base"), abs=0.005)
    tied = next(iter(choices)).test[:, 1].round(1)
    expected = np.interp(curve.index, *roc_curve(labels, tied)[:2])
    np.testing.assert_allclose(classes.sensitivities(labels.to_numpy() == 1, tied), expected)


def test_predict_uses_the_models_threshold_and_says_so(study, capsys):
    study.train("vanilla", [Stage(study.cohort.train)])
    export_model(study)
    config, images = study.out / "model" / "config.json", study.cohort.data.images
    facts = pd.read_json(config, typ="series")
    assert facts.easyfirst["threshold"] != 0.5
    for threshold, said in [(0.0, "malignant"), (1.1, "benign")]:
        facts.easyfirst["threshold"] = threshold
        facts.to_json(config)
        assert main(["predict", str(study.out), str(images)]) == 0
        printed = capsys.readouterr()
        assert set(pd.read_csv(io.StringIO(printed.out)).prediction) == {said}
        assert f"from a threshold of {threshold:g}, chosen on validation" in printed.err
    assert "best sum of sensitivity and specificity there" in methods.paragraph(study)


@pytest.mark.parametrize(
    "votes", [["doctor_1"], ["doctor_1", "label"]], ids=["one reader", "agreed"]
)
def test_with_no_disagreement_it_says_so_at_the_start_and_in_the_verdict(tmp_path, capsys, votes):
    table = simulate(tmp_path)
    file = make_study_file(tmp_path, table.assign(doctor_1=table.label), {"votes": votes})
    assert main(["check", str(file)]) == 0
    conclusion.save(study := reopen(file, seeds=None), [], [])
    for text in (capsys.readouterr().out, (study.out / "verdict.txt").read_text()):
        assert "There is no agreement curriculum" in text and "05_vog_elbow" in text


@pytest.mark.parametrize(
    "override",
    [
        "data.sample=60",
        "data.source=.",
        "data.sheet=One",
        "data.test=0.5",
        "data.window=[0, 9]",
        "vog.classes=[benign]",
        "vog.until=2",
        "vog.subtype_controls=false",
        "pacing.start=0.5",
        "options.x=1",
    ],
)
def test_a_key_with_no_effect_gets_a_warning(study_file, capsys, override):
    key = override.partition("=")[0].removesuffix(".start").removesuffix(".x")
    for options, count in [([], 0), (["--set", override], 1)]:
        assert main(["check", str(study_file), *options]) == 0
        assert capsys.readouterr().out.count(f"`{key}` is set but has no effect") == count


@pytest.mark.parametrize(
    ("visible", "device", "warnings"), [("", "auto", 1), ("0", "cpu", 1), ("0", "auto", 0)]
)
def test_a_key_for_gpus_gets_a_warning_if_the_run_uses_none(
    study_file, monkeypatch, visible, device, warnings
):
    study = reopen(study_file, f"hardware.device={device}", "hardware.workers_per_gpu=2")
    cohort = study.cohort
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    said = " ".join(idle_keys(study.settings, cohort, running=True))
    assert said.count("`hardware.workers_per_gpu` is set but has no effect") == warnings


def test_the_same_models_have_one_interval_wherever_they_show(file, monkeypatch):
    plant(monkeypatch)
    study = reopen(file, "verdict_stage=3", seeds=None)
    train = study.cohort.train
    study.train("vanilla", [Stage(train)])
    study.train("curriculum", [Stage(train[train.level <= k]) for k in (1, 2, 3, 4)])
    study.train("first", [Stage(train[train.level <= 1])])
    for size in (20, 21, 22):
        study.train(f"other_{size}", [Stage(train, size=size)])
    answer = verdict.judge(study, "curriculum", "vanilla")
    others = verdict.other_arms(study, ["vanilla"], [answer])
    conclusion.save(study, [answer], others)
    for opened in (study, reopen(file, "verdict_stage=3", seeds=None)):
        for stage, row in [(None, answer.rows[0]), (3, answer.rows[0]), (1, others[0])]:
            assert verdict.contrast(opened, "curriculum", "vanilla", stage=stage) == row.comparison
        assert verdict.contrast(opened, "other_20", "vanilla") == others[1].comparison
    assert "98% interval" in answer.sentence
    assert estimates.in_points(others[0].comparison).text.endswith(") at 98.75%")


def test_as_many_images_but_other_ones_widen_the_interval(file, monkeypatch):
    study = planted(file, monkeypatch, {"base": 1})
    study.train("first", [Stage(study.cohort.train[:100])])
    study.train("last", [Stage(study.cohort.train[-100:])])
    assert verdict.judge(study, "first", "last").rows[0].comparison.confidence == 0.98


def test_every_baseline_gets_the_other_arms(file, monkeypatch):
    study = planted(file, monkeypatch, {"a": 1, "b": 1, "ours": 1})
    rows = verdict.other_arms(study, ["a", "b"], [])
    assert [row[:2] for row in rows] == [("ours", "a"), ("ours", "b")]


ENDS = {"helps": (0.02, 0.04), "hurts": (-0.04, -0.02), "inconclusive": (-0.02, 0.02)}
ENDS["no difference that matters"] = (-0.005, 0.005)


@pytest.mark.parametrize("words", list(product(ENDS, repeat=3)))
def test_the_sentence_agrees_with_the_verdict(words):
    rows = [
        Row("ours", "base", Comparison(0, *ENDS[word], 5, 50, 1e-5, 1e-5, baseline=0.9), word)
        for word in words
    ]
    whole = combine(words[0], list(words[1:]))
    said = " ".join(
        wording.parts([rows[0]._replace(verdict=whole), *rows[1:]], 0.01, False).values()
    )
    assert said.lower().startswith(whole)
    is_no = "hurts" in words[1:] or set(words[1:]) == {"no difference that matters"}
    assert ("reason? No:" in said or "about the order itself" in said) == is_no
    assert ("reason? Yes" in said) == (whole == "helps")


def test_a_very_wide_interval_is_called_so_and_keeps_its_numbers():
    found = Comparison(0.001, -0.735, 0.06, 2, 50, 1e-3, 1e-5, confidence=0.996)
    assert (
        "too wide to tell" in (cell := estimates.in_points(found)).text and "add seeds" in cell.text
    )
    said = wording.parts([Row("ours", "base", found, "inconclusive")], 0.01, blind=False)
    assert "too wide to tell" in said["figures"] and "More seeds" in said["cure"]
    assert with_numbers(pd.DataFrame({"gain": [cell]})).iloc[0].tolist() == [0.1, -73.5, 6, 99.6]


def test_an_exported_tables_text_stays_text():
    table = pd.DataFrame({"id": ["007", "7"], "images by stage": ["96", "24, 48, 96"]})
    pd.testing.assert_frame_equal(with_numbers(table), table)


@pytest.mark.parametrize(("skill", "warns"), [(2, True), (0.5, False)])
def test_a_baseline_that_gains_from_more_steps_is_called_undertrained(
    file, monkeypatch, skill, warns
):
    study = planted(file, monkeypatch, {"base": 1, "longer": [1, skill]})
    notes = " ".join(verdict.judge(study, "longer", "base").notes)
    assert ("The same training for more steps gains" in notes) == warns


def test_two_studies_are_compared_by_the_patients_that_either_names(file, monkeypatch, capsys):
    for out, group, skill in [("a", "patient", 1), ("b", "null", 1.3)]:
        plant(monkeypatch, skill)
        study = reopen(file, f"data.group={group}", "data.validation=0", out=out, seeds=None)
        study.train("vanilla", [Stage(study.cohort.train)])
        conclusion.save(study, [], [])
    rows = []
    for pair in ("ab", "ba"):
        assert main(["compare", *(str(file.parent / out) for out in pair)]) == 0
        rows.append(pd.read_csv(io.StringIO(capsys.readouterr().out)).iloc[0])
    assert (rows[0].low, rows[0].high) == pytest.approx((-rows[1].high, -rows[1].low), abs=1e-7)


def test_rates_and_kappas_under_folds_are_taken_one_way(tmp_path, monkeypatch):
    file = make_study_file(tmp_path, simulate(tmp_path, 130), {"split": None}, folds=3)
    plant(monkeypatch)
    for fold in (3, 2, 1):
        study = Study(file, tmp_path / "out", fold=fold)
        study.train("base", [Stage(study.cohort.train)])
    by_class = classes.by_class(study.results, "base").loc["malignant"]
    overall = classes.by_stratum(study.results, "base", "sensitivity")["all"]
    assert by_class.sensitivity.tolist() == pytest.approx(overall.tolist())
    curves, tested = readers.model_kappas(study, ["base"], named=True), study.cohort.tested
    raters = (
        readers.model_answers(study, "base", curves),
        readers.named_readers(study.cohort, tested.index),
    )
    found = readers.kappa_with_interval(*raters, tested.group, {"": np.ones((2, 7))}, tested.fold)
    assert found.kappa.item() == pytest.approx(readers.kappas_by_seed(curves).chosen.mean())


def test_zhous_table_uses_the_validation_threshold(file, monkeypatch):
    study = planted(file, monkeypatch, {"base": 1, "ours": 1})
    rates = classes.by_stratum(study.results, "base", "balanced_accuracy")["all"]
    assert defined_in("05").balanced_test(study, ["base"]).recall.tolist() == pytest.approx(
        rates.tolist()
    )


def test_exported_stars_carry_their_caveat(file, monkeypatch):
    study = planted(file, monkeypatch, {"base": 1, "ours": 2})
    Page(study).table(tables.auc_by_level(study, ["base", "ours"], "paper"), "stars", "AUC")
    assert "ignores which patients were tested" in (study.out / "tables/stars.tex").read_text()
