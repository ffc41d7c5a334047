"""A folder from an earlier release, which had other defaults and named its arms otherwise."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.data.corrections import ANSWERS, DICOM
from easyfirst.errors import UserError
from easyfirst.files import as_text, read_json, write
from easyfirst.settings import Network, Settings
from easyfirst.settings.studyfile import load_settings
from easyfirst.store.arms import keys_behind
from easyfirst.store.format1 import cohorts_for
from easyfirst.store.keys import arm_settings, data_key, earlier_arms_key, identify
from easyfirst.store.origin import Origin

N = TypeVar("N", bound=Network)
AS_SHOWN = "CT windows, palettes and oblong pixels are now as a viewer shows them"


class Earlier(NamedTuple):
    """The arms that it holds for a study, and the settings and cohorts that they had."""

    ledger: Path
    settings: Settings
    cohorts: list[Cohort]
    reasons: list[str]  # why they would be trained again; none, if they still stand

    @property
    def why(self) -> str:
        return (
            "An earlier release wrote this folder, and a new run would train its arms again,"
            f" because {'; and '.join(self.reasons)}. CHANGELOG.md says more."
        )

    def rests_on(self, run: dict[str, Any]) -> dict[str, Any]:
        """Those formats do not say which order a run had, and format 2 not whether it had one."""
        is_known = bool(run.get("seen"))
        orders = ["unknown"] if not is_known or "order" in run["extras"] else []
        scores = run["scores"] if is_known else ["vog", "confidence"]
        is_other = run["network"] != identify(self.settings.network, strict=False)
        values = arm_settings(self.settings)
        return {key: values[key] for key in keys_behind(orders, scores, run["task"], is_other)}

    def copy_to(self, folder: Path) -> None:
        """As today's folder of arms, whole or not at all. The earlier one stays as it is."""
        partial = folder.with_suffix(".part")
        shutil.copytree(self.ledger, partial, dirs_exist_ok=True)
        for path in partial.glob("*.json"):
            if run := read_json(path):
                write(path, json.dumps(run | {"rests_on": self.rests_on(run)}))
                shutil.copystat(self.ledger / path.name, path)  # format 1 goes by their times
        partial.rename(folder)


def _with_old_defaults(settings: Settings) -> Settings:
    def as_it_was(network: N) -> N:
        old: dict[str, Any] = {"pooling": None, "pretrained": network.pretrained}
        old["pretrained"] = old["pretrained"] and not network.has_tag
        return network.model_copy(update={k: old[k] for k in old.keys() - network.model_fields_set})

    training, teacher = settings.training, settings.proxies.teacher
    if training.augment == "auto":
        training = training.model_copy(update={"augment": "histology"})
    proxies = settings.proxies.model_copy(update={"teacher": teacher and as_it_was(teacher)})
    changed = {"model": as_it_was(settings.model), "training": training, "proxies": proxies}
    return settings.model_copy(update=changed)


def _changed_defaults(now: Settings, old: Settings) -> list[str]:
    network = now.network
    changes = {
        "grey images are no longer turned upside down": not network.frozen
        and now.training.augment != old.training.augment,
        "a tag in the model's name now means pretrained weights": network.pretrained
        != old.network.pretrained,
        "an encoder now pools in its own way": network.pooling != old.network.pooling,
        "a head now starts from its classes' shares": network.frozen,
        "the mean and SD in `arguments` are now used": network.normalisation and not network.frozen,
    }
    return [words for words, applies in changes.items() if applies]


def _has_the_split(out: Path, cohort: Cohort) -> bool:
    if not (out / "split.csv").exists():
        return False
    names = ["image", "label", "split"]
    held = pd.read_csv(out / "split.csv", dtype=str, keep_default_na=False).reindex(columns=names)
    return held.to_numpy().tolist() == cohort.table[names].map(as_text).to_numpy().tolist()


def _read_otherwise(out: Path, settings: Settings, cohorts: Sequence[Cohort]) -> Path | None:
    """The arms of format 1 or 2, if it has the same settings and votes and a correction applies."""
    held, cohort = Origin.read(out), cohorts[0]
    if not held or held.reading > 1 or not cohort.corrections:
        return None
    changes = set(Origin.of(settings, cohorts).changes_since(held)) - {Origin.NEW_HEADS}
    if held.contents:
        may_differ = {"the images", "the labels or splits"}
        if ANSWERS in cohort.corrections:
            may_differ |= {"the votes", "the other columns"}
        is_explained = bool(changes) and changes <= may_differ
    else:  # format 1 has no hashes of its data
        is_explained = not changes and _has_the_split(out, cohort)
    usual = settings.training.model_dump()
    runs = sorted(out.glob("store/arms/*/*.json"), key=lambda path: -path.stat().st_mtime)
    fitting = (path for path in runs if (read_json(path) or {}).get("training", usual) == usual)
    return next((path.parent for path in fitting), None) if is_explained else None


def _as_last_run(settings: Settings, out: Path) -> Settings:
    """With the folder's own values for the keys that bear on few arms."""
    with suppress(UserError, FileNotFoundError):
        held = load_settings(out / "settings.yaml", find_notebooks=False)
        keys = ("vog", "pacing", "proxies")
        return settings.model_copy(update={key: getattr(held, key) for key in keys})
    return settings


def find_earlier(settings: Settings, out: Path, cohorts: list[Cohort] | None) -> Earlier | None:
    """`cohorts` are today's, or None if the data is now refused."""
    arms, old, stored = out / "store" / "arms", _with_old_defaults(settings), cohorts
    if not arms.is_dir():
        return None
    if not stored or stored[0].changes or DICOM in stored[0].corrections:
        try:
            stored = cohorts_for(old, out, as_stored=True)
        except UserError:
            return None
    today = cohorts or stored
    reasons = _changed_defaults(settings.for_images(today[0].augment), old)
    if data_key(today) != data_key(stored):
        reasons += (changes := today[0].changes)
        is_dicom = DICOM in today[0].corrections
        if not changes or (is_dicom and not np.array_equal(today[0].pixels, stored[0].pixels)):
            reasons.append(AS_SHOWN)
    for each in (old, _as_last_run(old, out)):
        if (ledger := arms / earlier_arms_key(stored, each)).is_dir():
            return Earlier(ledger, each, stored, reasons)
    if found := _read_otherwise(out, old, stored):
        corrected = f"(unless you edited the data) {'; or '.join(stored[0].corrections)}"
        return Earlier(found, old, stored, [*reasons, corrected])
    return None
