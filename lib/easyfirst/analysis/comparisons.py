"""The rule: from predictions and a list of comparisons to intervals and verdicts.

A notebook's verdict and `easyfirst compare` both come from here. It needs no study or store.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from easyfirst.analysis.picks import Picks, with_picks
from easyfirst.data.splits import linked
from easyfirst.errors import UserError, in_a_sentence, listing
from easyfirst.evaluation.metric import Metric
from easyfirst.evaluation.predictions import Scores, gather, scores_of
from easyfirst.evaluation.results import Results
from easyfirst.files import csv_text, from_text
from easyfirst.statistics import Comparison, Evidence, Measured, evidence_from, interval

HELPS, HURTS = "helps", "hurts"
NO_MATTER, INCONCLUSIVE = "no difference that matters", "inconclusive"
FILE, ROLES = "comparisons.csv", ("baseline", "control", "other", "condition")
PREFIX = {"test": "", "external": "external_"}  # of the metric's name, for each split


class Planned(NamedTuple):
    """A row of comparisons.csv. The `control` rows of a question follow its `baseline` row."""

    arm: str
    against: str
    metric: str
    confidence: float
    role: str
    # Each arm's optimiser steps. Only a question has them, unless it says `controls: false`.
    steps: int | None = None
    against_steps: int | None = None
    of_models: bool = False  # an arm with one seed is taken as it is, and not as a method

    @property
    def split(self) -> str:
        return "external" if self.metric.startswith(PREFIX["external"]) else "test"

    @classmethod
    def of(cls, cells: Mapping[Any, str]) -> "Planned":
        """From a row of the file, which need not have the steps."""
        arm, against, metric, confidence, role = (cells[name] for name in cls._fields[:5])
        ours, theirs = (int(cells[name]) if cells.get(name) else None for name in cls._fields[5:7])
        arms, of_models = (from_text(arm), from_text(against)), cells.get("of_models", "")
        return cls(
            *arms, metric, float(confidence), role, ours, theirs, of_models.lower() == "true"
        )


class Row(NamedTuple):
    arm: str
    against: str
    comparison: Comparison
    verdict: str


def evidence_of(ours: Scores, theirs: Scores | None, seeds: Sequence[int]) -> Evidence:
    """For one arm's metric, or for that minus another's on the same images."""
    images, metric = ours.images, ours.metric
    targets, first = images.target.to_numpy(), ours.by_seed[seeds[0]]
    is_external = first.ndim == 3  # each fold's model scored every image

    def one(arm: Scores | None, seed: int, fold: int, rows: np.ndarray) -> tuple[float, Any]:
        if arm is None:
            return 0, 0
        own, said = fold if is_external else rows, arm.by_seed[seeds[seed]]
        return metric.measure(targets[rows], said[own], arm.named.get(seeds[seed], said)[own])

    def lead(*place: Any) -> Measured:
        (a, of_a), (b, of_b) = one(ours, *place), one(theirs, *place)
        return np.array([a, b]), of_a - of_b

    if metric.needs_named and not all(each.named for each in (ours, theirs or ours)):
        raise UserError(
            f"The {metric.words} needs the class that each model names, in `prediction`."
        )
    folds, external = (None, len(first)) if is_external else (images.fold, 0)
    found = evidence_from(lead, len(seeds), targets, images.group, folds, external, metric)
    is_same = theirs and all(np.array_equal(ours.by_seed[s], theirs.by_seed[s]) for s in seeds)
    return found._replace(least=0) if is_same or theirs is None else found


def _for_each_seed(one: Scores, other: Scores) -> Scores:
    """A lone model meets every seed of the other arm."""
    if len(one.by_seed) != 1:
        return one
    by_seed, named = (
        own and dict.fromkeys(other.by_seed, *own.values()) for own in (one.by_seed, one.named)
    )
    return one._replace(by_seed=by_seed, named=named)


def compare_scores(
    ours: Scores, theirs: Scores, confidence: float = 0.95, of_models: bool = False
) -> Comparison:
    """Two arms, on the seeds that both have in every fold."""
    if of_models:
        ours = _for_each_seed(ours, theirs)
        theirs = _for_each_seed(theirs, ours)
    if not (seeds := sorted(set(ours.by_seed) & set(theirs.by_seed))):
        lacking = sorted({*ours.lacking, *theirs.lacking})
        note = f"fold {listing(lacking)} has not been run" if lacking else "the arms share no seed"
        return Comparison(
            np.nan, np.nan, np.nan, 0, 0, note=note, confidence=confidence, metric=ours.metric
        )
    same = ["target", "fold"]
    if ours.classes != theirs.classes or not ours.images[same].equals(theirs.images[same]):
        raise UserError("The arms were not tested on the same images, labels and folds.")
    if not ours.images.group.equals(groups := theirs.images.group):
        # What either arm calls one patient is one.
        ours = ours._replace(images=ours.images.assign(group=linked(ours.images.group, groups)))
    return interval(evidence_of(ours, theirs, seeds), confidence, of_models)


def comparison_of(results: Results, arm: str, against: str, confidence: float = 0.95) -> Comparison:
    """Two arms' judged models, on the test images."""
    results.shared_test(arm, against)
    table = gather(results, dict.fromkeys([arm, against]), [])
    ours, theirs = (
        scores_of(table, each, "test", results.folds, results.metric) for each in (arm, against)
    )
    return compare_scores(ours, theirs, confidence)


def _over_chance(scores: Scores, confidence: float = 0.95) -> list[float]:
    """Lower limits of the lead over chance. NaN means that there are too few patients to tell."""
    if not scores.by_seed:
        return [np.nan]
    guess = scores.metric.at_chance(scores.images.target.to_numpy(), len(scores.classes))

    def lead(arm: Scores) -> float:
        layout = next(iter(arm.by_seed.values())).shape[:-2]
        by_seed, named = (
            dict.fromkeys(arm.by_seed, np.broadcast_to(each, layout + each.shape)) for each in guess
        )
        return compare_scores(arm, arm._replace(by_seed=by_seed, named=named), confidence, True).low

    if (together := lead(scores)) > 0:
        return [together]
    # Few seeds or folds give a wide interval, so it is enough that each model is clear on its own.
    return list(map(lead, scores.models()))


def is_above_chance(scores: Scores, confidence: float = 0.95) -> bool:
    return all(low > 0 for low in _over_chance(scores, confidence))


def is_at_chance(scores: Scores) -> bool:
    return any(low <= 0 for low in _over_chance(scores))


def read(comparison: Comparison, margin: float) -> str:
    """One interval in a word. A sure difference inside the margin still does not matter."""
    if -margin < comparison.low and comparison.high < margin:
        return NO_MATTER
    return HELPS if comparison.low > 0 else HURTS if comparison.high < 0 else INCONCLUSIVE


def outlasts(question: Sequence[Planned]) -> bool:
    """Whether a question's arm took more steps than its baseline and all its controls."""
    more = [(plan.steps or 0) > (plan.against_steps or 0) for plan in question]
    return any(more) and all(more)


def combine(baseline: str, controls: list[str], is_longer: bool = False) -> str:
    """The answer from the words against the baseline and against each control.

    Every test must pass for "helps", so their number needs no correction. Even then, the gain of
    an arm that `outlasts` them all may be that of its steps alone.
    """
    if {baseline, *controls} == {HELPS}:
        return INCONCLUSIVE if is_longer else HELPS
    if baseline == HURTS:
        return HURTS
    if HURTS not in controls and (baseline == NO_MATTER or set(controls) == {NO_MATTER}):
        return NO_MATTER
    return INCONCLUSIVE


def row_of(plan: Planned, ours: Scores, theirs: Scores, margin: float, blind: bool) -> Row:
    """It is `blind` if neither arm is clearly above chance."""
    found = replace(compare_scores(ours, theirs, plan.confidence, plan.of_models), margin=margin)
    return Row(plan.arm, plan.against, found, INCONCLUSIVE if blind else read(found, margin))


def _spans(plans: Sequence[Planned]) -> list[slice]:
    """Where each comparison's rows are, with those of any controls."""
    edges = [at for at, plan in enumerate(plans) if plan.role != "control"]
    return [slice(start, end) for start, end in pairwise([*edges, len(plans)])]


def by_question(plans: Sequence[Planned]) -> list[slice]:
    """Where each question's rows are: its baseline's, and then its controls'."""
    return [span for span in _spans(plans) if plans[span.start].role == "baseline"]


def judge_plans(
    scores: Callable[[str, str], Scores], plans: Sequence[Planned], margin: float
) -> tuple[list[Row], list[bool]]:
    """A row for each plan, and whether both of its arms are at chance.

    `scores` takes an arm and a split.
    """
    at_chance = cache(lambda arm, split: is_at_chance(scores(arm, split)))
    rows, blind = [], []
    for plan in plans:
        split = plan.split
        blind.append(at_chance(plan.against, split) and at_chance(plan.arm, split))
        pair = scores(plan.arm, split), scores(plan.against, split)
        rows.append(row_of(plan, *pair, margin, blind[-1]))
    # The row against the baseline carries the whole answer, so that it is safe to quote alone.
    for at in by_question(plans):
        if not blind[at.start]:
            baseline, *controls = (row.verdict for row in rows[at])
            whole = combine(baseline, controls, outlasts(plans[at]))
            rows[at.start] = rows[at.start]._replace(verdict=whole)
    return rows, blind


def decided(
    results: Results, plans: Sequence[Planned], margin: float, picked: Picks | None = None
) -> tuple[list[Row], list[bool]]:
    """`judge_plans` on a study's own table. Each answer is worked out once."""

    def judge(own: Sequence[Planned], members: Mapping[int, str]) -> tuple[list[Row], list[bool]]:
        arms, rivals = [*members.values()] or [own[0].arm], [plan.against for plan in own]
        for arm, rival in product(arms, rivals):
            results.shared_test(arm, rival)
        table = gather(results, dict.fromkeys([*arms, *rivals]), [])
        table = with_picks(table, {own[0].arm: members})
        return judge_plans(
            cache(partial(scores_of, table, folds=results.folds, metric=results.metric)),
            own,
            margin,
        )

    found = []
    for own in (plans[span] for span in _spans(plans)):
        members = (picked or {}).get(own[0].arm, {})
        found.append(results.once((*own, *members.items(), margin), partial(judge, own, members)))
    return [row for rows, _ in found for row in rows], [b for _, blind in found for b in blind]


def refuse_other_metrics(of: Mapping[str, Metric]) -> None:
    """`of` has each study's."""
    if len(set(of.values())) > 1:
        each = [f"{n} by {own.words}{' of grades' * own.ordered}" for n, own in of.items()]
        raise UserError(
            f"These studies are judged by different metrics: {in_a_sentence(each)}. Run them with"
            " the same `metric` and `data.ordered`."
        )


def plans_csv(plans: Iterable[Planned]) -> str:
    # As text, a confidence keeps every digit.
    cells = ([*plan[:3], str(plan[3]), *plan[4:7], plan.of_models or None] for plan in plans)
    return csv_text(Planned._fields, cells)


def load_plans(folder: Path, metric: Metric) -> list[Planned]:
    if not (file := folder / FILE).exists():
        return []
    try:
        rows = pd.read_csv(file, dtype=str, keep_default_na=False)
        plans = list(map(Planned.of, rows.to_dict("records")))
    except (ValueError, KeyError) as error:
        raise UserError(f"{file} should have {','.join(Planned._fields)}: {error}") from None
    names = [prefix + metric.name for prefix in PREFIX.values()]
    for number, plan in enumerate(plans, 2):
        if plan.metric not in names or plan.role not in ROLES or not 0 < plan.confidence < 1:
            raise UserError(
                f"{file}, row {number}: the metric is one of {listing(names)}, the role"
                f" one of {listing(ROLES)}, and the confidence between 0 and 1."
            )
    return plans


def verdict_csv(plans: Iterable[Planned], rows: Iterable[Row]) -> str:
    header = ["arm", "against", "metric", "difference", "low", "high", "verdict"]
    cells = (
        [arm, against, plan.metric, found.difference, found.low, found.high, verdict]
        for plan, (arm, against, found, verdict) in zip(plans, rows, strict=True)
    )
    return csv_text(header, cells)
