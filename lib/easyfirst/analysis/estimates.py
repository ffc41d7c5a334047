"""A table's cell that is shown as text, and keeps its numbers for a CSV file."""

from dataclasses import dataclass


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
