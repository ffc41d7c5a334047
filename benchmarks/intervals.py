"""How often `compare` excludes zero in simulated studies, and what it costs.

Usage: intervals.py [cost] [scores] [one_seed] [metrics] [rare]
 [few] [learners] [folds] [external]
"""

import resource
import sys
import time

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax, stdtrit

from easyfirst.analysis.comparisons import compare_scores
from easyfirst.analysis.confidence import WIDER
from easyfirst.evaluation.metric import Accuracy, Auc, BalancedAccuracy, Kappa
from easyfirst.evaluation.metrics import auc, decide
from easyfirst.evaluation.predictions import Scores
from easyfirst.statistics import compare, compare_external

STUDIES = 2000
# What tells two arms apart: the SD of each seed's skill, the SD of an arm's stable quirk on each
# patient, and a real gain in separation.
CASES = {
    "luck": (0.15, 0, 0),
    "much luck": (0.4, 0, 0),
    "quirks": (0.02, 0.4, 0),
    "big quirks": (0.02, 0.8, 0),
    "effect": (0.1, 0.15, 0.2),
    "no luck": (0, 0, 0),
}
# At an external site: the SD of each run's skill, and that of the skill that a fold's data gives.
EXTERNAL_CASES = {
    "each run's luck": (0.3, 0),
    "some of each fold's too": (0.3, 0.15),
    "mostly each fold's": (0.1, 0.3),
}
FEATURES, SHIFT = 16, 0.45


def excludes_zero(found):
    return found.low > 0 or found.high < 0


def trial(case, seeds, rng, patients=80, ill=40, images_each=3, folds=1):
    luck, quirk, gain = CASES[case]
    patient = np.repeat(np.arange(patients), images_each)
    labels = patient < ill
    shared = rng.normal(0, 0.7, patients)[patient] + rng.normal(0, 0.5, len(patient))

    def arm(separation):
        skill = rng.normal(separation, luck, (seeds, folds))[:, patient % folds]
        noise = rng.normal(0, 0.4, (seeds, len(patient)))
        return skill * labels + shared + rng.normal(0, quirk, patients)[patient] + noise

    return labels.astype(int), arm(1.4 + gain), arm(1.4), patient


def simulate(case, seeds, repeats, folds=1, **sizes):
    """The share of 95% intervals that exclude zero. `known SD` is the best that any could do."""
    rng, rows = np.random.default_rng([list(CASES).index(case), seeds]), []
    for _ in range(repeats):
        labels, first, second, patient = trial(case, seeds, rng, folds=folds, **sizes)
        found = compare(labels, first, second, patient, folds=patient % folds)
        by_seed = np.subtract(*(auc(labels, np.stack([-arm, arm], -1)) for arm in (first, second)))
        t_test = abs(by_seed.mean()) > stdtrit(seeds - 1, 0.975) * by_seed.std(ddof=1) / seeds**0.5
        rows.append((excludes_zero(found), t_test, found.difference, not found.note))
    ours, t_test, differences, given = np.transpose(rows)
    return {
        "compare": ours[given > 0].mean() if given.any() else np.nan,
        "t-test over seeds": t_test.mean(),
        "known SD": (np.abs(differences) > 1.96 * differences.std()).mean(),
    }


def fit(x, labels, early, late, rng):
    """Logistic models by minibatch descent, one for each row of the masks of images to train on."""
    weights = rng.normal(0, 0.1, (len(late), FEATURES))
    for step in range(24):
        batch = (early if step < 12 else late) & (rng.random(late.shape) < 0.25)
        errors = (expit(weights @ x.T) - labels) * batch
        weights -= 0.5 * errors @ x / batch.sum(axis=1, keepdims=True).clip(1)
    return weights


def learnt(differ_by, folds, seeds, rng, patients=300, ill=150):
    """Two arms that are equally good over training sets, and their true gap on this one."""
    patient = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
    labels = patient < ill
    noise = rng.normal(size=(patients, FEATURES))[patient] + rng.normal(
        size=(len(patient), FEATURES)
    )
    x = noise / 2**0.5 + SHIFT * (labels[:, None] - 0.5)
    fold = patient % (folds if folds > 1 else 3)
    trained = np.tile(fold != np.arange(folds)[:, None], (seeds, 1))
    scores, truths = [], []
    for arm in range(2):
        half = trained & (rng.random(patients) < 0.5)[patient]
        seen = x * (np.arange(FEATURES) != arm) if differ_by == "features" else x
        masks = {"order": (half, trained), "subsets": (half, half)}.get(
            differ_by, (trained, trained)
        )
        weights = fit(seen, labels, *masks, rng) * seen.any(axis=0)
        truths.append(
            ndtr(SHIFT * weights.sum(1) / np.linalg.norm(weights, axis=1) / 2**0.5).mean()
        )
        every = (weights @ x.T).reshape(seeds, folds, -1)
        scores.append(every[:, fold % folds, np.arange(len(fold))])
    rows = fold < folds
    arms = (each[:, rows] for each in scores)
    level = WIDER if (differ_by, folds) == ("subsets", 1) else 0.95  # as a verdict takes it
    found = compare(labels[rows], *arms, patient[rows], folds=fold[rows], confidence=level)
    return found, truths[0] - truths[1]


def simulate_learners(differ_by, folds, seeds, repeats, **sizes):
    rng = np.random.default_rng([folds, seeds, len(differ_by)])
    studies = [learnt(differ_by, folds, seeds, rng, **sizes) for _ in range(repeats)]
    return {
        "excludes zero": np.mean([excludes_zero(found) for found, _ in studies]),
        "misses these models' gap": np.mean(
            [not one.low <= gap <= one.high for one, gap in studies]
        ),
        "half-width": np.mean([(found.high - found.low) / 2 for found, _ in studies]),
    }


def simulate_external(case, seeds, repeats, folds=5, patients=200):
    """Two equal arms, whose every model scores the same patients."""
    of_run, of_fold = EXTERNAL_CASES[case]
    rng, labels = np.random.default_rng([seeds, folds, len(case)]), np.arange(patients) % 2
    studies = []
    for _ in range(repeats):
        skill = rng.normal(1.4, of_run, (2, seeds, folds)) + rng.normal(0, of_fold, (2, 1, folds))
        quirks = rng.normal(0, 0.85, patients) + rng.normal(0, 0.1, (2, 1, 1, patients))
        noise = rng.normal(0, 0.4, (2, seeds, folds, patients))
        studies.append(compare_external(labels, *(skill[..., None] * labels + quirks + noise)))
    ideal = 1.96 * np.std([found.difference for found in studies])
    return {
        "excludes zero": np.mean([excludes_zero(found) for found in studies]),
        "width over the ideal": np.mean([found.reach for found in studies]) / ideal,
    }


def show(title, rows):
    print(f"\n{title}\n{pd.DataFrame(rows).T.map('{:.1%}'.format).to_string()}", flush=True)


def cost():
    rng = np.random.default_rng(0)
    for images in (5_000, 50_000, 500_000):
        arms, number = rng.random((2, 20, images)), np.arange(images)
        for folds in (1, 5):
            started = time.perf_counter()
            compare(number % 2, *arms, number // 2, folds=number // 2 % folds)
            seconds, peak = time.perf_counter() - started, resource.getrusage(0).ru_maxrss / 1e3
            print(
                f"20 seeds, {images:,} images, {folds} folds: {seconds:.2f} s, {peak:.0f} MB in all"
            )


def scores():
    rates = {
        (case, seeds): simulate(case, seeds, STUDIES)
        for case in CASES
        for seeds in (2, 3, 4, 5, 10, 20)
    }
    show("One split of 80 patients, by case and seeds", rates)


def one_seed():
    """Two trained models that are equally good, and differ on particular patients."""

    def rate(folds, patients, ill, images_each):
        rng = np.random.default_rng([folds, patients, ill])
        studies = (
            trial("quirks", 1, rng, patients, ill, images_each, folds) for _ in range(STUDIES)
        )
        return np.mean(
            [
                excludes_zero(compare(*each, folds=each[3] % folds, of_models=True))
                for each in studies
            ]
        )

    sizes = [(20, 10, 3), (80, 40, 1), (80, 40, 3), (100, 10, 1), (300, 150, 1)]
    rates = {size: {folds: rate(folds, *size) for folds in (1, 5)} for size in sizes}
    show("One seed, by patients, positive patients, images each, and folds", rates)


def with_metric(metric, classes, seeds, repeats, folds=1, patients=200, skew=1.0, quirk=0.4):
    """Two equal arms, each of whose models names a class by its own rule from validation."""
    rng, alarms = np.random.default_rng([classes, seeds, folds]), []
    shares = skew ** np.arange(classes) / (skew ** np.arange(classes)).sum()
    grades = np.arange(classes)
    near = -np.abs(np.subtract.outer(grades, grades)) if metric.ordered else np.eye(classes)
    everyone = round(1.3 * patients)  # the rest are for validation
    for _ in range(repeats):
        patient = np.repeat(np.arange(everyone), 2)
        targets = rng.choice(classes, everyone, p=shares)[patient]
        shared, tested = rng.normal(0, 0.8, (everyone, classes))[patient], patient < patients
        images = pd.DataFrame({"target": targets, "group": patient, "fold": patient % folds})[
            tested
        ]
        arms = []
        for _ in range(2):
            own = shared + rng.normal(0, quirk, (everyone, classes))[patient] + np.log(shares)
            said, named = {}, {}
            for seed in range(seeds):
                skill = rng.normal(1.4, 0.1, folds)[patient % folds, None]
                found = softmax(skill * near[targets] + own + rng.normal(0, 0.4, own.shape), axis=1)
                said[seed], named[seed] = found[tested], np.zeros(len(images), int)
                for fold in range(folds):  # each has a model of its own, and so a threshold
                    held = found[~tested] * rng.lognormal(0, 0.3, found[~tested].shape)
                    rule = metric.rule(
                        targets[~tested], held / held.sum(1)[:, None], shares.tolist()
                    )
                    rows = (images.fold == fold).to_numpy()
                    named[seed][rows] = decide(said[seed][rows], rule)
            arms.append(Scores(images, list(grades), said, [], named, metric))
        alarms.append(excludes_zero(compare_scores(*arms)))
    return np.mean(alarms)


def metrics():
    designs = [(1, 3), (1, 5), (1, 10), (5, 3)]
    cases = {
        "accuracy, 2 classes": (Accuracy(), 2, 1.0),
        "accuracy, 5 uneven": (Accuracy(), 5, 0.6),
        "balanced, 2 uneven": (BalancedAccuracy(), 2, 0.25),
        "balanced, 3 uneven": (BalancedAccuracy(), 3, 0.5),
        "kappa, 2 uneven": (Kappa(), 2, 0.25),
        "kappa, 5 grades": (Kappa(ordered=True), 5, 0.7),
        "AUC, 5 grades": (Auc(ordered=True), 5, 0.8),
    }
    rates = {
        name: {
            design: with_metric(metric, classes, design[1], STUDIES, design[0], skew=skew)
            for design in designs
        }
        for name, (metric, classes, skew) in cases.items()
    }
    rates["kappa, 2 uneven, 1,000 patients"] = {
        design: with_metric(Kappa(), 2, design[1], STUDIES, design[0], 1000, 0.25)
        for design in designs
    }
    show("200 patients, by metric, and by folds and seeds", rates)


def rare():
    rates = {
        (folds, ill): {
            case: simulate(case, 5, STUDIES, folds, patients=100, ill=ill, images_each=1)["compare"]
            for case in ("luck", "big quirks")
        }
        for folds, counts in {1: (4, 5, 10, 20, 25, 34), 5: (9, 10, 20)}.items()
        for ill in counts
    }
    show("Five seeds and 100 patients, by folds and positive patients", rates)


def few():
    """The uneven groups are like slides: the five largest of 42 hold two fifths of the images."""
    uneven = np.random.default_rng(0).permutation(np.geomspace(1, 60, 42).round().astype(int))
    sizes = {
        "10 patients": (10, 3),
        "20 patients": (20, 3),
        "42 uneven groups": (42, uneven),
        "40 groups, 4 huge": (40, np.where(np.arange(40) % 10, 2, 60)),
        "56 groups, 8 huge": (56, np.where(np.arange(56) % 7, 2, 60)),
        "84 groups, 12 huge": (84, np.where(np.arange(84) % 7, 2, 60)),
    }
    rates = {
        (name, folds): {
            case: simulate(
                case, 5, STUDIES, folds, patients=count, ill=count // 2, images_each=each
            )["compare"]
            for case in ("luck", "big quirks")
        }
        for name, (count, each) in sizes.items()
        for folds in (1, 3, 5)
    }
    show("Five seeds and even classes, by groups and folds", rates)


def learners():
    designs = [
        (1, 2, 150),
        (1, 4, 150),
        (1, 5, 150),
        (1, 10, 150),
        (1, 20, 150),
        (2, 2, 150),
        (5, 2, 150),
        (5, 4, 150),
        (5, 4, 15),
    ]
    rates = {
        (differ_by, folds, seeds, ill): simulate_learners(differ_by, folds, seeds, STUDIES, ill=ill)
        for differ_by in ("seeds", "order", "subsets", "features")
        for folds, seeds, ill in designs
    }
    show("Logistic learners on 300 patients, by case, folds, seeds and positive patients", rates)


def folds():
    """With no luck in training, the spread between folds is the test images' alone."""
    rates = {
        (count, seeds): {
            case: simulate(case, seeds, STUDIES, count, patients=200, ill=100)["compare"]
            for case in ("no luck", "luck", "quirks")
        }
        for count in (2, 3, 5)
        for seeds in (2, 3, 5)
    }
    show("200 patients, by folds and seeds", rates)


def external():
    rates = {
        (case, count, seeds): simulate_external(case, seeds, STUDIES, count)
        for case in EXTERNAL_CASES
        for count, seeds in [(5, 2), (5, 3), (5, 10), (3, 3), (2, 2), (2, 5)]
    }
    show("200 external patients, by case, folds and seeds", rates)


if __name__ == "__main__":
    for part in (cost, scores, one_seed, metrics, rare, few, learners, folds, external):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
