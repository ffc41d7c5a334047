"""Figures of the votes, and of schedules before any training."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from easyfirst.analysis.readers import shown_votes
from easyfirst.data.cohort import Cohort
from easyfirst.scheduling import PACES, pace, sampling_probabilities
from easyfirst.settings import Pacing
from easyfirst.show.tables import NO_READERS, NO_VOTES
from easyfirst.show.theme import MOST_COLOURS, canvas, legend_beside, level_colours


def reader_shares(cohort: Cohort) -> Figure | str:
    if cohort.votes is None:
        return NO_READERS
    shares = shown_votes(cohort).apply(lambda votes: votes.value_counts(normalize=True))
    shares = 100 * shares.reindex(cohort.counts.columns).fillna(0).T
    figure, (axes,) = canvas(size=(6.5, min(30, max(2.4, 1 + 0.22 * len(shares)))))
    if shares.shape[1] > MOST_COLOURS:
        figure.set_size_inches(2 + 0.2 * shares.shape[1], figure.get_figheight() + 1.2)
        labels = {"xticklabels": True, "yticklabels": True, "cbar_kws": {"label": "% of votes"}}
        sns.heatmap(shares, cmap="Blues", ax=axes, **labels)
        return figure
    shares.iloc[::-1].plot.barh(stacked=True, width=0.75, ax=axes)
    axes.set(xlabel="Share of the reader's votes (%)", xlim=(0, 100))
    legend_beside(axes, "vote")
    return figure


def level_sizes(cohort: Cohort) -> Figure | str:
    if not cohort.has_votes:
        return NO_VOTES
    table, names = cohort.inside, cohort.level_names
    counts = pd.crosstab(table.level, table.label).reindex(columns=cohort.classes, fill_value=0)
    if len(cohort.classes) > MOST_COLOURS:
        counts = counts.sum(axis=1).to_frame("every class")
    spans = table.groupby("level").agreement.agg(["min", "max"]).map("{:.0%}".format)
    counts.index = [
        f"{names[level]}\n{' to '.join(dict.fromkeys(span))}" for level, *span in spans.itertuples()
    ]
    figure, (axes,) = canvas()
    counts.plot.bar(stacked=True, width=0.7, rot=0, ax=axes)
    axes.set(xlabel="Level, and the share of votes that equal the label", ylabel="Images")
    legend_beside(axes, "label")
    return figure


def stages(cohort: Cohort, sets: Sequence[pd.DataFrame]) -> Figure:
    """Which levels each stage's rows come from."""
    names = cohort.level_names
    counts = pd.DataFrame(
        [rows.level.value_counts().reindex(list(names), fill_value=0) for rows in sets],
        [f"Stage {number}" for number in range(1, len(sets) + 1)],
    ).rename(columns=names)
    figure, (axes,) = canvas(size=(6.5, 2.6))
    counts.iloc[::-1].plot.barh(stacked=True, width=0.7, color=level_colours(len(names)), ax=axes)
    axes.set(xlabel="Training images")
    legend_beside(axes, "level")
    return figure


def probabilities_over_epochs(difficulty: np.ndarray, epochs: int, until: int) -> Figure:
    numbers = range(1, epochs + 1)
    course = np.array([sampling_probabilities(difficulty, number, until) for number in numbers])
    ranked = np.argsort(difficulty)
    places = {
        "easiest": 0,
        "lower quartile": 0.25,
        "median": 0.5,
        "upper quartile": 0.75,
        "hardest": 1,
    }
    figure, (axes,) = canvas()
    for (name, place), shade in zip(places.items(), level_colours(len(places)), strict=True):
        image = ranked[round(place * (len(ranked) - 1))]
        axes.plot(numbers, course[:, image] * len(ranked), marker=".", color=shade, label=name)
    axes.set(xlabel="Epoch", ylabel="Probability, as a multiple of 1/N")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_beside(axes, "image")
    return figure


def paces(pacing: Pacing) -> Figure:
    progress = np.linspace(0, 1, 401)
    figure, (axes,) = canvas()
    for name, shade in zip(PACES, sns.color_palette(), strict=False):
        shares = [100 * pace(name, pacing.start, done / pacing.until) for done in progress]
        style = {"linewidth": 2.5} if name in pacing.functions else {"linestyle": ":"}
        axes.plot(100 * progress, shares, color=shade, label=name, **style)
    axes.set(xlabel="Training done (%)", ylabel="Images in use (%)", ylim=(0, 102))
    legend_beside(axes, "solid: trained here")
    return figure
