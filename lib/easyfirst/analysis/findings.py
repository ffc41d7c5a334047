"""The sentences with which notebooks say what they found."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from easyfirst.analysis import performance, verdict, wording
from easyfirst.analysis.comparisons import HELPS, HURTS, NO_MATTER, Row
from easyfirst.analysis.confidence import bonferroni
from easyfirst.errors import capital, counted, in_a_sentence
from easyfirst.study import Study


def difference(study: Study, arm: str, against: str) -> str:
    """With the interval that the verdict gives for the same pair."""
    title, found = study.results.title, verdict.contrast(study, arm, against)
    if np.isnan(found.difference):
        return f"{capital(title(arm))} cannot be compared yet: {found.note}."
    said = wording.both_aucs(Row(arm, against, found, ""), title, f"The AUC of {title(arm)}")
    if found.note:
        return f"{said} There is no interval: {found.note}."
    return f"{said} That is too wide to tell." if wording.is_too_wide(found) else said


def gaps_from(study: Study, arm: str, rivals: Sequence[str]) -> str:
    title = study.results.title
    found = {rival: verdict.contrast(study, arm, rival) for rival in rivals}
    if note := next(filter(None, (each.note for each in found.values())), ""):
        return f"There is no interval for the other differences: {note}."
    gaps = [f"{wording.in_words(each)} against {title(rival)}" for rival, each in found.items()]
    return f"For {title(arm)}, the difference in AUC is {in_a_sentence(gaps)}."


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
    usual = "the reference label" if study.cohort.data.label else "the majority vote"
    usual = usual if study.cohort.has_votes else "the label"
    best = title(pd.Series(answer.picks).mode()[0])
    opening = {
        HELPS: f"For the best AUC, use {best}, which was picked most often.",
        HURTS: f"Keep to plain training on {usual}: even the best of the others did worse.",
        NO_MATTER: f"Keep to plain training on {usual}: no other method gains enough to matter.",
    }.get(
        answer.verdict, f"None is clearly better than plain training on {usual}, so keep to that."
    )
    return (
        f"{opening} The best of {counted(count, 'method')}, picked without the images that tested"
        f" it, differs from plain training by {wording.in_words(found)}."
    )
