"""The arms that a study has defined: training them, and keeping the ledger true to them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from easyfirst.errors import NotTrainedError, UserError, suggest, uninterrupted
from easyfirst.files import digest
from easyfirst.progress import Progress
from easyfirst.settings import Settings
from easyfirst.stage import Stage
from easyfirst.store.arms import BY_HAND, Ledger, Run, keys_behind, outdated
from easyfirst.store.code import CodeDigest
from easyfirst.store.cohorts import CohortRecords
from easyfirst.store.job import Job
from easyfirst.store.keys import arm_settings, identify, root_key
from easyfirst.store.stages import Store
from easyfirst.training.arm import Arm
from easyfirst.training.chain import Chain
from easyfirst.training.heads import HeadTrainer
from easyfirst.training.queue import Queue, in_groups

if TYPE_CHECKING:
    from easyfirst.training.pixels import Trainer


def _kind_of(stage: Stage) -> str:
    given = [extra is not None for extra in (stage.size, stage.targets, stage.weights)]
    return " ".join([getattr(stage.order, "__qualname__", ""), str(given), *stage.hooks])


class Roster:
    """`on_change` is told each arm whose recorded runs are about to be replaced or to leave."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        ledger: Ledger,
        cohorts: CohortRecords,
        job: Job | None,
        on_change: Callable[[str], None],
    ) -> None:
        self._settings, self._store, self._ledger, self._cohorts = settings, store, ledger, cohorts
        self._kind = job.kind if job else None
        self._notebook = job.notebook if job else BY_HAND
        self._on_change, self._may_train = on_change, self._kind != "plan"
        self.arms: dict[str, Arm] = {}
        self.remembered: list[str] = []  # the name of each score that has been asked for
        self.only: tuple[str, int] | None = None  # the run whose score is being computed
        self._chains: dict[tuple[Arm, int], Chain] = {}
        self._trainers: dict[str, Trainer | HeadTrainer] = {}
        self.queue = Queue(store, self.trainer, job)

    def arm(self, name: str) -> Arm:
        if name not in self.arms:
            raise NotTrainedError(
                f"Call `study.train` for '{name}' first.{suggest(name, self.arms)}"
            )
        return self.arms[name]

    def chain(self, arm: Arm, seed: int) -> Chain:
        if (arm, seed) not in self._chains:
            start = len(self.remembered)
            chain = self._chains[arm, seed] = Chain(arm, seed, self._store)
            chain.scores = sorted(set(self.remembered[start:]))
        return self._chains[arm, seed]

    def trained_chain(self, name: str, seed: int, seeds: list[int]) -> Chain:
        """Other seeds than the study's are at hand only while their records are being checked."""
        arm = self.arm(name)
        if self.only and self.only != (name, seed):
            raise UserError(
                f"A score of '{self.only[0]}', seed {self.only[1]}, reads '{name}', seed {seed}, so"
                " an edit to that run would go unnoticed. Put what it needs from that run in a"
                " variable, outside the function, and read that."
            )
        if self._may_train and (seed not in seeds or seed >= (arm.seeds or seed + 1)):
            raise NotTrainedError(f"Call `study.train` for '{name}' and seed {seed} first.")
        return self.chain(arm, seed)

    def trainer(self, arm: Arm) -> Trainer | HeadTrainer:
        if not self._may_train:
            raise NotTrainedError("This run would have to be trained first.")
        key = digest(root_key(arm.cohort, arm.settings, 0), arm.cohort.later_digest)
        if key not in self._trainers and arm.settings.network.frozen:
            self._trainers[key] = HeadTrainer(arm.cohort, arm.settings)
        elif key not in self._trainers:
            with uninterrupted():
                from easyfirst.training.pixels import Trainer

            # Each network holds its pixels and its lanes on the card, so only one is kept.
            self._trainers = {k: v for k, v in self._trainers.items() if isinstance(v, HeadTrainer)}
            self._trainers[key] = Trainer(arm.cohort, arm.settings)
        return self._trainers[key]

    def free_trainers(self) -> None:
        """Each holds a copy of the features, or memory on the card."""
        self._trainers = {}

    def forget(self, name: str) -> None:
        self.queue.finish()
        self._on_change(name)
        self._ledger.remove(self._ledger.runs(name))
        self.arms.pop(name, None)

    def train(self, arm: Arm, seeds: list[int]) -> None:
        if arm.name in self.arms:
            self.queue.finish()
        self.arms[arm.name] = arm
        blank, recorded = self._blank_run(arm), self._ours(arm, seeds)
        own = [seed for seed in seeds if arm.seeds is None or seed < arm.seeds]
        # What is outdated leaves before any training, so an interruption leaves none of it.
        now = self._without_training(arm, blank, recorded, own)
        recorded = self._withdraw(recorded, blank, now)

        if self._kind == "plan":
            for seed in own:
                self._ledger.enter(self._planned(arm, blank, seed))
            return
        with Progress(arm.name, left := len(own)) as progress:
            for group in in_groups(arm, own):
                # A seed that needed new scores shows only now what it is.
                if fresh := {s: self._run(arm, blank, s) for s in group if s not in now}:
                    recorded = self._withdraw(recorded, blank, now | fresh)
                self.queue.train(
                    [self.chain(arm, seed) for seed in group], partial(self._enter, blank)
                )
                left -= len(group)
                progress.total = progress.n + left  # what was stored took no time

    def _enter(self, blank: Run, chain: Chain) -> None:
        self._ledger.enter(self._run(chain.arm, blank, chain.seed))

    def _blank_run(self, arm: Arm) -> Run:
        settings = arm.settings
        return Run(
            arm=arm.name,
            seed=0,
            fold=arm.cohort.fold,
            seeds_planned=min(int(arm.seeds or settings.seeds), settings.seeds),
            own_seeds=int(arm.seeds or 0),
            keys=[],
            images=[],
            steps=[],
            task=arm.cohort.task,
            network=identify(settings.network),
            listed=bool(arm.listed),
            kept=bool(arm.keep),
            place=[self._notebook, list(self.arms).index(arm.name)],
            cohort=self._cohorts.add(arm.cohort, save=self._kind != "plan"),
            training=settings.training.model_dump(),
            against=arm.against,
            title=arm.title,
            about=arm.about,
            controls=list(arm.controls),
            votes=self._cohorts.add_votes(arm.cohort, save=self._kind != "plan"),
            condition=arm.cohort.condition,
            # A dict often holds only this kernel's seeds, so it cannot tell definitions apart.
            schedule=CodeDigest(arm.schedule, mappings=False).value
            if callable(arm.schedule)
            else "",
        )

    def _run(self, arm: Arm, blank: Run, seed: int) -> Run:
        chain = self.chain(arm, seed)
        kept = blank.kept or (len(chain.stages) == 1 and chain.stages[0].is_plain)
        kinds = list(map(_kind_of, chain.stages))
        # A fold can lack a level, so one stage a level is the same outline whatever their number.
        outline = [digest(sorted(set(kinds))), len(kinds), len(kinds) - len(arm.cohort.levels)]
        run = replace(blank, seed=seed, kept=kept, outline=outline)
        run = replace(run, seen=chain.seen, relabelled=chain.relabelled, scores=chain.scores)
        run.extras = sorted({name for stage in chain.stages for name in stage.extras})
        orders = [
            getattr(each.order, "__qualname__", "").partition(".")[0] for each in chain.stages
        ]
        is_other = run.network != identify(self._settings.network, strict=False)
        values = arm_settings(self._settings)
        run.rests_on = {k: values[k] for k in keys_behind(orders, run.scores, run.task, is_other)}
        run.shuffled = not (chain.relabelled or run.extras)
        return replace(
            run, keys=chain.keys, images=chain.images, steps=chain.steps, shares=chain.shares
        )

    def _planned(self, arm: Arm, blank: Run, seed: int) -> Run:
        try:
            return self._run(arm, blank, seed)
        except NotTrainedError:
            return replace(blank, seed=seed)

    def _ours(self, arm: Arm, seeds: list[int]) -> list[Run]:
        """The arm's recorded runs. In a sweep, most belong to other kernels."""
        runs = self._ledger.runs(arm.name)
        if not self._kind:
            return runs
        here = [
            run for run in runs if (run.fold, run.place[0]) == (arm.cohort.fold, self._notebook)
        ]
        return [run for run in here if run.seed in seeds]

    def _without_training(
        self, arm: Arm, blank: Run, recorded: list[Run], own: list[int]
    ) -> dict[int, Run | None]:
        """What the arm now gives for its recorded seeds, as far as that can be told."""
        now: dict[int, Run | None] = {}
        may_train, self._may_train = self._may_train, False
        try:
            for seed in (run.seed for run in recorded if run.fold == blank.fold):
                with suppress(Exception):  # a schedule may know only this kernel's seeds
                    try:
                        now[seed] = self._run(arm, blank, seed)
                    except NotTrainedError:  # it needs scores that the recorded run never had
                        if seed not in own:
                            now[seed] = None
        finally:
            self._may_train = may_train
        return now

    def _withdraw(self, recorded: list[Run], blank: Run, now: dict[int, Run | None]) -> list[Run]:
        """Returns the runs that stay."""
        if gone := outdated(recorded, blank, now):
            self._on_change(blank.arm)
            self._ledger.remove(gone)
        return [run for run in recorded if run not in gone]
