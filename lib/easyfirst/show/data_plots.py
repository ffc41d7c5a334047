"""Figures of the votes, and of schedules before any training."""

from collections.abc import Sequence

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from easyfirst.analysis.readers import rater, shown_votes
from easyfirst.data.cohort import Cohort
from easyfirst.show.theme import MOST_COLOURS, canvas, legend_beside, level_colours


def reader_shares(cohort: Cohort) -> Figure:
    shares = shown_votes(cohort).apply(lambda votes: votes.value_counts(normalize=True))
    shares = 100 * shares.reindex(cohort.counts.columns).fillna(0).T
    figure, (axes,) = canvas(size=(6.5, min(30, max(2.4, 1 + 0.22 * len(shares)))))
    if shares.shape[1] > MOST_COLOURS:
        figure.set_size_inches(2 + 0.2 * shares.shape[1], figure.get_figheight() + 1.2)
        labels = {"xticklabels": True, "yticklabels": True, "cbar_kws": {"label": "% of votes"}}
        sns.heatmap(shares, cmap="Blues", ax=axes, **labels)
        return figure
    shares.iloc[::-1].plot.barh(stacked=True, width=0.75, ax=axes)
    axes.set(xlabel=f"Share of the {rater(cohort)}'s votes (%)", xlim=(0, 100))
    legend_beside(axes, "vote")
    return figure


def level_sizes(cohort: Cohort) -> Figure:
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
