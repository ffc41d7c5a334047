"""What a notebook, or a part of one, may need of a study, and what to say where it is lacking."""

from contextlib import suppress

from easyfirst.analysis.confidence import planned_and_others
from easyfirst.analysis.dawid_skene import knows_readers
from easyfirst.analysis.questions import asked, compared_arms
from easyfirst.errors import DoesNotApplyError, UserError, suggest
from easyfirst.settings import Condition
from easyfirst.standard_arms import CONTROLS, is_staged
from easyfirst.study import Study

NOT_APPLICABLE = "This notebook does not apply, because "
PRIVATE = "the study is private; set `private: false` in the study file to see it"
OF_RESULTS = ("questions", "comparisons", "the controls")  # read only when they are asked for
Need = str | tuple[object, str]  # a name; or whether it holds, and what to say if not


def _needs(study: Study) -> dict[str, tuple[object, str]]:
    cohort, settings, network = study.cohort, study.settings, study.settings.network
    conditions = settings.conditions or [Condition()]
    return {
        "votes": (cohort.has_votes, "no image has two readers' votes"),
        "disputed labels": (
            cohort.inside.agreement.min() < 1,
            "no image with a label has a vote against it",
        ),
        "named readers": (
            cohort.votes is not None and cohort.has_votes,
            "the table does not say who cast each vote",
        ),
        "votes on the test images": (
            (cohort.rated.votes > 1).any(),
            "no test image has two readers' votes",
        ),
        "the same readers": (
            knows_readers(cohort),
            "the table does not say which person cast each vote",
        ),
        "levels": (is_staged(study), "the readers' agreement does not vary"),
        "direct scores": (cohort.has_difficulty, "no reader scored the images' difficulty"),
        "a difficulty": (
            is_staged(study) or cohort.has_difficulty,
            "no score of difficulty varies",
        ),
        "two classes": (len(cohort.classes) == 2, "there are more than two classes"),
        "several classes": (
            len(cohort.classes) > 2 or study.subtypes,
            "there are only two classes",
        ),
        "subtypes": (study.subtypes, "no class was merged from subtypes"),
        "folds": (settings.folds > 1, "the study has one split, and no folds"),
        "held-out images": (
            settings.folds > 1 or len(cohort.validation),
            "there is no validation split, and there are no folds",
        ),
        "sites": (cohort.data.site, "the study names no sites"),
        "a reference": (
            cohort.data.reference,
            "the study names no measurement to predict from without the image",
        ),
        "methods in the conditions": (
            any(each.arms is None or set(each.arms) - {"vanilla"} for each in conditions),
            "the conditions ask for plain training alone",
        ),
        "a teacher": (settings.teacher, "the study has no pretrained teacher"),
        "a network on pixels": (not network.frozen, "the study trains heads on fixed features"),
        "gradients": (
            len(settings.checkpoints) > 1 and (network.hidden or not network.frozen),
            "the variance of gradients needs two epochs or more, and more than a linear head",
        ),
        "names": (not settings.private, PRIVATE),
        "pictures": (
            cohort.pixel_file and not settings.private,
            PRIVATE if cohort.pixel_file else "the study has embeddings and no images",
        ),
    }


def require(study: Study, *needs: Need) -> None:
    """Ends the notebook with a sentence, unless the study has all of these."""
    known = _needs(study)
    every = [*known, *OF_RESULTS]
    named = [need for need in needs if not (isinstance(need, tuple) and isinstance(need[-1], str))]
    for name in named:
        if name not in every:
            raise UserError(
                f"There is no need called {name!r}.{suggest(str(name), every)} The needs are:"
                f" {', '.join(map(repr, every))}."
            )
    if set(OF_RESULTS) & set(named):
        arms = set(compared_arms(study.results))
        questions = asked(study)
        known["questions"] = (
            any(set(each.names) <= set(study.results.arms) for each in questions),
            "no question has all of its arms trained"
            if questions
            else "no method was named to be judged",
        )
        known["comparisons"] = (planned_and_others(study)[1], "no other method was trained")
        controls = {"curriculum", *CONTROLS}
        known["the controls"] = (
            controls <= arms,
            "not all of the curriculum's controls were trained",
        )
    for holds, why in (need if isinstance(need, tuple) else known[need] for need in needs):
        if not holds:
            raise DoesNotApplyError(f"{NOT_APPLICABLE}{why}.")


def has(study: Study, *needs: Need) -> bool:
    with suppress(DoesNotApplyError):
        require(study, *needs)
        return True
    return False
