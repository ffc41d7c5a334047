"""Chooses the confidence of every interval, so that one pair of models has one interval.

A pair that a question asks about is at 95%. All the others form one family, whose intervals are
widened by Bonferroni's rule. docs/verdict.md gives the reasons.
"""

from collections.abc import Iterable

from easyfirst.analysis.questions import Pair, asked, other_pairs
from easyfirst.evaluation.results import Results
from easyfirst.standard_arms import BASELINES
from easyfirst.study import Study

USUAL = 0.95
AFTER_PICKING = 0.98  # for the best of several, where the pick has luck of its own
WIDER = 0.98  # benchmarks/intervals.py: at 0.95, such arms give false alarms one time in ten


def planned_and_others(study: Study) -> tuple[set[Pair], int]:
    """The pairs that the study's questions ask about, and how many others it compares."""
    planned = {
        (each.arm, str(rival)) for each in asked(study) if each.arm for rival in each.names[1:]
    }
    return planned, len(other_pairs(study.results.fullest(), BASELINES, planned))


def bonferroni(count: int) -> float:
    return 1 - (1 - USUAL) / count if count > 1 else USUAL


def _models(results: Results, pair: Pair) -> set[frozenset[str]]:
    """The judged stages' keys. Two arms may be the same models under other names."""
    found = set()
    for arm in pair:
        runs = [run for view in results.by_fold(arm) for run in view.runs(arm).values()]
        found.add(frozenset(run.keys[results.judged_stage(run) - 1] for run in runs))
    return found


def on_other_images(results: Results, arm: str, against: str) -> bool:
    """Whether, on one split, the two arms' judged models were trained on different images."""
    if results.folds > 1:
        return False
    ours, theirs = results.runs(arm), results.runs(against)
    for seed in ours.keys() & theirs.keys():
        runs = [(run, results.judged_stage(run)) for run in (ours[seed], theirs[seed])]
        if all(run.seen for run, _ in runs):
            seen = {run.seen[stage - 1] for run, stage in runs}
        else:  # older formats record only how many
            seen = {str(max(run.images[:stage])) for run, stage in runs}
        if len(seen) > 1:
            return True
    return False


def confidence_of(
    study: Study,
    arm: str,
    against: str,
    stage: int | None = None,
    among: int | None = None,
    also_planned: Iterable[Pair] = (),
) -> float:
    """For the two arms' judged models, or for those of another `stage`.

    `among` is the size of the pair's family, if that is not the verdict's.
    """
    if arm not in study.results.arms:
        return AFTER_PICKING
    results = study.results if stage is None else study.results.judging(stage)
    (planned, others), models = planned_and_others(study), _models(results, (arm, against))
    trained = [pair for pair in (*planned, *also_planned) if set(pair) <= set(results.arms)]
    is_planned = any(_models(study.results, pair) == models for pair in trained)
    level = USUAL if is_planned else bonferroni(others if among is None else among)
    return max(level, WIDER) if on_other_images(results, arm, against) else level
