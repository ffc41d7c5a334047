"""The names that notebooks gave to chains of stages. It is how one notebook sees another's arms."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from operator import attrgetter, eq
from pathlib import Path
from typing import Any

from filelock import FileLock

from easyfirst.errors import UserError
from easyfirst.files import digest, read_json, write

BY_HAND = -1


@dataclass
class Run:
    """One seed of one arm, with all that it takes to read its results."""

    arm: str
    seed: int
    seeds_planned: int
    keys: list[str]  # one a stage; empty in a dry run that cannot know them yet
    images: list[int]
    steps: list[int]
    task: str
    network: dict[str, Any]
    listed: bool
    kept: bool
    place: list[int]  # the notebook that defined it, and the arm's turn there
    # A migrated run may have these blank.
    cohort: str = ""  # the key of a `CohortRecord`
    training: dict[str, Any] = field(default_factory=dict)
    schedule: str = ""  # a hash of the function that gave the stages, if one did
    fold: int = 1
    outline: list[Any] = field(default_factory=list)  # the kinds of stage, and two counts of them
    seen: list[str] = field(default_factory=list)  # by stage, a hash of the rows trained on so far
    relabelled: bool = False  # some stage's targets are not the cohort's labels
    shuffled: bool = False  # every stage draws at random, with the cohort's labels and no weights
    scores: list[str] = field(default_factory=list)  # the remembered scores that its schedule read
    extras: list[str] = field(default_factory=list)  # which of `Stage`'s options it has, but `size`
    against: str | bool | None = None  # its own baseline, or False if it only serves another arm
    title: str = ""
    about: str = ""
    votes: str = ""  # the key of its cohort's votes, if it has any
    condition: dict[str, Any] = field(default_factory=dict)  # how its cohort was made poorer
    controls: list[str] = field(default_factory=list)  # its own, which a question takes
    rests_on: dict[str, Any] = field(default_factory=dict)  # its part of `keys.arm_settings`
    own_seeds: int = 0  # how many seeds the arm is limited to, if it is
    shares: list[list[float]] = field(default_factory=list)  # by stage, each class's of the loss

    def shares_in(self, stage: int) -> list[float] | None:
        return self.shares[stage - 1] if self.shares else None

    def is_like(self, other: "Run") -> bool:
        """Whether two runs could be one arm's, in different folds."""
        (kinds, *counts), (other_kinds, *other_counts) = self.outline, other.outline
        ours, theirs = ((run.task, run.network, run.training) for run in (self, other))
        return (ours, kinds) == (theirs, other_kinds) and any(map(eq, counts, other_counts))

    def is_same(self, other: "Run") -> bool:
        return (self.keys, self.cohort) == (other.keys, other.cohort)

    def has_the_code_of(self, other: "Run") -> bool:
        parts = attrgetter("cohort", "training", "network", "schedule")
        return parts(self) == parts(other)


def keys_behind(
    orders: Collection[str], scores: Collection[str], task: str, has_own_network: bool
) -> list[str]:
    """Which of `keys.arm_settings` a run may rest on. An order of the user's may read any."""
    bears = {
        "pacing": set(orders) - {"shuffled", "blend", "by_ease"},
        "vog.until": set(orders) - {"shuffled", "blend", "paced"},
        "vog.checkpoints": "vog" in scores,
        "vog.classes": task != "label",
        "proxies.teacher": has_own_network or "confidence" in scores,
    }
    return [key for key, may in bears.items() if may]


def outdated(recorded: list[Run], blank: Run, now: Mapping[int, Run | None]) -> list[Run]:
    """Which of an arm's recorded runs its present definition would not give.

    `blank` is that definition without its stages, in one fold. `now` has the run that it gives for
    each seed, or None where that cannot be a stored one. It lacks the seeds that cannot be told.
    """
    here = [run for run in recorded if run.fold == blank.fold]
    differing = []
    for run in (run for run in here if run.seed in now):
        new = now[run.seed]
        if new is None or not new.is_same(run):
            differing.append(run)
    unknown = [run for run in here if run.seed not in now]
    gone = differing + [run for run in unknown if differing or not run.has_the_code_of(blank)]
    # Another fold's stages cannot be worked out from this one's rows, only their outline.
    elsewhere = [run for run in recorded if run.fold != blank.fold]
    known = [run for run in now.values() if run]
    return gone + [run for run in elsewhere if gone or not all(map(run.is_like, known))]


def in_order(runs: list[Run]) -> list[Run]:
    """As the notebooks define them."""
    first: dict[str, list[int]] = {}
    for run in runs:
        first[run.arm] = min(first.get(run.arm, run.place), run.place)
    return sorted(runs, key=lambda run: (first[run.arm], run.arm, run.seed, run.fold))


class Ledger:
    """A `copy` is told of every change that is made through this object."""

    def __init__(self, folder: Path, copy: "Ledger | None" = None) -> None:
        self.folder, self._copy = folder, copy
        self._lock = FileLock(folder.with_suffix(".lock"))

    def _path(self, arm: str, seed: int | str, fold: int = 1) -> Path:
        # Any text may name an arm, so the file's name is made from it, not of it.
        slug = re.sub(r"[^A-Za-z0-9_]", "-", arm)[:40]
        of_fold = f".fold-{fold}" if fold > 1 else ""
        return self.folder / f"{slug}-{digest(arm)[:6]}.{seed}{of_fold}.json"

    def _read(self, pattern: str) -> list[Run]:
        return [Run(**facts) for facts in map(read_json, self.folder.glob(pattern)) if facts]

    def runs(self, arm: str | None = None) -> list[Run]:
        """One arm's runs, or all."""
        return in_order(self._read("*.json" if arm is None else self._path(arm, "*").name))

    def enter(self, run: Run) -> None:
        path, own = self._path(run.arm, run.seed, run.fold), replace(run)
        with self._lock:
            for earlier in self._read(path.name):
                notebooks = {earlier.place[0], run.place[0]}
                if earlier.is_same(run):
                    run.place, run.kept = min(earlier.place, run.place), earlier.kept or run.kept
                    run.title, run.about = run.title or earlier.title, run.about or earlier.about
                    if len(notebooks) == 2:
                        run.controls = run.controls or earlier.controls
                    if run.against is None and len(notebooks) == 2:
                        run.against = earlier.against
                elif len(notebooks) == 2 and BY_HAND not in notebooks and earlier.keys and run.keys:
                    raise UserError(
                        f"Two notebooks define the arm '{run.arm}' differently. Rename one."
                    )
            write(path, json.dumps(asdict(run)))
        if self._copy:
            self._copy.enter(own)

    def remove(self, runs: list[Run]) -> None:
        with self._lock:
            for run in runs:
                self._path(run.arm, run.seed, run.fold).unlink(missing_ok=True)
        if self._copy:
            self._copy.remove(runs)
