"""What would settle a question: its verdict with other numbers of seeds and groups.

docs/after-the-verdict.md gives the formulas. It cannot foresee a larger training set.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import ndtr

from easyfirst.analysis.comparisons import HELPS, HURTS, INCONCLUSIVE, NO_MATTER, combine, read
from easyfirst.statistics import (
    Comparison,
    Term,
    correction,
    counted_again,
    effective_patients,
    half_width,
    passing,
    recurring,
    recurring_by_patient,
)

MOST_SEEDS, MOST_TIMES_THE_GROUPS, PLENTY_OF_SEEDS = 1000, 1000, 20
LIKELY, FOUR_IN_FIVE = 0.8, 0.84  # a chance, and the normal distribution's quantile for it
Chances = dict[str, float]  # of each word, for one comparison
Size = tuple[int, int]  # seeds and groups


@dataclass(frozen=True)
class Forecast:
    """The variance of a comparison, in parts that shrink in different ways."""

    seeds: int
    folds: int
    groups: int
    effective: float  # the groups that the interval counts
    confidence: float
    recurring: float  # S: the patients' part, which is the same under every seed
    sampling: float  # the part of one seed's variance that more groups would shrink
    training: float  # Q: the part that only more seeds would shrink
    doubt: float  # the standard error of `recurring`

    @classmethod
    def of(cls, found: Comparison) -> "Forecast | None":
        """None if there is no interval, or if it is an external site's."""
        if (evidence := found.evidence) is None or evidence.is_external:
            return None
        values, parts = evidence.values, evidence.parts
        (seeds, folds), effective = values.shape, effective_patients(evidence)
        unbiased, by_group = correction(evidence), recurring_by_patient(evidence)
        if seeds == 1:
            sampling = between = 0.0
        elif folds > 1:
            sampling = unbiased * (parts**2).sum() / seeds
            between = values.var(axis=1, ddof=1).mean() / folds
        else:
            sampling, between = passing(evidence), values.var(ddof=1)
        doubt = (len(by_group) * by_group.var(ddof=1)) ** 0.5
        variances = (recurring(evidence), sampling, max(0, between - sampling), doubt)
        return cls(seeds, folds, found.groups, effective, found.confidence, *variances)

    def cautious(self) -> "Forecast":
        """The patients' part is estimated roughly, and is often found to be zero."""
        recurring = self.recurring + FOUR_IN_FIVE * self.doubt
        sampling = max(self.sampling, recurring) if self.folds > 1 else self.sampling
        return replace(self, recurring=recurring, sampling=sampling)

    def _terms(self, seeds: int, groups: float) -> list[Term]:
        times = groups / self.groups
        runs, freedom = (
            (self.sampling / times + self.training) / seeds,
            times * self.effective - self.folds,
        )
        if self.seeds == 1:  # it speaks of the trained models, which more seeds would not change
            return [(0, 1), (self.recurring / times, freedom)]
        if self.folds > 1:
            patients = (2 - 1 / seeds) * self.recurring / times
            return [(runs, seeds * (self.folds - 1)), (patients, freedom)]
        patients = self.recurring + counted_again(seeds) * self.sampling / seeds
        return [(runs, seeds - 1), (patients / times, freedom)]

    def half_width(self, seeds: int, groups: float) -> float:
        return half_width(self._terms(seeds, groups), self.confidence, seeds, self.folds)

    def variance(self, seeds: int, groups: float) -> float:
        return sum(variance for variance, _ in self._terms(seeds, groups))

    @property
    def floor(self) -> float:
        """The half-width that no number of seeds gets below."""
        return self.half_width(10**9, self.groups)

    @property
    def patients_share(self) -> float:
        """Of the variance as it is, the share that no number of seeds removes."""
        now, least = (self.variance(n, self.groups) for n in (self.seeds, 10**9))
        return min(1, least / now) if now else 0


def _chances(found: Comparison, margin: float, half: float = 0, variance: float = 0) -> Chances:
    """How `read` would take an interval of that half-width, if the true difference is this one."""

    def below(limit: float) -> float:
        gap = limit - found.difference
        return float(ndtr(gap / variance**0.5) if variance else gap > 0)

    # An interval is cut off where the metric would pass 1, which may be inside the margin.
    bottom, top = half - margin, np.inf if 1 - found.baseline < margin else margin - half
    sure = {
        HELPS: 1 - below(max(half, top)),
        HURTS: below(min(-half, bottom)),
        NO_MATTER: max(0, below(top) - below(bottom)),
    }
    return sure | {INCONCLUSIVE: 1 - sum(sure.values())}


def _counts(least: int, most: int) -> Iterator[int]:
    """With two digits, as more would be false precision."""
    while least <= most:
        yield least
        step = 10 ** max(0, len(str(least)) - 2)
        least += step - least % step


@dataclass(frozen=True)
class Outlook:
    """A question in a study of another size. Its first comparison is with the baseline."""

    found: Sequence[Comparison]
    forecasts: Sequence[Forecast]
    margin: float

    @property
    def size(self) -> Size:
        return min(each.seeds for each in self.forecasts), self.forecasts[0].groups

    def _spreads(self, seeds: int, groups: int) -> list[tuple[float, float]]:
        sizes = ((each, max(seeds, each.seeds)) for each in self.forecasts)
        return [(each.half_width(n, groups), each.variance(n, groups)) for each, n in sizes]

    def _chance(self, spreads: Sequence[tuple[float, float]]) -> float:
        """Of any verdict but inconclusive. The comparisons are taken to be independent."""
        pairs = zip(self.found, spreads, strict=True)
        baseline, *controls = (_chances(found, self.margin, *spread) for found, spread in pairs)
        # The rule asks only which words the controls have, and there are few such sets.
        sets = {frozenset[str](): 1.0}
        for control in controls:
            before, sets = sets, defaultdict(float)
            for words, word in product(before, control):
                sets[words | {word}] += before[words] * control[word]
        return sum(
            baseline[word] * sets[words]
            for word, words in product(baseline, sets)
            if combine(word, list(words)) != INCONCLUSIVE
        )

    def is_settled(self, size: Size) -> bool:
        """Whether the differences that were seen would give a verdict, and a new study likely."""
        spreads = self._spreads(*size)
        exactly = [(half, 0.0) for half, _ in spreads]
        return self._chance(spreads) >= LIKELY and self._chance(exactly) > 0

    def first(self, sizes: Sequence[Size]) -> tuple[Size, Size | None] | None:
        """The least of these that settles it, and the least from there on a cautious estimate."""
        careful = replace(self, forecasts=[each.cautious() for each in self.forecasts])
        for at, size in enumerate(sizes):
            if self.is_settled(size):
                return size, next(filter(careful.is_settled, sizes[at:]), None)
        return None

    def holds_back(self, size: Size) -> int:
        """The open comparison that would cost the most, were it alone to stay as wide as it is."""
        now, then = self._spreads(*self.size), self._spreads(*size)

        def left_as_it_is(at: int) -> tuple[bool, float]:
            is_open = read(self.found[at], self.margin) == INCONCLUSIVE
            return not is_open, self._chance([*then[:at], now[at], *then[at + 1 :]])

        return min(range(len(now)), key=left_as_it_is)


def grid(forecast: Forecast) -> list[tuple[int, int, float, float]]:
    """Seeds, groups, and the half-width as expected and cautiously. The study's own is there."""
    seeds = np.unique([2, 3, 4, 5, 10, 20, 50, forecast.seeds, 2 * forecast.seeds]).tolist()
    seeds = seeds if forecast.seeds > 1 else [1]
    rows, careful = [], forecast.cautious()
    for times, count in product((1, 2, 4, 8), seeds):
        size = count, times * forecast.groups
        # More variance can bring more degrees of freedom, and so a narrower interval.
        usual = forecast.half_width(*size)
        rows.append((*size, usual, max(usual, careful.half_width(*size))))
    return rows
