"""Says what would settle a question, from the forecasts in `analysis.planning`."""

from collections.abc import Sequence
from dataclasses import replace

from easyfirst.analysis.comparisons import HURTS, INCONCLUSIVE, NO_MATTER, combine, read
from easyfirst.analysis.planning import (
    LIKELY,
    MOST_SEEDS,
    MOST_TIMES_THE_GROUPS,
    PLENTY_OF_SEEDS,
    Forecast,
    Outlook,
    Size,
    _counts,
)
from easyfirst.errors import counted
from easyfirst.statistics import Comparison

SETTLED = "These data settle it as they are."


def points(value: float) -> str:
    return f"{100 * value:.1f}"


def _cautiously(size: Size | None, part: int) -> str:
    if size is None:
        return f"on a cautious estimate, no number of {('seeds', 'groups')[part]} is enough"
    return f"{size[part]:,} on a cautious estimate"


def _ways(outlook: Outlook) -> dict[Size, str]:
    """By more seeds, and by more groups. Those may need more seeds too, where seeds alone fail."""
    (seeds, groups), ways = outlook.size, {}
    if found := outlook.first([(n, groups) for n in _counts(seeds + 1, MOST_SEEDS)]):
        more = counted(found[0][0], "seed")
        ways[found[0]] = f"about {more} in place of {seeds} ({_cautiously(found[1], 0)})"
    tried = [seeds] if ways else [n for n in (seeds, PLENTY_OF_SEEDS, MOST_SEEDS) if n >= seeds]
    for count in tried:
        sizes = [(count, n) for n in _counts(groups + 1, MOST_TIMES_THE_GROUPS * groups)]
        if found := outlook.first(sizes):
            also = f", with {counted(count, 'seed')}" if count > seeds else ""
            ways[found[0]] = (
                f"about {found[0][1]:,} test groups in place of {groups:,}"
                f" ({_cautiously(found[1], 1)}){also}"
            )
            break
    return ways


def what_would_settle(
    found: Comparison,
    margin: float,
    controls: Sequence[Comparison] = (),
    names: Sequence[str] = (),
) -> str:
    """For a question, from its comparisons with the baseline and the controls, and their `names`.

    It is empty if one of them has no forecast.
    """
    every = [found, *controls]
    if len(forecasts := list(filter(None, map(Forecast.of, every)))) < len(every):
        return ""
    now, *others = (read(each, margin) for each in every)
    if combine(now, others) != INCONCLUSIVE:
        return SETTLED
    outlook = Outlook(every, forecasts, margin)
    if not (ways := _ways(outlook)):
        return _why_not(outlook, names)
    at = outlook.holds_back(size := next(iter(ways)))
    said = f"The verdict waits on the comparison with {names[at]}. " if controls else ""
    said += (
        f"To narrow the interval enough would take {', or '.join(ways.values())}."
        f" That is for an {LIKELY:.0%} chance of a verdict, if the truth is what was seen."
    )
    if size[1] > found.groups and found.seeds > 1:
        said += (
            " More seeds alone would not do: the luck of which patients were tested leaves"
            f" ±{points(forecasts[at].floor)} points."
        )
    return said


def _why_not(outlook: Outlook, names: Sequence[str]) -> str:
    exact = (replace(each, low=each.difference, high=each.difference) for each in outlook.found)
    baseline, *controls = (read(each, outlook.margin) for each in exact)
    if combine(baseline, controls) != INCONCLUSIVE or not {HURTS, NO_MATTER} & {*controls}:
        return "A verdict would take far more data than this can estimate."
    word, how = (HURTS, "is below") if HURTS in controls else (NO_MATTER, "is within the margin of")
    return (
        "If the truth is what was seen, no number of seeds or patients gives a verdict, as its mean"
        f" {how} that of {names[1 + controls.index(word)]}. More of them would show whether it is."
    )
