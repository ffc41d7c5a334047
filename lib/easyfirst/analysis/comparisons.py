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
from easyfirst.errors import UserError, listing
from easyfirst.evaluation.predictions import Scores, gather, scores_of
from easyfirst.evaluation.results import Results
from easyfirst.files import csv_text, from_text
from easyfirst.statistics import Comparison, compare, compare_external

HELPS, HURTS = "helps", "hurts"
NO_MATTER, INCONCLUSIVE = "no difference that matters", "inconclusive"
FILE, ROLES = "comparisons.csv", ("baseline", "control", "other", "condition")
SPLIT_OF = {"auc": "test", "external_auc": "external"}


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


def _compare(
    images: pd.DataFrame, first: np.ndarray, second: np.ndarray, **options: Any
) -> Comparison:
    if first.ndim == 4:
        return compare_external(images.target, first, second, images.group, **options)
    return compare(images.target, first, second, images.group, folds=images.fold, **options)


def _for_each_seed(one: Scores, other: Scores) -> Scores:
    """A lone model meets every seed of the other arm."""
    if len(one.by_seed) != 1:
        return one
    return one._replace(by_seed=dict.fromkeys(other.by_seed, *one.by_seed.values()))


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
        return Comparison(np.nan, np.nan, np.nan, 0, 0, note=note, confidence=confidence)
    same = ["target", "fold"]
    if ours.classes != theirs.classes or not ours.images[same].equals(theirs.images[same]):
        raise UserError("The arms were not tested on the same images, labels and folds.")
    first, second = (np.stack([each.by_seed[seed] for seed in seeds]) for each in (ours, theirs))
    images = ours.images
    if not images.group.equals(theirs.images.group):  # what either arm calls one patient is one
        images = images.assign(group=linked(images.group, theirs.images.group))
    return _compare(images, first, second, confidence=confidence, of_models=of_models)


def comparison_of(results: Results, arm: str, against: str, confidence: float = 0.95) -> Comparison:
    """Two arms' judged models, on the test images."""
    results.shared_test(arm, against)
    table = gather(results, dict.fromkeys([arm, against]), [])
    ours, theirs = (scores_of(table, each, "test", results.folds) for each in (arm, against))
    return compare_scores(ours, theirs, confidence)


def _over_chance(scores: Scores, confidence: float = 0.95) -> list[float]:
    """Lower limits of the AUC minus a half. NaN means that there are too few patients to tell."""

    def lead(runs: Sequence[np.ndarray]) -> float:
        blank = np.zeros((len(runs), *runs[0].shape))
        return _compare(
            scores.images, np.stack(runs), blank, confidence=confidence, of_models=True
        ).low

    runs = list(scores.by_seed.values())
    if not runs or (together := lead(runs)) > 0:
        return [together if runs else np.nan]
    # Few seeds or folds give a wide interval, so it is enough that each model is clear on its own.
    models = (model for run in runs for model in run.reshape(-1, *run.shape[-2:]))
    return [lead([model]) for model in models]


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
        split = SPLIT_OF[plan.metric]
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
        return judge_plans(cache(partial(scores_of, table, folds=results.folds)), own, margin)

    found = []
    for own in (plans[span] for span in _spans(plans)):
        members = (picked or {}).get(own[0].arm, {})
        found.append(results.once((*own, *members.items(), margin), partial(judge, own, members)))
    return [row for rows, _ in found for row in rows], [b for _, blind in found for b in blind]


def plans_csv(plans: Iterable[Planned]) -> str:
    # As text, a confidence keeps every digit.
    cells = ([*plan[:3], str(plan[3]), *plan[4:7], plan.of_models or None] for plan in plans)
    return csv_text(Planned._fields, cells)


def load_plans(folder: Path) -> list[Planned]:
    if not (file := folder / FILE).exists():
        return []
    try:
        rows = pd.read_csv(file, dtype=str, keep_default_na=False)
        plans = list(map(Planned.of, rows.to_dict("records")))
    except (ValueError, KeyError) as error:
        raise UserError(f"{file} should have {','.join(Planned._fields)}: {error}") from None
    for number, plan in enumerate(plans, 2):
        if plan.metric not in SPLIT_OF or plan.role not in ROLES or not 0 < plan.confidence < 1:
            raise UserError(
                f"{file}, row {number}: the metric is one of {listing(list(SPLIT_OF))}, the role"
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
