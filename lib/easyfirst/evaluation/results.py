"""Every arm's results, computed from its runs' records and the predictions that they name."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from easyfirst.errors import NotTrainedError, UserError, suggest
from easyfirst.evaluation.metric import Metric, metric_of
from easyfirst.evaluation.metrics import Threshold, auc, decide
from easyfirst.evaluation.protocols import Value, evaluate, every_measure, last_best
from easyfirst.files import csv_text, read_json
from easyfirst.settings import Settings
from easyfirst.store.arms import Run
from easyfirst.store.cohorts import CohortRecord, CohortRecords
from easyfirst.store.keys import external_key, metric_part
from easyfirst.store.stages import Record, Store

COLUMNS = ["arm", "stage", "seed", "protocol", "stratum", "metric"]
FAILURES = "store/failures.json"
T = TypeVar("T")


class Choice(NamedTuple):
    """The model that `held_out` picks from one run, and what it predicted."""

    stage: int
    epoch: int
    on_validation: float  # the study's metric
    validation: np.ndarray  # (images, classes)
    test: np.ndarray
    threshold: Threshold


def arm_list(arms: Iterable[str]) -> list[str]:
    if isinstance(arms, str):
        raise UserError(f"Give a list of arms, as in [{arms!r}].")
    return list(arms)


class Results:
    """`study.results`. It also knows the arms of other notebooks that wrote to the same folder.

    Under folds, `values`, `test_auc` and `missing` span them all. What is laid out by run or by
    image is one fold's, so that it fits `study.cohort`; `in_fold` and `by_fold` give the others.
    """

    def __init__(
        self,
        store: Store,
        cohorts: CohortRecords,
        recorded: Callable[[], list[Run]],
        seeds: Sequence[int],
        home: Path,
        settings: Settings,
        fold: int = 1,
    ) -> None:
        self._store, self._cohorts, self._recorded = store, cohorts, recorded
        self._seeds, self.home, self._judged = set(seeds), home, settings.verdict_stage
        self.fold, self.folds = fold, settings.folds
        self.metric, self.chosen_by = metric_of(settings), metric_part(settings)
        # The folds' views share these.
        self._memos: dict[tuple, Any] = {}
        self._choices: dict[tuple[str, str], Choice] = {}
        self._runs: dict[int, dict[str, dict[int, Run]]] = {}
        self._values: dict[tuple, list[Value]] = {}
        self._texts: dict[tuple, str] = {}

    def refresh(self) -> None:
        self._runs.clear()
        self._choices.clear()
        self._memos.clear()

    def once(self, key: tuple, compute: Callable[[], T]) -> T:
        """Something that follows from every fold's results, and is kept until they change."""
        if (key := (self._judged, *key)) not in self._memos:
            self._memos[key] = compute()
        return self._memos[key]

    def _all(self) -> dict[str, dict[int, Run]]:
        if not self._runs:
            runs = self._recorded()
            self._runs.update({fold: {} for fold in range(1, self.folds + 1)})
            for run in runs:
                self._runs[run.fold].setdefault(run.arm, {})[run.seed] = run
        return self._runs[self.fold]

    def in_fold(self, fold: int) -> "Results":
        view = copy.copy(self)
        view.fold = fold
        return view

    def judging(self, stage: int) -> "Results":
        """A view in which that stage is the judged one."""
        view = copy.copy(self)
        view._judged = stage
        return view

    def _views(self) -> list["Results"]:
        return [self.in_fold(fold) for fold in range(1, self.folds + 1)]

    def by_fold(self, arm: str) -> list["Results"]:
        """A view of each fold in which the arm has run."""
        if not (views := [view for view in self._views() if arm in view.arms]):
            self.runs(arm)
        return views

    @property
    def arms(self) -> list[str]:
        """The arms that have a run for at least one of the study's seeds."""
        return [arm for arm, runs in self._all().items() if self._seeds & set(runs)]

    def runs(self, arm: str) -> dict[int, Run]:
        if not isinstance(arm, str):
            raise UserError(f"Give one arm's name, not {arm!r}.")
        if arm not in self.arms:
            raise NotTrainedError(f"No arm '{arm}' has been trained.{suggest(arm, self.arms)}")
        return {seed: run for seed, run in self._all()[arm].items() if seed in self._seeds}

    def first(self, arm: str) -> Run:
        return next(iter(self.runs(arm).values()))

    def cohort(self, arm: str) -> CohortRecord:
        """The labels that the arm is scored by."""
        return self._cohorts[self.first(arm).cohort]

    def votes(self, run: Run, rows: pd.DataFrame) -> np.ndarray | None:
        """These test or external rows' votes for each class, if the run records any."""
        counts = self._cohorts.votes(run.votes) if run.votes else None
        return None if counts is None else counts.loc[rows.index].to_numpy()

    def title(self, arm: str) -> str:
        """Plain words for an arm, or else its name."""
        runs = (run for view in self._views() for run in view._all().get(arm, {}).values())
        return next((run.title for run in runs if run.title), arm)

    def fullest(self) -> "Results":
        """The fold that has the most arms. While a sweep ends, the first is filled last."""
        return max([self, *self._views()], key=lambda view: len(view.arms))

    def shared_test(self, arm: str, against: str) -> pd.DataFrame:
        """The test rows of two arms that are to be compared."""
        if self.cohort(arm).tested_on != self.cohort(against).tested_on:
            raise UserError(
                f"'{arm}' and '{against}' were tested on other images or labels, so they cannot be"
                " compared. Train both with one `cohort`."
            )
        return self.cohort(arm).test

    def missing(self) -> dict[str, list[int]]:
        """For each arm that lacks any, the planned seeds that have no result in some fold."""
        lacking = {}
        for arm in self.arms:
            planned, views = set(range(self.first(arm).seeds_planned)), self.by_fold(arm)
            whole = planned.intersection(*(view.runs(arm) for view in views))
            lacking[arm] = sorted(planned - whole if len(views) == self.folds else planned)
        return {arm: seeds for arm, seeds in lacking.items() if seeds}

    def failures(self) -> list[str]:
        """The notebooks and seeds that failed in the last sweep."""
        return read_json(self.home / FAILURES) or []

    def records(self, run: Run) -> list[Record]:
        cohort = self._cohorts[run.cohort]
        shapes = [(len(part), len(cohort.classes)) for part in (cohort.validation, cohort.test)]
        records = [
            record
            for record in map(self._store.read, run.keys)
            if record and [record.validation.shape[1:], record.test.shape[1:]] == shapes
        ]
        if not run.keys or len(records) < len(run.keys):
            raise NotTrainedError(f"{run.arm}, seed {run.seed}, is not stored. Run its notebook.")
        return records

    def judged_stage(self, run: Run) -> int:
        """An arm with fewer stages than `verdict_stage`, such as the baseline, gives its last."""
        if isinstance(self._judged, int):
            return min(self._judged, len(run.keys))
        if self._judged == "last":
            return len(run.keys)
        labels = self._cohorts[run.cohort].validation.target.to_numpy()
        areas = [
            _choice(run, at, record, labels, self.metric).on_validation
            for at, record in enumerate(self.records(run), 1)
        ]
        return last_best(np.array(areas)) + 1

    def chosen(self, arm: str, stage: int | None = None) -> dict[int, Choice]:
        """Each seed's held-out model: at a given stage, or at the one that is judged."""
        labels = self.cohort(arm).validation.target.to_numpy()

        def choose(run: Run) -> Choice:
            if stage is not None and not 1 <= stage <= len(run.keys):
                raise UserError(f"'{arm}' has stages 1 to {len(run.keys)}.")
            at = stage or self.judged_stage(run)
            if (key := (run.keys[at - 1] if run.keys else "", run.cohort)) not in self._choices:
                self._choices[key] = _choice(
                    run, at, self.records(run)[at - 1], labels, self.metric
                )
            return self._choices[key]

        return {seed: choose(run) for seed, run in self.runs(arm).items()}

    def test_probabilities(self, arm: str) -> np.ndarray:
        """The held-out models' predictions: (seeds, test images, classes)."""
        return np.stack([choice.test for choice in self.chosen(arm).values()])

    def external(self, run: Run, stage: int) -> np.ndarray:
        """A stage's held-out predictions for its cohort's external images."""
        cohort = self._cohorts[run.cohort]
        found = self._store.recall(
            external_key(run.keys[stage - 1], cohort.external_digest, self.chosen_by)
        )
        if found is None:
            raise NotTrainedError(f"{run.arm}, seed {run.seed}, is not stored. Run its notebook.")
        return found[cohort.external.index.to_numpy(int) - cohort.internal]

    def test_auc(self, arm: str) -> float:
        """The held-out models' test AUC, averaged over seeds and folds."""
        areas = [
            auc(
                view.cohort(arm).test.target.to_numpy(),
                view.test_probabilities(arm),
                self.metric.ordered,
            )
            for view in self.by_fold(arm)
        ]
        return float(np.concatenate(areas).mean())

    def test_value(self, arm: str) -> float:
        """The same for the study's metric."""
        values = [
            self.metric.measure(targets, each.test, decide(each.test, each.threshold))[0]
            for view in self.by_fold(arm)
            for targets in [view.cohort(arm).test.target.to_numpy()]
            for each in view.chosen(arm).values()
        ]
        return float(np.mean(values))

    def values(self, arms: Iterable[str] | None = None) -> pd.DataFrame:
        """A row for every metric, stratum and epoch that a protocol picks, in every fold."""
        names = self.arms if arms is None else arm_list(arms) or self.arms
        runs = [
            run for arm in names for view in self.by_fold(arm) for run in view.runs(arm).values()
        ]
        rows = [row for run in runs for row in self._rows(run)]
        frame = pd.DataFrame(rows, columns=[*COLUMNS, "epoch", "value", "fold"])
        return frame if self.folds > 1 else frame.drop(columns="fold")

    def _evaluate(self, run: Run, stage: int, record: Record) -> list[Value]:
        cohort = self._cohorts[run.cohort]
        labels = cohort.validation.target.to_numpy(int)
        test = cohort.test
        external = cohort.external
        levels = {str(level): (test.level == level).to_numpy() for level in sorted(set(test.level))}
        strata = _strata(test, "all", levels)
        votes, shares = self.votes(run, test), run.shares_in(stage)
        values = list(
            evaluate(record, labels, test.target.to_numpy(), strata, votes, shares, self.metric)
        )
        if len(external):
            choice, found = (
                _choice(run, stage, record, labels, self.metric),
                self.external(run, stage),
            )
            for stratum, rows in _strata(external, "external", {}).items():
                targets, votes = external.target.to_numpy()[rows], self.votes(run, external[rows])
                own = every_measure(targets, found[rows], choice.threshold, votes, self.metric)
                values += [("held_out", stratum, name, choice.epoch, own[name]) for name in own]
        return values

    def _value_keys(self, run: Run) -> list[tuple]:
        return [(key, run.cohort, run.votes, bool(run.shares)) for key in run.keys]

    def _rows(self, run: Run) -> list[tuple]:
        keys = self._value_keys(run)
        if not all(key in self._values for key in keys):
            for stage, (key, record) in enumerate(zip(keys, self.records(run), strict=True), 1):
                if key not in self._values:
                    self._values[key] = self._evaluate(run, stage, record)
        return [
            (run.arm, stage, run.seed, *value, run.fold)
            for stage, key in enumerate(keys, 1)
            for value in self._values[key]
        ]

    def as_csv(self, with_unplanned: bool = False) -> str:
        """results.csv, with every planned seed. Under `paper`, a value is a mean of five."""
        self.refresh()
        every = [
            run for view in self._views() for own in view._all().values() for run in own.values()
        ]
        planned = [run for run in every if run.seed < run.seeds_planned]
        lines = [csv_text([*COLUMNS, "value", *["fold"] * (self.folds > 1)], [])]
        for run in planned if planned and not with_unplanned else every:
            with suppress(NotTrainedError):
                lines.append(self._lines(run))
        return "".join(lines)

    def _lines(self, run: Run) -> str:
        """Kept, since work by hand writes the whole file after each arm."""
        key = (run.arm, run.seed, run.fold, *self._value_keys(run))
        if key not in self._texts:
            values = defaultdict[tuple, list[float]](list)
            for *names, _, value, _ in self._rows(run):
                values[tuple(names)] += [value] if value == value else []
            fold = [run.fold] if self.folds > 1 else []
            first, *rest = ([*k, fmean(own or [np.nan]), *fold] for k, own in values.items())
            self._texts[key] = csv_text(first, rest)
        return self._texts[key]


def _choice(run: Run, stage: int, record: Record, labels: np.ndarray, metric: Metric) -> Choice:
    values = metric.by_epoch(labels, record.validation, shares := run.shares_in(stage))
    at = last_best(values)
    validation, test = record.validation[at].copy(), record.test[at].copy()
    rule = metric.rule(labels, validation, shares)
    return Choice(stage, at + 1, float(values[at]), validation, test, rule)


def _strata(rows: pd.DataFrame, whole: str, levels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    sites = sorted(set(rows.get("site", [])))
    by_site = {f"site:{site}": (rows.site == site).to_numpy() for site in sites}
    return {whole: np.full(len(rows), True), **levels, **by_site}
