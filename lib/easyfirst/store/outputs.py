"""A folder's outputs have one writer: a sweep, or else work by hand.

Each writer lists the files that it wrote, with their hashes. Only a file that is still as it was
written is ever deleted. Any other that is in the way is set aside.
"""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from datetime import date
from itertools import count
from pathlib import Path

from easyfirst.data.tables.sheet import table_files
from easyfirst.errors import listing, notice, uninterrupted
from easyfirst.files import file_hash, read_json, write
from easyfirst.settings import Data
from easyfirst.store.origin import Origin
from easyfirst.store.stages import Store

BY_HAND, SET_ASIDE = "by-hand", "store/set-aside"
WRITTEN, READY, PLAN = "store/written.json", "store/ready", "replaces.json"
RESULTS, SETTINGS = "results.csv", "settings.yaml"
NAMES = [RESULTS, SETTINGS, "report.html", "methods.md", "provenance.json", "split.csv"]
NAMES += ["verdict.csv", "verdict.txt", "answers.json", "comparisons.csv", "predictions.csv.gz"]
NAMES += ["performance.csv", "picks.csv", "readers.csv", "conditions.csv", "hard-cases.csv"]
NAMES += ["tuning.csv", "truth.csv"]


@dataclass
class Written:
    """What one writer has put in a place, and what from."""

    origin: Origin
    seeds: list[int] = field(default_factory=list)  # those behind the tables and the verdict
    swept: bool = False
    files: dict[str, str] = field(default_factory=dict)  # each one's SHA-256

    @classmethod
    def read(cls, place: Path) -> "Written | None":
        found = read_json(place / WRITTEN)
        return found and cls(**found | {"origin": Origin(**found["origin"])})

    def save(self, place: Path) -> None:
        write(place / WRITTEN, json.dumps(asdict(self)))

    def is_untouched(self, place: Path, name: str) -> bool:
        return (place / name).is_file() and file_hash(place / name) == self.files.get(name)


def why_not_writable(out: Path, read_from: Path, data: Data) -> str:
    if read_from != out:
        return f"{out} is read-only. To write results, copy it or choose another `out`."
    for table in filter(
        None, [*table_files(data), *(join.table for join in data.join), data.features]
    ):
        if table.name in NAMES and table.parent.resolve() == out.resolve():
            return f"The results would replace your {table}. Rename it, or choose another `out`."
    return ""


def _make_way(out: Path, place: Path, names: Iterable[str]) -> None:
    """The settings stay until they are replaced, since they may be the study file."""
    held, others = Written.read(place), []
    for name in (name for name in sorted(set(names)) if (place / name).is_file()):
        if not (held and held.is_untouched(place, name)):
            others.append((place / name).relative_to(out))
        elif name != SETTINGS:
            (place / name).unlink()
    if not others:
        return
    folders = (out / SET_ASIDE / f"{date.today()}.{number}" for number in count(1))
    aside = next(each for each in folders if not any((each / path).exists() for path in others))
    for path in others:
        (aside / path).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copy2 if path.name == SETTINGS else shutil.move)(out / path, aside / path)
    notice(
        f"These files may hold edits of yours, so they are kept in {aside.relative_to(out)}:"
        f" {listing(others)}."
    )


def _clear(out: Path, place: Path, but: Collection[str] = ()) -> list[str]:
    """Returns the names of the outputs that left."""
    if not (held := Written.read(place)):
        return []
    gone = [name for name in held.files if name not in (*but, SETTINGS)]
    _make_way(out, place, gone)
    held.files = {name: own for name, own in held.files.items() if name not in gone}
    held.save(place)
    return gone


def _files_in(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return [path.relative_to(folder).as_posix() for path in paths if path != folder / PLAN]


def publish(out: Path, staged: Path, origin: Origin, seeds: list[int], arms: Path) -> None:
    """Puts a sweep's files in the place of all earlier outputs, and of the runs in `arms`."""
    names = (name for name in _files_in(staged) if not name.startswith("store/"))
    Written(origin, seeds, True, {name: file_hash(staged / name) for name in names}).save(staged)
    old = {path.relative_to(out).as_posix() for path in arms.glob("*.json")}
    write(staged / PLAN, json.dumps(sorted(old - set(_files_in(staged)))))
    with uninterrupted():
        staged.rename(out / READY)  # from here on, whoever next opens the folder can finish
        finish_publishing(out)


def finish_publishing(out: Path) -> None:
    ready = out / READY
    if not ready.exists():
        return
    with uninterrupted(), Store(out).lock("outputs"):
        new = _files_in(ready)
        coming = [*new, *(read_json(ready / PLAN) or [])]
        # All the old go before any new comes, so that even a kill here leaves no mixture.
        # The list of the new comes last, or a second try would clear them too.
        if WRITTEN in new:
            _clear(out, out / BY_HAND)
            coming += held.files if (held := Written.read(out)) else []
        for name in (name for name in coming if name.startswith("store/") and name != WRITTEN):
            (out / name).unlink(missing_ok=True)
        _make_way(out, out, (name for name in coming if not name.startswith("store/")))
        if WRITTEN in new:
            (out / WRITTEN).unlink(missing_ok=True)
        for name in sorted(new, key=lambda name: name == WRITTEN):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (ready / name).replace(out / name)
        shutil.rmtree(ready, ignore_errors=True)


def add(out: Path, files: Mapping[str, bytes | str]) -> None:
    """For a command that writes no study. Any other file of the same name is set aside."""
    contents = {name: own.encode() if isinstance(own, str) else own for name, own in files.items()}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    new = [n for n in files if not (out / n).is_file() or file_hash(out / n) != hashes[n]]
    with uninterrupted():
        _make_way(out, out, new)
        if held := Written.read(out):
            held.files |= hashes
            held.save(out)
        for name in new:
            write(out / name, contents[name])


def replace_all(out: Path, files: Mapping[str, bytes | str]) -> None:
    """These take the place of all that was written there."""
    with uninterrupted(), Store(out).lock("outputs"):
        _clear(out, out)
        if not Written.read(out):
            Written(Origin({}, [], {})).save(out)
        add(out, files)


class ByHand:
    """Work by hand writes to the study's folder, or to `by-hand/` where that is another run's.

    In either place, what was written from other settings, data, seeds or arms leaves first.
    """

    def __init__(self, out: Path, origin: Origin, seeds: list[int], study_file: Path) -> None:
        self._out, self._origin, self._seeds, self._study_file = out, origin, seeds, study_file
        self._planned, self._has_said_where = list(range(origin.settings["seeds"])), False

    def _is_anothers(self, seeds: list[int] | None) -> str:
        if (held := Written.read(self._out)) and held.swept:
            return "a sweep's outputs"
        if held and held.seeds and seeds not in (None, held.seeds, self._planned):
            return f"the outputs of seeds {listing(held.seeds)}"
        return ""

    def _claim(self, seeds: list[int] | None) -> tuple[Path, Written]:
        """With no `seeds`, it is for a file that gathers them all."""
        place = self._out
        if holds := self._is_anothers(seeds):
            place /= BY_HAND
            if not self._has_said_where:
                notice(f"The study's folder holds {holds}, so these go to {BY_HAND}/.")
            self._has_said_where = True
        held = Written.read(place) or Written(self._origin)
        if changes := self._origin.changes_since(held.origin):
            self._replace(place, f"These have changed: {listing(changes, 3)}")
            held.seeds = []
        elif seeds and held.seeds not in ([], seeds):
            self._replace(place, "The seeds have changed", but=[RESULTS])
        files = now.files if (now := Written.read(place)) else {}
        if (held := Written(self._origin, seeds or held.seeds, False, dict(files))) != now:
            held.save(place)
        return place, held

    def _replace(self, place: Path, why: str, but: Collection[str] = ()) -> None:
        gone = {Path(name).parts[0] for name in _clear(self._out, place, but)} - {RESULTS}
        if gone:
            notice(
                f"{why}. So what was written by hand before is removed: {listing(sorted(gone), 6)}."
                " Its stages are still stored, and the notebooks or `study.report()` write it anew."
            )

    def folder(self) -> Path:
        with Store(self._out).lock("outputs"):
            return self._claim(self._seeds)[0]

    def write(self, name: str, content: bytes | str, of_all_seeds: bool = False) -> None:
        content = content.encode() if isinstance(content, str) else content
        with Store(self._out).lock("outputs"):
            place, held = self._claim(None if of_all_seeds else self._seeds)
            if (place / name).resolve() == self._study_file.resolve():
                return
            if not held.is_untouched(place, name):
                _make_way(self._out, place, [name])
            held.files[name] = hashlib.sha256(content).hexdigest()
            write(place / name, content)
            held.save(place)

    def remove(self, name: str) -> None:
        with Store(self._out).lock("outputs"):
            place, held = self._claim(self._seeds)
            if name in held.files:
                _clear(self._out, place, but=set(held.files) - {name})

    def arms_changed(self, why: str) -> None:
        """Nothing that rests on an arm's old definition may pass for a result of the new."""
        with Store(self._out).lock("outputs"):
            for place in (self._out, self._out / BY_HAND):
                if (held := Written.read(place)) and held.swept:
                    notice(f"{why}. The folder's outputs stay the last sweep's, until the next.")
                else:
                    self._replace(place, why)
