"""Runs notebooks side by side, one kernel a worker."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from easyfirst.errors import ModelError, some
from easyfirst.files import write
from easyfirst.sweep.kernel import NotebookError
from easyfirst.sweep.notebook import SweptNotebook

Environment = Mapping[str, str]
Task = Callable[[Environment], None]
_STARTED = time.monotonic()


def announce(text: str) -> None:
    minutes, seconds = divmod(round(time.monotonic() - _STARTED), 60)
    sys.stderr.write(f"[{minutes:3}:{seconds:02}] {text}\n")


class LogFollower:
    """Repeats the lines that workers, here or on other nodes, add to the store's log."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self.skip()

    def skip(self) -> None:
        self._seen = self._log.stat().st_size if self._log.exists() else 0

    def __call__(self) -> None:
        if self._log.exists() and self._log.stat().st_size > self._seen:
            fresh = self._log.read_bytes()[self._seen :]
            self._seen += len(fresh)
            for line in fresh.decode(errors="replace").splitlines():
                announce(f"  trained {line}")


class Pool:
    def __init__(self, environments: list[dict[str, str]], follow: Callable[[], None]) -> None:
        self._environments, self._follow = environments, follow
        self._tasks: deque[Task] = deque()
        self._errors: list[BaseException] = []

    def run(self, tasks: Iterable[Task]) -> None:
        """An error that a task lets out, or Ctrl-C, stops every kernel and is raised here."""
        self._tasks.extend(tasks)
        work = (partial(self._work, environment) for environment in self._environments)
        threads = [threading.Thread(target=each, daemon=True) for each in work]
        try:
            for thread in threads:
                thread.start()
            while (
                alive := [thread for thread in threads if thread.is_alive()]
            ) and not self._errors:
                alive[0].join(0.5)
                self._follow()
        except KeyboardInterrupt as interrupt:
            self._errors.append(interrupt)
        if not self._errors:
            return
        while alive := [thread for thread in threads if thread.is_alive()]:
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            alive[0].join(0.2)
        raise self._errors[0]

    def _work(self, environment: Environment) -> None:
        while not self._errors:
            try:
                task = self._tasks.popleft()
            except IndexError:
                return
            try:
                task(environment)
            except BaseException as error:
                self._errors.append(error)

    def train(self, notebooks: list[SweptNotebook], seeds: list[int]) -> None:
        """Run every notebook for the seeds that it lacks, and mark each seed done or failed."""
        tasks = []
        for notebook in notebooks:
            remaining = notebook.remaining(seeds)
            size = max(1, -(-len(remaining) // len(self._environments)))
            for start in range(0, len(remaining), size):
                tasks.append(partial(self._batch, notebook, remaining[start : start + size]))
        self.run(tasks)

    def _batch(self, notebook: SweptNotebook, seeds: list[int], environment: Environment) -> None:
        title = f"{notebook.name}, seed {some(seeds)}"
        try:
            notebook.run_batch(seeds, environment)
        except NotebookError as error:
            if self._errors:
                return
            announce(f"{title} failed: {error}")
            if len(seeds) > 1 and error.kind != ModelError.__name__:
                # One bad seed must not take its batch with it. Stored stages are not repeated.
                self._tasks.extendleft(
                    partial(self._batch, notebook, [seed]) for seed in seeds[::-1]
                )
                return
            for seed in seeds:
                write(notebook.mark(seed, "failed"), str(error))
            if error.kind == ModelError.__name__:
                raise ModelError(
                    f"{notebook.name} cannot run. {str(error).partition(': ')[2]}"
                ) from None
        else:
            for seed in seeds:
                write(notebook.mark(seed), "")
            announce(f"{title} done")
