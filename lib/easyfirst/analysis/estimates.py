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


def _digits(limit: float, margin: float = np.nan) -> int:
    """More decimals, where one would hide which side of zero or of the margin a limit is on."""
    gap = np.nanmin([abs(limit), abs(abs(limit) - margin)])
    return next((digits for digits in (1, 2, 3) if gap >= 0.005 / 10**digits), 1)


def _digits_of_limits(found: Comparison) -> list[int]:
    """A limit at the margin decides nothing if the other is well past it."""
    decides = max(-found.low, found.high) < found.margin + 0.0005
    return [_digits(end, found.margin if decides else np.nan) for end in (found.low, found.high)]


def digits_of_difference(found: Comparison) -> int:
    """A second decimal, where one would show two AUCs as unequal and their difference as none."""
    ours, theirs = (
        round(100 * each, 1) for each in (found.baseline + found.difference, found.baseline)
    )
    return 2 if ours == ours and (ours == theirs) != (round(100 * found.difference, 1) == 0) else 1


def _ends(found: Comparison) -> str:
    is_cut = found.low < found.high and math.isclose(found.high, 1 - found.baseline)
    return (
        " to ".join(map(signed, (found.low, found.high), _digits_of_limits(found)))
        + ", the ceiling" * is_cut
    )


def percent(confidence: float) -> str:
    return f"{round(100 * confidence, 2):g}%"


def is_too_wide(found: Comparison) -> bool:
    return found.reach > TOO_WIDE


def in_points(found: Comparison, usual: float = 0.95) -> Estimate:
    """As a table gives it. An interval that is not at the `usual` confidence says so."""
    value = round(100 * found.difference, digits := digits_of_difference(found))
    if math.isnan(value):
        return Estimate(found.note, note=found.note)
    if found.note:
        return Estimate(
            f"{signed(found.difference, digits)} ({found.note})", value, note=found.note
        )
    text, confidence = f"{signed(found.difference, digits)} ({_ends(found)})", None
    if not math.isclose(found.confidence, usual):
        text, confidence = (
            f"{text} at {percent(found.confidence)}",
            round(100 * found.confidence, 2),
        )
    text += ", too wide to tell: add seeds or patients" if is_too_wide(found) else ""
    low, high = map(round, (100 * found.low, 100 * found.high), _digits_of_limits(found))
    return Estimate(text, value, low=low, high=high, confidence=confidence)


def in_words(found: Comparison) -> str:
    """As a sentence gives it."""
    text = f"{signed(found.difference, digits_of_difference(found))} points"
    return text if found.note else f"{text} ({percent(found.confidence)} interval {_ends(found)})"


def in_percent(value: float, low: float, high: float, joint: str = "") -> Estimate:
    """As in 87.1 (83.0 to 91.2)."""
    middle, lower, upper = (Estimate.of(100 * each, 1) for each in (value, low, high))
    if np.isnan(value) or np.isnan(low):
        return middle
    text = f"{middle} ({joint}{lower} to {upper})"
    return Estimate(text, middle.value, low=lower.value, high=upper.value)
