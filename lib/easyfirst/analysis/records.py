"""Writes the table of predictions and the list of comparisons, and what follows from the two."""

from collections.abc import Sequence

from easyfirst.analysis import comparisons, performance, picks
from easyfirst.analysis.comparisons import Planned
from easyfirst.evaluation import predictions
from easyfirst.settings.studyfile import settings_text
from easyfirst.store.outputs import SETTINGS
from easyfirst.study import Study


def save_predictions(study: Study) -> None:
    study.write(predictions.FILE, predictions.as_file(study.predictions()))
    performance.save(study)


def _save(study: Study, plans: Sequence[Planned], picked: picks.Picks) -> None:
    plans = [plan for plan in plans if {plan.arm, plan.against} <= {*study.results.arms, *picked}]
    rows, _ = comparisons.decided(study.results, plans, study.settings.margin, picked)
    save_predictions(study)
    study.write(comparisons.FILE, comparisons.plans_csv(plans))
    study.write("verdict.csv", comparisons.verdict_csv(plans, rows))
    study.write(picks.FILE, picks.as_csv(picked) if picked else None)
    study.write(SETTINGS, settings_text(study.settings, study.outputs))


def save_questions(study: Study, plans: Sequence[Planned], picked: picks.Picks) -> None:
    """The list keeps the comparisons of any conditions."""
    with study.store.lock("records"):
        held = comparisons.load_plans(study.outputs, study.results.metric)
        _save(study, [*plans, *(plan for plan in held if plan.role == "condition")], picked)


def save_conditions(study: Study, plans: Sequence[Planned]) -> None:
    """The list keeps all but those of earlier conditions."""
    with study.store.lock("records"):
        held = (
            plan
            for plan in comparisons.load_plans(study.outputs, study.results.metric)
            if plan.role != "condition"
        )
        _save(study, [*held, *plans], picks.load(study.outputs))
