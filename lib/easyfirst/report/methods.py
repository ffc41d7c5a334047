"""The methods for a manuscript, filled into methods.jinja from what was really run."""

import platform
import re
from functools import partial
from pathlib import Path

import jinja2
import numpy as np

from easyfirst import __version__
from easyfirst.analysis.condition_results import in_words_of
from easyfirst.analysis.confidence import on_other_images
from easyfirst.analysis.questions import asked, rivals_of
from easyfirst.analysis.readers import from_counts
from easyfirst.data.summary import AUGMENTATION, headline, who_read
from easyfirst.errors import capital, counted, in_a_sentence
from easyfirst.files import escape_markdown
from easyfirst.report.provenance import LIBRARIES, provenance, recorded
from easyfirst.settings import Condition, Question
from easyfirst.settings.schema import without_folders
from easyfirst.store.arms import Run
from easyfirst.store.keys import LATER_NETWORK_KEYS, baseline_key, identify, is_tuned_on
from easyfirst.study import Study

BREAK = "\u2029"  # between paragraphs
LEFT_OUT = {
    "not being in `data.only`": "not meeting the study's criteria",
    "matching `data.ignore`": "being excluded by their file names",
}
EXTRAS = {
    "order": "an order of its own",
    "adaptive": "an order that followed the model",
    "weights": "a weight for each image",
    "loss": "a loss of its own",
    "augment": "an augmentation of its own",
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
}
SETTINGS |= {"epochs": "number of epochs", "decay": "decay of the learning rate"}
number = partial(np.format_float_positional, precision=8, trim="-")


def design(study: Study) -> list[str]:
    cohort, folds = study.cohort, study.settings.folds
    by = "keeping each group whole" if cohort.has_groups else "one by one, as no groups were known"
    sizes = f"{len(cohort.train):,} training, {len(cohort.validation):,} validation"
    sizes += f" and {len(cohort.test):,} test images"
    if folds > 1:
        said = [
            f"The {len(cohort.tested):,} images were dealt into {folds} folds with even classes,"
            f" {by}. Each fold was the test set in turn, and all that was learnt from data was"
            f" fitted without it. Fold {cohort.fold} had {sizes}."
        ]
    elif cohort.data.split:
        said = [f"The split came with the data, and had {sizes}."]
    else:
        said = [f"The images were split, {by}, into {sizes}."]
    if len(cohort.external):
        sites = in_a_sentence(cohort.data.external)
        said.append(f"The {len(cohort.external):,} images from {sites} were only tested on.")
    return said


def agreement(study: Study) -> str:
    if not (cohort := study.cohort).has_votes:
        return ""
    pairs, majority, kappa = from_counts(cohort.counts.loc[cohort.inside.index])
    fleiss = "undefined" if kappa != kappa else f"{kappa:z.3f}"
    levels = counted(len(cohort.levels), "level")
    start = "On the internal images, two" if len(cohort.external) else "Two"
    return (
        f"{start} readers agreed {pairs:.1%} of the time, and a reader agreed with the commonest"
        f" answer {majority:.1%} of the time (Fleiss' kappa {fleiss}). An image's agreement was the"
        f" share of its votes that equalled its label, and gave {levels}."
    )


def _model(study: Study, runs: list[Run]) -> str:
    model, features = study.settings.network, study.cohort.features
    head = f"a network with {model.hidden} hidden units" if model.hidden else "a linear classifier"
    if features is not None:
        return f"The model was {head}, on {features.shape[1]:,} features that were made elsewhere."
    own = [run.arm for run in runs if run.network == identify(model, strict=False)]
    facts = recorded(study, own, "weights", "normalisation", "pooling")
    name = without_folders(model.name).rpartition(":")[2]
    if resnet := re.fullmatch(r"resnet(\d+)(?:\.(\w+))?", name):
        name = f"ResNet-{resnet[1]}"
    parts = [f"{model.width:g} times its usual width"] if model.width != 1 else []
    parts += [f"only the first {model.stages} of its four blocks"] if model.stages else []
    hashes = " and ".join(each.removeprefix("tensors ")[:12] for each in facts.get("weights", []))
    source = (
        "ImageNet"
        if resnet and "in1k" in (resnet[2] or "") and model.pretrained is True
        else "pretrained"
    )
    weights = f"{source} weights (SHA-256 {hashes})" if hashes else f"{source} weights"
    network = (
        f"{name} with {in_a_sentence([*parts, weights if model.pretrained else 'random weights'])}"
    )
    if not model.frozen:
        return f"The network was {network} at the start."
    said = f"The model was {head}, on the features of {network}, which was not trained."
    if pooling := facts.get("pooling"):  # `own` is not there if the weights hold no pooler
        said += f" The features were {POOLING[pooling[0]]}."
    elif model.name.startswith("transformers:"):
        said += " The features were its last class token or, lacking one, its last layer's mean."
    return said + "".join(
        f" Its inputs were normalised with {each}." for each in facts.get("normalisation", [])
    )


def _what_it_is(study: Study, run: Run) -> list[str]:
    """The notebook's own words, or else what the record shows."""
    title, stages, said = capital(study.results.title(run.arm)), len(run.keys), [run.about]
    if not run.about:
        images = in_a_sentence([f"{count:,}" for count in run.images])
        extras = [EXTRAS[name] for name in run.extras if name in EXTRAS]
        extras = [
            each for each in extras if "adaptive" not in run.extras or each != EXTRAS["order"]
        ]
        how = f", with {in_a_sentence(extras)}" if extras else ""
        name = title if run.title else f"The method '{run.arm}'"
        how += ", toward other targets than the labels" if run.relabelled else ""
        said = [f"{name} trained in {counted(stages, 'stage')}, on {images} images{how}."]
    if "vog" in run.scores:
        on = "the features" if run.network.get("frozen") else "the pixels"
        said.append(
            f"The variance of gradients (VoG) was taken on {on}, from plain training's models at"
            f" epochs {in_a_sentence(study.settings.checkpoints)}."
        )
    return said


def _steps(study: Study, runs: list[Run], questions: list[Question]) -> str:
    named = {name for each in questions for name in each.names}
    by_steps: dict[int, list[str]] = {}
    for run in (run for run in runs if run.arm in named or (not named and run.listed)):
        by_steps.setdefault(sum(run.steps), []).append(study.results.title(run.arm))
    counts = "; ".join(f"{steps:,} for {in_a_sentence(own)}" for steps, own in by_steps.items())
    where = f" in fold {study.fold}" if study.settings.folds > 1 else ""
    said = f"The number of optimiser steps{where} was {counts}." if counts else ""
    if questions and all(each.controls is not False for each in questions):
        said += " No method was said to help unless its baseline or a control took as many."
    return said


def _exceptions(study: Study, runs: list[Run]) -> list[str]:
    """A sentence for each arm that departs from the study's own settings or data."""
    usual = identify(study.settings.network, strict=False) | dict(study.settings.training)
    later, sentences = [key for key in usual if key in LATER_NETWORK_KEYS], []
    cohorts = {each.digest for each in (study.cohort, study.subtypes) if each}
    for run in runs:
        own = []
        for key, value in (dict.fromkeys(later) | run.network | run.training).items():
            words = SETTINGS.get(key, key.replace("_", " "))
            if value == usual.get(key) or key == "files":
                continue
            if key == "pretrained":
                own.append(f"the weights were {'pretrained' if value else 'random'}")
            elif value is None or isinstance(value, bool | dict):
                own.append(f"the setting for {words} differed")
            else:
                own.append(
                    f"the {words} was {number(value) if isinstance(value, float) else value}"
                )
        own += [] if study.results.cohort(run.arm).trained_on in cohorts else ["the data differed"]
        sentences += [f"For {study.results.title(run.arm)}, {in_a_sentence(own)}."] if own else []
    return sentences


def _selection(study: Study, has_stages: bool) -> str:
    judged, has_validation = study.settings.verdict_stage, len(study.cohort.validation) > 0
    stage = f"stage {judged}" if isinstance(judged, int) else "its last stage"
    if judged == "validation" and has_validation:
        stage = "the stage with the best validation AUC"
    where = f" A method with several stages was judged at {stage}." if has_stages else ""
    is_recorded = any(study.results.first(arm).shares for arm in study.results.arms)
    if is_recorded and (len(study.cohort.classes) > 2 or not has_validation):
        where += (
            " A model named the likeliest class after dividing by each class's share of the loss."
        )
    if not has_validation:
        return f"With no validation split, each model was taken at its last epoch.{where}"
    threshold = ", and its threshold was chosen there too" if len(study.cohort.classes) == 2 else ""
    return f"Each model was taken at the epoch with the best AUC on validation{threshold}.{where}"


def _question(study: Study, question: Question) -> str:
    title = study.results.title
    arm = in_a_sentence(list(map(title, question.members)))
    rivals = in_a_sentence([title(name) for name in rivals_of(question)])
    return f"whether {'the best of ' if question.best_of else ''}{arm} beat {rivals}"


def paragraph(study: Study) -> str:
    """A few paragraphs, parted by blank lines."""
    results, settings, cohort = study.results, study.settings, study.cohort
    every = list(map(results.first, results.arms))
    runs = [run for run in every if not run.condition]
    questions = [each for each in asked(study) if set(each.names) <= set(results.arms)]
    conditions = [Condition(**run.condition) for run in every if run.condition]
    has_stages, used = any(run.keys[1:] for run in runs), provenance(study)["trained with"]
    tasks = {tuple(results.cohort(run.arm).classes) for run in runs} - {tuple(cohort.classes)}
    text = Path(__file__).with_suffix(".jinja").read_text("utf-8").replace("\n\n", f"\n{BREAK}\n")
    template = jinja2.Template(
        text, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    filled = template.render(
        {"counted": counted, "in_a_sentence": in_a_sentence, "number": number},
        AUGMENTATION=AUGMENTATION,
        LEFT_OUT=LEFT_OUT,
        settings=settings,
        network=settings.network,
        training=settings.training,
        cohort=cohort,
        data=cohort.data,
        how=cohort.preparation,
        headline=headline(cohort),
        who_read=who_read(cohort),
        agreement=agreement(study),
        design=design(study),
        runs=runs,
        model=_model(study, runs),
        tuned=settings.tuned,
        is_tuned_here=is_tuned_on(settings, study.cohorts),
        is_the_winner=settings.tuned and settings.tuned.winner == baseline_key(settings),
        arms=list(dict.fromkeys(each for run in runs for each in _what_it_is(study, run))),
        has_stages=has_stages,
        steps=_steps(study, runs, questions),
        exceptions=_exceptions(study, runs),
        other_tasks=sorted(tasks),
        conditions=list(dict.fromkeys(map(in_words_of, conditions))),
        has_fewer_images=any(each.share for each in conditions),
        has_fewer_readers=any(each.readers for each in conditions),
        is_planted=any(each.wrong_labels for each in conditions),
        seeds=max((len(results.runs(arm)) for arm in results.arms), default=0),
        selection=_selection(study, has_stages),
        questions=[_question(study, each) for each in questions],
        has_best_of=any(each.best_of for each in questions),
        is_widened=any(
            on_other_images(results, each.arm, name)
            for each in questions
            if each.arm
            for name in each.names[1:]
        ),
        version=__version__,
        python=platform.python_version(),
        libraries=[f"{name} {' and '.join(used[name])}" for name in LIBRARIES if name in used],
        devices=["a CPU" if name == "CPU" else name for name in used.get("device", [])],
    )
    paragraphs = (" ".join(each.split()) for each in filled.split(BREAK))
    return "\n\n".join(filter(None, paragraphs))


def save(study: Study) -> str:
    """Writes the methods to methods.md, and returns them."""
    text = paragraph(study)
    study.write("methods.md", f"# Methods\n\n{escape_markdown(text)}\n")
    return text
