"""One bar for a whole sweep: the steps that its workers have trained, of those that it needs."""

import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from statistics import median

from easyfirst.errors import UserError
from easyfirst.progress import Progress
from easyfirst.store.arms import Run
from easyfirst.store.stages import Store
from easyfirst.sweep.dry_run import CarryOut, steps_by_key
from easyfirst.sweep.pool import Task

# Seconds before the work is counted. That takes a kernel, which a short sweep should not pay for.
COUNT_AFTER = {"terminal": 3}
COUNT_AFTER_OTHERWISE = 30


class Meter:
    """Workers, here or on other nodes, add a line to the store's log for each stage."""

    def __init__(
        self, store: Store, progress: Progress, plan: Callable[[CarryOut], list[Run]]
    ) -> None:
        self._store, self._progress, self._plan = store, progress, plan
        self._seen, self._trained = self._size(), list[tuple[str, int]]()
        self._counter = threading.Thread(target=self._count, daemon=True)
        self._steps: dict[tuple[str, int], float] = {}
        self._typical = self._total = 0.0
        self._is_over = False

    def _size(self) -> int:
        return self._store.log.stat().st_size if self._store.log.exists() else 0

    def _done(self) -> float:
        return sum(self._steps.get(stage, self._typical) for stage in self._trained)

    def _in_turn(self, tasks: Iterable[Task]) -> None:
        """Not in a `Pool`, whose failure would stop the sweep's kernels too."""
        for task in tasks:
            if not self._is_over:
                task({})

    def _count(self) -> None:
        with suppress(UserError, OSError, ValueError):  # the sweep itself reports what fails
            runs = self._plan(self._in_turn)
            steps = steps_by_key(runs)
            # An arm that waits on another's scores is taken to cost what a first stage does.
            self._typical = median(run.steps[0] for run in runs if run.steps)
            self._steps = {(run.arm, at): n for run in runs for at, n in enumerate(run.steps, 1)}
            left = sum(
                count for key, count in steps.items() if not self._store.predictions(key).exists()
            )
            self._total = self._done() + left + self._typical * sum(not run.keys for run in runs)

    def finish(self) -> None:
        """Counting runs the notebooks, so it must end before their last pass writes anything."""
        self._is_over = True
        if self._counter.is_alive():
            self._counter.join()

    def __call__(self) -> None:
        progress, title = self._progress, ""
        if self._size() > self._seen:
            fresh = self._store.log.read_bytes()[self._seen :]
            self._seen += len(fresh)
            for arm, seed, stage in re.findall(
                r"(.*), seed (\d+), stage (\d+)", fresh.decode(errors="replace")
            ):
                self._trained.append((arm, int(stage)))
                title = (
                    f"{len(self._trained)} stages trained; last {arm}, seed {seed}, stage {stage}"
                )
        wait = COUNT_AFTER.get(progress.where, COUNT_AFTER_OTHERWISE)
        if self._counter.ident is None and time.monotonic() - progress.started > wait:
            self._counter.start()
        if self._total:
            progress.done = min(0.99, self._done() / self._total)
        progress.advance(title=title)
