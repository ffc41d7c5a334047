"""One seed's stages: their keys, what the store should hold for them, and how to ask for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from easyfirst.errors import UserError, notice
from easyfirst.evaluation.metric import metric_of
from easyfirst.evaluation.protocols import held_out_epoch
from easyfirst.files import digest
from easyfirst.stage import UNTRAINED, Plan, Stage, batches
from easyfirst.store.code import CodeDigest
from easyfirst.store.keys import history_key, order_key, root_key
from easyfirst.store.stages import Record, Store
from easyfirst.training.arm import Arm
from easyfirst.training.loop import FOR_ORDER, Fitted, Request, chance, class_shares

Epochs = Sequence[int] | None  # None stands for the held-out one
# What each stage's functions read when its key was made, to say which value has changed since.
_read: WeakKeyDictionary[Arm, dict[Stage, set[tuple[str, str]]]] = WeakKeyDictionary()


def _variables(stage: Stage) -> set[tuple[str, str]]:
    """It refuses what cannot be hashed, and parameters."""
    read = set()
    for name, function in stage.hooks.items():
        code = CodeDigest(function, settings=True)
        if code.trainable and name != "order":
            raise UserError(f"its `{name}` holds a parameter, in {code.trainable[0]}. {UNTRAINED}")
        read.update(code.variables())
    return read


def _guarded(stage: Stage, arm: Arm) -> Stage:
    """It checks, as it starts to train, that its functions still read what its key covers."""

    @cache
    def check() -> None:
        for name, function in stage.hooks.items():
            if (code := CodeDigest(function, settings=True)).value != arm.code_of(stage)[name]:
                changed = [each[0] for each in code.variables() if each not in _read[arm][stage]]
                raise UserError(
                    f"its `{name}` reads {changed[0] if changed else 'a value'}, which has changed"
                    " since `study.train` was called, so one seed or stage would steer the next."
                    " Take any chance from `noise` or `epoch.rng`. A function that keeps state must"
                    " be made anew for each seed, as in lambda seed: [Stage(rows, loss=new_loss())]"
                )

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        check()
        return function(*arguments)

    hooks: dict[str, Any] = {name: partial(call, each) for name, each in stage.hooks.items()}
    return replace(stage, **hooks) if hooks else stage


class Chain:
    """Stages count from 0 here."""

    def __init__(self, arm: Arm, seed: int, store: Store) -> None:
        self.arm, self.seed, self.store = arm, seed, store
        self.stages, self.training = arm.stages(seed), arm.settings.training
        self.metric = metric_of(arm.settings)
        self.scores: list[str] = []  # the remembered scores that the schedule read
        plans = [self._plan(at) for at in range(len(self.stages))]
        self._root, self.keys = root_key(arm.cohort, arm.settings, seed), list[str]()
        for at, plan in enumerate(plans):
            self.keys.append(self._key(at, plan, arm.code_of(self.stages[at])))
        self.images = [len(plan.rows) for plan in plans]
        self.steps = [
            len(plan.order) * len(batches(plan.order.shape[1], self.training.batch_size))
            for plan in plans
        ]
        self.shares = [
            class_shares(plan, stage, self.training).round(6).tolist()
            for plan, stage in zip(plans, self.stages, strict=True)
        ]
        so_far = [
            np.unique(np.concatenate([p.rows for p in plans[: at + 1]])) for at in range(len(plans))
        ]
        self.seen = list(map(digest, so_far))
        classes = len(arm.cohort.classes)
        is_label = np.eye(classes + 1, classes, dtype=bool)  # the last row is for no label
        labels = arm.cohort.rows.target
        self.relabelled = any(plan.targets[~is_label[labels[plan.rows]]].any() for plan in plans)
        # Plans are large, so they are held only until the stages are trained.
        self.plans = [] if store.predictions(self.keys[-1]).exists() else plans

    def name(self, at: int) -> str:
        return f"{self.arm.name}, seed {self.seed}, stage {at + 1}"

    def place(self, stage: int | None, epochs: Epochs = None) -> int:
        """For a stage counted from 1, as a user gives it, or by default the last."""
        stages, last = len(self.stages), self.training.epochs
        at = (stages if stage is None else stage) - 1
        if not 0 <= at < stages or any(not 1 <= epoch <= last for epoch in epochs or []):
            raise UserError(f"'{self.arm.name}' has stages 1 to {stages}, of {last} epochs.")
        return at

    def _plan(self, at: int) -> Plan:
        rng = chance(self.seed, at, FOR_ORDER, self.arm.cohort)
        try:
            if self.stages[at].augment and self.arm.settings.network.frozen:
                raise UserError("`augment` needs pixels, and a head sees each image's features")
            plan = self.stages[at].plan(self.arm.cohort, self.training, rng)
            if self.stages[at] not in (read := _read.setdefault(self.arm, {})):
                read[self.stages[at]] = _variables(self.stages[at])
            return plan
        except UserError as error:
            raise UserError(f"{self.name(at)}: {error}.") from error.__cause__

    def _key(self, at: int, plan: Plan, code: dict[str, str]) -> str:
        parent = self.keys[at - 1] if at else self._root
        cohort = self.arm.cohort
        tied = [cohort.unlabelled_digest] if plan.rows.max() >= cohort.labelled else []
        return digest(parent, *plan, *([code] if code else []), *tied)

    def to_keep(self, at: int) -> tuple[Epochs, set[int]]:
        """The epochs whose weights a stage must leave, and those that may well be useful."""
        stage, last = self.stages[at], self.training.epochs
        # Another arm may go on from a plain first stage, and scores come from the baseline.
        shared = at == 0 and stage.is_plain
        useful = {last} if shared or at + 1 < len(self.stages) else set()
        if shared and len(stage.rows) == len(self.arm.cohort.train):
            useful |= {epoch for epoch in self.arm.settings.checkpoints if epoch <= last}
        # With external images every model is kept, so that other such images train nothing.
        return None if self.arm.keep or shared or self.arm.cohort.external_digest else (), useful

    def _spelt_out(self, at: int, record: Record, epochs: Epochs) -> Sequence[int]:
        labels = self.arm.cohort.validation.target.to_numpy()
        if epochs is None:
            return [held_out_epoch(labels, record.validation, self.metric, self.shares[at])]
        return epochs

    def stored(self, at: int, epochs: Epochs, verify: bool) -> list[Path] | None:
        """The stage's weights at these epochs, if they and its predictions are there."""
        if (record := self.store.read(self.keys[at])) is None:
            return None
        return self.store.find_weights(self.keys[at], self._spelt_out(at, record, epochs), verify)

    def request(self, at: int, epochs: Epochs, useful: set[int], parent: Path | None) -> Request:
        key, stage, store = self.keys[at], self.stages[at], self.store
        plan = self.plans[at] if self.plans else self._plan(at)
        if not self.plans and self._key(at, plan, self.arm.code_of(stage, afresh=True)) != key:
            raise UserError(
                f"{self.name(at)} must be trained again, and its rows, order or functions are no"
                " longer the same. Call `study.train` again, and take any chance from `epoch.rng`."
            )
        earlier = store.read(key)
        keep = useful.union(self._spelt_out(at, earlier, epochs) if earlier else epochs or [])
        # What is about to be replaced is made again too: all weights, or only the stand-ins.
        kinds = [True] if earlier else [False, True]
        for epoch in range(1, self.training.epochs + 1):
            keep |= {epoch for kind in kinds if store.weights(key, epoch, kind).exists()}
        watch = self.arm.watch and at + 1 == len(self.stages)
        replay = store.recall(order_key(key)) if earlier and stage.adaptive else None
        chosen = epochs is None and not earlier
        stage = _guarded(stage, self.arm)
        request = Request(stage, plan, self.seed, at, parent, keep, chosen, watch, replay)
        return request._replace(metric=self.metric, shares=self.shares[at])

    def save(self, at: int, fitted: Fitted, facts: dict[str, str]) -> None:
        key, store = self.keys[at], self.store
        if (earlier := store.read(key)) is None:
            if fitted.order is not None:
                store.note(order_key(key), fitted.order)
            if fitted.history is not None:
                store.note(history_key(self.keys), fitted.history)
            store.save(key, fitted.record, fitted.weights, facts)
            return
        # Results rest on the stored predictions, so they stay, whatever this device gives.
        gap = float(np.abs(fitted.record.test - earlier.test).max())
        store.save_weights(key, fitted.weights, stand_in=gap > 0)
        if gap > 0:
            notice(
                f"{self.name(at)} was trained again for its weights, and their predictions"
                f" differ by up to {gap:.2g} from the stored ones, which stay."
            )

    def order(self, at: int) -> np.ndarray | None:
        """The cohort's rows that a stage trained on: (epochs, size)."""
        plan = self._plan(at)
        order = (
            self.store.recall(order_key(self.keys[at])) if self.stages[at].adaptive else plan.order
        )
        return None if order is None else plan.rows[order]
