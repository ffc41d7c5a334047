"""What the notebooks show and say, each against a case with a known answer."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.calibration import calibration_curve
from sklearn.metrics import cohen_kappa_score

from easyfirst import Stage
from easyfirst.analysis import readers
from easyfirst.analysis.dawid_skene import fit_readers, reader_doubt
from easyfirst.analysis.needs import has, require
from easyfirst.errors import UserError
from easyfirst.report import findings
from easyfirst.show import Page, arm_plots, tables
from easyfirst.stage import Epoch
from easyfirst.standard_arms import CONTROLS
from tiny import ROOT, code_cells, make_study_file, plant, reopen, run_cells, simulate

DOCUMENTED = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/experiments.md").read_text())


def notebook(number):
    (path,) = ROOT.glob(f"notebooks/{number:02}_*.ipynb")
    return path


def html(shown):
    return " ".join(output.get("text/html", "") for output in shown)


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_calibration_is_of_each_classs_probability(tmp_path, monkeypatch, shown, classes):
    plant(monkeypatch)
    file = make_study_file(tmp_path, simulate(tmp_path, 240, 3, classes), seeds=1)
    study = run_cells(notebook(8), file, tmp_path / "out")["study"]
    (found,), labels = study.results.test_probabilities("vanilla"), study.cohort.test.target
    errors = []
    for k in [1] if classes == "ab" else range(3):
        happened, said = calibration_curve(labels == k, found[:, k], n_bins=10)
        sizes = np.histogram(found[:, k], 10, (0, 1))[0]
        errors.append(np.average(abs(happened - said), weights=sizes[sizes > 0]))
    table = pd.read_csv(study.outputs / "tables" / "calibration.csv", index_col="arm")
    assert table.overall["vanilla"] == pytest.approx(100 * np.mean(errors), abs=0.051)
    if classes == "ab":
        line = arm_plots.reliability(study, ["vanilla"]).axes[0].lines[0]
        drawn = np.c_[said, happened][sizes[sizes > 0] >= 5]
        np.testing.assert_allclose(line.get_xydata(), drawn, atol=1e-6)


def test_a_table_of_rates_says_where_the_model_was_cut(study, monkeypatch):
    plant(monkeypatch)
    study.train("vanilla", [Stage(study.cohort.train)])
    for make in (tables.by_class, tables.by_site, tables.performance_of):
        assert "threshold" in make(study, ["vanilla"]).attrs["note"]


def test_stability_is_judged_by_every_pair_of_seeds():
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(rng.normal(size=(300, 1)) + rng.normal(size=(300, 4)) * [0.3, 0.3, 3, 3])
    mean = np.mean([spearmanr(scores[a], scores[b]).statistic for a, b in combinations(scores, 2)])
    said = [
        findings.stability(scores[order], pd.Series(range(300)), "VoG")
        for order in ([0, 1, 2, 3], [3, 2, 1, 0])
    ]
    assert said[0] == said[1] and f"is {mean:.2f} (" in said[0] and "mostly noise" in said[0]
    halves = pd.DataFrame(rng.normal(size=(300, 1)) + rng.normal(size=(300, 4)))
    assert "cannot be told" in findings.stability(halves, pd.Series(range(300)), "VoG")


@pytest.mark.parametrize("count", [3, 15])
def test_a_reader_with_five_votes_is_judged_by_those_five(tmp_path, monkeypatch, shown, count):
    table = simulate(tmp_path, readers=count, classes="abcd")
    columns = list(table.filter(like="doctor"))
    table[columns] = table[["label"] * count].to_numpy()
    table.loc[table.index[:24], "doctor_2"] = table.label.shift(-1)
    table["doctor_1"] = table.label.where(
        (table.label == "a") & table.index.to_series().between(24, 43)
    )
    file = make_study_file(tmp_path, table, {"label": "label"}, private=False, seeds=1)
    cells = code_cells(notebook(10))
    names = {"params": file, "out": tmp_path / "out", "only_seeds": None}
    for cell in (*cells[1:3], *(each for each in cells if "reader-habits" in each.source)):
        exec(cell.source, names)
    found = pd.read_csv(tmp_path / "out/tables/reader-votes.csv", index_col="reader")
    assert found.loc["doctor_1"].tolist() == [5, 100]
    pairs = 96 * (count - 2) + 5
    assert found.loc["doctor_2"].tolist() == [96, round(100 - 2400 * (count - 2) / pairs, 1)]
    habits = fit_readers(names["cohort"].votes, list("abcd")).habits.loc["doctor_1"]
    assert habits.loc["a", "a"] == pytest.approx(1) and habits[1:].isna().all(axis=None)
    assert "are right" not in html(shown)


def test_reader_doubt_is_a_percentile_in_the_order_of_the_readers_model(study):
    cohort, train = study.cohort, study.cohort.train
    found = reader_doubt(cohort, train)
    assert found.mean() == pytest.approx((len(train) + 1) / 2 / len(train))
    posterior = fit_readers(cohort.votes.loc[train.index], cohort.classes).posterior.to_numpy()
    other = posterior[np.arange(len(train)), 1 - train.target]
    assert spearmanr(found, other).statistic == pytest.approx(1)


@pytest.mark.parametrize("slots", [True, False])
def test_slots_are_not_shown_as_people(tmp_path, monkeypatch, shown, slots):
    plant(monkeypatch)
    monkeypatch.setattr(readers, "DRAWS", 20)
    file = make_study_file(tmp_path, simulate(tmp_path, readers=3), {"slots": slots}, private=True)
    for number in (1, 6):
        out = run_cells(notebook(number), file, tmp_path / "out")["study"].outputs
    text = str(shown)
    assert bool(re.search(r"Reader \d|Each reader|<th>readers?</th>", text)) != slots
    assert ("Slot 1 and Slot 3" in text) == ("different people" in text) == slots
    assert (out / "figures" / "readers-roc.pdf").exists() != slots
    assert pd.read_csv(out / "readers.csv").model_kappa.notna().all()
    assert len(pd.read_csv(out / "tables" / "reader-kappas.csv")) == 4


def self_paced_orders(study):
    """The function as notebooks 08 and 11 and the docs each give it."""
    train, found = study.cohort.train, []
    sources = [cell.source for number in (8, 11) for cell in code_cells(notebook(number))]
    for source in (each for each in [*sources, *DOCUMENTED] if "def lowest_loss_first" in each):
        names = {"study": study, "train": train, "full": train}
        exec("import numpy as np, pandas as pd\nfrom easyfirst.stage import Stage, cycle", names)
        exec(source.partition("study.train")[0], names)
        made = names.get("by_labels")
        found.append(
            made(study.cohort)["self_paced"][0].order if made else names["lowest_loss_first"]
        )
    return found


@pytest.mark.parametrize("epochs", [1, 2, 3, 7, 50])
def test_self_paced_learning_ends_with_every_image(study, epochs):
    count, rng = len(study.cohort.train), np.random.default_rng(0)
    says, orders = (rng.random(count), None), self_paced_orders(study)
    assert len(orders) == 3
    for order in orders:
        seen = [
            len(set(order(Epoch(number + 1, epochs, count, count, 16, rng, model_says=says))))
            for number in range(epochs)
        ]
        assert seen[0] == seen[-1] == count and seen[1:] == sorted(seen[1:])
        assert epochs < 3 or seen[1] <= 0.75 * count


def test_stain_jitter_works_on_the_log_of_rgb_plus_two():
    """A shift s of one stain multiplies rgb + 2 by exp(-s times that stain's colour)."""
    (source,) = (each for each in DOCUMENTED if "def stain_jitter" in each)
    exec(source.partition("study.train")[0], names := {})
    noise, grey = torch.full((2, 16), 0.5), torch.full((2, 3, 1, 1), 0.6)
    noise[0, 3], noise[1, :3] = 1, 1
    shifted, scaled = names["stain_jitter"](grey, noise)[..., 0, 0]
    np.testing.assert_allclose(shifted, 2.6 * np.exp(-0.05 * np.r_[0.65, 0.7, 0.29]) - 2, atol=1e-5)
    np.testing.assert_allclose(scaled, 2.6**1.05 - 2, atol=1e-5)


@pytest.mark.parametrize("asked", [["mine"], ["mine", "curriculum"]])
def test_notebook_09_answers_a_question_about_an_untrained_arm(tmp_path, monkeypatch, shown, asked):
    plant(monkeypatch)
    file = make_study_file(tmp_path, questions=[{"arm": arm} for arm in asked])
    out = run_cells(notebook(9), file, tmp_path / "out")["study"].outputs
    assert "mine did not run" in html(shown)
    assert (out / "figures" / "planned.pdf").exists() == ("curriculum" in asked)


def test_an_unknown_need_is_refused_with_the_list(study):
    for ask in (
        lambda: require(study, "vote"),
        lambda: Page(study).applies("vote"),
        lambda: has(study, "folds", "vote"),
    ):
        with pytest.raises(UserError, match=r"Did you mean 'votes'.*pictures.*the controls"):
            ask()


@pytest.mark.parametrize("number", [2, 3])
def test_the_curriculum_is_trained_with_its_own_controls(study_file, monkeypatch, number):
    plant(monkeypatch)
    study = run_cells(notebook(number), study_file, study_file.parent / "out", 0, False)["study"]
    assert study.results.first("curriculum").controls == list(CONTROLS)


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_the_readers_meet_the_class_that_the_model_names(tmp_path, monkeypatch, classes):
    """With a rare class and no validation, that is not the likeliest."""
    plant(monkeypatch)
    table = simulate(tmp_path, 240, 3, classes)
    table = table[(table.label != "b") | (table.split == "test") | (table.index < 40)]
    study = reopen(make_study_file(tmp_path, table, {"validation": 0}), "training.balance=none")
    study.train("vanilla", [Stage(study.cohort.train)])
    test, found = study.cohort.test, study.results.test_probabilities("vanilla")[0]
    shares = study.cohort.train.target.value_counts(normalize=True).sort_index().to_numpy()
    shares = shares if classes == "abc" else (shares * 50).round() / 50  # the curve's steps
    named = (found / shares).argmax(axis=1)
    assert (named != found.argmax(axis=1)).any()
    curves = readers.model_kappas(study, ["vanilla"], named=True)
    assert (readers.model_answers(study, "vanilla", curves)[0].argmax(axis=1) == named).all()
    votes = study.cohort.votes.loc[test.index]
    kappas = [cohen_kappa_score(np.array(list(classes))[named], votes[each]) for each in votes]
    assert curves[curves.chosen].kappa.item() == pytest.approx(np.mean(kappas))
    assert "dividing" in tables.by_class(study, ["vanilla"]).attrs["note"]
