"""A finished study's planned questions, answered in sentences."""

from easyfirst.analysis.finished import Asked, Finished
from easyfirst.analysis.verdict import Answer
from easyfirst.report import description, wording


def _answer(study: Finished, asked: Asked) -> Answer:
    first = asked.plans[0]
    question = wording.question(
        study.title(first.arm),
        study.facts.data.simulated,
        sites="" if first.split == "test" else description.external_sites(study),
        in_place_of=study.title(first.against) if study.facts.made_elsewhere else "",
    )
    is_an_order = study.arm(first.arm).is_an_order
    return Answer.of(question, *asked, study.settings.margin, study.title, is_an_order)


def answers(study: Finished) -> list[Answer]:
    """An external answer follows that on the test images."""
    pairs = [each.plans[0][:2] for each in study.questions]
    in_order = sorted(study.questions, key=lambda each: pairs.index(each.plans[0][:2]))
    return [_answer(study, each) for each in in_order]
