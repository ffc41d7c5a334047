"""Scores from training, the reader model, and the list that they make."""

import numpy as np
import pandas as pd
import pytest
from crowdkit.aggregation import DawidSkene
from scipy.special import softmax
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.inter_rater import cohens_kappa

from easyfirst import Stage, Study
from easyfirst.analysis import hard_cases, readers
from easyfirst.analysis.dawid_skene import fit_readers, reader_doubt
from easyfirst.errors import DoesNotApplyError
from easyfirst.scoring import confidence, scores_over_epochs, training_scores
from tiny import ROOT, make_study_file, reopen, run_cells, simulate, trained
from wrong_labels import planted


def test_the_scores_of_worked_logits():
    learnt, lapsing, never = [[2, 0, 1]] * 4, [[1, 0, 0], [0, 3, 0]] * 2, [[0, 1, 2]] * 4
    logits = np.array([learnt, lapsing, never], float).swapaxes(0, 1)
    scores = scores_over_epochs(softmax(logits + 7, axis=2), [0, 0, 0])
    assert list(scores.forgetting) == [0, 2, 4] and list(scores.aum) == pytest.approx([1, -1, -2])
    total = np.e**2 + np.e + 1
    assert scores.loss[0] == pytest.approx(np.log(total) - 2)
    assert scores.el2n[0] == pytest.approx(np.sqrt((np.e + 1) ** 2 + 1 + np.e**2) / total)
    late = np.concatenate([np.full((2, 1, 2), 0.5), np.tile([1.0, 0], (18, 1, 1))])
    assert scores_over_epochs(late, [0]).el2n[0] == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("model", [{}, {"name": "test_resnet", "width": 1, "frozen": True}])
def test_the_history_is_of_the_run_that_was_tested(study_file, model):
    study = reopen(study_file, "data.validation=0", "hardware.device=cpu")
    train = study.cohort.train
    study.train("vanilla", [Stage(train)], model=model)
    history = study.history("vanilla", 0)
    assert history.shape == (3, len(train), 2) and (history[0] != history[-1]).any()
    last = history[-1, np.arange(len(train)), train.target]
    np.testing.assert_allclose(last, confidence(study, "vanilla", 0), atol=1e-5)
    assert (
        training_scores(study, "vanilla", 0).index.equals(train.index)
        and len(trained(study.out)) == 1
    )


def test_a_curriculums_scores_never_see_the_test_labels(tmp_path):
    table, found = simulate(tmp_path), []
    for out in ("one", "two"):
        study = reopen(make_study_file(tmp_path, table, {"label": "label"}), out=out)
        study.train("vanilla", [Stage(train := study.cohort.train)])
        found.append(
            training_scores(study, "vanilla", 0).assign(d=reader_doubt(study.cohort, train))
        )
        test = table.split == "test"
        table.loc[test] = table[test].replace({"benign": "malignant", "malignant": "benign"})
    pd.testing.assert_frame_equal(*found)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_dawid_and_skenes_model_is_crowd_kits(seed):
    rng = np.random.default_rng(seed)
    truth, errs = (
        rng.choice(3, (200, 1), p=[0.6, 0.3, 0.1]),
        rng.random((200, 6)) < np.linspace(0.1, 0.6, 6),
    )
    answers = np.array(list("abc"), object)[np.where(errs, rng.integers(3, size=errs.shape), truth)]
    votes = pd.DataFrame(answers).mask(rng.random(errs.shape) < 0.2)
    rows = votes.stack().dropna().rename_axis(["task", "worker"]).reset_index(name="label")
    theirs, ours = DawidSkene(n_iter=150, tol=-1).fit(rows), fit_readers(votes, list("abc"))
    np.testing.assert_allclose(ours.posterior, theirs.probas_.sort_index()[list("abc")], atol=1e-3)
    assert ours.habits.loc[(5, "a"), "b"] == pytest.approx(
        theirs.errors_.loc[(5, "b"), "a"], abs=1e-3
    )


def test_slots_have_no_reader_model(study_file):
    cohort = reopen(study_file, "data.slots=true").cohort
    with pytest.raises(DoesNotApplyError):
        reader_doubt(cohort, cohort.train)


def test_planted_wrong_labels_come_first(tmp_path):
    small = {"model": {"width": 0.125, "size": 16}, "training": {"epochs": 4, "augment": "flips"}}
    found = planted(simulate(tmp_path, 120), tmp_path / "images", tmp_path, folds=2, **small)
    assert found[["suspicion", "loss", "aum", "out_of_fold_loss"]].min() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("private", [False, True])
def test_under_folds_every_image_is_listed_and_a_private_page_shows_none(
    tmp_path, monkeypatch, private
):
    table, shown = simulate(tmp_path), []
    monkeypatch.setattr("IPython.display.display", lambda bundle, **_: shown.append(bundle))
    data = {"split": None, "site": "split", "external": "test"}
    file = make_study_file(tmp_path, table, data, folds=2, seeds=1, private=private)
    for fold in "21":
        monkeypatch.setenv("EASYFIRST_FOLD", fold)
        run_cells(ROOT / "notebooks" / "10_hard_cases.ipynb", file, tmp_path / "out")
    cases = pd.read_csv(tmp_path / "out" / hard_cases.FILE)
    assert list(cases)[:4] == ["image", "label", "agreement", "suspicion"]
    assert sorted(cases.image) == list(table.image) and cases.suspicion.is_monotonic_decreasing
    study = Study(file, tmp_path / "out", fold=2)
    test, found = study.cohort.test, study.results.test_probabilities("vanilla")[0]
    expected = -np.log(found[np.arange(len(test)), test.target])
    np.testing.assert_allclose(
        cases.set_index("image").out_of_fold_loss[test.image], expected, atol=1e-6
    )
    assert (cases.image[0] in str(shown)) != private


def test_kappas_interval_is_over_patients_and_says_what_is_undefined():
    rng = np.random.default_rng(0)
    ann = rng.integers(2, size=400)
    ben = ann ^ (rng.random(400) < 0.2)
    raters = np.eye(2)[[ann, ben, 0 * ann]]
    raters[1, 300:], raters[2, :300] = 0, 0
    pairs = {"ann, ben": np.outer([1, 0, 0], [0, 1, 0]), "ben, chi": np.outer([0, 1, 0], [0, 0, 1])}
    found = readers.kappa_with_interval(raters, raters, pd.Series(range(400)), pairs)
    both, theirs = found.iloc[0], cohens_kappa(pd.crosstab(ann[:300], ben[:300]).to_numpy())
    assert both.kappa == pytest.approx(cohen_kappa_score(ann[:300], ben[:300]))
    assert (both["images shared"], both.agreement) == (
        300,
        pytest.approx((ann == ben)[:300].mean()),
    )
    assert [both.low, both.high] == pytest.approx([theirs.kappa_low, theirs.kappa_upp], abs=0.015)
    assert found.iloc[1].isna().sum() == 4 and found["undefined pairs"].tolist() == [0, 1]
    copies = raters.repeat(5, axis=1)
    again = readers.kappa_with_interval(copies, copies, pd.Series(range(400)).repeat(5), pairs)
    assert again.low.iloc[0] == pytest.approx(both.low)


def test_a_models_answers_give_the_kappa_of_its_curve(study):
    study.train("vanilla", [Stage(study.cohort.train)])
    curves, tested = readers.model_kappas(study, ["vanilla"], named=True), study.cohort.tested
    models, people = (
        readers.model_answers(study, "vanilla", curves),
        readers.named_readers(study.cohort, tested.index),
    )
    found = readers.kappa_with_interval(models, people, tested.group, {"all": np.ones((2, 7))})
    assert found.kappa.item() == pytest.approx(curves[curves.chosen].kappa.mean())
