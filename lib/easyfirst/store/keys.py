"""The hashes that name stages, sets of arms and scores.

A key that changes orphans every user's store. So a setting that was added after format 1 enters a
key only when it is not at its default.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from easyfirst.data.cohort import COLUMNS, Cohort
from easyfirst.errors import ModelError
from easyfirst.files import PACKAGE, digest, file_hash
from easyfirst.settings import Network, Section, Settings
from easyfirst.settings.schema import without_folders
from easyfirst.store.code import CodeDigest

REVISION = 1  # of the training arithmetic: raise it when a stage would give other numbers
HEADS_REVISION = 2  # the same for heads alone
# The code of scoring.py as shipped, whose scores are stored without their code. A test says when
# it changes. If the scores change with it, change what they are remembered as too.
SHIPPED_SCORING = "2ea15a3edcd59f01dc295cac249b3455"
LATER_NETWORK_KEYS = {"arguments", "stages", "frozen", "pooling", "hidden"}
WEIGHTS_FILES = (".safetensors", ".bin", ".pth", ".pt")


def released_or_set(section: Section, later: set[str]) -> dict[str, Any]:
    return section.model_dump(exclude=later - set(section.model_dump(exclude_defaults=True)))


def identify(network: Network, strict: bool = True) -> dict[str, Any]:
    """The network's settings, with its files known by their content and not their path."""
    facts = released_or_set(network, LATER_NETWORK_KEYS)
    if isinstance(file := network.pretrained, Path):
        if strict and not file.is_file():
            raise ModelError(f"`pretrained`: there is no weights file {file}.")
        facts["pretrained"] = file_hash(file) if file.is_file() else None
    if folder := network.folder:
        if strict and not (folder / "config.json").is_file():
            raise ModelError(f"`name`: there is no config.json in {folder}.")
        files = (path for path in folder.glob("*") if path.suffix in (".json", *WEIGHTS_FILES))
        facts["name"] = without_folders(network.name)
        facts["files"] = digest({path.name: file_hash(path) for path in files})
    return facts


def training_part(settings: Settings) -> dict[str, Any]:
    return released_or_set(settings.training, {"balance", "optimiser"})


def baseline_key(settings: Settings) -> str:
    """All that a candidate of `tune` may set."""
    model, data = identify(settings.network, strict=False), settings.data
    return digest(model, training_part(settings), data.crop, data.window)


def metric_part(settings: Settings) -> list[str]:
    """For what rests on the chosen epoch. It is empty for the plain AUC."""
    ordered = ["of grades"] * bool(settings.data.ordered)
    return [settings.metric_name, *ordered] if ordered or settings.metric_name != "auc" else []


def tuned_on(cohorts: Sequence[Cohort]) -> dict[str, str]:
    """Hashes of all that a tuning sees."""
    seen = [pd.concat([each.train, each.validation]) for each in cohorts]
    return {
        "labels": digest([rows[["image", "label", "split"]].to_csv(index=False) for rows in seen]),
        "pixels": digest([each.pixel_digest for each in cohorts]),
    }


def is_tuned_on(settings: Settings, cohorts: Sequence[Cohort]) -> bool:
    """False if `settings.tuned` is known to come from other data."""
    tuned, now = settings.tuned, tuned_on(cohorts)
    if tuned is None or not tuned.labels:
        return tuned is None or tuned.metric == settings.metric_name
    # Another size, crop or window gives other pixels from the same images.
    has_its_pixels = tuned.pixels == now["pixels"] or tuned.winner != baseline_key(settings)
    return tuned.labels == now["labels"] and has_its_pixels and tuned.metric == settings.metric_name


def _revisions(network: Network) -> list[Any]:
    """Changes of arithmetic that leave other networks' keys as they are."""
    if network.frozen:
        return [HEADS_REVISION]
    return ["its own normalisation"] if network.normalisation else []


def root_key(cohort: Cohort, settings: Settings, seed: int) -> str:
    """What a first stage's key starts from. Each later one starts from its parent's."""
    model, training = identify(settings.network), training_part(settings)
    later = [*cohort.salt, *_revisions(settings.network)]
    return digest(REVISION, cohort.digest, model, training, seed, *later)


def data_parts(cohorts: Sequence[Cohort]) -> tuple[list[str], list[str]]:
    data = [
        (each.pixel_digest, each.own_table.to_csv(), each.own_counts.to_csv()) for each in cohorts
    ]
    external = [each.external_digest for each in cohorts if each.external_digest]
    return [part for parts in data for part in parts], external


def data_key(cohorts: Sequence[Cohort]) -> str:
    tied = [
        (each.unlabelled_digest, each.unlabelled.filter(COLUMNS).to_csv(), each.counts.to_csv())
        for each in cohorts
        if each.unlabelled_digest
    ]
    return digest(data_parts(cohorts), *tied)


def arms_key(cohorts: Sequence[Cohort], settings: Settings) -> str:
    """Names the folder of arms, by what bears on them all. Other data starts with none."""
    network = [identify(settings.network, strict=False), *_revisions(settings.network)]
    return digest(
        data_key(cohorts),
        network,
        training_part(settings),
        settings.options,
        *metric_part(settings),
    )


def arm_settings(settings: Settings) -> dict[str, Any]:
    """Those that bear on few arms. A run records the ones that it may rest on."""
    teacher = settings.proxies.teacher
    return {
        "pacing": settings.pacing.model_dump(),
        "vog.until": settings.reorder_until,
        "vog.checkpoints": settings.checkpoints,
        "vog.classes": settings.vog.classes,
        "proxies.teacher": teacher and identify(teacher, strict=False),
    }


def external_key(stage: str, external_digest: str, chosen_by: Sequence[str] = ()) -> str:
    """Names a stage's predictions for the external images, which no stage's own key covers."""
    return digest(stage, "external", external_digest, *chosen_by)


def unscored_key(stage: str, cohort: Cohort, chosen_by: Sequence[str]) -> str:
    """Names its predictions for the images that count only in the comparison with readers."""
    return digest(stage, "unscored", cohort.unscored.index.tolist(), cohort.later_digest, chosen_by)


def history_key(stages: Sequence[str]) -> str:
    """Names a run's predictions for its own training images, epoch by epoch."""
    return digest(stages, "history")


def order_key(stage: str) -> str:
    """Names the order that an adaptive stage took."""
    return digest(stage, "order")


def without_comments(source: Path) -> str:
    return digest(re.sub(r'(?s)""".*?"""|# [^\n]*', "", source.read_text("utf-8")).split())


def score_key(stages: Sequence[str], what: Any, compute: Callable[[], Any]) -> str:
    code, scoring = CodeDigest(compute), PACKAGE / "scoring.py"
    if code.is_all_from(scoring) and without_comments(scoring) == SHIPPED_SCORING:
        return digest(stages, what)
    return digest(stages, what, code.value)
