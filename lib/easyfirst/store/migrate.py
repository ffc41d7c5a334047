"""All that is known of earlier releases' folders. CHANGELOG.md lists what each did otherwise.

`upgrade` brings a folder to today's format, once. Its arms are named by a hash of the data as that
release read it, so `take_over` can find them only when it is given the study. Neither deletes
anything, and either may be killed and run again.
"""

import atexit
import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import yaml

from easyfirst.data.cohort import Cohort
from easyfirst.data.loading import load_cohorts
from easyfirst.data.tables.formats import WORKBOOKS, kind_of
from easyfirst.data.tables.sheet import table_files
from easyfirst.errors import UserError
from easyfirst.files import as_text, digest, read_json, replacing, write
from easyfirst.settings import Condition, Network, Settings
from easyfirst.settings.studyfile import load_settings
from easyfirst.store import keys
from easyfirst.store.arms import Ledger, Run, in_order, keys_behind
from easyfirst.store.arrays import Arrays, as_bytes, load_arrays, read_facts
from easyfirst.store.cohorts import CohortRecords
from easyfirst.store.facts import FILE, ArmFacts, DataFacts, Facts
from easyfirst.store.origin import Origin
from easyfirst.store.outputs import BY_HAND, NAMES, SETTINGS, WRITTEN, Written, finish_publishing
from easyfirst.store.stages import FORMAT, Store

N = TypeVar("N", bound=Network)
PAST = "store/earlier.json"
IN_FOLDERS = ["executed/*.ipynb", "batches/*.ipynb", "model/encoder/*", "model/README.md"]
IN_FOLDERS += ["model/config.json", "model/model.safetensors"]
SPLIT_KEPT = (
    "This folder's split is kept, though rare subtypes leave its classes uneven between training"
    " and test. A new folder gets an even one."
)
READ_OTHERWISE = "its data now reads otherwise, through an edit of yours or a correction of ours"
OLDER_RULES = {
    "performance.csv": "The intervals of those two are from `performance.csv`, and follow an older"
    " rule. It counted images and not groups, so they can be far too narrow where a few groups hold"
    " many images. The AUC's follow today's rule, and may be wider than that file's.",
    "readers.csv": "The kappas are from `readers.csv`, and follow an older rule, under which"
    " any tied probabilities favoured the model.",
    "trade": "That confidence is the one that this study planned, by an older rule. Today's rule,"
    " which came after this result, gives",
}


class Past(NamedTuple):
    """What the folder held when it was upgraded. Later runs replace the files that say so."""

    arms: list[str]  # the folders under store/arms
    split: list[list[str]]  # each image, with its label and split, if a sweep listed them
    origin: dict[str, Any]
    is_reproducible: bool  # whether `as_stored` reads data as its release did, as for format 3

    @classmethod
    def of(cls, out: Path) -> "Past | None":
        if found := read_json(out / PAST):
            return cls(**found)
        if (Store(out).format or FORMAT) == FORMAT:
            return None
        split = pd.DataFrame()
        with suppress(FileNotFoundError, ValueError):
            split = pd.read_csv(out / "split.csv", dtype=str, keep_default_na=False)
        rows = split.reindex(columns=["image", "label", "split"], fill_value="").to_numpy().tolist()
        arms = [path.name for path in out.glob("store/arms/*") if path.is_dir()]
        reading = (read_json(out / "store/origin.json") or {}).get("reading", 1)
        return cls(arms, rows, asdict(_written(out).origin), reading > 1)


def _looks_whole(kind: str, arrays: Arrays) -> bool:
    """Format 1 had no checksums, and a power cut may have left a file full of zeros."""
    if kind == "weights":
        return all(each.any() for each in arrays.values() if each.ndim > 1)
    if kind == "scores":
        return bool(arrays["scores"].any()) and bytes(4096) not in arrays["scores"].tobytes()
    sums = (arrays[split].sum(axis=-1) for split in ("validation", "test"))
    return all(np.allclose(each, 1, atol=1e-3) for each in sums) and arrays["loss"].any().item()


def exported_weights(path: Path) -> Arrays | None:
    """An exported model is read where it lies, whichever release wrote it."""
    if "checksum" in (read_facts(path) or {}):
        return load_arrays(path)
    found = load_arrays(path, verify=False)
    return found if found and _looks_whole("weights", found) else None


def _add_checksum(path: Path) -> None:
    """A file that gets none counts as damaged from then on."""
    if (facts := read_facts(path)) is None or "checksum" in facts:
        return
    if (arrays := load_arrays(path, verify=False)) and _looks_whole(path.parent.name, arrays):
        with replacing(path) as file:
            file.write(as_bytes(arrays, facts))
            file.flush()
            os.fsync(file.fileno())  # it takes the place of the only copy


def _outputs(place: Path) -> list[Path]:
    """Users save tables and figures of their own beside ours, and those are left alone."""
    found = [path for pattern in (*NAMES, *IN_FOLDERS) for path in place.glob(pattern)]
    for latex in place.glob("tables/*.tex"):
        if latex.read_bytes().startswith(b"% ") and latex.with_suffix(".csv").exists():
            found += [latex, latex.with_suffix(".csv")]
    figures = place.glob("figures/*.pdf")
    return found + [path for path in figures if b"/Creator (easyfirst)" in path.read_bytes()]


def _written(out: Path) -> Written:
    """No hash says whether these files were edited since, so none of them will ever be deleted."""
    provenance, held = read_json(out / "provenance.json"), read_json(out / "store/origin.json")
    written = Written(Origin({}, [], {}), swept=provenance is not None)
    if held:
        origin = Origin(held["settings"], held["changed"], held["contents"])
        written = Written(origin, held["seeds"], held["swept"])
    elif provenance:  # format 1, or a folder that was shared without its store
        with suppress(UserError, FileNotFoundError):
            settings = load_settings(out / SETTINGS, find_notebooks=False)
            if settings.vog.parts == 4 and "contents" not in provenance:  # format 1's default
                vog = settings.vog.model_copy(update={"parts": None})
                settings = settings.model_copy(update={"vog": vog})
            contents = provenance.get("contents", {})
            written.origin = replace(Origin.of(settings, []), contents=contents)
    if not held and written.origin.settings.get("private") is False:  # spelt out, but not chosen
        written.origin.changed.remove("private")
    files = [path for place in (out, *out.glob(f"{BY_HAND}/*")) for path in _outputs(place)]
    return replace(written, files={path.relative_to(out).as_posix(): "" for path in files})


def _is_upgraded(out: Path) -> bool:
    has_outputs = (out / "provenance.json").exists() or (out / "store/origin.json").exists()
    return (Store(out).format or FORMAT) == FORMAT and ((out / WRITTEN).exists() or not has_outputs)


def _in_a_copy(out: Path) -> Path:
    """It lasts as long as this process. The large files are links, which are never written to."""
    copy = Path(tempfile.mkdtemp(prefix="easyfirst-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for path in (path for path in out.rglob("*") if path.is_file() and path.suffix != ".lock"):
        (place := copy / path.relative_to(out)).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".json" or path.name == "trained.log":
            shutil.copyfile(path, place)
        else:
            place.symlink_to(path)
    return copy


def upgrade(out: Path) -> Path:
    """Returns the folder to read, which for a read-only one of an earlier release is a copy."""
    if (not _is_upgraded(out) or (out / PAST).exists()) and not os.access(out, os.W_OK):
        out = _in_a_copy(out)
    if Store(out).format is None and (out / "store/arms").exists() and not (out / WRITTEN).exists():
        Store(out).take_on_format(1)  # the file was cut short, and no step harms a later format
    finish_publishing(out)
    if _is_upgraded(out):
        return out
    with (store := Store(out)).lock("outputs"):
        if past := Past.of(out):
            write(out / PAST, json.dumps(past._asdict()))
        if not (out / WRITTEN).exists():
            _written(out).save(out)
        if store.format != FORMAT:
            for path in store.files():
                _add_checksum(path)
            store.take_on_format()  # last, since it says that all the rest is done
    return out


def _arms_key(cohorts: Sequence[Cohort], settings: Settings) -> str:
    """As formats 1 to 3 named a folder of arms."""
    networks = filter(None, [settings.network, settings.proxies.teacher])
    vog = keys.released_or_set(settings.vog, {"subtype_controls"})
    science = {
        "training": keys.training_part(settings),
        "vog": vog | {"parts": settings.vog.parts or 4},
        "pacing": settings.pacing.model_dump(),
        **({"options": settings.options} if settings.options else {}),
    }
    inside, external = keys.data_parts(cohorts)
    models = [keys.identify(each, strict=False) for each in networks]
    return digest(*inside, science, models, *external)


def _with_old_defaults(settings: Settings) -> Settings:
    def as_it_was(network: N) -> N:
        old: dict[str, Any] = {"pooling": None, "pretrained": network.pretrained}
        old["pretrained"] = old["pretrained"] and not network.has_tag
        return network.model_copy(update={k: old[k] for k in old.keys() - network.model_fields_set})

    settings, teacher = settings.for_images("histology"), settings.proxies.teacher
    proxies = settings.proxies.model_copy(update={"teacher": teacher and as_it_was(teacher)})
    return settings.model_copy(update={"model": as_it_was(settings.model), "proxies": proxies})


def _has_the_split(past: Past, cohort: Cohort) -> bool:
    rows = cohort.table[["image", "label", "split"]].map(as_text).to_numpy().tolist()
    return sorted(rows) == sorted(past.split)


def cohorts_for(settings: Settings, out: Path, as_stored: bool = False) -> list[Cohort]:
    """A folder keeps the split that it was trained on, though format 1 let subtypes skew it."""
    cohorts = load_cohorts(settings, as_stored=as_stored)
    if settings.folds == 1 and cohorts[0].data.normal and (past := Past.of(out)):
        with suppress(UserError):
            (skewed,) = load_cohorts(settings, even=False, as_stored=as_stored)
            is_held = _arms_key([skewed], _with_old_defaults(settings)) in past.arms
            is_other = not skewed.table.split.equals(cohorts[0].table.split)
            if is_other and (is_held or _has_the_split(past, skewed)):
                skewed.notes.append(SPLIT_KEPT)
                return [skewed]
    return cohorts


class Earlier(NamedTuple):
    """The arms that an earlier release stored for a study, with their settings and cohorts."""

    runs: list[Run]
    settings: Settings
    cohorts: list[Cohort]
    reasons: list[str]  # why today's release would train them again; none, if they still stand

    @property
    def why(self) -> str:
        return (
            "An earlier release wrote this folder, and a new run would train its arms again,"
            f" because {'; and '.join(self.reasons)}. CHANGELOG.md says more."
        )


def _reasons(now: Settings, old: Settings, today: Cohort, stored: Cohort) -> list[str]:
    network, before = now.network, old.network
    has_other_pixels = today.pixel_file and not np.array_equal(
        today.pixels[: today.labelled], stored.pixels
    )
    is_turned = not network.frozen and now.training.augment != old.training.augment
    changes = {
        "grey images are no longer turned upside down": is_turned,
        "a tag in the model's name now means pretrained": network.pretrained != before.pretrained,
        "an encoder now pools in its own way": network.pooling != before.pooling,
        "a head now starts from its classes' shares": network.frozen,
        "the mean and SD in `arguments` are now used": network.normalisation and not network.frozen,
        "the healthy class is no longer the positive one": today.classes != stored.classes,
        "groups such as 0007 and 7 now stay in one split": not today.table.split.equals(
            stored.table.split
        )
        and today.patients.nunique() < today.table.group.nunique(),
        "a row with no partner in a joined table is no longer a vote": today.table.votes.sum()
        != stored.table.votes.sum(),
        "CT windows, palettes and oblong pixels are now as a viewer shows them": has_other_pixels
        and len(today.table) == len(stored.table),
    }
    return [words for words, applies in changes.items() if applies]


def _read_otherwise(out: Path, past: Past, old: Settings, stored: list[Cohort]) -> Path | None:
    """The arms of format 1 or 2, whose misreadings are not kept. The settings must be the same."""
    held, data = Origin(**past.origin), stored[0].data
    may_differ = {"the images", "the labels or splits"}
    is_workbook = any(kind_of(path) in WORKBOOKS for path in table_files(data))
    if is_workbook or data.repeats in ("first", "last") or (data.normal and data.annotator):
        may_differ |= {"the votes", "the other columns"}
    changes = set(Origin.of(old, stored).changes_since(held))
    # Format 1 has no hashes of its data, and its runs are scored by these labels.
    has_changed = bool(changes) if held.contents else _has_the_split(past, stored[0])
    if past.is_reproducible or not held.settings or not has_changed or changes - may_differ:
        return None
    runs = (path for name in past.arms for path in out.glob(f"store/arms/{name}/*.json"))
    usual = old.training.model_dump()
    for path in sorted(runs, key=lambda path: -path.stat().st_mtime):
        if (read_json(path) or {}).get("training", usual) == usual:
            return path.parent
    return None


def _completed(folder: Path, settings: Settings, cohort: Cohort) -> list[Run]:
    """Its runs, with what their formats did not record."""
    records, values = CohortRecords(folder.parents[1] / "cohorts"), keys.arm_settings(settings)
    tasks = {each.task: each for each in (cohort, cohort.by_subtype(settings.vog.classes)) if each}
    paths = sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime)
    runs = [Run(**facts) for facts in map(read_json, paths) if facts]
    # Format 1 could hold two definitions of an arm. Where that shows, the later one stands.
    latest = {run.arm: (len(run.keys), run.task, run.network) for run in runs if not run.cohort}
    runs = [r for r in runs if r.cohort or latest[r.arm] == (len(r.keys), r.task, r.network)]
    most = max((run.seeds_planned for run in runs), default=0)
    for run in runs:
        run.own_seeds = run.seeds_planned if run.seeds_planned < most else 0
        if not run.cohort:
            run.training = settings.training.model_dump()
            run.cohort = records.add(tasks[run.task], save=True) if run.task in tasks else "unknown"
        # None says which order a run had, and before format 3 not whether it had one.
        orders = ["unknown"] if not run.seen or "order" in run.extras else []
        scores = run.scores if run.seen else ["vog", "confidence"]
        is_other = run.network != keys.identify(settings.network, strict=False)
        run.rests_on = {key: values[key] for key in keys_behind(orders, scores, run.task, is_other)}
    return in_order(runs)


def _as_last_run(settings: Settings, out: Path) -> Settings:
    """With the folder's own values for the keys that bear on few arms."""
    with suppress(UserError, FileNotFoundError):
        held = load_settings(out / SETTINGS, find_notebooks=False)
        update = {key: getattr(held, key) for key in ("vog", "pacing", "proxies")}
        return settings.model_copy(update=update)
    return settings


def has_old_outputs(out: Path) -> bool:
    return bool((held := Written.read(out)) and held.files.get("provenance.json") == "")


def find_earlier(out: Path, settings: Settings, today: list[Cohort] | None) -> Earlier | None:
    """What an earlier release stored for this study. `today` is None if the data is now refused."""
    if not (past := Past.of(out)):
        return None
    arms, old = out / "store" / "arms", _with_old_defaults(settings)
    now = settings.for_images(today[0].augment) if today else settings

    def find(cohorts: list[Cohort]) -> tuple[Path, Settings] | None:
        names = {_arms_key(cohorts, each): each for each in (_as_last_run(old, out), old)}
        return next(((arms / key, names[key]) for key in reversed(names) if key in past.arms), None)

    if not (stored := today) or not find(stored):
        try:
            stored = cohorts_for(old, out, as_stored=True)
        except UserError:
            return None
    reasons = _reasons(now, old, (today or stored)[0], stored[0])
    if not (found := find(stored)):
        if not (folder := _read_otherwise(out, past, old, stored)):
            return None
        found, reasons = (folder, old), [*reasons, READ_OTHERWISE]
    elif today and not reasons and keys.data_key(today) != keys.data_key(stored):
        reasons = [READ_OTHERWISE]
    folder, old = found
    return Earlier(_completed(folder, old, stored[0]), old, stored, reasons)


def take_over(out: Path, settings: Settings, today: list[Cohort]) -> Earlier | None:
    """Copies the study's arms under today's name, if they still stand. Else it returns them."""
    if not (out / PAST).exists():
        return None
    target = out / "store" / "arms" / keys.arms_key(today, settings.for_images(today[0].augment))
    if target.exists() or not (earlier := find_earlier(out, settings, today)):
        return None
    if earlier.reasons:
        return earlier
    with Store(out).lock("outputs"):
        if not target.exists():
            shutil.rmtree(partial := target.with_suffix(".part"), ignore_errors=True)
            partial.mkdir()
            for run in earlier.runs:
                Ledger(partial).enter(run)
            partial.rename(target)
    return None


def _describe(name: str, arm: ArmFacts, words: dict[str, Any], conditions: list[Condition]) -> None:
    """By its name, which is all that those releases recorded of a bundled arm."""
    method, _, condition = name.removesuffix("]").partition(" [")
    known = words | words["in a condition"] if condition else words
    title, arm.about = known.get(method.removesuffix("_multiclass"), (method, ""))
    arm.title = title + " on the subtypes" * (method.endswith("_multiclass") and bool(arm.about))
    arm.is_an_order = method.startswith(("curriculum", "vog"))
    arm.scores = ["vog"] * method.startswith("vog")
    if condition:
        arm.title, arm.listed = f"{arm.title}, with {condition}", False
        arm.condition = next((each.given for each in conditions if each.in_words == condition), {})


def _older_data(settings: Settings, abouts: dict[str, str]) -> DataFacts:
    data = settings.data
    has_votes = bool(data.votes or data.vote or data.counts) or data.recipe in ("mitoses", "lidc")
    about = abouts.get(data.about, data.about)
    if not about and data.recipe in ("mitoses", "fracatlas"):
        about = import_module(f"easyfirst.data.recipes.{data.recipe}").ABOUT
    return DataFacts(
        about=about,
        simulated=data.simulated or data.recipe == "simulated-elbow",
        slots=data.slots or data.recipe == "lidc",
        has_given_labels=bool(data.label) or data.recipe == "lidc",
        has_votes=has_votes or data.recipe == "simulated-elbow",
        has_given_split=bool(data.split),
        crop=data.crop,
        window=list(data.window) if isinstance(data.window, tuple) else None,
    )


def read_facts_of(out: Path, settings: Settings) -> Facts:
    """Formats 1 to 3 recorded less, and some of it in other files."""
    try:
        facts = Facts.model_validate(read_json(out / FILE) or {})
    except ValueError as error:
        raise UserError(f"{out / FILE} cannot be read: {error}") from None
    if "data" in facts.model_fields_set:
        return facts
    text = Path(__file__).with_name("released_words.yaml").read_text("utf-8")
    words = yaml.safe_load(text.replace("FUNCTION", settings.pacing.functions[0]))
    conditions = []
    with suppress(FileNotFoundError):
        rows = pd.read_csv(out / "conditions.csv").filter(Condition.model_fields)
        conditions = [
            Condition.model_validate(row.dropna().to_dict()) for _, row in rows.iterrows()
        ]
    for name, arm in facts.arms.items():
        _describe(name, arm, words, conditions)
    saved = read_json(out / "answers.json") or {}
    for row in (row for answer in saved.get("answers", []) for row in answer["rows"]):
        for name, title in zip(row["arms"], row["titles"], strict=True):
            arm = facts.arms.setdefault(name, ArmFacts())
            arm.title, arm.about = title, arm.about if title == arm.title else ""
    first = next(iter(facts.arms.values()), ArmFacts())
    notes, gaps = saved.get("notes", []), saved.get("gaps", "")
    recorded = {
        "data": _older_data(settings, words["of the data"]),
        "encoder": {"weights": first.pretrained_weights},
        "is_tuned_here": (out / "tuning.csv").exists(),
        "is_the_winner": settings.tuned and settings.tuned.winner == keys.baseline_key(settings),
        "caveats": [note.replace("The reference beats", "One measurement beats") for note in notes],
        "gaps": gaps if gaps.startswith("Incomplete") else "",
        "older_rules": OLDER_RULES,
        "spoken_for": ["09_verdict", "11_conditions"],
    }
    return facts.model_copy(update=recorded)
