"""What would settle a question is what would give it a verdict."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from easyfirst import Stage, Study
from easyfirst.analysis.comparisons import INCONCLUSIVE, Row, combine, read
from easyfirst.analysis.planning import Forecast, grid
from easyfirst.report import conclusion, wording
from easyfirst.report.settling import what_would_settle
from easyfirst.statistics import Evidence, compare, interval
from intervals import trial
from tiny import ROOT, easyfirst, make_study_file, plant, simulate

MARGIN = 0.01


def from_seeds(differences, baseline=0.8):
    """A comparison in which all the luck is the runs'."""
    parts = np.zeros((len(differences), 200))
    return interval(Evidence(differences[:, None], parts, 100, 100, baseline))


def pilot(mean, sd, **options):
    """Five seeds with just that mean and SD, in points."""
    return from_seeds((mean + sd * stats.zscore(np.arange(5), ddof=1)) / 100, **options)


def cure(*found):
    names = ["base", "first", "second"]
    rows = [Row("ours", name, each, read(each, MARGIN)) for name, each in zip(names, found)]  # noqa: B905
    whole = combine(rows[0].verdict, [row.verdict for row in rows[1:]])
    return wording.parts([rows[0]._replace(verdict=whole), *rows[1:]], MARGIN, False)["cure"]


def seeds_in(said):
    (count,) = re.findall(r"about (\d+) seeds", said)
    return int(count)


def simulated(case, seeds, folds, seed=0):
    labels, *arms, patient = trial(case, seeds, np.random.default_rng(seed), folds=folds)
    return compare(labels, *arms, patient, folds=patient % folds)


@pytest.mark.parametrize(("mean", "sd"), [(3, 6), (-2, 5), (4, 12)])
def test_the_seeds_for_a_gain_or_a_loss_are_those_of_a_t_tests_power(mean, sd):
    n = np.arange(5, 200)
    power = stats.nct.sf(stats.t.ppf(0.975, n - 1), n - 1, abs(mean) / sd * n**0.5)
    assert seeds_in(cure(pilot(mean, sd))) == pytest.approx(n[power >= 0.8][0], abs=1)


@pytest.mark.parametrize(
    ("truths", "named"),
    [
        ([(0.3, 1.5)], None),
        ([(0.7, 1.6), (-0.1, 1.4)], "first"),  # the control alone can show that nothing matters
        ([(3, 4), (6, 7), (1.5, 3.5)], "second"),  # neither the baseline's nor the widest
        ([(0.1, 1.2), (0.2, 3), (0.5, 3)], "base"),
    ],
)
def test_a_study_of_that_size_gets_a_verdict_four_times_in_five(truths, named):
    said, rng = cure(*(pilot(*each) for each in truths)), np.random.default_rng(0)

    def share_settled(seeds):
        verdicts = []
        for _ in range(300):
            # The arm's own luck is in all of its comparisons.
            luck = (rng.normal(size=seeds) + rng.normal(size=(len(truths), seeds))) / 2**0.5
            runs = ((mean + sd * own) / 100 for (mean, sd), own in zip(truths, luck, strict=True))
            baseline, *controls = (read(from_seeds(each), MARGIN) for each in runs)
            verdicts.append(combine(baseline, controls) != INCONCLUSIVE)
        return np.mean(verdicts)

    assert share_settled(seeds_in(said)) == pytest.approx(0.8, abs=0.07)
    assert re.findall(r"comparison with (\w+)", said) == ([named] if named else [])


@pytest.mark.parametrize(
    ("controls", "why"),
    [
        ([(-4, 1), (3, 9)], "below that of first"),
        ([(3, 9), (0, 0.2)], "within the margin of that of second"),
    ],
)
def test_no_size_is_given_where_none_would_give_a_verdict(controls, why):
    said = cure(pilot(5, 1), *(pilot(*each) for each in controls))
    assert "no number of seeds or patients" in said and why in said and "about" not in said


def test_an_auc_near_its_ceiling_needs_only_the_lower_limit():
    assert seeds_in(cure(pilot(0.4, 3, baseline=0.995))) < seeds_in(cure(pilot(0.4, 3))) / 2


@pytest.mark.parametrize("folds", [1, 2, 5])
@pytest.mark.parametrize("seeds", [2, 3, 4, 7])
def test_a_forecast_of_the_study_as_it_is_is_its_own_interval(folds, seeds):
    for at, case in enumerate(["luck", "no luck", "quirks"] * 2):
        found = simulated(case, seeds, folds, at)
        forecast = Forecast.of(found)
        assert forecast.half_width(seeds, found.groups) == pytest.approx(found.reach)
        widths = [forecast.half_width(count, found.groups) for count in (5, 10, 100)]
        # On one split, five seeds and ten are alike if all the spread is the test images' noise.
        assert widths[0] + 1e-12 > widths[1] > widths[2] > forecast.floor


def test_a_cautious_figure_is_never_below_the_usual_one():
    pairs = []
    for seed in range(12):
        found = simulated("luck", 2 + seed % 3, 2, seed)
        assert all(cautious >= usual for *_, usual, cautious in grid(Forecast.of(found)))
        said = what_would_settle(found, 0.03).replace(",", "")
        pairs += re.findall(r"about (\d+) [^(]*\((\d+) on a cautious", said)
    assert len(pairs) > 5 and all(int(cautious) >= int(usual) for usual, cautious in pairs)


def test_the_plan_says_when_seeds_alone_would_not_do():
    found = simulated("quirks", 5, 5)
    floor, said = Forecast.of(found).floor, what_would_settle(found, MARGIN)
    assert abs(found.difference) < floor and "seeds in place of" not in said
    assert "test groups in place of 80" in said and f"leaves ±{100 * floor:.1f} points" in said


def test_the_plan_for_the_mitoses():
    folder = ROOT / "outputs" / "mitoses"
    said = easyfirst("plan", folder).stdout
    assert seeds_in(said) == 15 and "comparison with plain training for as many steps" in said
    sizes, found = (
        pd.read_csv(io.StringIO(easyfirst(*words, folder).stdout))
        for words in (["plan", "--csv"], ["compare"])
    )
    assert list(sizes) == ["arm", "against", "seeds", "groups", "half_width", "cautious_half_width"]
    own = sizes.query("seeds == 4 and groups == 42").merge(found[:2])
    np.testing.assert_allclose(own.half_width, (own.high - own.low) / 2, atol=1e-7)
    assert len(own) == 2


def test_the_verdict_the_report_and_the_plan_give_one_figure(tmp_path, monkeypatch):
    plant(monkeypatch)
    settings = {"questions": [{"arm": "=mine", "controls": ["twin"]}], "seeds": 4}
    study = Study(make_study_file(tmp_path, simulate(tmp_path, 200), **settings), tmp_path / "out")
    for size, arm in enumerate(["vanilla", "=mine", "twin"], 20):
        study.train(arm, [Stage(study.cohort.train, size=size)])
    (answer,), _ = conclusion.conclude(study)
    planned = easyfirst("plan", study.out).stdout
    assert "would take about" in answer.parts["cure"] and "Does =mine help" in planned
    for text in (answer.sentence, study.report().read_text(), planned):
        assert answer.parts["cure"] in text and text.count("would take") == 1
