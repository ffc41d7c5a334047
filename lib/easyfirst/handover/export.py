"""Chooses a study's model on validation, and saves it as a folder that works alone."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from easyfirst.analysis.comparisons import is_above_chance, is_at_chance
from easyfirst.analysis.questions import compared_arms
from easyfirst.data.cohort import Cohort
from easyfirst.errors import NotTrainedError, UserError
from easyfirst.evaluation import predictions
from easyfirst.evaluation.metrics import decide
from easyfirst.evaluation.results import Choice, Results
from easyfirst.files import read_json, write
from easyfirst.handover.model_card import model_card
from easyfirst.handover.predict import ENCODER, FOLDER
from easyfirst.settings import Model
from easyfirst.settings.studyfile import load_settings
from easyfirst.store.arms import Run
from easyfirst.store.arrays import load_arrays
from easyfirst.store.keys import identify
from easyfirst.store.migrate import has_old_outputs
from easyfirst.store.outputs import BY_HAND, SETTINGS, Written
from easyfirst.study import Study
from easyfirst.training.features import cached_encoder, encoder_folder

CHANGED = "The arm was changed by hand after the sweep, so the folder's report is of other models."
DOUBTS = {
    True: "",
    False: " On the test images it was not clearly above chance.",
    None: " There were too few test patients to tell whether it beats chance.",
}


def _best_arm(study: Study, arms: list[str]) -> str:
    """By its mean on validation. With no validation split it is the first."""

    def mean(arm: str) -> float:
        views = study.results.by_fold(arm)
        return float(
            np.mean([c.on_validation for view in views for c in view.chosen(arm).values()])
        )

    return max(arms, key=mean) if len(study.cohort.validation) else arms[0]


def _best_seed(results: Results, arm: str) -> tuple[int, Choice]:
    """One fold's judged model with the least validation loss, or else its first.

    Loss decides because the probabilities are what a user will read.
    """
    labels, models = results.cohort(arm).validation.target.to_numpy(), results.chosen(arm).items()

    def loss(model: tuple[int, Choice]) -> float:
        return -np.log(model[1].validation[np.arange(len(labels)), labels].clip(1e-9)).mean()

    return min(models, key=loss) if len(labels) else next(iter(models))


def _above_chance(study: Study, arm: str) -> tuple[bool | None, bool]:
    """Whether the arm is clearly above chance on the test images, and on validation.

    On the test images, None means that they are too few to tell.
    """
    results, rows = study.results, study.results.cohort(arm).validation
    table = predictions.gather(results, [arm], study.cohort.classes)
    test = predictions.scores_of(table, arm, "test", results.folds, results.metric)
    choices = results.chosen(arm).items()
    by_seed = {seed: choice.validation for seed, choice in choices}
    named = {seed: decide(choice.validation, choice.threshold) for seed, choice in choices}
    validation = test._replace(images=rows.assign(fold=1), by_seed=by_seed, named=named)
    # The epochs were chosen on these images, which flatters them.
    on_validation = bool(len(rows)) and is_above_chance(validation, 0.99)
    if is_above_chance(test):
        return True, on_validation
    return False if is_at_chance(test) else None, on_validation


def _for_timm(cohort: Cohort, run: Run, facts: dict[str, str]) -> dict[str, Any]:
    how, arguments = cohort.preparation, json.loads(facts["arguments"])
    mean, sd = json.loads(facts.get("mean and SD", "null")) or cohort.moments
    arguments.pop("pretrained_cfg_overlay", None)  # timm takes these from `pretrained_cfg`
    return {
        "architecture": facts.get("architecture") or run.network["name"].partition(".")[0],
        "model_args": arguments,
        "pretrained_cfg": {
            "input_size": [len(mean), how.size, how.size],
            "mean": mean,
            "std": sd,
            "interpolation": "bilinear",
            # Left out, timm would crop to 0.875.
            "crop_pct": how.crop or 1.0,
            "crop_mode": "center" if how.crop else "border",
        },
    }


def _copy_encoder(study: Study, run: Run, facts: dict[str, str], folder: Path) -> str:
    """Returns a warning if it is not the one that made the head's features."""
    source = encoder_folder(run.network)
    if not read_json(source / "config.json") or load_arrays(source / "model.safetensors") is None:
        # The cache was emptied, or is another node's.
        network = (study.earlier or study).settings.model
        if encoder_folder(identify(network)) != source:
            network = Model.model_validate({"pooling": None} | run.network)
        cached_encoder(network)
    (folder / ENCODER).mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(source / name, folder / ENCODER / name)
    is_same = read_json(source / "config.json")["easyfirst"]["weights"] == facts["weights"]
    return "" if is_same else " (but its encoder's weights have changed since it was tested)"


class Member(NamedTuple):
    """One fold's model, found in the store."""

    cohort: Cohort
    run: Run
    choice: Choice
    weights: Path
    is_stand_in: bool


def _member(study: Study, arm: str, fold: int) -> Member:
    results = study.results.in_fold(fold)
    if arm not in results.arms:
        raise NotTrainedError(f"'{arm}' has not been trained in fold {fold}. Run the study again.")
    seed, choice = _best_seed(results, arm)
    run = results.runs(arm)[seed]
    key = run.keys[choice.stage - 1]
    if not (weights := study.store.find_weights(key, [choice.epoch], verify=True)):
        raise NotTrainedError(
            f"'{arm}' has no weights in the store, and exporting trains nothing. To keep them, name"
            " the arm in the study file's `questions`, or give `study.train` keep=True. Then run"
            " the study again."
        )
    is_stand_in = weights != [study.store.weights(key, choice.epoch)]
    return Member(study.cohort_behind(arm, fold), run, choice, weights[0], is_stand_in)


def _save_member(study: Study, member: Member, folder: Path, home: Path) -> dict[str, Any]:
    """Writes its weights, and any encoder in `home`. Returns its config."""
    (cohort, run, choice, *_), folds = member, study.results.folds
    rule = "the best on validation"
    if not len(cohort.validation):
        rule = "the first, as there is no validation split"
    chosen = f"{run.arm}, seed {run.seed}, stage {choice.stage}, epoch {choice.epoch}: {rule}"
    if folds > 1:
        chosen += f" in fold {run.fold} of {folds}, from its training images alone"
    if member.is_stand_in:
        chosen += " (trained again on another device, so not exactly the model that was tested)"
    facts = study.store.facts(run.keys[choice.stage - 1])
    if not run.network.get("frozen"):
        config = _for_timm(cohort, run, facts)
    elif cohort.features is not None:
        config = {"head": "of embeddings"}
    else:
        config = {"head": "of the encoder"}
        chosen += _copy_encoder(study, run, facts, home)
    write(folder / "model.safetensors", member.weights.read_bytes())
    return config | {
        "num_classes": len(cohort.classes),
        "label_names": cohort.classes,
        "easyfirst": {
            "chosen": chosen,
            "preparation": asdict(cohort.preparation),
            "source size": cohort.source_size if cohort.features is None else None,
            "pretrained weights": facts.get("weights"),
            "simulated": cohort.data.simulated,
            "threshold": choice.threshold,
            "threshold from": "validation" if len(cohort.validation) else "default",
            "image column": cohort.data.image if cohort.feature_names else None,
            "feature columns": cohort.feature_names,
        },
    }


def _save(study: Study, members: list[Member], folder: Path, above_chance: bool | None) -> str:
    """Several members make a model that averages them. Returns what was chosen."""
    arm, configs = members[0].run.arm, {}
    (folder / "config.json").unlink(missing_ok=True)
    for member in members:
        name = f"fold-{member.run.fold}" if len(members) > 1 else ""
        config = configs[name] = _save_member(study, member, folder / name, folder)
        config["easyfirst"]["above chance"] = above_chance
        if name:
            write(folder / name / "config.json", json.dumps(config, indent=2) + "\n")
    if len(members) > 1:
        rules = [each.choice.threshold for each in members]
        is_numeric = all(isinstance(each, float | list) for each in rules)
        facts = config["easyfirst"] | {
            "chosen": f"{arm}: the mean of its {len(members)} folds' models",
            "threshold": np.mean(np.array(rules), axis=0).tolist() if is_numeric else rules[0],
        }
        shared = {
            key: config[key] for key in ("head", "num_classes", "label_names") if key in config
        }
        config = shared | {"members": list(configs), "easyfirst": facts}
    write(folder / "README.md", model_card(study, members[0].cohort, arm, config))
    write(folder / "config.json", json.dumps(config, indent=2) + "\n")
    return f"{config['easyfirst']['chosen']}.{DOUBTS[above_chance]}"


def export_model(study: Study) -> str:
    """A sweep's own model. Returns a sentence on what was chosen."""
    results, cohort, folder = study.results, study.cohort, study.outputs / FOLDER
    (folder / "config.json").unlink(missing_ok=True)
    runs = [results.first(arm) for arm in compared_arms(results)]
    own = [run for run in runs if results.cohort(run.arm).trained_on == cohort.digest]
    arms = [run.arm for run in own if run.kept and run.listed and run.task == cohort.task]
    if not arms:
        return "No arm kept its weights, so there is no model for `easyfirst predict`."
    arm = _best_arm(study, arms)
    on_test, on_validation = _above_chance(study, arm)
    if on_test is False and not on_validation:
        return f"No model is exported for `easyfirst predict`: {arm} is not clearly above chance."
    chosen = _save(study, [_member(study, arm, study.fold)], folder, on_test)
    return f"The model for `easyfirst predict` is {chosen}"


def _is_as_reported(source: Path, study: Study, arm: str) -> bool:
    if not (source / predictions.FILE).exists():
        return True
    tables = (predictions.load(source), predictions.gather(study.results, [arm], []))
    old, new = (predictions.scores_of(each, arm, "test", study.settings.folds) for each in tables)
    return old.by_seed.keys() <= new.by_seed.keys() and all(
        own.shape == new.by_seed[seed].shape and np.allclose(own, new.by_seed[seed])
        for seed, own in old.by_seed.items()
    )


def export_arm(source: Path, arm: str, folder: Path, fold: int | None) -> str:
    """`easyfirst export`."""
    if not (source / "settings.yaml").is_file():
        raise UserError(f"{source} has no settings.yaml. Give a folder that `easyfirst run` wrote.")
    is_a_model = "easyfirst" in (read_json(folder / "config.json") or {})
    if folder.exists() and not is_a_model and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Give a new folder in --out.")
    out = source.resolve().parent if source.resolve().name == BY_HAND else source
    if not (out / "store" / "arms").is_dir():
        raise UserError(f"{source} has no store, which is where the weights are kept.")
    study = Study(
        load_settings(source / "settings.yaml", find_notebooks=False), out, fold=fold or 1
    )
    if not study.earlier and (has_old_outputs(source) or arm not in study.results.arms):
        study.show_earlier(arm)
    if not study.results.arms:
        raise UserError(f"The data has changed since {source} was run. Run the study again.")
    if study.results.first(arm).condition:
        raise UserError(f"'{arm}' was trained on data that was made poorer, so it is not exported.")
    folds = [fold] if fold else range(1, study.settings.folds + 1)
    members = [_member(study, arm, each) for each in folds]
    for old in [*folder.glob("fold-*/*"), *folder.glob(f"{ENCODER}/*"), *folder.glob("model.*")]:
        if old.name in ("config.json", "model.safetensors"):
            old.unlink()
    said = f"{folder} holds {_save(study, members, folder, _above_chance(study, arm)[0])}"
    if not _is_as_reported(source, study, arm):
        return f"{said} {CHANGED}"
    if (
        (held := Written.read(source / BY_HAND))
        and SETTINGS in held.files
        and held.origin.changes_since(study.origin)
    ):
        return f"{said} For the one trained by hand with other settings, give {source / BY_HAND}."
    return said
