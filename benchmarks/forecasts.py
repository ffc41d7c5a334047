"""Checks the planner's forecasts, each arm's own intervals, and the best of several.

Usage: forecasts.py [simulated] [published] [coverage] [best]; all by default.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import norm

from easyfirst.analysis.comparisons import compare_scores
from easyfirst.analysis.confidence import AFTER_PICKING
from easyfirst.analysis.finished import Finished
from easyfirst.analysis.performance import at_least_wilsons
from easyfirst.analysis.planning import Forecast
from easyfirst.evaluation.metric import METRICS
from easyfirst.evaluation.metrics import auc, decide
from easyfirst.evaluation.predictions import scores_of
from easyfirst.statistics import compare, evidence_from, interval
from intervals import trial

OUTPUTS = Path(__file__).parents[1] / "outputs"


def half_width(found):
    return Forecast.of(found).half_width(found.seeds, found.groups)


def forecast_ratios(case, folds, repeats):
    """From 3 seeds and 100 patients, to 4 times the seeds, and to 4 times the patients."""
    rng, ratios = np.random.default_rng([folds, len(case)]), {}

    def study(seeds, patients):
        labels, *arms, patient = trial(case, seeds, rng, patients, patients // 2, folds=folds)
        return compare(labels, *arms, patient, folds=patient % folds)

    forecasts = [Forecast.of(study(3, 100)) for _ in range(repeats)]
    for name, size in {"12 seeds": (12, 100), "400 patients": (3, 400)}.items():
        real = np.median([half_width(study(*size)) for _ in range(repeats)])
        found = np.array([each.half_width(*size) for each in forecasts]) / real
        careful = np.array([each.cautious().half_width(*size) for each in forecasts]) / real
        ratios[name] = [*np.quantile(found, [0.5, 0.1, 0.9]), np.median(careful)]
    return ratios


def simulated():
    rows = {
        (case, folds, name): ratios
        for case in ("luck", "quirks", "big quirks")
        for folds in (1, 5)
        for name, ratios in forecast_ratios(case, folds, 200).items()
    }
    table = pd.DataFrame(rows, ["median", "tenth", "nine tenths", "cautious"]).T
    print(f"\nForecast over the real half-width, by case and folds\n{table.round(2).to_string()}")


def _of_groups(scores, keep, as_one_split):
    rows = keep(scores.images).to_numpy()
    images = scores.images[rows].assign(**{"fold": 1} if as_one_split else {})
    return scores._replace(images=images, by_seed={k: v[rows] for k, v in scores.by_seed.items()})


def published():
    """Each planned comparison from half of each fold's groups; and each fold as a split alone."""
    rng, rows = np.random.default_rng(0), []
    for name in ("mitoses", "lidc-ct", "fracatlas"):
        study = Finished.read(OUTPUTS / name)
        table, settings = study.table, study.settings
        for plan in study.plans:
            if plan.role in ("other", "condition") or plan.metric != "auc":
                continue
            pair = [scores_of(table, arm, "test", settings.folds) for arm in plan[:2]]
            groups = pair[0].images.drop_duplicates("group")
            for fold in [0] * 10 + [1, 2, 3, 4, 5] * 2:
                own = groups[groups.fold == fold] if fold else groups
                half = own.groupby("fold").sample(frac=0.5, random_state=rng)
                whole, part = (
                    compare_scores(
                        *(
                            _of_groups(s, lambda i, e=each: i.group.isin(e.group), fold)
                            for s in pair
                        )
                    )
                    for each in (own, half)
                )
                if not (whole.note or part.note):
                    ratio = Forecast.of(part).half_width(whole.seeds, whole.groups) / half_width(
                        whole
                    )
                    rows.append(["one split" if fold else "folds", name, ratio])
    ratios = pd.DataFrame(rows, columns=["design", "study", "ratio"]).groupby(["design", "study"])
    table = ratios.ratio.describe(percentiles=[0.1, 0.5, 0.9]).drop(columns=["mean", "std"])
    print(
        f"\nForecast from half the groups, over the real half-width\n{table.round(2).to_string()}"
    )


def own_interval_of(metric, images, probabilities, threshold, external):
    """As performance.csv has it. `probabilities` is (seeds, folds, images, classes)."""
    (seeds, folds), labels = probabilities.shape[:2], images.target.to_numpy()
    images = images.assign(fold=0 if external else images.group % folds)

    def measure(seed, fold, rows):
        own = probabilities[seed, fold, rows]
        value, parts = METRICS[metric]().measure(labels[rows], own, decide(own, threshold))
        return np.array([value, 0]), parts

    gather = partial(evidence_from, measure, seeds, labels, images.group)
    found = interval(gather(external_folds=folds) if external else gather(images.fold))
    return found if found.note else at_least_wilsons(found, metric, images)


def of_patients(metric, folds, seeds, external, rng, ill=100, separation=1.4, patients=200):
    """An interval and the truth, for models whose skill varies from run to run."""
    patient = np.repeat(np.arange(patients), 2)
    labels = (patient < ill).astype(int)
    shared = rng.normal(0, 0.7, patients)[patient] + rng.normal(0, 0.5, len(patient))
    skill, noise = rng.normal(separation, 0.15, (seeds, folds)), 0.4
    scores = skill[..., None] * labels + shared + rng.normal(0, noise, (seeds, folds, len(patient)))
    spread = 0.7**2 + 0.5**2 + noise**2
    found, cleared = (ndtr(separation / 2 / each**0.5) for each in (spread + 0.15**2, spread))
    share = ill / patients
    right = share * found + (1 - share) * cleared
    called = share * found + (1 - share) * (1 - cleared)
    truth = {
        "auc": ndtr(separation / (2 * spread + 0.15**2) ** 0.5),
        "sensitivity": found,
        "specificity": cleared,
        "accuracy": right,
        "balanced_accuracy": (found + cleared) / 2,
        "kappa": 1 - (1 - right) / (share * (1 - called) + (1 - share) * called),
    }[metric]
    images = pd.DataFrame({"target": labels, "group": patient})
    both = np.stack([-scores, scores], axis=-1)
    return own_interval_of(metric, images, both, separation / 2, external), truth


def of_slides(metric, folds, seeds, external, rng, classes=2, uneven=False, separation=4):
    """The same for slides of 40 tiles, of which one slide in ten looks like the next class.

    One split tests 8 slides of each class, and folds test 25.
    """
    slides, odd = 8 if external or folds == 1 else 25, 0.1
    sizes = np.ceil(40 * rng.lognormal(-0.3, 0.8, classes * slides)) if uneven else 40
    slide = np.repeat(np.arange(classes * slides), np.int64(sizes))
    looks = (slide // slides + (rng.random(classes * slides) < odd)[slide]) % classes
    scores = separation * np.eye(classes)[looks] + rng.normal(size=(len(slide), classes))
    scores = scores * 0.8 + rng.normal(0, 0.6, (seeds, folds, *scores.shape))
    # A tile's own class now leads each other by so many SDs of a score.
    lead, grid = 0.8 * separation, norm.ppf((np.arange(2000) + 0.5) / 2000)
    right = np.mean(ndtr(grid + lead) ** (classes - 1))
    sensitivity = (1 - odd) * right + odd * (1 - right) / (classes - 1)
    truth = {
        "auc": 0.5 + (ndtr(lead / 2**0.5) - 0.5) * (1 - odd - odd / (classes - 1)),
        "sensitivity": sensitivity,
        "specificity": 1 - (1 - sensitivity) / (classes - 1),
        "accuracy": sensitivity,
        "balanced_accuracy": sensitivity,
        "kappa": 1 - (1 - sensitivity) / (1 - 1 / classes),
    }
    images = pd.DataFrame({"target": slide // slides, "group": slide})
    return own_interval_of(metric, images, scores, None, external), truth[metric]


def held(case, metric, design, repeats, rng):
    """The share of intervals that hold the truth, among the studies that have one."""
    studies = [case(metric, *design, rng) for _ in range(repeats)]
    return np.mean([each.low <= truth <= each.high for each, truth in studies if not each.note])


def coverage(repeats=500):
    rng = np.random.default_rng(0)
    designs = {"one split": (1, 5, False), "5 folds": (5, 3, False), "external": (5, 3, True)}
    cases = {
        "100 ill": of_patients,
        "20 ill": partial(of_patients, ill=20),
        "100 ill, AUC near 98": partial(of_patients, separation=2.8),
        "slides": of_slides,
        "slides, uneven": partial(of_slides, uneven=True),
        "slides, 3 classes": partial(of_slides, classes=3),
        "slides, a weak model": partial(of_slides, separation=1.5),
    }
    rows = {
        (name, words): {metric: held(case, metric, design, repeats, rng) for metric in METRICS}
        for name, design in designs.items()
        for words, case in cases.items()
    }
    table = pd.DataFrame(rows).T.round(3)
    print(f"\nShare of 95% intervals that hold the truth\n{table.to_string()}")


def best(repeats=400, arms=10, seeds=3, folds=5, patients=200):
    """Equal arms, each with quirks of its own."""
    rng, patient = np.random.default_rng(0), np.arange(patients)
    labels, fold, rows = (patient < patients / 2).astype(int), patient % folds, []
    for _ in range(repeats):
        quirks = rng.normal(0, 0.85, patients) + rng.normal(0, 0.3, (arms + 1, 1, patients))
        base, *others = 1.4 * labels + quirks + rng.normal(0, 0.4, (arms + 1, seeds, patients))
        both = np.stack([np.negative(others), others], axis=-1)
        areas = np.array(
            [auc(labels[fold == k], both[:, :, fold == k]).mean(axis=1) for k in range(folds)]
        )
        picks = (areas.sum(axis=0) - areas).argmax(axis=1)
        picked = np.array(others)[picks[fold], :, patient].T
        plain = compare(labels, others[areas.sum(axis=0).argmax()], base, folds=fold)
        fair = compare(labels, picked, base, folds=fold, confidence=AFTER_PICKING)
        rows.append(
            [[100 * each.difference, not each.low <= 0 <= each.high] for each in (plain, fair)]
        )
    table = pd.DataFrame(np.mean(rows, axis=0), ["the plain winner", "best_of"], ["gain", "misses"])
    print(f"\nThe best of {arms} equal arms\n{table.round(3).to_string()}")


if __name__ == "__main__":
    for part in (simulated, published, coverage, best):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
