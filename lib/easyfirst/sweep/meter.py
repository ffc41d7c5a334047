"""One bar for a whole sweep, from what its workers report as they train."""

import json
from collections import Counter
from contextlib import suppress
from statistics import mean

from easyfirst.progress import Progress
from easyfirst.sweep.notebook import SweptNotebook


def share_done(steps: dict[tuple[int, ...], int], finished: set[tuple[int, ...]]) -> float:
    """`steps` has those trained so far for each notebook, fold and seed.

    A notebook's cost is known once any seed of it has finished. Until then it is a guess.
    """
    known = {
        place: mean(steps[unit] for unit in finished if unit[0] == place)
        for place in {unit[0] for unit in finished}
    }
    guess = mean(known.values()) if known else 0
    begun = Counter[int]()
    for unit, count in steps.items():
        begun[unit[0]] = max(begun[unit[0]], count)
    guess = guess or 2 * max(begun.values(), default=0)
    total = sum(
        count
        if unit in finished
        else max(count, known.get(unit[0], max(guess, 1.5 * begun[unit[0]])))
        for unit, count in steps.items()
    )
    return min(0.99, sum(steps.values()) / total) if total else 0


class Meter:
    def __init__(
        self, notebooks: list[SweptNotebook], seeds: list[int], progress: Progress
    ) -> None:
        self._progress, self._file, self._stages = progress, notebooks[0].job.reports, 0
        self._marks = {
            (each.job.notebook, each.fold, seed): each.mark(seed)
            for each in notebooks
            for seed in each.remaining(seeds)
        }
        self._steps: dict[tuple[int, ...], int] = dict.fromkeys(self._marks, 0)
        self._file.touch()
        self._read = self._file.stat().st_size

    def __call__(self) -> None:
        title = ""
        with self._file.open("rb") as file:
            file.seek(self._read)
            whole_lines = [line for line in file if line.endswith(b"\n")]
        for line in whole_lines:
            self._read += len(line)
            with suppress(ValueError, KeyError):  # on shared storage, two nodes' lines can mingle
                *unit, steps, last = json.loads(line)
                self._steps[tuple(unit)] += steps
                self._stages += 1
                title = f"{self._stages} stages trained; last {last}"
        if title:
            finished = {unit for unit, mark in self._marks.items() if mark.exists()}
            self._progress.n = share_done(self._steps, set(finished))
        self._progress.advance(title=title)
