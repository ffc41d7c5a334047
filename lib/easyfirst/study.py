"""A study: the cohort, and the arms trained on it."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from easyfirst.data.cohort import Cohort
from easyfirst.data.frames import FromFrame, read_frame
from easyfirst.data.loading import load_cohorts
from easyfirst.data.snapshot import load_snapshot
from easyfirst.data.summary import in_short
from easyfirst.errors import NotTrainedError, UserError, listing, notice, suggest
from easyfirst.evaluation.predictions import gather
from easyfirst.evaluation.results import Results
from easyfirst.files import BUNDLE, write
from easyfirst.settings import Network, Settings, Training
from easyfirst.settings.studyfile import (
    chosen_fold,
    chosen_seeds,
    default_out,
    find_study,
    load_settings,
)
from easyfirst.store import migrate
from easyfirst.store.arms import Ledger, Run
from easyfirst.store.cohorts import CohortRecord, CohortRecords
from easyfirst.store.job import Job
from easyfirst.store.keys import arm_settings, arms_key, history_key, score_key
from easyfirst.store.origin import Origin
from easyfirst.store.outputs import RESULTS, ByHand, why_not_writable
from easyfirst.store.stages import Store
from easyfirst.training.arm import Arm, Schedule, own_cohort, own_settings
from easyfirst.training.roster import Roster

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from easyfirst.analysis.verdict import Answer
    from easyfirst.training.heads import HeadTrainer
    from easyfirst.training.pixels import Trainer

# timm imports tqdm, which in a notebook asks for widgets that nothing here uses.
warnings.filterwarnings("ignore", "IProgress not found")


class Study:
    """`params` is a study file or the name of one; `only_seeds` is None, a seed or a list.

    Under `folds`, it trains in one `fold`, counted from 1, and its results span them all.
    """

    def __init__(
        self,
        params: str | Path | Settings | FromFrame = "quick",
        out: str | Path | None = None,
        only_seeds: int | Iterable[int] | None = None,
        fold: int | None = None,
    ) -> None:
        inputs = None
        if isinstance(params, FromFrame):
            params, inputs = params
        if isinstance(params, Settings):
            file, self.settings = Path.cwd() / params.name, params
        else:
            file = find_study(params)
            self.settings = load_settings(file)
        self.out = Path(out or default_out(file, self.settings)).expanduser().absolute()
        self.seeds = chosen_seeds(only_seeds, self.settings.seeds)
        self.fold, self._file = chosen_fold(fold, self.settings.folds), file
        job = Job.current(self.out)
        readable = self.out if job else migrate.upgrade(self.out)
        self.store, self._given = Store(readable), self.settings
        self._earlier: migrate.Earlier | None = None
        self.refusal: UserError | None = None  # what stops training, though the results open
        if inputs:
            self.cohorts = load_cohorts(self.settings, given=inputs)
        elif job:
            self.cohorts = load_snapshot(job.snapshot, self.settings)
        else:
            self._read_files(readable)
        self._unwritable = why_not_writable(self.out, readable, self._given.data)
        if self._unwritable:
            self.refusal = UserError(self._unwritable)
        self.cohort = self.cohorts[self.fold - 1]
        self.settings = self.settings.for_images(self.cohorts[0].augment)
        self.fingerprint = arms_key(self.cohorts, self.settings)
        self.origin = Origin.of(self.settings, self.cohorts)
        self._in_fold = {self.fold: self}  # `each_fold` adds the others, which share this
        self.work_for(job)

    def _read_files(self, out: Path) -> None:
        try:
            self.cohorts = migrate.cohorts_for(self.settings, out)
        except UserError as error:
            if not (earlier := migrate.find_earlier(out, self.settings, None)):
                raise
            self._earlier, self.refusal = earlier, error
            self.settings, self.cohorts = earlier.settings, earlier.cohorts
            notice(f"This folder's results are shown, but nothing can be trained. {error}")
        else:
            if earlier := migrate.take_over(out, self.settings, self.cohorts):
                self._earlier = earlier
                notice(f"{earlier.why} Its results are shown until an arm is trained.")

    @classmethod
    def from_frame(
        cls,
        table: pd.DataFrame,
        images: Any = None,
        features: Any = None,
        out: str | Path | None = None,
        **keys: Any,
    ) -> Study:
        """A study of data that is in memory. Row i of the frame is item i of the inputs.

        images: a uint8 array, a list of paths or PIL images, a Dataset, a folder or a zip.
        features: an array or a frame, with a row for each row of `table`.
        keys: the study file's, those of `data` and of the top level alike; and `size`.
        """
        keys.setdefault("name", Path(out).expanduser().resolve().name if out else "study")
        study = cls(read_frame(table, images, features, keys), out)
        notice(in_short(study.cohort, study._given))
        return study

    def each_fold(self) -> Iterator[Study]:
        """The study in each fold in turn. On one split, and in a sweep, that is itself."""
        for fold in [self.fold] if self._job else range(1, self.settings.folds + 1):
            if fold not in self._in_fold:
                other = self._in_fold[fold] = copy.copy(self)
                other.fold, other.cohort = fold, self.cohorts[fold - 1]
                vars(other).pop("subtypes", None)
                other.work_for(None)
            yield self._in_fold[fold]
            self._in_fold[fold]._roster.free_trainers()

    def __repr__(self) -> str:
        return f"Study({self.settings.name!r}, {self.cohort}, seeds {self.seeds})"

    def work_for(self, job: Job | None) -> None:
        """Under a sweep, arms and outputs wait in the job's folder until the run is whole."""
        self._job, home = job, job.outputs if job else self.store.folder.parent
        self._cohorts = CohortRecords(self.store.folder / "cohorts")
        own = Ledger(Path(job.own_runs, self.fingerprint)) if job and job.own_runs else None
        self.ledger = Ledger(home / "store" / "arms" / self.fingerprint, copy=own)
        self._by_hand = by_hand = ByHand(self.out, self.origin, self.seeds, self._file)

        def on_change(arm: str) -> None:
            if not job:
                by_hand.arms_changed(f"'{arm}' has changed or left")

        self._roster = Roster(self.settings, self.store, self.ledger, self._cohorts, job, on_change)
        self.results = Results(
            self.store,
            self._cohorts,
            self._recorded,
            self.seeds,
            home,
            self.settings,
            self.fold,
        )

    @property
    def earlier(self) -> migrate.Earlier | None:
        """What an earlier release stored for this study, until today's has trained an arm."""
        is_new = self._job or (self.ledger.folder.exists() and not self.refusal)
        return None if is_new else self._earlier

    def show_earlier(self, arm: str) -> None:
        """Goes back to an earlier release's results, if they have that arm and cannot be remade."""
        found = migrate.find_earlier(self.store.folder.parent, self._given, self.cohorts)
        if found and found.reasons and any(run.arm == arm for run in found.runs):
            self._earlier, self.refusal = found, UserError(found.why)
            self.results.refresh()
            notice(f"This is '{arm}' as an earlier release trained it.")

    def _recorded(self) -> list[Run]:
        """But for any runs that rest on a key which has since changed."""
        self._roster.queue.finish()
        runs = self.earlier.runs if self.earlier else self.ledger.runs()
        now = arm_settings(self.settings)
        runs = [run for run in runs if all(now[key] == was for key, was in run.rests_on.items())]
        seeds = self.settings.seeds  # which may have changed since
        return [replace(run, seeds_planned=min(run.own_seeds or seeds, seeds)) for run in runs]

    @property
    def outputs(self) -> Path:
        """Where this run's tables, figures and verdict are written."""
        if self._unwritable:
            raise UserError(self._unwritable)
        return self._job.outputs if self._job else self._by_hand.folder()

    def write(self, name: str, content: bytes | str | None) -> None:
        """One of this run's outputs, which leaves when they do. None removes it."""
        if self._unwritable:
            raise UserError(self._unwritable)
        if not self._job:
            self._by_hand.remove(name) if content is None else self._by_hand.write(name, content)
        elif content is None:
            (self.outputs / name).unlink(missing_ok=True)
        else:
            write(self.outputs / name, content)

    @cached_property
    def subtypes(self) -> Cohort | None:
        """The cohort labelled by the classes that `data.normal` merged, if any."""
        return self.cohort.by_subtype(self.settings.vog.classes)

    def is_stock(self, name: str) -> bool:
        """Whether this is the bundled study of that name, unchanged in all that decides results."""
        stock = load_settings(BUNDLE / "params" / f"{name}.yaml")
        others = {"name", "notebooks", "hardware", "slurm"}
        same = stock.model_dump(exclude=others) == self.settings.model_dump(exclude=others)
        return same and self.seeds == list(range(stock.seeds))

    def train(
        self,
        arm: str,
        schedule: Schedule,
        *,
        keep: bool = False,
        listed: bool = True,
        seeds: int | None = None,
        model: Network | Mapping[str, Any] | None = None,
        training: Training | Mapping[str, Any] | None = None,
        cohort: Cohort | None = None,
        watch: bool = False,
        against: str | Literal[False] | None = None,
        controls: Sequence[str] = (),
        title: str = "",
        about: str = "",
    ) -> None:
        """Train an arm for each seed, skipping every stage that is already stored.

        schedule: the stages in order, or a function from the seed to them.
        keep: store each stage's chosen weights, for Grad-CAM or export.
        listed: whether the arm is in the printed table and may be exported.
        seeds: train only the first so many.
        model, training: keys to change in those sections of the study file.
        cohort: in place of the study's own.
        watch: predict the training images after each epoch of the last stage, for `history`.
        against: the arm's own baseline; or False, if it only serves another arm.
        controls: the arms that it must also beat, unless a question lists others.
        title: plain words for it, as in "plain training for as many steps".
        about: a sentence for the methods, on what it is.

        Seeds that were trained under another definition of the arm leave the results.
        """
        if self.refusal:
            raise self.refusal
        cohort = own_cohort(cohort, self.cohort)
        settings = own_settings(self.settings, cohort, model, training)
        watch = watch or bool(self._job and arm in self._job.watched)
        keep = keep or arm in self.settings.questioned_arms or settings.network.frozen
        defined = Arm(
            arm,
            schedule,
            cohort,
            settings,
            keep,
            listed,
            seeds,
            watch,
            against,
            title,
            about,
            controls,
        )
        if self.earlier:
            self._by_hand.arms_changed("The earlier release's arms leave the results")
        try:
            self._roster.train(defined, self.seeds)
        finally:
            self._write_results()

    def forget(self, arm: str) -> None:
        """Take an arm out of the results, for every seed. Its stages stay stored."""
        if arm not in (known := [*(run.arm for run in self._recorded()), *self._roster.arms]):
            raise NotTrainedError(f"There is no arm '{arm}' to forget.{suggest(str(arm), known)}")
        if self.refusal:
            raise self.refusal
        if self.earlier:
            raise UserError(f"'{arm}' is an earlier release's, and leaves once any arm is trained.")
        self._roster.forget(arm)
        self._write_results()

    def _write_results(self) -> None:
        for study in (self, *self._in_fold.values()):
            study.results.refresh()
        if not self._job and self.ledger.folder.exists():  # a sweep writes them at its end
            with self.store.lock("results"):
                self._by_hand.write(RESULTS, self.results.as_csv(), of_all_seeds=True)
                if max(self.seeds) >= self.settings.seeds and self.outputs != self.out:
                    self.write(RESULTS, self.results.as_csv(with_unplanned=True))

    def compare(
        self,
        arm: str,
        against: str | None = None,
        controls: list[str] | Literal[False] | None = None,
    ) -> Answer:
        """Does `arm` help? It must beat `against` and every control, by default its own."""
        from easyfirst.analysis.verdict import judge

        if (answer := judge(self, arm, against, controls)).absent:
            raise NotTrainedError(answer.parts["figures"])
        missing = self.results.missing()
        for name in dict.fromkeys(name for row in answer.rows for name in row[:2]):
            if name in missing:
                answer.notes.append(f"{name} lacks seed {listing(missing[name])} of those planned.")
        return answer

    def predictions(self) -> pd.DataFrame:
        """Every judged model's predictions, as in predictions.csv.gz."""
        return gather(self.results, self.results.arms, self.cohort.classes)

    def report(self) -> Path:
        """Asks the study's questions, and writes report.html with the files behind it."""
        from easyfirst.report.folder import finish

        path = finish(self)
        self._write_results()
        return path

    def arm(self, name: str) -> Arm:
        """An arm as `train` was given it here, with its own cohort and settings."""
        return self._roster.arm(name)

    def cohort_behind(self, arm: str, fold: int | None = None) -> Cohort:
        """The cohort that an arm was trained and tested on, with its votes and pixels."""
        fold = fold or self.fold
        usual = (self.earlier.cohorts if self.earlier else self.cohorts)[fold - 1]
        record = self.results.in_fold(fold).cohort(arm)
        own = self._roster.arms[arm].cohort if arm in self._roster.arms else None
        for cohort in filter(None, [own, usual, usual.by_subtype(self.settings.vog.classes)]):
            found = CohortRecord.of(cohort)
            if (found.trained_on, found.tested_on) == (record.trained_on, record.tested_on):
                return cohort
        raise NotTrainedError(f"'{arm}' has a cohort of its own. Call `study.train` in that fold.")

    def trainer(self, arm: str) -> Trainer | HeadTrainer:
        return self._roster.trainer(self.arm(arm))

    def models(
        self, arm: str, seed: int, stage: int | None = None, epochs: Sequence[int] | None = None
    ) -> list[torch.nn.Module]:
        """A stage's models (the last stage's by default) at these epochs, or its held-out one.

        A stage whose weights were not kept is trained again to get them.
        """
        chain = self._roster.trained_chain(arm, seed, self.seeds)
        files = self._roster.queue.weights(chain, chain.place(stage, epochs), epochs or None)
        return list(map(self.trainer(arm).load, files))

    def order(self, arm: str, seed: int, stage: int | None = None) -> np.ndarray:
        """The rows of the cohort that a stage (the last by default) trained on: (epochs, size)."""
        chain = self._roster.trained_chain(arm, seed, self.seeds)
        if (found := chain.order(chain.place(stage))) is None:
            raise NotTrainedError(f"The order of '{arm}', seed {seed}, is not stored.")
        return found

    def history(self, arm: str, seed: int) -> np.ndarray:
        """Probabilities for the training images in the last stage: (epochs, images, classes).

        Unless the arm was trained with `watch=True`, the first call trains that stage once more.
        """
        chain = self._roster.trained_chain(arm, seed, self.seeds)
        return self.store.remember(
            history_key(chain.keys), partial(self._roster.queue.history, chain)
        )

    def remember(
        self, arm: str, seed: int, what: Any, compute: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """An array that follows from one run of an arm. It is stored until `compute` is edited."""
        keys = self._roster.trained_chain(arm, seed, self.seeds).keys
        self._roster.remembered.append(str(what[0] if isinstance(what, list) and what else what))
        key, outer = score_key(keys, what, compute), self._roster.only
        self._roster.only = (arm, seed)
        try:
            return self.store.remember(key, compute)
        finally:
            self._roster.only = outer
