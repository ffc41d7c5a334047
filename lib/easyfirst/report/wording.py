"""A verdict in sentences. Each says whether a difference is above zero, and beyond the margin."""

import math
from collections.abc import Callable, Sequence

from easyfirst.analysis.comparisons import (
    HELPS,
    HURTS,
    INCONCLUSIVE,
    NO_MATTER,
    Planned,
    Row,
    outlasts,
    read,
)
from easyfirst.analysis.estimates import digits_of_difference, in_words, is_too_wide
from easyfirst.errors import in_a_sentence
from easyfirst.report.settling import what_would_settle
from easyfirst.statistics import Comparison

Titles = Callable[[str], str]  # from an arm's name to plain words
MORE = "More seeds or test patients are needed."  # where there is no forecast
ONE_SEED = "With one seed each, this speaks of these trained models, and not of their methods."
MATCH_THE_STEPS = (
    "Train a control for as many steps, and list it in `controls`. If the longer training is part"
    " of the method, write `controls: false`."
)


def question(method: str, simulated: bool, sites: str = "", in_place_of: str = "") -> str:
    asked = f"Does it help to use {method} in place of {in_place_of}"
    asked = asked if in_place_of else f"Does {method} help"
    return asked + " on simulated data" * simulated + f" externally, at {sites}" * bool(sites) + "?"


def rule(margin: float, with_controls: bool) -> str:
    said = (
        f"The margin, {100 * margin:g} {'point' if margin == 0.01 else 'points'} out of 100, is the"
        " least difference that was taken to matter. An interval that lies inside it shows no"
        " difference that matters. Otherwise, one above zero helps, and one below zero hurts. Any"
        " other is inconclusive, which is not evidence of no effect."
    )
    controls = (
        " A method helps only if it beats its baseline and every control, and makes no difference"
        " that matters if it is within the margin of its baseline or of every control."
    )
    return f"{said}{controls * with_controls} A second decimal is shown where one would mislead."


def facts(found: Comparison, margin: float) -> tuple[str, str]:
    """Whether the interval is above zero, and whether it is beyond the margin."""
    if found.note:
        return "no interval", "no interval"
    side = "yes" if found.low > 0 else "no, below" if found.high < 0 else "unclear"
    if found.low >= margin or found.high <= -margin:
        return side, "yes"
    return side, "no" if -margin < found.low and found.high < margin else "unclear"


def what_would_narrow(comparison: Comparison, margin: float = 0.01) -> str:
    """The cure for an interval that is missing or too wide."""
    if not comparison.note:
        return what_would_settle(comparison, margin) or MORE
    if comparison.seeds == 0:
        return "`easyfirst run` trains every seed in every fold, as a loop over `each_fold()` does."
    if "seed" in comparison.note:
        return "More seeds are needed."
    return "More test patients are needed: add some, or test on all of them with `folds`."


def against_baseline(row: Row, margin: float, blind: bool, title: Titles = str) -> str:
    found, name = row.comparison, title(row.against)
    if blind:
        return f"Neither it nor {name} is clearly above chance."
    if found.note:
        return f"There is no interval: {found.note}."
    side, beyond = facts(found, margin)
    if is_too_wide(found):
        what = "whether there is a difference" if side == "unclear" else "how large it is"
        return f"That interval is too wide to tell {what}."
    size = {"yes": "and is beyond", "no": "but is within", "unclear": "but may be within"}[beyond]
    limit = f"the {100 * margin:g}-point margin, the least that was taken to matter"
    if side == "yes":
        return f"It beats {name}: the gain is above zero, {size} {limit}."
    if side != "unclear":
        return f"It loses to {name}: the difference is below zero, {size} {limit}."
    if beyond == "no":
        return f"Any difference is within {limit}."
    if found.high < margin:
        return "These data rule out a useful gain, but fit both no difference and a real loss."
    if found.low > -margin:
        return "These data fit both no gain and a useful one."
    return "These data fit a useful gain, no difference, or a real loss."


def against_controls(
    baseline: Row, controls: Sequence[Row], blind: bool, title: Titles, is_longer: bool
) -> str:
    """It follows `combine`, so that these words and the verdict cannot part."""

    def those(word: str) -> str:
        names = [title(row.against) for row in controls if row.verdict == word]
        return in_a_sentence(names, "or" if word == INCONCLUSIVE else "and")

    words = {row.verdict for row in controls}
    if not controls:
        return "That was not tested, as there is no control."
    if blind or baseline.comparison.note:
        return "That cannot be told either."
    if HURTS in words:
        return f"No: it loses to {those(HURTS)}."
    if words == {HELPS} and baseline.verdict == HELPS:
        return "Yes: it beats every control too."
    if words == {HELPS} and baseline.comparison.low > 0 and is_longer:
        return "Not shown, though it beats every control."
    if words == {HELPS}:
        return "It beats every control, but there is no clear gain to explain."
    if words == {NO_MATTER}:
        return f"No: it is within the margin of {those(NO_MATTER)}."
    found = []
    if INCONCLUSIVE in words:
        found.append(f"it does not clearly beat {those(INCONCLUSIVE)}")
    if NO_MATTER in words:
        found.append(f"it is within the margin of {those(NO_MATTER)}")
    return f"Not shown: {', and '.join(found)}."


def both_values(row: Row, title: Titles, subject: str = "") -> str:
    if math.isnan((found := row.comparison).difference):
        return ""
    ours, theirs = 100 * (found.baseline + found.difference), 100 * found.baseline
    digits, subject = digits_of_difference(found), subject or f"Its {found.metric.words}"
    return (
        f"{subject} was {ours:.{digits}f}, against {theirs:.{digits}f} for {title(row.against)}:"
        f" a difference of {in_words(found)}."
    )


def more_steps(plans: Sequence[Planned], title: Titles, subject: str = "It") -> str:
    most = max(plans, key=lambda plan: plan.against_steps or 0)
    return (
        f"{subject} took {most.steps:,} steps, against {most.against_steps:,} for"
        f" {title(most.against)}{', the longest of its rivals' if plans[1:] else ''}."
    )


def cure(rows: Sequence[Row], margin: float, blind: bool, title: Titles, is_longer: bool) -> str:
    """What would settle a question. The verdict, the report and `easyfirst plan` all quote it."""
    # A control's word differs from its interval's only where both arms are at chance.
    if blind or any(row.verdict != read(row.comparison, margin) for row in rows[1:]):
        return (
            "Check the labels, then train longer or find a better baseline with `easyfirst tune`."
        )
    if rows[0].verdict != INCONCLUSIVE:
        return ""
    baseline, *controls = every = [row.comparison for row in rows]
    if is_longer and baseline.difference > 0:
        return MATCH_THE_STEPS
    if lacking := [each for each in every if each.note]:
        return what_would_narrow(lacking[0])
    said = what_would_settle(baseline, margin, controls, [title(row.against) for row in rows])
    return said or (MORE if is_too_wide(baseline) else "")


def parts(
    rows: Sequence[Row],
    margin: float,
    blind: bool,
    title: Titles = str,
    is_an_order: bool = True,
    plans: Sequence[Planned] = (),
) -> dict[str, str]:
    """An answer's word, its figures, what the controls show, and what would settle it.

    The first row is the baseline's.
    """
    baseline, controls = rows[0], rows[1:]
    figures = [both_values(baseline, title), against_baseline(baseline, margin, blind, title)]
    reason, is_longer = [], baseline.verdict == INCONCLUSIVE and outlasts(plans)
    if baseline.comparison.seeds == 1 and not baseline.comparison.note:
        figures.append(ONE_SEED)
    if controls or is_an_order:
        reason.append("Is the order the reason?" if is_an_order else "Does it beat its controls?")
        reason.append(against_controls(baseline, controls, blind, title, is_longer))
    if controls and not math.isnan(controls[0].comparison.difference):
        found = controls[0].comparison
        reason.append(f"Against {title(controls[0].against)}, the difference is {in_words(found)}.")
    if baseline.verdict == NO_MATTER and read(baseline.comparison, margin) != NO_MATTER:
        names = in_a_sentence([title(row.against) for row in controls])
        what = "the order itself" if is_an_order else "what it adds to its controls"
        lead = f"That is about {what}: it is within the {100 * margin:g}-point margin of {names}."
        apart = f"The verdict does not rest on the comparison with {title(baseline.against)}."
        figures, reason = [lead, *reason[2:]], [apart, *figures]
    if is_longer:
        reason.append(f"{more_steps(plans, title)} More steps alone can give a gain.")
    return {
        "word": f"{baseline.verdict.capitalize()}.",
        "figures": " ".join(filter(None, figures)),
        "reason": " ".join(reason),
        "cure": cure(rows, margin, blind, title, is_longer),
    }
