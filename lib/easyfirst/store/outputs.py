"""Keeps a study's folder one run's: a sweep replaces its outputs together, and work by hand never
writes over a fuller run's."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from filelock import BaseFileLock

from easyfirst.errors import listing, notice, uninterrupted
from easyfirst.files import read_json, write
from easyfirst.store.origin import READING, Origin
from easyfirst.store.stages import Store

VERDICT: tuple[str, ...] = ("verdict.csv", "verdict.txt", "comparisons.csv", "predictions.csv.gz")
VERDICT += ("answers.json", "picks.csv", "performance.csv")
OUTPUTS = (
    *VERDICT,
    "results.csv",
    "report.html",
    "split.csv",
    "hard-cases.csv",
    "readers.csv",
    "conditions.csv",
    "methods.md",
    "tuning.csv",
    "provenance.json",
    "tables/*.csv",
    "tables/*.tex",
    "figures/*.pdf",
    "executed/*.ipynb",
    "batches/*.ipynb",
    "model/config.json",
    "model/model.safetensors",
    "model/README.md",
    "model/encoder/config.json",
    "model/encoder/model.safetensors",
)
# These stay when an arm changes. results.csv is written anew.
OF_NO_ARM = ("results.csv", "split.csv", "tuning.csv", "provenance.json", "batches")
BY_HAND, WITHDRAWN = "by-hand", "store/withdrawn"
CREATOR = "easyfirst"  # in each figure's metadata
READY, PLAN = "store/ready", "replaces.json"


def output_files(out: Path, by_hand: bool = True) -> list[Path]:
    homes = [out, *(out.glob(f"{BY_HAND}/*") if by_hand else [])]
    return [path for home in homes for pattern in OUTPUTS for path in home.glob(pattern)]


def is_ours(path: Path) -> bool:
    """Whether `Page` wrote it, for a table or figure: a notebook may save its own beside them."""
    if path.parent.name == "figures":
        return f"/Creator ({CREATOR})".encode() in path.read_bytes()
    if path.parent.name == "tables":
        latex = path.with_suffix(".tex")
        return (
            path.with_suffix(".csv").exists() and latex.exists() and latex.read_bytes()[:2] == b"% "
        )
    return True


def _clear(out: Path, files: Iterable[Path]) -> None:
    """A table or figure that we may not have written is set aside, never deleted."""
    ours = {path: is_ours(path) for path in files if path.exists()}
    for path in filter(ours.get, ours):
        path.unlink()
    if others := [path for path in ours if not ours[path]]:
        _move_into(out, "store/set-aside", others)
        names = listing([path.name for path in others])
        notice(f"From before this run, and now in store/set-aside: {names}.")


def _move_into(out: Path, folder: str, files: Iterable[Path]) -> None:
    for path in files:
        place = out / folder / path.relative_to(out)
        place.parent.mkdir(parents=True, exist_ok=True)
        path.replace(place)


def _note_on(home: Path, path: Path) -> Path:
    return home / "store" / "rests-on" / path.relative_to(home).with_suffix(".json")


def write_result(home: Path, name: str, content: bytes | str, arms: list[str]) -> None:
    """Writes a table, figure or list, and notes which arms it rests on."""
    write(_note_on(home, home / name), json.dumps(arms))
    write(home / name, content)


def _resting_on(arm: str, home: Path) -> list[Path]:
    """A file with no note may rest on any arm."""
    exported = (read_json(home / "model/config.json") or {}).get("easyfirst", {}).get("chosen", "")
    found = []
    for path in filter(is_ours, output_files(home, by_hand=False)):
        top = path.relative_to(home).parts[0]
        if top == "model":
            rests = exported.startswith(f"{arm}, seed ")
        else:
            arms = read_json(_note_on(home, path))
            rests = top not in OF_NO_ARM and (arms is None or arm in arms)
        if rests:
            found.append(path)
    return found


def publish(out: Path, staged: Path, outdated: Iterable[Path]) -> None:
    """Put the staged files in the place of the last run's."""
    new = {path.relative_to(staged) for path in staged.rglob("*") if path.is_file()}
    old = {path.relative_to(out) for path in outdated} - new
    write(staged / PLAN, json.dumps(sorted(map(str, old))))
    with uninterrupted():
        staged.rename(out / READY)  # from here on, whoever next opens the folder can finish
        finish_publishing(out)


def finish_publishing(out: Path) -> None:
    ready = out / READY
    if not ready.exists():
        return
    with uninterrupted(), Store(out).lock("outputs"):
        _clear(out, (out / name for name in read_json(ready / PLAN) or []))
        shutil.rmtree(out / WITHDRAWN, ignore_errors=True)
        new = {
            path: out / path.relative_to(ready)
            for path in ready.rglob("*")
            if path.is_file() and path != ready / PLAN and path.suffix != ".lock"
        }
        # All the old go before any new comes, so that even a kill here leaves no mixture.
        # The settings alone stay till replaced, as they may be the study file.
        for place in set(new.values()) - {out / "settings.yaml"}:
            place.unlink(missing_ok=True)
        for path, place in new.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            path.replace(place)
        shutil.rmtree(ready, ignore_errors=True)


class HandOutputs:
    """Where a notebook that is run by hand may write."""

    def __init__(
        self, out: Path, origin: Origin, seeds: list[int], fold: int, had_arms: bool
    ) -> None:
        self._fold = fold
        self._out, self._origin, self._seeds, self._had_arms = out, origin, seeds, had_arms
        self._planned = list(range(origin.settings["seeds"]))
        self._told: set[str] = set()

    @cached_property
    def _lock(self) -> BaseFileLock:
        return Store(self._out).lock("outputs")

    def _tell(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            notice(text)

    def _held(self) -> Origin | None:
        """The origin of what the folder holds. Format 1 did not say, but its arms' key does."""
        held = Origin.read(self._out)
        if held is None and output_files(self._out):
            held = Origin(self._origin.settings, [], {}, self._planned)
            if self._origin.settings["private"]:
                held.settings = held.settings | {"private": False}
        if held and not held.contents:
            unknown = {"the labels or splits": "unknown"}
            held.contents = self._origin.contents if self._had_arms else unknown
            held.save(self._out)
        return held

    def folder(self, of_these_seeds: bool = True) -> Path:
        """results.csv gathers every seed. All else is `of_these_seeds` alone."""
        whole = self._seeds == self._planned
        with self._lock:
            held = self._held()
            changes = self._origin.changes_since(held) if held else []
            is_fuller = held and len(held.seeds) > len(self._seeds) and not whole
            # A new default must not clear what an earlier release wrote.
            if held and changes and (held.swept or is_fuller or held.reading < READING):
                return self._aside(f"another run's outputs (changed: {listing(changes, 3)})")
            if held is None or changes:
                _clear(self._out, output_files(self._out))
                held = replace(self._origin)
                held.save(self._out)
            if of_these_seeds and held.swept and self._fold > 1:
                return self._aside("the figures of fold 1")
            if of_these_seeds and held.seeds != self._seeds:
                if held.seeds and (extra := sorted(set(self._seeds) - set(self._planned))):
                    return self._aside(
                        f"only the {len(self._planned)} seeds that `seeds` plans, without seed"
                        f" {listing(extra)}"
                    )
                if held.swept or not (whole or set(held.seeds) < set(self._seeds)):
                    return self._aside(f"the outputs of seeds {listing(held.seeds)}")
                _clear(self._out, set(output_files(self._out, False)) - {self._out / "results.csv"})
                held.seeds = self._seeds
                held.save(self._out)
        return self._out

    def _aside(self, holds: str) -> Path:
        seeds = self._seeds
        is_span = len(seeds) > 2 and seeds == list(range(seeds[0], seeds[-1] + 1))
        which = f"{seeds[0]}-to-{seeds[-1]}" if is_span else "-".join(map(str, seeds))[:100]
        aside = self._out / BY_HAND / f"seeds-{which}"
        if (held := Origin.read(aside)) is None or self._origin.changes_since(held):
            _clear(self._out, output_files(aside))
            self._origin.save(aside)
        self._tell(f"The study's folder holds {holds}, so these go to {BY_HAND}/{aside.name}.")
        return aside

    def arm_changed(self, arm: str) -> None:
        """Nothing that rests on an arm's old definition may pass for a result of the new."""
        with self._lock:
            folder = self.folder(of_these_seeds=False)
            homes = {folder, *self._out.glob(f"{BY_HAND}/*")}
            gone = [path for home in sorted(homes) for path in _resting_on(arm, home)]
            _move_into(self._out, WITHDRAWN, gone)
            if (provenance := read_json(folder / "provenance.json")) is not None:
                arms = sorted({arm, *provenance.get("changed by hand", [])})
                text = json.dumps(provenance | {"changed by hand": arms}, indent=2)
                write(folder / "provenance.json", text + "\n")
        if gone:
            names = list(dict.fromkeys(path.relative_to(self._out).parts[0] for path in gone))
            notice(
                f"'{arm}' has changed, so what rested on it has moved to {WITHDRAWN}, from"
                f" {listing(names, 12)}. To renew it, run the notebooks, `easyfirst run` or"
                " `study.report()`."
            )
