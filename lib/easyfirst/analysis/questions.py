"""What a study asks: its planned questions, and which other pairs of arms it compares."""

from collections.abc import Collection, Iterable

from easyfirst.errors import UserError, suggest
from easyfirst.evaluation.results import Results
from easyfirst.settings import Question
from easyfirst.standard_arms import BASELINES, USUAL_CONTROLS, usual_questions
from easyfirst.study import Study

Pair = tuple[str, str]


def baseline_of(results: Results, arm: str) -> str:
    """The arm's own, or else the usual one that was tested on the same images and labels."""
    if arm not in results.arms:
        return BASELINES[0]
    if isinstance(own := results.first(arm).against, str):
        return own
    tested_on = results.cohort(arm).tested_on
    usual = (name for name in BASELINES if name in results.arms)
    return next(
        (name for name in usual if results.cohort(name).tested_on == tested_on), BASELINES[0]
    )


def _own_controls(results: Results, arm: str) -> list[str]:
    """Those that `study.train` was given, or else the usual ones that were trained beside it."""
    if arm not in results.arms:
        return []
    if own := results.first(arm).controls:
        return own
    usual = (name for name in USUAL_CONTROLS.get(arm, ()) if name in results.arms)
    tested_on = results.cohort(arm).tested_on
    return [name for name in usual if results.cohort(name).tested_on == tested_on]


def completed(results: Results, question: Question) -> Question:
    """With the arm's own baseline and controls, where it names none."""
    members, controls = question.members, question.controls
    against = question.against or baseline_of(results, members[0])
    if controls == []:
        own = dict.fromkeys(name for arm in members for name in _own_controls(results, arm))
        controls = [name for name in own if name not in (*members, against)]
    return question.model_copy(update={"against": against, "controls": controls})


def rivals_of(question: Question) -> list[str]:
    """A completed question's baseline, and then its controls."""
    return question.names[len(question.members) :]


def refuse_itself(members: Iterable[str], rivals: Collection[str]) -> None:
    for arm in (arm for arm in members if arm in rivals):
        raise UserError(
            f"A question would compare '{arm}' with itself. Name its rival in `against`. For a"
            " study that only wants a classifier and its performance, write `questions: []`."
        )


def asked(study: Study) -> list[Question]:
    """The study file's `questions`, or the usual ones, completed."""
    results, given = study.results.fullest(), study.settings.questions
    questions = usual_questions(study, results.arms) if given is None else given
    return [completed(results, each) for each in questions]


def untrained(study: Study, arms: Collection[str]) -> list[str]:
    """A sentence for each arm that `questions` names, and that is not among these."""
    return [
        f"`questions` names the arm '{name}', which no notebook trains.{suggest(name, arms)}"
        for name in study.settings.questioned_arms
        if name not in arms
    ]


def compared_arms(results: Results) -> list[str]:
    """All but those that only serve another arm."""
    return [arm for arm in results.arms if results.first(arm).against is not False]


def other_pairs(
    results: Results, baselines: Iterable[str], planned: Collection[Pair]
) -> list[Pair]:
    """Every arm with its own baseline, or with each of these that has its test set."""
    baselines, pairs = list(dict.fromkeys(baselines)), []
    for arm in compared_arms(results):
        if isinstance(own := results.first(arm).against, str):
            pairs.append((arm, own))
        elif arm not in baselines:
            tested_on = results.cohort(arm).tested_on
            trained = (name for name in baselines if name in results.arms)
            pairs += [
                (arm, name) for name in trained if results.cohort(name).tested_on == tested_on
            ]
    return [
        pair
        for pair in pairs
        if pair[1] in results.arms and pair not in planned and pair[::-1] not in planned
    ]


def baselines(study: Study) -> list[str]:
    return [arm for arm in BASELINES if arm in study.results.arms]


def main_arms(study: Study, most: int = 4) -> list[str]:
    """Plain training, and the first few arms that are asked about on the same test images."""
    results = study.results
    arms = [BASELINES[0], *(each.arm for each in asked(study) if each.arm in results.arms)]
    tested_on = results.cohort(BASELINES[0]).tested_on
    return [
        arm for arm in dict.fromkeys(map(str, arms)) if results.cohort(arm).tested_on == tested_on
    ][:most]
