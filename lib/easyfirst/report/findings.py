"""The sentences with which notebooks say what they found."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from easyfirst.analysis import estimates, performance, verdict
from easyfirst.analysis.comparisons import (
    HELPS,
    HURTS,
    INCONCLUSIVE,
    NO_MATTER,
    Row,
)
from easyfirst.analysis.condition_results import STUDY, Found, readings
from easyfirst.analysis.confidence import bonferroni
from easyfirst.analysis.estimates import in_percent, in_words
from easyfirst.analysis.reference import reference_beside
from easyfirst.errors import capital, counted, in_a_sentence
from easyfirst.evaluation.metric import METRICS
from easyfirst.report import wording
from easyfirst.settings import Condition
from easyfirst.study import Study


def difference(study: Study, arm: str, against: str) -> str:
    """With the interval that the verdict gives for the same pair."""
    title, found = study.results.title, verdict.contrast(study, arm, against)
    if np.isnan(found.difference):
        return f"{capital(title(arm))} cannot be compared yet: {found.note}."
    said = wording.both_values(
        Row(arm, against, found, ""), title, f"The {found.metric.words} of {title(arm)}"
    )
    if found.note:
        return f"{said} There is no interval: {found.note}."
    return f"{said} That is too wide to tell." if estimates.is_too_wide(found) else said


def gaps_from(study: Study, arm: str, rivals: Sequence[str]) -> str:
    title = study.results.title
    found = {rival: verdict.contrast(study, arm, rival) for rival in rivals}
    if note := next(filter(None, (each.note for each in found.values())), ""):
        return f"There is no interval for the other differences: {note}."
    gaps = [f"{estimates.in_words(each)} against {title(rival)}" for rival, each in found.items()]
    return (
        f"For {title(arm)}, the difference in {study.results.metric.words} is"
        f" {in_a_sentence(gaps)}."
    )


def _spearman(columns: pd.DataFrame, groups: pd.Series, draws: int = 200) -> np.ndarray:
    """The mean over pairs of columns, then its 95% limits from drawing whole groups."""
    columns = columns.dropna()
    if columns.nunique().min() < 2:
        return np.full(3, np.nan)
    ranks, group = columns.rank().to_numpy().T, pd.factorize(groups[columns.index])[0]
    count, pairs = group.max() + 1, np.triu_indices(len(ranks), 1)

    def mean(times: np.ndarray) -> float:
        spreads = np.cov(ranks, fweights=times[group])
        with np.errstate(invalid="ignore", divide="ignore"):
            return (spreads / np.sqrt(np.outer(*[spreads.diagonal()] * 2)))[pairs].mean()

    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), draws)
    limits = np.nanquantile([mean(times) for times in drawn], [0.025, 0.975])
    return np.array([mean(np.ones(count, int)), *limits])


def _in_words(found: np.ndarray) -> str:
    said = "{:z.2f} (95% interval {:z.2f} to {:z.2f})".format(*found)
    return "undefined" if np.isnan(found[0]) else said


def correlation(first: pd.Series, second: pd.Series, groups: pd.Series) -> str:
    """Spearman's, with its interval."""
    return _in_words(_spearman(pd.concat([first, second], axis=1), groups))


def stability(scores: pd.DataFrame, groups: pd.Series, name: str) -> str:
    """Whether a score, with a column for each seed, belongs to the images or to the seed."""
    if scores.shape[1] < 2:
        return f"With one seed, it cannot be told whether {name} is the same from seed to seed."
    _, low, high = found = _spearman(scores, groups)
    meaning = "it cannot be told whether more of its variation belongs to the images or the seed"
    if low > 0.5:
        meaning = "most of its variation belongs to the images, and the rest to the seed"
    elif high < 0.5:
        meaning = "it is mostly noise from seed to seed, and less of it belongs to the images"
    among = (
        "Between the two" if scores.shape[1] == 2 else f"Over all pairs of the {scores.shape[1]}"
    )
    return f"{among} seeds, the rank correlation of {name} is {_in_words(found)}. So {meaning}."


def vote_briers(study: Study, arms: Sequence[str], baseline: str) -> pd.DataFrame:
    """Each arm's score, and its gap from the baseline's under Bonferroni's correction."""
    level, rows = bonferroni(len(arms)), {}
    for arm in [baseline, *arms]:
        own = performance.vote_brier(study.results, arm)
        gap = performance.vote_brier(study.results, arm, baseline, level)
        rows[arm] = [own.difference, *gap.limits]
    return pd.DataFrame(rows, ["score", "difference", "low", "high"]).T.rename_axis("arm")


def closest_to_the_votes(study: Study, briers: pd.DataFrame) -> str:
    title, better = study.results.title, briers[briers.high < 0].sort_values("difference")
    if briers.low.isna().all():
        return "There is no interval for how near the probabilities are to the votes."
    if better.empty:
        return "No method's probabilities were clearly nearer to the shares of the votes."
    names = in_a_sentence([title(arm) for arm in better.index])
    return (
        f"If you need probabilities that follow the readers' doubt, use {title(better.index[0])}."
        f" Those that came clearly nearer to the shares of the votes were {names}."
    )


def advice(study: Study, answer: verdict.Answer, count: int) -> str:
    """What to do with the votes, from the answer about the best of `count` methods."""
    found, title = answer.rows[0].comparison, study.results.title
    if found.note:
        return f"There is no advice yet: {found.note}."
    usual = "the table's label" if study.cohort.data.label else "the majority vote"
    usual = usual if study.cohort.has_votes else "the label"
    best = title(pd.Series(answer.picks).mode()[0])
    opening = {
        HELPS: f"For the best {found.metric.words}, use {best}, which was picked most often.",
        HURTS: f"Keep to plain training on {usual}: even the best of the others did worse.",
        NO_MATTER: f"Keep to plain training on {usual}: no other method gains enough to matter.",
    }.get(
        answer.verdict, f"None is clearly better than plain training on {usual}, so keep to that."
    )
    return (
        f"{opening} The best of {counted(count, 'method')}, picked without the images that tested"
        f" it, differs from plain training by {estimates.in_words(found)}."
    )


def figures_in_words(title: str, table: pd.DataFrame) -> str:
    """From an arm's rows of performance.csv."""
    said = [
        f"{METRICS[str(row.metric)]().with_article} of"
        f" {in_percent(row.value, row.low, row.high, '' if row.Index else '95% interval ')}"
        for row in table[table.split == "test"].itertuples()
        if not (row.Index and np.isnan(row.value))
    ]
    each = ", each" * bool(said[1:])
    return f"On the test images, {title} had {in_a_sentence(said)}{each} out of 100."


def own_figures(study: Study, arm: str) -> str:
    return figures_in_words(study.results.title(arm), performance.table(study, [arm]))


def _signed(value: float) -> str:
    return estimates.signed(value / 100, 3)


def kappa_gap(gap: float, low: float, high: float, joint: str = "") -> str:
    if np.isnan(gap):
        return "undefined"
    interval = f"{joint}{_signed(low)} to {_signed(high)}"
    return f"{_signed(gap)} ({'too few groups for an interval' if np.isnan(low) else interval})"


def _beside(low: float, high: float) -> str:
    if low > 0 or high < 0:
        return f"agrees {'more' if low > 0 else 'less'} with a reader than do the rest of"
    return "is neither clearly better nor clearly worse than"


def _readers(slots: bool) -> str:
    return "the readers in these slots" if slots else "these readers"


def kappas_in_short(table: pd.DataFrame, title: wording.Titles, slots: bool) -> list[str]:
    """For several arms, where a table has the figures."""
    table = table.dropna(subset="difference")
    readings = list(map(_beside, table.low, table.high))
    said = []
    for (split, reading), own in table.assign(r=readings).groupby(["split", "r"], sort=False):
        first, *rest = map(title, own.arm)
        gap, low, high = own.iloc[0][["difference", "low", "high"]]
        like = f" On the {split} images, so it is for {in_a_sentence(rest)}." if rest else ""
        said.append(
            f"On the {split} images, the model from {first} {reading} {_readers(slots)}: a"
            f" difference in kappa of {kappa_gap(gap, low, high, '95% interval ')}.{like}"
        )
    return said


def kappas_in_words(table: pd.DataFrame, title: wording.Titles, slots: bool) -> list[str]:
    """From readers.csv."""
    said = []
    for arm, split, model, readers, gap, low, high in table.itertuples(index=False):
        if np.isnan(gap):
            said.append(f"On the {split} images, no two readers' definite votes give a kappa.")
            continue
        said.append(
            f"On the {split} images, the model from {title(arm)} {_beside(low, high)}"
            f" {_readers(slots)}. Its kappa with them is {model:z.3f}, and theirs with each other"
            f" is {readers:z.3f}: a difference of {kappa_gap(gap, low, high, '95% interval ')}."
        )
    return list(dict.fromkeys(said))


def beside_readers(study: Study, table: pd.DataFrame) -> list[str]:
    return kappas_in_words(table, study.results.title, study.cohort.data.slots)


def reference_in_words(study: Study, arm: str) -> str:
    column, found = study.cohort.data.reference, reference_beside(study, arm)
    if found is None:
        return f"{column} does not vary among the training images, so it predicts nothing."
    return (
        f"With no image, {column} alone has a test {study.results.metric.words} of"
        f" {100 * found[0]:.1f}, and {study.results.title(arm)} has {100 * found[1]:.1f}."
    )


def trade_in_words(
    row: Row, images: tuple[Condition, float], readers: tuple[Condition, float]
) -> tuple[str, str]:
    """The question with its answer, and the figures. Each side is a condition and its readings."""
    question = "More images, or more readers an image?"
    if np.isnan(row.comparison.difference):
        return f"{question} Not yet known:", f"{row.comparison.note}."
    answers = {
        HELPS: "More images.",
        HURTS: "More readers.",
        NO_MATTER: "It made no difference that matters.",
        INCONCLUSIVE: "These data cannot tell.",
    }
    one, other = (f"{own.in_words} ({cost:,.0f} readings)" for own, cost in (images, readers))
    return f"{question} {answers[row.verdict]}", (
        f"In {row.comparison.metric.words}, plain training with {one}, minus the same with {other},"
        f" is {in_words(row.comparison)}."
    )


def images_or_readers(study: Study, found: Found) -> str:
    """Nothing, unless two conditions trade one for the other."""
    if found.trade is None:
        return ""
    *sides, row = found.trade
    images, readers = ((each, readings(study, each)) for each in sides)
    return " ".join(trade_in_words(row, images, readers))


def when_it_helped(found: Found, titles: Mapping[str, str]) -> list[str]:
    """A sentence for each arm that beat plain training in some condition."""
    table, said = found.table[found.table.against != STUDY], []
    for (condition, arm), own in table.groupby(["condition", "arm"], sort=False):
        if (own.verdict[own.against == "vanilla"] == HELPS).any():
            gaps = [
                f"{in_words(each.row.comparison)} against {titles[each.against]}"
                for each in own.itertuples()
            ]
            said.append(
                f"With {condition}, {titles[arm]} beat plain training: {in_a_sentence(gaps)}."
            )
    if said:
        return said
    if table.empty:
        return ["None of the methods could be run in these conditions."]
    if table.low.isna().all():
        return [f"No comparison has an interval: {table.row.iloc[0].comparison.note}."]
    gains = table[table.against == "vanilla"]
    best = gains.loc[gains.difference.idxmax()]
    return [
        "No method clearly beat plain training in any of these conditions. The nearest was"
        f" {titles[best.arm]}, with {best.condition}: {in_words(best.row.comparison)}. More seeds,"
        " or folds, would narrow these intervals."
    ]
