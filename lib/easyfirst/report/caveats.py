"""What a reader must know beside a verdict."""

from collections.abc import Sequence

import numpy as np

from easyfirst.analysis.comparisons import comparison_of
from easyfirst.analysis.confidence import WIDER, on_other_images
from easyfirst.analysis.reference import reference_beside
from easyfirst.data.summary import cautions
from easyfirst.errors import NotTrainedError, capital, counted
from easyfirst.store.arms import Run
from easyfirst.study import Study

RANDOM_ENCODER = (
    "The frozen encoder has random weights, so these results say nothing of a pretrained one. Set"
    " `model.pretrained` unless you mean that."
)


def _still_improving(study: Study, arm: str) -> str:
    """The last epoch must be strictly the best: a run that has levelled off ties there."""
    ends = []
    for view in study.results.by_fold(arm):
        labels = view.cohort(arm).validation.target.to_numpy()
        for seed, choice in view.chosen(arm).items() if len(labels) else []:
            run, at = view.runs(arm)[seed], choice.stage
            areas = view.metric.by_epoch(
                labels, view.records(run)[at - 1].validation, run.shares_in(at)
            )
            ends.append(areas.argmax() == len(areas) - 1)
    if not ends or np.mean(ends) <= 0.5:
        return ""
    return (
        f"The best epoch of {study.results.title(arm)} was the last in {sum(ends)} of"
        f" {counted(len(ends), 'run')}, so it may be undertrained. Raise `training.epochs`."
    )


def _is_the_same_for_longer(run: Run, base: Run) -> bool:
    """Whether it differs from the baseline only in its number of steps."""
    settings = [(each.network, each.cohort, each.training | {"epochs": 0}) for each in (run, base)]
    return (
        settings[0] == settings[1]
        and run.shuffled
        and base.shuffled
        and set(run.seen) == {base.seen[-1]}
        and sum(run.steps) > sum(base.steps)
    )


def _gains_from_more_steps(study: Study, baseline: str) -> str:
    results, base = study.results, study.results.first(baseline)
    longer = [arm for arm in results.arms if _is_the_same_for_longer(results.first(arm), base)]
    gains = {arm: comparison_of(results, arm, baseline).difference for arm in longer}
    best = max(gains, key=gains.__getitem__, default=None)
    if best is None or not gains[best] > study.settings.margin:
        return ""
    return (
        f"{capital(results.title(baseline))} may be undertrained. The same training for more steps"
        f" gains {100 * gains[best]:.1f} {results.metric.words} points. Raise `training.epochs`,"
        " and bring `training.decay` nearer to 1."
    )


def _judged_stage(study: Study, arm: str, baseline: str) -> list[str]:
    results, judged, notes = study.results, study.settings.verdict_stage, []
    ours, theirs = results.title(arm), results.title(baseline)
    if (stages := len(results.first(arm).keys)) > 1 and judged != "last":
        notes.append(
            f"The stage of {ours} was chosen on validation, so an early one may win by filtering."
            if isinstance(judged, str)
            else f"{capital(ours)} is judged at stage {min(judged, stages)} of {stages}."
        )
    if on_other_images(results, arm, baseline):
        notes.append(
            f"{capital(ours)} and {theirs} trained on different images. One split cannot show the"
            f" luck of which images those were, so their interval is widened to {WIDER:.0%}."
        )
    return notes


def _reference(study: Study, baseline: str) -> str:
    try:
        found = reference_beside(study, baseline)
    except NotTrainedError:  # a cohort of the notebook's own, in another fold
        return ""
    if found is None or found[0] <= found[1]:
        return ""
    return (
        f"One measurement beats {study.results.title(baseline)}: {study.cohort.data.reference}"
        f" alone, with no image, has {study.results.metric.with_article} of {100 * found[0]:.1f}"
        f" against {100 * found[1]:.1f}."
    )


def _on_features(study: Study, arm: str) -> str:
    run = study.results.first(arm)
    if "vog" in run.scores and run.network.get("frozen"):
        return "This is VoG on features, not the paper's score on pixels."
    return ""


def _has_a_random_encoder(study: Study, arm: str) -> bool:
    network = study.results.first(arm).network
    is_encoder = network.get("frozen") and study.cohort.features is None
    return bool(is_encoder and not network.get("pretrained"))


def as_caveat(note: str) -> str:
    """For plain text, which has no heading to set it under."""
    return f"Caveat: {note}"


def caveats(study: Study, baseline: str | None = None, arms: Sequence[str] = ()) -> list[str]:
    """Those of the data, then of a trained arm, then of the `arms` that are judged against it."""
    notes = list(cautions(study.cohorts[0]))
    if baseline is None:
        return notes
    if any(_has_a_random_encoder(study, arm) for arm in (baseline, *arms)):
        notes.append(RANDOM_ENCODER)
    notes.append(_reference(study, baseline))
    notes.append(_gains_from_more_steps(study, baseline) or _still_improving(study, baseline))
    for arm in arms:
        notes += _judged_stage(study, arm, baseline)
        notes += [_still_improving(study, arm), _on_features(study, arm)]
    return list(dict.fromkeys(filter(None, notes)))
