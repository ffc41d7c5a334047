"""`easyfirst pool`: the plain mean of several studies, for each planned comparison they share.

It speaks of these data sets, and not of new ones. Weights by precision would let one study decide.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from easyfirst.analysis.comparisons import (
    INCONCLUSIVE,
    PREFIX,
    Planned,
    combine,
    outlasts,
    read,
    refuse_other_metrics,
)
from easyfirst.analysis.confidence import bonferroni
from easyfirst.analysis.finished import Finished
from easyfirst.analysis.overlap import Images, images_of, why_shared
from easyfirst.errors import UserError, in_a_sentence, notice
from easyfirst.evaluation.metric import Metric
from easyfirst.files import csv_text
from easyfirst.statistics import Comparison, Term, student_reach, variance_terms

COLUMNS = ["arm", "against", "metric", "difference", "low", "high", "verdict", "studies"]
Key = tuple[str, str, str]  # arm, against, metric


class Opened(NamedTuple):
    name: str
    margin: float
    plans: dict[Key, Planned]  # the planned ones that have an interval
    found: dict[Key, Comparison]
    blind: set[Key]  # those whose arms are both at chance
    images: Images
    classes: dict[str, int]  # how many each arm tells apart
    titles: dict[str, str]
    metric: Metric


class Pooled(NamedTuple):
    key: Key
    titles: tuple[str, str]
    mean: Comparison
    verdict: str
    each: dict[str, Comparison]  # by study


def _opened(folder: Path) -> Opened:
    study = Finished.read(folder)
    table, settings, plans = study.table, study.settings, study.with_role("baseline", "control")
    rows, blind = study.judge(plans)
    if any(plan.of_models for plan in plans):
        notice(
            f"{folder} has an arm of one seed, so the mean speaks of that model, not its method."
        )
    for why in dict.fromkeys(row.comparison.note for row in rows if row.comparison.note):
        notice(f"{folder} is left out of a comparison in which it has no interval: {why}.")
    found = {
        p[:3]: row.comparison for p, row in zip(plans, rows, strict=True) if not row.comparison.note
    }
    first = table[table.arm == (plans[0].against if plans else table.arm.iloc[0])]
    classes = table.filter(regex="^p_").groupby(table.arm).count().gt(0).sum(axis=1).to_dict()
    titles = {arm: study.title(arm) for plan in plans for arm in plan[:2]}
    name = settings.name + (
        " (simulated)"
        if settings.data.simulated or settings.data.recipe == "simulated-elbow"
        else ""
    )
    at_chance = {plan[:3] for plan, is_blind in zip(plans, blind, strict=True) if is_blind}
    by_key = {plan[:3]: plan for plan in plans if plan[:3] in found}
    images = images_of(folder, first)
    return Opened(
        name, settings.margin, by_key, found, at_chance, images, classes, titles, study.metric
    )


def _refuse_shared_images(studies: dict[Path, Opened]) -> None:
    for (first, one), (second, other) in combinations(studies.items(), 2):
        if why := why_shared(one.images, other.images):
            raise UserError(
                f"{first} and {second} cannot be pooled, as images would count twice: {why}"
            )


def _refuse_other_tasks(key: Key, studies: dict[str, Opened]) -> None:
    counts = {name: study.classes[key[0]] for name, study in studies.items()}
    if len(set(counts.values())) > 1:
        each = in_a_sentence([f"{count} classes in {name}" for name, count in counts.items()])
        raise UserError(
            f"'{key[0]}' tells apart {each}. Those figures measure different things, so their mean"
            " has no meaning. Pool only studies that have as many classes."
        )


def _terms(found: Sequence[Comparison], weights: np.ndarray) -> list[Term]:
    """The variances of a weighted sum of the studies' differences."""
    return [
        (variance * weight**2, freedom)
        for each, weight in zip(found, weights, strict=True)
        if each.evidence is not None
        for variance, freedom in variance_terms(each.evidence)
    ]


def disagree(found: Sequence[Comparison]) -> bool:
    """Whether some study is further from the mean than its seeds and patients can explain."""
    count, differences = len(found), [each.difference for each in found]
    confidence = bonferroni(count if count > 2 else 1)  # of two, both are as far
    return any(
        abs(weights @ differences) > student_reach(_terms(found, weights), confidence, True) + 1e-9
        for weights in np.eye(count) - 1 / count
    )


def mean_of(found: Sequence[Comparison]) -> Comparison:
    count, confidence = len(found), max(each.confidence for each in found)
    half = student_reach(_terms(found, np.full(count, 1 / count)), confidence, pooled=True)
    mean, baseline = np.mean([(each.difference, each.baseline) for each in found], axis=0).tolist()
    low, high = max(found[0].metric.lowest - baseline, mean - half), min(1 - baseline, mean + half)
    seeds, groups = min(each.seeds for each in found), sum(each.groups for each in found)
    return Comparison(
        mean,
        low,
        high,
        seeds,
        groups,
        confidence=confidence,
        baseline=baseline,
        metric=found[0].metric,
    )


def _together(key: Key, studies: dict[str, Opened]) -> Comparison:
    """A narrow interval between studies that disagree would describe none of them."""
    _refuse_other_tasks(key, studies)
    found = [study.found[key] for study in studies.values()]
    mean = mean_of(found)
    if not disagree(found):
        return mean
    each = [f"{100 * study.found[key].difference:+.1f} in {n}" for n, study in studies.items()]
    notice(
        f"The studies disagree on '{key[0]}' minus '{key[1]}' ({key[2]}): {in_a_sentence(each)}."
        " So the interval of their mean is widened to span each study's own."
    )
    low, high = min(each.low for each in found), max(each.high for each in found)
    return replace(mean, low=low, high=high)


def _controls(study: Opened, key: Key) -> list[Key]:
    keys = list(study.plans)
    after = keys[keys.index(key) + 1 :]
    return list(takewhile(lambda each: study.plans[each].role == "control", after))


def pool(folders: Sequence[Path]) -> tuple[list[Pooled], float]:
    """Also gives the margin, which is the smallest of the studies'."""
    if len({folder.resolve() for folder in folders}) < max(2, len(folders)):
        raise UserError("Give two studies or more to pool, each once.")
    opened = {folder: _opened(folder) for folder in folders}
    refuse_other_metrics({str(folder): each.metric for folder, each in opened.items()})
    _refuse_shared_images(opened)
    is_distinct = len({each.name for each in opened.values()}) == len(opened)
    studies = {(each.name if is_distinct else str(folder)): each for folder, each in opened.items()}
    margin = min(each.margin for each in studies.values())
    if len({each.margin for each in studies.values()}) > 1:
        notice(f"The studies have different margins. The smallest, {margin:g}, is used.")
    having: dict[Key, dict[str, Opened]] = defaultdict(dict)
    for name, study in studies.items():
        for key in study.found:
            having[key][name] = study
    shared = {key: own for key, own in having.items() if len(own) > 1}
    if not shared:
        raise UserError(
            "No two of these studies have a planned comparison, with an interval, in common. Each"
            " needs the same arm against the same baseline."
        )
    for name in (name for name in studies if not any(name in own for own in shared.values())):
        notice(f"{name} has no planned comparison in common with the others, so it is left out.")

    means = {key: replace(_together(key, own), margin=margin) for key, own in shared.items()}
    words = {key: read(mean, margin) for key, mean in means.items()}
    pooled = []
    for key in sorted(shared, key=lambda key: key[2].startswith(PREFIX["external"])):
        own, word = shared[key], words[key]
        asking = [each for each in own.values() if each.plans[key].role == "baseline"]
        # As in verdict.csv, the row against the baseline carries the whole answer.
        controls = {control for each in asking for control in _controls(each, key)}
        questions = ([each.plans[k] for k in (key, *_controls(each, key))] for each in asking)
        is_longer = any(map(outlasts, questions))
        word = combine(word, [words.get(control, INCONCLUSIVE) for control in controls], is_longer)
        if all(key in each.blind for each in own.values()):
            word = INCONCLUSIVE
        titles = {arm: title for each in own.values() for arm, title in each.titles.items()}
        each = {name: study.found[key] for name, study in own.items()}
        pair = (titles.get(key[0], key[0]), titles.get(key[1], key[1]))
        pooled.append(Pooled(key, pair, means[key], word, each))
    return pooled, margin


def as_csv(pooled: Sequence[Pooled]) -> str:
    return csv_text(
        COLUMNS, ([*row.key, *row.mean.limits, row.verdict, len(row.each)] for row in pooled)
    )
