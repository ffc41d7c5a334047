"""The second half of a sweep: each notebook once, over all seeds, knowing every other's arms."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from easyfirst.errors import UserError
from easyfirst.evaluation.results import FAILURES
from easyfirst.files import write
from easyfirst.progress import Progress
from easyfirst.store.arms import Ledger, Run
from easyfirst.study import Study
from easyfirst.sweep.kernel import NotebookError
from easyfirst.sweep.notebook import SweptNotebook
from easyfirst.sweep.pool import Environment, Pool


def _models(runs: list[Run], fold: int) -> set[tuple[object, ...]]:
    return {(run.arm, run.seed, run.cohort, *run.keys) for run in runs if run.fold == fold}


class WholePass:
    """It writes in `outputs`, and adds to `failures`."""

    def __init__(self, study: Study, pool: Pool, outputs: Path, failures: dict[str, str]) -> None:
        self._study, self._pool, self._outputs, self._failures = study, pool, outputs, failures
        self._ledger = Ledger(outputs / "store" / "arms" / study.fingerprint)
        self.excuses: dict[str, str] = {}  # why a notebook does not apply

    def run(self, notebooks: list[SweptNotebook], progress: Progress) -> None:
        def execute(turn: list[SweptNotebook]) -> None:
            write(self._outputs / FAILURES, json.dumps(list(self._failures)))
            self._pool.run(partial(self._execute, each, progress) for each in turn)
            self._gather(notebooks)

        self._gather(notebooks)
        for last in (False, True):
            before = self._ledger.runs()
            turn = {n.job.notebook: n for n in notebooks if (n.fold, n.concludes) == (1, last)}
            execute(list(turn.values()))
            others = (each for each in notebooks if each.fold > 1 and each.job.notebook in turn)
            if behind := [n for n in others if self._is_behind(n, turn[n.job.notebook], before)]:
                execute(behind)
                execute([turn[place] for place in sorted({each.job.notebook for each in behind})])

    def _runs(self, notebook: SweptNotebook, folder: Path) -> list[Run]:
        """Those of the seeds that it finished. Its place in the study may have changed."""
        seeds = set(self._study.seeds) - set(notebook.remaining(self._study.seeds))
        runs = [run for run in Ledger(folder / self._study.fingerprint).runs() if run.seed in seeds]
        return [replace(run, place=[notebook.job.notebook, run.place[1]]) for run in runs]

    def _gather(self, notebooks: list[SweptNotebook]) -> None:
        """Makes the ledger anew, from what each notebook last trained."""
        shutil.rmtree(self._ledger.folder, ignore_errors=True)
        for each in notebooks:
            for run in self._runs(each, each.whole_runs) or self._runs(each, each.batch_runs):
                with suppress(UserError):  # its own pass meets the error again, and reports it
                    self._ledger.enter(run)

    def _is_behind(self, other: SweptNotebook, first: SweptNotebook, before: list[Run]) -> bool:
        """Whether another fold's batches cannot stand for its pass over all seeds.

        That is so if an arm is trained in a `report` cell, or depends on which seeds are at hand.
        """
        batch, whole = self._runs(first, first.batch_runs), self._runs(first, first.whole_runs)
        has = {(run.arm, run.seed) for run in before if run.fold == other.fold}
        is_alike = _models(batch, 1) <= _models(whole, 1) <= _models(before, 1)
        return not is_alike or any((run.arm, run.seed) not in has for run in whole)

    def _execute(
        self, notebook: SweptNotebook, progress: Progress, environment: Environment
    ) -> None:
        lacking, name = notebook.remaining(self._study.seeds), f"{notebook.title}, over all seeds"
        self._failures.pop(name, None)
        if seeds := [seed for seed in self._study.seeds if seed not in lacking]:
            try:
                excuse = notebook.run_whole(seeds if lacking else None, environment, self._outputs)
                if notebook.fold == 1 and excuse:
                    self.excuses[notebook.name] = f"{notebook.name}: {excuse}"
            except NotebookError as error:
                self._failures[name] = str(error)
        progress.n = min(progress.n + 1, progress.total)
