"""A stage: one run of training on some rows, from the weights that the stage before it left."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from easyfirst.data.alignment import aligned
from easyfirst.data.cohort import Cohort
from easyfirst.errors import UserError, listing
from easyfirst.settings import Training

UNTRAINED = (
    "Only the model's parameters are trained, so it would never move. If it should stay as it is,"
    " freeze it with `.requires_grad_(False)`, or `.detach()` it"
)


class Epoch(NamedTuple):
    """What an `order` function is told."""

    number: int  # from 1
    epochs: int
    rows: int
    size: int
    batch_size: int
    rng: np.random.Generator
    align: Callable[[Any], np.ndarray] = np.asarray  # puts a Series in the order of the rows
    # For an adaptive order: each row's loss and probabilities under the model as it stands.
    model_says: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def losses(self) -> np.ndarray:
        """Each row's cross-entropy, with no augmentation."""
        return self._from_the_model()[0]

    @property
    def probabilities(self) -> np.ndarray:
        """(rows, classes)."""
        return self._from_the_model()[1]

    def _from_the_model(self) -> tuple[np.ndarray, np.ndarray]:
        if self.model_says is None:
            raise UserError("its `order` reads the model, so the stage needs `adaptive=True`")
        return self.model_says


Order = Callable[[Epoch], np.ndarray]


def cycle(rows: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """`size` of the rows at random, none repeated until all have been used."""
    rounds = [rng.permutation(rows) for _ in range(-(-size // max(1, len(rows))))]
    return np.concatenate([rows[:0], *rounds])[:size]


def shuffled(epoch: Epoch) -> np.ndarray:
    return cycle(np.arange(epoch.rows), epoch.size, epoch.rng)


def called(name: str, wanted: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """What a function of the user's returns. If it raises, the error says what was expected."""
    try:
        return function(*arguments)
    except UserError:
        raise
    except Exception as error:
        said = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise UserError(f"its `{name}` raised {said}. It must give {wanted}") from error


def _outline(order: np.ndarray) -> str:
    span = f" from {order.min():g} to {order.max():g}" if order.size else ""
    return f"{' by '.join(map(str, order.shape)) or 'one'}{span}"


def positions(function: Order, epoch: Epoch) -> np.ndarray:
    """What an `order` function gives, checked."""
    wanted = f"{epoch.size} positions from 0 to {epoch.rows - 1}"
    order = called("order", wanted, lambda: np.asarray(function(epoch)))
    if order.dtype == bool:
        raise UserError(f"its `order` gave a mask, and must give {wanted}. Try np.flatnonzero")
    if order.dtype.kind not in "iuf" or (order % 1 != 0).any():
        raise UserError(
            f"its `order` gave values that are not whole numbers, and must give {wanted}. For"
            " probabilities p, use epoch.rng.choice(epoch.rows, epoch.size, p=p)"
        )
    if order.shape != (epoch.size,) or order.min() < 0 or order.max() >= epoch.rows:
        raise UserError(f"its `order` must give {wanted}, and gave {_outline(order)}")
    return order.astype(np.int64)


def batches(size: int, batch_size: int) -> list[slice]:
    """An epoch's batches. A few images left over join the last, for batch norm's sake."""
    starts = list(range(0, size, batch_size))
    if len(starts) > 1 and size - starts[-1] < max(2, batch_size // 4):
        starts.pop()
    return [slice(*ends) for ends in zip(starts, [*starts[1:], size], strict=True)]


def balanced(targets: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The targets scaled so that each class that is drawn has an equal share of the same total."""
    draws = np.bincount(order.ravel(), minlength=len(targets))
    totals = (draws[:, None] * targets).sum(axis=0)
    share = totals.sum() / max(1, np.count_nonzero(totals))
    return (targets * share / np.where(totals > 0, totals, np.inf)).astype(np.float32)


class Plan(NamedTuple):
    """A stage spelt out. Unless it is adaptive, nothing is left to chance."""

    rows: np.ndarray  # positions in the cohort
    targets: np.ndarray  # (rows, classes): class probabilities times the row's weight
    order: np.ndarray  # (epochs, size): positions in `rows`; zeros for an adaptive stage


@dataclass(frozen=True, eq=False)
class Stage:
    """`Stage(rows)` trains on those rows of `cohort.train`, shuffled anew each epoch.

    With `targets` or a `loss` it may also take those of `cohort.undecided`.

    size: images an epoch, if not the number of rows.
    order: a function from an `Epoch` to the positions in `rows` to train on, in order.
    targets: a probability for each row and class, in place of the row's label.
    weights: each row's weight in the loss. They are scaled to a mean of 1.
    loss: a function from logits and targets to one loss an image, in place of cross-entropy.
    augment: a function from a batch of images and 16 random numbers for each to a changed batch.
    adaptive: call `order` as each epoch starts, with `epoch.losses` and `epoch.probabilities`.

    A Series or frame is matched to the rows by its index, and an array by position.
    """

    rows: pd.DataFrame
    _: KW_ONLY
    size: int | None = None
    order: Order = shuffled
    targets: ArrayLike | None = None
    weights: ArrayLike | None = None
    loss: Callable[[Any, Any], Any] | None = None
    augment: Callable[[Any, Any], Any] | None = None
    adaptive: bool = False

    @property
    def hooks(self) -> dict[str, Callable[..., Any]]:
        """The functions that are called during training."""
        order = self.order if self.adaptive else None
        given = {"loss": self.loss, "augment": self.augment, "order": order}
        return {name: function for name, function in given.items() if function is not None}

    @property
    def extras(self) -> list[str]:
        """The options that are given, but for `size`."""
        order = None if self.order is shuffled else self.order
        given = {"order": order, "targets": self.targets, "weights": self.weights} | self.hooks
        names = [name for name, value in given.items() if value is not None]
        return [*names, "adaptive"] if self.adaptive else names

    @property
    def is_plain(self) -> bool:
        return self.size is None and not self.extras

    def plan(self, cohort: Cohort, training: Training, rng: np.random.Generator) -> Plan:
        if not isinstance(self.rows, pd.DataFrame) or "image" not in self.rows:
            raise UserError("give it rows of `cohort.train`, as in Stage(train[train.level == 1])")
        if not callable(self.order):
            raise UserError("its `order` should be a function, such as by_ease(ease, until)")
        for name, function in self.hooks.items():
            if not callable(function):
                raise UserError(f"its `{name}` should be a function, and is {function!r}")
        count, train = len(self.rows), cohort.train
        if (tied := self.rows.image.isin(cohort.undecided.image)).any():
            if self.targets is None and self.loss is None:
                raise UserError(
                    f"{tied.sum()} of its rows have no label. Give it `targets=` or a `loss`"
                )
            train = pd.concat([train, cohort.undecided])
        if count == 0 or (self.size is not None and self.size < 1):
            raise UserError("it has no images")
        places = pd.Index(train.image).get_indexer(self.rows.image)
        if (places < 0).any():
            raise UserError(f"{(places < 0).sum()} of its rows are not in `cohort.train`")
        if self.size is not None and self.size % 1:
            raise UserError(f"its `size` is a number of images, not {self.size}")
        rows = train.index.to_numpy(np.int64)[places]
        targets = self._weighted_targets(cohort, rows)
        epochs = [
            self.epoch(number + 1, cohort, training, rng) for number in range(training.epochs)
        ]
        if self.adaptive:
            return Plan(rows, targets, np.zeros((training.epochs, epochs[0].size), np.int64))
        order = np.stack([positions(self.order, epoch) for epoch in epochs])
        return Plan(
            rows, balanced(targets, order) if training.balance == "weights" else targets, order
        )

    def epoch(
        self, number: int, cohort: Cohort, training: Training, rng: np.random.Generator
    ) -> Epoch:
        count = len(self.rows)
        size = max(2, int(self.size or count))  # batch norm cannot train on one image
        align = partial(aligned, rows=self.rows, name="scores", cohort=cohort)
        return Epoch(number, training.epochs, count, size, training.batch_size, rng, align)

    def _labels(self, cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        if "label" not in self.rows:
            raise UserError("its rows need their `label` column, or give it `targets=`")
        if unknown := sorted(
            set(self.rows.label[rows < cohort.labelled]) - set(cohort.classes), key=str
        ):
            raise UserError(f"its label {listing(unknown)} is not a class")
        labels = pd.Index(cohort.classes).get_indexer(self.rows.label)
        stated = np.asarray(self.rows.get("target", labels))
        if ((stated != labels) & (stated != cohort.rows.target[rows].to_numpy())).any():
            raise UserError("its `target` column was edited. Edit `label`, or give it `targets=`")
        return labels

    def class_targets(self, cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        """A probability for each of the plan's rows and each class."""
        classes, given = cohort.classes, self.targets
        if given is None:
            labels = self._labels(cohort, rows)
            given = np.eye(len(classes))[labels]
            if (labels < 0).any():  # a tie, for a loss of its own, has its shares of the votes
                votes = cohort.counts.loc[rows[labels < 0], classes].to_numpy()
                given[labels < 0] = votes / votes.sum(axis=1, keepdims=True)
        elif isinstance(given, pd.DataFrame) and set(given.columns) == set(classes):
            given = given[classes]
        targets = aligned(given, self.rows, "`targets`", cohort).astype(float)
        shape = (len(self.rows), len(classes))
        if targets.shape != shape or targets.min() < 0 or not np.allclose(targets.sum(1), 1):
            raise UserError(f"its `targets` must be {shape} probabilities, each row summing to 1")
        return targets

    def _weighted_targets(self, cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        targets = self.class_targets(cohort, rows)
        weights = np.ones(len(rows)) if self.weights is None else self.weights
        weights = aligned(weights, self.rows, "`weights`", cohort).astype(float)
        if weights.shape != rows.shape or not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
            raise UserError("its `weights` must be one number a row: none negative or missing")
        return (targets * (weights / weights.mean())[:, None]).astype(np.float32)
