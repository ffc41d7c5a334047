"""The only epoch loop. It trains a list of requests in step, for networks and for heads."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from easyfirst.data.cohort import Cohort
from easyfirst.errors import UserError
from easyfirst.evaluation.metric import AUC, Metric
from easyfirst.settings import Training
from easyfirst.stage import Plan, Stage, balanced, positions
from easyfirst.store.arrays import Arrays
from easyfirst.store.stages import Record

Advance = Callable[[int], None]  # is told how many steps each request has just taken


class Request(NamedTuple):
    """One seed's stage: what to train on, what to start from, and what to keep."""

    stage: Stage
    plan: Plan
    seed: int
    place: int  # of the stage in its arm, from 0
    parent: Path | None  # the weights to start from
    keep: set[int]  # the epochs whose weights are wanted
    chosen: bool  # keep the held-out epoch's too
    watch: bool = False  # predict every training image after every epoch
    replay: np.ndarray | None = None  # the order that an adaptive stage took before
    metric: Metric = AUC  # which picks the held-out epoch
    shares: list[float] | None = None  # each class's, of the loss's weight

    def rng(self, purpose: int, cohort: Cohort) -> np.random.Generator:
        return chance(self.seed, self.place, purpose, cohort)


FOR_ORDER, FOR_MODEL, FOR_NOISE = range(3)


def chance(seed: int, place: int, purpose: int, cohort: Cohort) -> np.random.Generator:
    """It depends on the seed and the stage's place alone, so arms are paired."""
    return np.random.default_rng([seed, place, purpose, *cohort.salt])


def class_shares(plan: Plan, stage: Stage, training: Training) -> np.ndarray:
    """Each class's share of the weight in a stage's loss, toward which its probabilities lean."""
    if stage.adaptive:  # its order is not known yet
        totals = plan.targets.sum(axis=0, dtype=float)
        totals = np.sign(totals) if training.balance == "weights" else totals
    else:
        totals = np.bincount(plan.order.ravel(), minlength=len(plan.rows)) @ plan.targets
    return totals / max(totals.sum(), 1e-30)


class Fitted(NamedTuple):
    record: Record
    weights: dict[int, Arrays]  # by epoch
    order: np.ndarray | None = None  # if it was adaptive: (epochs, size)
    history: np.ndarray | None = None  # if it was watched: (epochs, training images, classes)


class Learner(Protocol):
    """A model for each request. Arrays have the requests as their first axis."""

    cohort: Cohort
    training: Training

    def make_room(self, wanted: int) -> int:
        """Gets ready for so many requests together. Returns how many of them it can take."""

    def start(self, requests: Sequence[Request]) -> AbstractContextManager[None]: ...

    def epoch(
        self, rows: np.ndarray, targets: np.ndarray, rate: float, advance: Advance
    ) -> np.ndarray:
        """Returns the mean loss."""

    def probabilities(self, rows: np.ndarray) -> np.ndarray: ...

    def snapshot(self, member: int) -> Arrays: ...


class _Member:
    """What one request has done so far."""

    def __init__(self, request: Request, learner: Learner, at: int) -> None:
        self.request, self._learner, self._at = request, learner, at
        self._rng = request.rng(FOR_ORDER, learner.cohort)
        self._orders: list[np.ndarray] = []
        self._weights: dict[int, Arrays] = {}
        self._held_out: dict[int, Arrays] = {}
        self._best = -np.inf

    def draw(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """This epoch's rows of the cohort, in order, and their weighted targets."""
        (rows, targets, orders), replay = self.request.plan, self.request.replay
        order = orders[epoch - 1]
        if self.request.stage.adaptive:
            order = self._ask(epoch) if replay is None else replay[epoch - 1]
            self._orders.append(order)
            if self._learner.training.balance == "weights":
                targets = balanced(targets, order)
        return rows[order], targets[order]

    def _ask(self, epoch: int) -> np.ndarray:
        stage, rows, cohort = self.request.stage, self.request.plan.rows, self._learner.cohort
        found = self._learner.probabilities(rows)[self._at]
        logs = np.log(found.astype(float).clip(1e-45))
        losses = -(stage.class_targets(cohort, rows) * logs).sum(axis=1)
        told = stage.epoch(epoch, cohort, self._learner.training, self._rng)
        return positions(stage.order, told._replace(model_says=(losses, found)))

    def keep(self, epoch: int, labels: np.ndarray, validation: np.ndarray) -> None:
        """The held-out epoch is the latest with the best value on validation, or else the last."""
        (area,) = self.request.metric.by_epoch(labels, validation[None], self.request.shares)
        if epoch in self.request.keep:
            self._weights[epoch] = self._learner.snapshot(self._at)
        is_last = epoch == self._learner.training.epochs
        if self.request.chosen and (area >= self._best or (np.isnan(area) and is_last)):
            self._best = area
            self._held_out = {epoch: self._weights.get(epoch) or self._learner.snapshot(self._at)}

    def result(self, record: Record, history: np.ndarray | None) -> Fitted:
        order = np.stack(self._orders) if self._orders else None
        return Fitted(record, self._weights | self._held_out, order, history)


def _diverged(request: Request, epoch: int) -> UserError:
    own = " Or check the gradient of its `loss`" if request.stage.loss else ""
    return UserError(
        f"the loss or the predictions became NaN in epoch {epoch}."
        f" Lower `training.learning_rate`.{own}".rstrip(".")
    )


def fit(
    learner: Learner, requests: Sequence[Request], advance: Advance = lambda steps: None
) -> list[Fitted | UserError]:
    """Their epochs must be equally long. One that diverges does not stop the others."""
    cohort, training = learner.cohort, learner.training
    parts = [cohort.validation, cohort.test]
    if is_watched := any(request.watch for request in requests):
        parts.append(cohort.train)
    shape, labels = (len(requests), training.epochs), cohort.validation.target.to_numpy()
    seen = [np.empty((*shape, len(part), len(cohort.classes)), np.float32) for part in parts]
    losses, failures = np.empty(shape), dict[int, UserError]()
    members = [_Member(request, learner, at) for at, request in enumerate(requests)]

    with learner.start(requests):
        for at, epoch in enumerate(range(1, training.epochs + 1)):
            rows, targets = map(np.stack, zip(*(each.draw(epoch) for each in members), strict=True))
            rate = training.learning_rate * training.decay**at
            losses[:, at] = learner.epoch(rows, targets, rate, advance)
            for found, part in zip(seen, parts, strict=True):
                found[:, at] = learner.probabilities(part.index.to_numpy())
            totals = losses[:, at] + sum(found[:, at].sum(axis=(1, 2)) for found in seen)
            for member in np.flatnonzero(~np.isfinite(totals)).tolist():
                failures.setdefault(member, _diverged(requests[member], epoch))
            if len(failures) == len(members):
                break
            for member in (member for member in range(len(members)) if member not in failures):
                members[member].keep(epoch, labels, seen[0][member, at])

    return [
        failures.get(at)
        or each.result(
            Record(seen[0][at], seen[1][at], losses[at]), seen[2][at] if is_watched else None
        )
        for at, each in enumerate(members)
    ]
