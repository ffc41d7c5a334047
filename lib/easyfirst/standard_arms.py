"""The arms that several notebooks share, and the questions that are asked of them by default.

Notebooks 02 and 03 build the same arms step by step.
"""

from collections.abc import Collection
from typing import Any

from easyfirst.scheduling import nested_by_class, nested_random
from easyfirst.settings import Question
from easyfirst.stage import Stage
from easyfirst.study import Study

BASELINES = ("vanilla", "vanilla_multiclass")
CONTROLS = ("vanilla_matched", "random", "random_by_class")
# The papers' methods have these even if they were trained with no `controls=`.
USUAL_CONTROLS = {
    "curriculum": CONTROLS,
    "vog": ("vog_shuffled",),
    "vog_multiclass": ("vog_shuffled_multiclass",),
}
WORDS: dict[str, dict[str, Any]] = {
    "vanilla": {
        "title": "plain training",
        "about": "Plain training saw every training image in each epoch, in a random order.",
    },
    "curriculum": {
        "title": "the agreement curriculum",
        "about": "The agreement curriculum began with the images on which the readers agreed most,"
        " and each later stage added those of the next level of agreement (Wei et al. 2021).",
    },
    "vanilla_matched": {
        "title": "plain training for as many steps",
        "about": "Plain training for as many steps had the curriculum's stages and steps, but drew"
        " every epoch from all the training images.",
    },
    "random": {
        "title": "stages in a random order",
        "about": "Stages in a random order had as many images in each stage as the curriculum, but"
        " chose them at random.",
    },
    "random_by_class": {
        "title": "random stages with the same classes",
        "about": "Random stages with the same classes also had as many images of each class in"
        " each stage as the curriculum.",
    },
}


def train_vanilla(study: Study) -> None:
    study.train("vanilla", [Stage(study.cohort.train)], **WORDS["vanilla"])


def train_curriculum(study: Study, with_controls: bool = False) -> None:
    """It trains nothing on data that has one level of agreement."""
    train_staged(study, ["curriculum", *CONTROLS] if with_controls else ["curriculum"])


def train_staged(study: Study, arms: Collection[str]) -> None:
    """Those of these arms that are the agreement curriculum or one of its controls.

    A question about the curriculum that lists no controls needs them all.
    """
    if not is_staged(study):
        return
    asked = (each for each in study.settings.questions or [] if "curriculum" in each.members)
    if "curriculum" in arms and any(each.controls == [] for each in asked):
        arms = [*arms, *CONTROLS]
    train = study.cohort.train
    growing = [train[train.level <= k] for k in study.cohort.levels]
    sizes = [len(rows) for rows in growing]
    schedules: dict[str, Any] = {
        "curriculum": [Stage(rows) for rows in growing],
        "random": lambda seed: [Stage(rows) for rows in nested_random(train, sizes, seed)],
        "random_by_class": lambda s: [Stage(rows) for rows in nested_by_class(train, growing, s)],
        "vanilla_matched": [Stage(train, size=size) for size in sizes],
    }
    for arm, schedule in schedules.items():
        if arm in arms:
            study.train(arm, schedule, keep=arm == "curriculum", **WORDS[arm])


def is_staged(study: Study) -> bool:
    return all(len(cohort.levels) > 1 for cohort in study.cohorts)


def usual_questions(study: Study, arms: Collection[str]) -> list[Question]:
    """Those about the two papers' methods, of which only the trained ones are asked."""
    of_subtypes = ["vog_shuffled_multiclass"] if study.settings.vog.subtype_controls else []
    questions = [
        Question(arm="curriculum", against="vanilla", controls=list(CONTROLS)),
        Question(arm="vog", against="vanilla", controls=["vog_shuffled"]),
        Question(arm="vog_multiclass", against="vanilla_multiclass", controls=of_subtypes),
    ]
    return [each for each in questions[0 if is_staged(study) else 1 :] if each.arm in arms]
