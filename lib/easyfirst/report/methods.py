"""The methods for a manuscript, filled into methods.jinja from what was really run."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jinja2
import numpy as np

from easyfirst.analysis import fairness
from easyfirst.analysis.finished import Finished
from easyfirst.data.summary import AUGMENTATION, size_in_words
from easyfirst.errors import counted, in_a_sentence
from easyfirst.report import description
from easyfirst.report.markup import SHORT
from easyfirst.report.provenance import LIBRARIES, as_finished
from easyfirst.settings import Condition
from easyfirst.statistics import HILLIS_FROM
from easyfirst.store.keys import LATER_NETWORK_KEYS, identify
from easyfirst.study import Study

BREAK = "\u2029"  # between paragraphs
MOST_COUNTED = 12  # classes
LEFT_OUT = {
    "not being in `data.only`": "not meeting the study's criteria",
    "matching `data.ignore`": "being excluded by their file names",
    "tied votes and no reference label": "having tied votes",
}
POOLING = {
    "cls": "its class token",
    "mean": "the mean of its patch tokens",
    "both": "its class token and the mean of its patch tokens",
    "own": "its own pooled output",
}
SETTINGS = {
    "name": "network",
    "stages": "number of blocks kept",
    "hidden": "number of hidden units",
    "epochs": "number of epochs",
    "decay": "decay of the learning rate",
}
number = partial(np.format_float_positional, precision=8, trim="-")


def _sizes(counts: list[int]) -> str:
    return in_a_sentence([f"{count:,}" for count in counts])


def _by_class(counts: dict[str, int]) -> str:
    if len(counts) > MOST_COUNTED:
        return f"from {min(counts.values()):,} to {max(counts.values()):,} of each class"
    return in_a_sentence([f"{count:,} of '{name}'" for name, count in counts.items()])


def _class_counts(study: Finished) -> Iterator[tuple[str, str]]:
    for split in ("test", "external"):
        if len(targets := description.images(study, split).target):
            names = enumerate(description.classes(study))
            yield split, _by_class({name: int((targets == k).sum()) for k, name in names})


def _network(study: Finished) -> str:
    model = study.settings.network
    parts = [f"{model.width:g} times its usual width"] if model.width != 1 else []
    parts += [f"only the first {model.stages} of its four blocks"] if model.stages else []
    hashes = [each.removeprefix("tensors ")[:12] for each in study.facts.encoder.get("weights", [])]
    is_imagenet = model.name.startswith("resnet") and "in1k" in model.name
    weights = (
        "ImageNet weights" if is_imagenet and model.pretrained is True else "pretrained weights"
    )
    weights += f" (SHA-256 {' and '.join(hashes)})" if hashes else ""
    parts.append(weights if model.pretrained else "random weights")
    return f"{description.network_name(study)}, with {in_a_sentence(parts)}"


def _grouped(study: Finished, values: dict[str, str]) -> str:
    """As in "5 for a and b; 7 for c"."""
    arms: dict[str, list[str]] = {}
    for arm, value in values.items():
        arms.setdefault(value, []).append(study.title(arm))
    return "; ".join(f"{value} for {in_a_sentence(own)}" for value, own in arms.items())


def _exceptions(study: Finished, arms: list[str]) -> Iterator[str]:
    """A sentence for each arm that departs from the study's own settings or data."""
    usual = identify(study.settings.network, strict=False) | dict(study.settings.training)
    later = dict.fromkeys(key for key in usual if key in LATER_NETWORK_KEYS)
    for name in arms:
        arm, own = study.arm(name), []
        for key, value in (later | arm.model | arm.training).items() if arm.model else []:
            words = SETTINGS.get(key, key.replace("_", " "))
            # A file of weights is known by its hash, which a shared folder cannot work out.
            is_that_file = key == "pretrained" and usual[key] is None and isinstance(value, str)
            if value == usual.get(key) or key == "files" or is_that_file:
                continue
            if key == "pretrained":
                own.append(f"the weights were {'pretrained' if value else 'random'}")
            elif value is None or isinstance(value, bool | dict):
                own.append(f"the setting for {words} differed")
            else:
                shown = number(value) if isinstance(value, float) else value
                own.append(f"the {words} was {shown}")
        own += ["the data differed"] if arm.has_own_data else []
        if own:
            yield f"For {study.title(name)}, {in_a_sentence(own)}."


def _questions(study: Finished) -> list[str]:
    def asked(arm: str, rivals: list[str]) -> str:
        return f"whether {study.title(arm)} beat {in_a_sentence(list(map(study.title, rivals)))}"

    found = (asked(q.plans[0].arm, [plan.against for plan in q.plans]) for q in study.questions)
    return list(dict.fromkeys(found))


def paragraph(study: Study) -> str:
    """The methods of a study as it stands, in paragraphs that blank lines part."""
    return "\n\n".join(paragraphs(as_finished(study)))


def paragraphs(study: Finished, stands_alone: bool = True) -> list[str]:
    """Unless it `stands_alone`, it leaves out what the rest of the report has said."""
    if not study.arms:
        return ["Nothing was trained."] if stands_alone else []
    facts, settings = study.facts, study.settings
    arms = [arm for arm in study.arms if not study.arm(arm).condition]
    main = {arm: study.arm(arm) for arm in study.main_arms}
    others = study.with_role("other")
    named = {*main, *(arm for plan in others if len(others) <= SHORT for arm in plan[:2])}
    shown = [arm for arm in arms if stands_alone or arm in named]
    said = [] if stands_alone else description.methods(study, description.in_the_opening(study))
    staged = {arm: own for arm, own in main.items() if own.images_by_stage[1:] and own.about}
    conditions = [own.condition for own in facts.arms.values() if own.condition]
    text = Path(__file__).with_suffix(".jinja").read_text("utf-8").replace("\n\n", f"\n{BREAK}\n")
    template = jinja2.Template(
        text, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    helpers = (counted, in_a_sentence, size_in_words)
    filled = template.render(
        {each.__name__: each for each in helpers} | {"number": number, "sizes": _sizes},
        AUGMENTATION=AUGMENTATION,
        HILLIS_FROM=HILLIS_FROM,
        LEFT_OUT=LEFT_OUT,
        POOLING=POOLING,
        stands_alone=stands_alone,
        study=study,
        description=description,
        settings=settings,
        network=settings.network,
        training=settings.training,
        facts=facts,
        data=facts.data,
        classes=description.classes(study),
        class_counts=list(_class_counts(study)),
        training_classes=facts.data.training_classes and _by_class(facts.data.training_classes),
        has_groups=description.has_groups(study),
        has_external=len(description.images(study, "external")) > 0,
        has_validation=facts.data.sizes.get("validation", settings.data.validation) > 0,
        network_in_words=_network(study),
        arms=[study.arm(arm) for arm in arms],
        methods=[each for each in description.methods(study, shown) if each not in said],
        stages=_grouped(study, {arm: _sizes(own.images_by_stage) for arm, own in staged.items()}),
        steps=_grouped(
            study, {arm: f"{sum(own.steps_by_stage):,}" for arm, own in main.items() if own.model}
        ),
        exceptions=list(_exceptions(study, shown)),
        shown=[study.arm(arm) for arm in shown],
        has_many_classes=any(len(study.scores(arm, "test").classes) > 2 for arm in main),
        conditions=conditions,
        condition_words=list(dict.fromkeys(Condition(**each).in_words for each in conditions)),
        seeds=int(study.table.groupby("arm").seed.nunique().max()),
        questions=_questions(study),
        planned=study.with_role("baseline", "control"),
        has_readers=len(study.file(fairness.FILE)) > 0,
        libraries=[
            f"{name} {' and '.join(facts.trained_with[name])}"
            for name in LIBRARIES
            if name in facts.trained_with
        ],
    )
    return list(filter(None, (" ".join(each.split()) for each in filled.split(BREAK))))
