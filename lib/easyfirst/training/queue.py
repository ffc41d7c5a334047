"""Trains the stages that the store lacks, in lists that the loop can take, under their locks."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from filelock import Timeout

from easyfirst.errors import UserError
from easyfirst.progress import Progress
from easyfirst.store.job import Job
from easyfirst.store.keys import external_key, metric_part, unscored_key
from easyfirst.store.stages import Store
from easyfirst.training import loop
from easyfirst.training.arm import Arm
from easyfirst.training.chain import Chain, Epochs
from easyfirst.training.devices import usable_gpus
from easyfirst.training.loop import Fitted, Request

if TYPE_CHECKING:
    from easyfirst.training.heads import HeadTrainer
    from easyfirst.training.pixels import Trainer

# Seeds' heads train in step, as many as keep their plans and their parameters within these.
DRAWS_AT_ONCE, HIDDEN_UNITS_AT_ONCE = 12_000_000, 256
Done = Callable[[Chain], None]


def in_groups(arm: Arm, seeds: list[int]) -> Iterator[list[int]]:
    """The seeds that may train in step. Without a GPU's lanes, a network trains alone."""
    network, hardware = arm.settings.network, arm.settings.hardware
    size = 1
    if network.frozen:
        draws = arm.settings.training.epochs * len(arm.cohort.table)
        most = min(32, DRAWS_AT_ONCE // draws, HIDDEN_UNITS_AT_ONCE // (network.hidden + 1))
        size = max(1, most)
    elif hardware.cuda_graphs and usable_gpus(hardware.device):
        size = hardware.lanes
    return (seeds[at : at + size] for at in range(0, len(seeds), size))


class Need(NamedTuple):
    """A stage's predictions, and its weights at some epochs."""

    chain: Chain
    at: int
    epochs: Epochs
    useful: set[int]  # epochs to keep as well, if it must be trained
    verify: bool = False  # read the weights, and not only their headers

    def stored(self) -> list[Path] | None:
        return self.chain.stored(self.at, self.epochs, self.verify)


class Queue:
    """`trainer` is called only to train or predict, so reading results never imports torch."""

    _unfinished: ClassVar[set[Queue]] = set()

    def __init__(
        self, store: Store, trainer: Callable[[Arm], Trainer | HeadTrainer], job: Job | None
    ) -> None:
        self._store, self._trainer, self._job = store, trainer, job
        self._later: list[tuple[Chain, Done]] = []

    def train(self, chains: Sequence[Chain], done: Done) -> None:
        """One arm's chains. In a sweep's batch, those that another kernel has wait till later."""
        going, failures = list(chains), dict[Chain, UserError]()
        for at in range(max(len(chain.stages) for chain in chains)):
            needs = [Need(each, at, *each.to_keep(at)) for each in going if at < len(each.stages)]
            for chain in self._meet(needs, failures):
                self._later.append((chain, done))
                self._unfinished.add(self)
                going.remove(chain)
            going = [chain for chain in going if chain not in failures]
        for chain in going:
            self._complete(chain, done)
        # A function may read a variable that the notebook changes next, so it cannot wait.
        has_hooks = any(stage.hooks for chain in chains for stage in chain.stages)
        if has_hooks or not (self._job and self._job.kind == "batch"):
            self.finish()
        if failures:
            raise next(iter(failures.values()))

    def finish(self) -> None:
        """Comes back to the chains that were left, and waits for their locks."""
        while self._later:
            chain, done = self._later.pop(0)
            for at in range(len(chain.stages)):
                self._wait_for(Need(chain, at, *chain.to_keep(at)))
            self._complete(chain, done)
        self._unfinished.discard(self)

    @classmethod
    def finish_all(cls) -> None:
        """A batch ends with this, whatever its notebook called its study."""
        for queue in list(cls._unfinished):
            queue.finish()

    def weights(self, chain: Chain, at: int, epochs: Epochs) -> list[Path]:
        """The stage is trained again if they were not kept."""
        return self._wait_for(Need(chain, at, epochs, set(), verify=True))

    def history(self, chain: Chain) -> np.ndarray:
        """Trains the last stage again, for a chain that was not watched the first time."""
        need = Need(chain, len(chain.stages) - 1, (), set())
        (fitted,) = self._fit([need], [self._request(need)._replace(keep=set(), watch=True)])
        if isinstance(fitted, UserError):
            raise fitted
        assert fitted.history is not None
        return fitted.history

    def _complete(self, chain: Chain, done: Done) -> None:
        if external := chain.arm.cohort.external_digest:
            for at, key in enumerate(chain.keys):
                self._store.remember(
                    external_key(key, external, metric_part(chain.arm.settings)),
                    partial(self._external, chain, at),
                )
        self._predict_unscored(chain)
        chain.plans = []
        done(chain)

    def _predict_unscored(self, chain: Chain) -> None:
        """From the weights that were kept anyway, so that it trains nothing."""
        arm, rows = chain.arm, chain.arm.cohort.unscored.index.to_numpy()
        for at, key in enumerate(chain.keys if len(rows) and not arm.cohort.condition else []):
            name = unscored_key(key, arm.cohort, metric_part(arm.settings))
            if self._store.recall(name) is None and (kept := chain.stored(at, None, verify=True)):
                self._store.note(name, self._trainer(arm).predict(rows, kept[0]))

    def _external(self, chain: Chain, at: int) -> np.ndarray:
        """The held-out model's predictions for every external image, whatever its label."""
        cohort, (weights,) = chain.arm.cohort, self.weights(chain, at, None)
        end = cohort.stored if cohort.data.truth else cohort.labelled
        return self._trainer(chain.arm).predict(np.arange(cohort.internal, end), weights)

    def _wait_for(self, need: Need) -> list[Path]:
        if (paths := need.stored()) is None:
            failures: dict[Chain, UserError] = {}
            self._meet([need], failures, wait=True)
            if failures:
                raise failures[need.chain]
            paths = need.stored()
        return paths or []

    def _meet(
        self, needs: list[Need], failures: dict[Chain, UserError], wait: bool = False
    ) -> list[Chain]:
        """Trains those that are not stored. Returns the chains whose lock another kernel has."""
        busy, alike = [], defaultdict(list)
        with ExitStack() as locks:
            for need in (need for need in needs if need.stored() is None):
                lock = self._store.lock(need.chain.keys[need.at])
                try:
                    locks.enter_context(lock.acquire(timeout=-1 if wait else 0))
                except Timeout:
                    busy.append(need.chain)
                    continue
                if need.stored() is None:  # else another kernel has just trained it
                    request = self._request(need)
                    # A stage with functions of its own trains alone, so that seeds cannot meet.
                    kind = need.chain if request.stage.hooks else request.plan.order.shape
                    alike[kind].append((need, request))
            for group in alike.values():
                size = self._trainer(group[0][0].chain.arm).make_room(len(group))
                for at in range(0, len(group), size):
                    own, requests = zip(*group[at : at + size], strict=True)
                    self._fit_and_save(own, requests, failures)
        return busy

    def _request(self, need: Need) -> Request:
        chain, at, parent = need.chain, need.at, None
        if at:
            (parent,) = self.weights(chain, at - 1, [chain.training.epochs])
        return chain.request(at, need.epochs, need.useful, parent)

    def _fit(self, needs: Sequence[Need], requests: Sequence[Request]) -> list[Fitted | UserError]:
        chain, at = needs[0].chain, needs[0].at
        title = chain.name(at)
        if len(needs) > 1:
            title = f"{chain.arm.name}, {len(needs)} seeds, stage {at + 1}"
        trainer, share = self._trainer(chain.arm), len(needs) / sum(chain.steps)
        with Progress.joined(title) as progress:
            try:
                found = loop.fit(trainer, requests, lambda n: progress.advance(n * share, title))
            except UserError as error:
                raise UserError(f"{title}: {error}.") from error.__cause__
        return [
            UserError(f"{need.chain.name(at)}: {each}.") if isinstance(each, UserError) else each
            for need, each in zip(needs, found, strict=True)
        ]

    def _fit_and_save(
        self, needs: Sequence[Need], requests: Sequence[Request], failures: dict[Chain, UserError]
    ) -> None:
        facts, started = self._trainer(needs[0].chain.arm).facts, time.perf_counter()
        found = self._fit(needs, requests)
        seconds = (time.perf_counter() - started) / len(needs)
        for (chain, at, *_), fitted in zip(needs, found, strict=True):
            if isinstance(fitted, UserError):
                failures[chain] = fitted
                continue
            chain.save(at, fitted, facts)
            with self._store.log.open("a", encoding="utf-8") as log:
                log.write(f"{chain.name(at)}: {seconds:.1f} s\n")
            if self._job:
                self._job.report(chain.arm.cohort.fold, chain.seed, chain.steps[at], chain.name(at))
