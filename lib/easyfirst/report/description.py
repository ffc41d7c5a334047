"""Sentences on the task, the data and the model, which the opening and the methods share."""

import re
from collections.abc import Iterable

import pandas as pd

from easyfirst.analysis.finished import Finished
from easyfirst.errors import capital, counted, in_a_sentence
from easyfirst.settings.schema import without_folders

MOST_CLASSES_NAMED = 6
EXTRAS = {
    "order": "an order of its own",
    "adaptive": "an order that followed the model",
    "weights": "a weight for each image",
    "loss": "a loss of its own",
    "augment": "an augmentation of its own",
}


def _lead_arm(study: Finished) -> str:
    return [*study.main_arms, *study.arms][0]


def classes(study: Finished) -> list[str]:
    return study.scores(_lead_arm(study), "test").classes


def images(study: Finished, split: str) -> pd.DataFrame:
    return study.own_scores(_lead_arm(study), split).images


def external_sites(study: Finished) -> str:
    return in_a_sentence(study.settings.data.external or [*images(study, "external").site.unique()])


def task(names: list[str], ordered: bool) -> str:
    if ordered:
        return f"grade images from '{names[0]}' to '{names[-1]}'"
    if len(names) == 2:
        return f"tell '{names[1]}' from '{names[0]}'"
    return f"tell {len(names)} classes apart"


def tasks(study: Finished) -> list[str]:
    """What the models were to do. A few classes are named."""

    def named(names: list[str]) -> str:
        if study.metric.ordered:
            return f"{task(names, True)}, in {len(names)} grades"
        if len(names) == 2:
            return f"{task(names, False)}, with the first as the positive class"
        listed = in_a_sentence([f"'{name}'" for name in names])
        return task(names, False) + (f": {listed}" if len(names) <= MOST_CLASSES_NAMED else "")

    arms = [_lead_arm(study), *(arm for arm in study.arms if not study.arm(arm).condition)]
    first, *others = dict.fromkeys(named(study.scores(arm, "test").classes) for arm in arms)
    subtypes = ", on the subtypes," * bool((study.table.task == "subtype").any())
    start = "Models that were trained elsewhere were to"
    start = start if study.facts.made_elsewhere else "Models were trained to"
    return [f"{start} {first}.", *(f"A further task{subtypes} was to {each}." for each in others)]


def has_groups(study: Finished) -> bool:
    return any(images(study, split).group.duplicated().any() for split in ("test", "external"))


def tested(study: Finished) -> list[str]:
    """Which images the figures rest on."""

    def size(split: str) -> str:
        rows, kind = images(study, split), "simulated " * study.facts.data.simulated
        groups = f" in {counted(rows.group.nunique(), 'group')}" if has_groups(study) else ""
        return f"{len(rows):,} {kind}{split} images{groups}"

    said = [f"The results rest on {size('test')}."]
    if has_groups(study):
        named = re.search("patient|slide", (study.settings.data.group or "").lower())
        said.append(
            f"A group is the images of one {named[0]}."
            if named
            else "A group is a set of related images, which are never parted."
        )
    if len(images(study, "external")):
        said.append(
            f"Another {size('external')}, from {external_sites(study)}, were only tested on."
        )
    return said


def labels(study: Finished) -> str:
    """How each image got its class."""
    data = study.facts.data
    truth = f"The results are against a truth from outside the votes, the column '{data.truth}'"
    truth += "." if study.facts.made_elsewhere else ", which no training or choice saw."
    return " ".join([_labels(study), *[truth] * bool(data.truth)])


def _labels(study: Finished) -> str:
    data = study.facts.data
    if not data.has_votes:
        return "Each image came with one label."
    count = " to ".join(map(str, dict.fromkeys(data.readers))) or "several"
    who = f"{count} {'simulated ' * data.simulated}readers"
    where = "Apart from the external ones, each" if len(images(study, "external")) else "Each"
    read = f"{where if data.readers else 'Each'} image was read by {who}"
    read = read.replace("image was", "image that had votes was") if data.truth else read
    if data.has_given_labels:
        return f"{read}. Its label came with the data, and nothing here shows it to be a diagnosis."
    return (
        f"{read}, and its label is their"
        f" {'median grade' if study.metric.ordered else 'majority vote'}, an opinion."
    )


def network_name(study: Finished) -> str:
    name = without_folders(study.settings.network.name).rpartition(":")[2]
    return re.sub(r"^resnet(\d+)(\.\w+)?$", r"ResNet-\1", name)


def head(study: Finished) -> str:
    hidden = study.settings.network.hidden
    return f"a network with {hidden} hidden units" if hidden else "a linear classifier"


def model(study: Finished) -> str:
    """In short. The methods have the rest."""
    network = study.settings.network
    if study.facts.made_elsewhere:
        return ""
    if study.settings.data.features:
        return f"Each model was {head(study)}, on features that were made elsewhere."
    kind = f"{'pretrained' if network.pretrained else 'random'} {network_name(study)}"
    if network.frozen:
        return f"Each model was {head(study)}, on the features of a frozen, {kind} network."
    start = "pretrained" if network.pretrained else "random"
    return f"Each model was a {network_name(study)} network, which started from {start} weights."


def _from_its_record(study: Finished, name: str) -> str:
    arm = study.arm(name)
    if not arm.images_by_stage:
        return ""
    sizes = in_a_sentence([f"{count:,}" for count in arm.images_by_stage])
    own = [each for each in arm.extras if each != "order" or "adaptive" not in arm.extras]
    extras = [EXTRAS[each] for each in own if each in EXTRAS]
    how = f", with {in_a_sentence(extras)}" if extras else ""
    how += ", toward other targets than the labels" if arm.relabelled else ""
    subject = f"The method '{name}'" if study.title(name) == name else capital(study.title(name))
    stages = counted(len(arm.images_by_stage), "stage")
    return f"{subject} trained in {stages}, on {sizes} images{how}."


def methods(study: Finished, arms: Iterable[str]) -> list[str]:
    """Each arm in its notebook's own words, or else as its record shows it."""
    found = (study.arm(arm).about or _from_its_record(study, arm) for arm in arms)
    return list(dict.fromkeys(filter(None, found)))


def in_the_opening(study: Finished) -> list[str]:
    """The arms that the opening speaks of."""
    return study.main_arms if study.questions else study.main_arms[:1]
