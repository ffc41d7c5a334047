"""Figures as they are shown. A table's cell keeps its numbers too, for a CSV file."""

import math
from dataclasses import dataclass

import numpy as np

from easyfirst.statistics import Comparison

TOO_WIDE = 0.25  # an interval that reaches further than this either way says nothing of use


@dataclass(frozen=True, repr=False)
class Estimate:
    """Its numbers are in the units of its `text`, and rounded as that is."""

    text: str
    value: float | None = None
    sd: float | None = None
    low: float | None = None
    high: float | None = None
    note: str | None = None
    confidence: float | None = None  # in percent, where it is not 95

    def __repr__(self) -> str:
        return self.text

    @classmethod
    def of(cls, value: float, digits: int) -> "Estimate":
        if value != value:
            return UNDEFINED
        return cls(f"{value:z.{digits}f}", round(value, digits))


UNDEFINED = Estimate("undefined")


def signed(value: float, digits: int = 1) -> str:
    """In points. What rounds to zero has no sign."""
    text = f"{100 * value:+.{digits}f}"
    return text[1:] if float(text) == 0 else text


def _digits(limit: float) -> int:
    """A second decimal, where the first would hide which side of zero a limit is on."""
    return 2 if 0.00005 < abs(limit) < 0.0005 else 1


def _limits(*ends: float) -> str:
    return " to ".join(signed(end, _digits(end)) for end in ends)


def with_limits(difference: float, low: float, high: float, confidence: float) -> str:
    text = f"{signed(difference)} ({_limits(low, high)})"
    return text if math.isclose(confidence, 0.95) else f"{text} at {percent(confidence)}"


def percent(confidence: float) -> str:
    return f"{round(100 * confidence, 2):g}%"


def is_too_wide(found: Comparison) -> bool:
    return found.reach > TOO_WIDE


def in_points(found: Comparison) -> Estimate:
    """As a table gives it. An interval that is not at 95% says so."""
    value = round(100 * found.difference, 1)
    if math.isnan(value):
        return Estimate(found.note, note=found.note)
    if found.note:
        return Estimate(f"{signed(found.difference)} ({found.note})", value, note=found.note)
    text = with_limits(*found.limits, found.confidence)
    text += ", too wide to tell: add seeds or patients" if is_too_wide(found) else ""
    low, high = (round(100 * end, _digits(end)) for end in (found.low, found.high))
    confidence = None if math.isclose(found.confidence, 0.95) else round(100 * found.confidence, 2)
    return Estimate(text, value, low=low, high=high, confidence=confidence)


def in_words(found: Comparison) -> str:
    """As a sentence gives it."""
    text = f"{signed(found.difference)} points"
    if found.note:
        return text
    return f"{text} ({percent(found.confidence)} interval {_limits(found.low, found.high)})"


def in_percent(value: float, low: float, high: float, joint: str = "") -> Estimate:
    """As in 87.1 (83.0 to 91.2)."""
    middle, lower, upper = (Estimate.of(100 * each, 1) for each in (value, low, high))
    if np.isnan(value) or np.isnan(low):
        return middle
    text = f"{middle} ({joint}{lower} to {upper})"
    return Estimate(text, middle.value, low=lower.value, high=upper.value)
