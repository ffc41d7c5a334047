"""Chooses a study's model without the test set, and saves it as a folder that timm loads."""

import json
from dataclasses import asdict

import numpy as np

from easyfirst.files import write
from easyfirst.study import Study

FOLDER = "model"


def export_model(study: Study) -> str:
    """The arm with the best mean validation AUC, and its best seed. Returns what was done.

    With no validation split nothing can be compared, so it is the first arm's first seed.
    """
    results, cohort, folder = study.results, study.cohort, study.out / FOLDER
    (folder / "config.json").unlink(missing_ok=True)
    runs = [results.first(arm) for arm in results.arms]
    choices = {
        run.arm: results.chosen(run.arm)
        for run in runs
        if run.kept and run.listed and run.task == cohort.task
    }
    if not choices:
        return "No arm kept its weights, so there is no model for `easyfirst predict`."
    scores = {
        arm: {seed: np.nan_to_num(choice.validation_auc) for seed, choice in own.items()}
        for arm, own in choices.items()
    }
    arm = max(scores, key=lambda name: np.mean(list(scores[name].values())))
    seed = max(scores[arm], key=scores[arm].__getitem__)
    run, choice = results.runs(arm)[seed], choices[arm][seed]
    key, how, (mean, sd) = run.keys[choice.stage - 1], cohort.preparation, cohort.moments
    rule = (
        "the best on validation"
        if len(cohort.validation)
        else "the first, as there is no validation split"
    )
    chosen = f"{arm}, seed {seed}, stage {choice.stage}, epoch {choice.epoch}: {rule}"
    config = {
        "architecture": run.network["name"].partition(".")[0],
        "num_classes": len(cohort.classes),
        "label_names": cohort.classes,
        "model_args": json.loads(study.store.facts(key)["arguments"]),
        "pretrained_cfg": {
            "input_size": [how.channels, how.size, how.size],
            "mean": mean,
            "std": sd,
        },
        "easyfirst": {
            "chosen": chosen,
            "preparation": asdict(how),
            "simulated": cohort.data.simulated,
        },
    }
    write(folder / "model.safetensors", study.store.weights(key, choice.epoch).read_bytes())
    write(folder / "config.json", json.dumps(config, indent=2) + "\n")
    return f"The model for `easyfirst predict` is {chosen}."
