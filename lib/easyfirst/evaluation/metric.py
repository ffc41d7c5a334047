"""What a study is judged by. A new metric is one class here, and its name in the study file."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from easyfirst.evaluation.metrics import (
    EXPECTED_GRADE,
    Threshold,
    auc,
    choose_threshold,
    decide,
    influence,
    scored_classes,
    sides,
    similarity,
)
from easyfirst.settings import Settings

Measured = tuple[float, np.ndarray]  # a value, and each image's part in its error


def mean_over(values: np.ndarray, among: np.ndarray) -> Measured:
    """The mean of some images' values."""
    if not among.any():
        return np.nan, np.zeros(len(among))
    mean = values[among].mean()
    return mean, np.where(among, values - mean, 0) / among.sum()


def _mean(parts: list[Measured], images: int) -> Measured:
    if not parts:
        return np.nan, np.zeros(images)
    values, influences = zip(*parts, strict=True)
    return float(np.mean(values)), np.mean(influences, axis=0)


@dataclass(frozen=True)
class Metric:
    """Higher is better, and 1 is perfect. `named` is the class that the model gives each image."""

    ordered: bool = False  # the classes are grades, from the lowest
    name: ClassVar[str]
    words: ClassVar[str]
    meaning: ClassVar[str]
    lowest: ClassVar[float] = 0
    needs_named: ClassVar[bool] = True

    def measure(
        self, targets: np.ndarray, probabilities: np.ndarray, named: np.ndarray
    ) -> Measured:
        raise NotImplementedError

    def rule(
        self, targets: np.ndarray, validation: np.ndarray, shares: list[float] | None
    ) -> Threshold:
        """How a model names a class. `shares` are the classes' of the weight in its loss."""
        return choose_threshold(targets, validation, shares)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """The kinds of image of which an interval needs enough patients each."""
        return targets

    def step(self, targets: np.ndarray) -> float:
        """About how far one image's answer moves it. No interval can be much surer than that."""
        return 1 / len(targets)

    def rests_on_a_threshold(self, targets: np.ndarray) -> bool:
        """Whether the validation images' luck, which every seed shares, moves it."""
        return False

    def at_chance(self, targets: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
        """What the best model that sees no image says, and names. Its value is the chance level."""
        commonest = np.bincount(targets).argmax()
        return np.zeros((len(targets), classes)), np.full(len(targets), commonest)

    def by_epoch(
        self, targets: np.ndarray, validation: np.ndarray, shares: list[float] | None
    ) -> np.ndarray:
        """Its value on the validation images, from (epochs, images, classes)."""
        if not len(targets):
            return np.full(len(validation), np.nan)
        named = (decide(each, self.rule(targets, each, shares)) for each in validation)
        return np.array(
            [self.measure(targets, *each)[0] for each in zip(validation, named, strict=True)]
        )

    @property
    def with_article(self) -> str:
        return f"{'an' if self.words[0] in 'aeiouA' else 'a'} {self.words}"


class Auc(Metric):
    name, words, needs_named = "auc", "AUC", False
    meaning = (
        "The AUC, out of 100, is how often a model ranks an image of a class above one that is not"
        " of it. Chance is 50."
    )

    def measure(
        self, targets: np.ndarray, probabilities: np.ndarray, named: np.ndarray
    ) -> Measured:
        found = [influence(*each) for each in sides(targets, probabilities, self.ordered)]
        return _mean(found, len(targets))

    def step(self, targets: np.ndarray) -> float:
        return 0

    def by_epoch(
        self, targets: np.ndarray, validation: np.ndarray, shares: list[float] | None
    ) -> np.ndarray:
        return auc(targets, validation, self.ordered)


class Accuracy(Metric):
    name = words = "accuracy"
    meaning = (
        "Accuracy, out of 100, is how often a model's likeliest class is right. Chance is the"
        " commonest class's share."
    )

    def measure(
        self, targets: np.ndarray, probabilities: np.ndarray, named: np.ndarray
    ) -> Measured:
        return mean_over(named == targets, np.full(len(targets), True))

    def rule(
        self, targets: np.ndarray, validation: np.ndarray, shares: list[float] | None
    ) -> Threshold:
        return None

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return np.zeros_like(targets)


class BalancedAccuracy(Metric):
    name, words = "balanced_accuracy", "balanced accuracy"
    meaning = (
        "Balanced accuracy, out of 100, is the share of a class that a model finds, as a mean over"
        " the classes. Chance is 100 over their number."
    )

    def measure(
        self, targets: np.ndarray, probabilities: np.ndarray, named: np.ndarray
    ) -> Measured:
        found = [mean_over(named == k, targets == k) for k in np.unique(targets)]
        return _mean(found if found[1:] else [], len(targets))

    def step(self, targets: np.ndarray) -> float:
        sizes = np.unique(targets, return_counts=True)[1]
        return 1 / (len(sizes) * sizes.min())

    def rests_on_a_threshold(self, targets: np.ndarray) -> bool:
        return bool(targets.max() < 2)


class Kappa(Metric):
    """Cohen's, with quadratic weights for grades."""

    name = words = "kappa"
    meaning = "A method's own kappa is given out of 100, like its other figures. Chance is 0."
    lowest = -1

    def measure(
        self, targets: np.ndarray, probabilities: np.ndarray, named: np.ndarray
    ) -> Measured:
        images, classes = probabilities.shape
        if len(np.unique(targets)) < 2:
            return np.nan, np.zeros(images)
        apart = 1 - similarity(classes, self.ordered)
        given, said = (np.bincount(each, minlength=classes) / images for each in (targets, named))
        own, by_chance = apart[targets, named], given @ apart @ said
        of_chance = (apart @ said)[targets] + (given @ apart)[named] - 2 * by_chance
        ratio = own.mean() / by_chance
        return 1 - ratio, (ratio * of_chance - own + own.mean()) / (images * by_chance)

    def rule(
        self, targets: np.ndarray, validation: np.ndarray, shares: list[float] | None
    ) -> Threshold:
        return EXPECTED_GRADE if self.ordered else super().rule(targets, validation, shares)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Grades need enough patients on each side of their middle, and not of each grade."""
        if not self.ordered:
            return targets
        cut = np.abs(np.bincount(targets).cumsum() - len(targets) / 2).argmin()
        return (targets > cut).astype(int)

    def step(self, targets: np.ndarray) -> float:
        shares = np.bincount(targets) / len(targets)
        apart = 1 - similarity(len(shares), self.ordered)
        by_chance = shares @ apart @ shares
        return float(apart[0, 1] / (len(targets) * by_chance)) if by_chance else 0

    def rests_on_a_threshold(self, targets: np.ndarray) -> bool:
        return bool(targets.max() < 2 and not self.ordered)


class Sensitivity(Metric):
    """With more than two classes, the mean over them. It is reported, and judges nothing."""

    name = words = "sensitivity"

    def measure(
        self, targets: np.ndarray, probabilities: np.ndarray, named: np.ndarray
    ) -> Measured:
        classes = scored_classes(targets, probabilities.shape[1])
        return _mean([mean_over(named == k, targets == k) for k in classes], len(targets))


class Specificity(Metric):
    name = words = "specificity"

    def measure(
        self, targets: np.ndarray, probabilities: np.ndarray, named: np.ndarray
    ) -> Measured:
        classes = scored_classes(targets, probabilities.shape[1])
        return _mean([mean_over(named != k, targets != k) for k in classes], len(targets))


AUC = Auc()
METRICS = {each.name: each for each in Metric.__subclasses__()}


def metric_of(settings: Settings) -> Metric:
    return METRICS[settings.metric_name](bool(settings.data.ordered))
