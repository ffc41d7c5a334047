"""Figures of conditions.csv."""

import textwrap
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from easyfirst.analysis.condition_results import KEYS, STUDY
from easyfirst.errors import capital
from easyfirst.evaluation.metric import Metric
from easyfirst.settings import Condition
from easyfirst.show.theme import COLOURS, GREY, canvas, legend_beside, palette

AXES = {
    "share": "Share of the images",
    "readers": "Readers an image",
    "wrong_labels": "Share of planted wrong labels",
    "epochs": "Epochs",
}


def _panels(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """For each key, the rows that share every other key. A condition shows at least once."""
    found = []
    for key in KEYS:
        others = [name for name in KEYS if name != key]
        for _, rows in table.dropna(subset=key).groupby(others, dropna=False, sort=False):
            held = Condition.model_validate(rows[others].iloc[0].dropna().to_dict())
            title = f"With {held.in_words}" if held.given else "With nothing else changed"
            found.append((key, title, rows))
    shown = set[str]()
    for key, title, rows in sorted(found, key=lambda each: -each[2][each[0]].nunique()):
        if rows[key].nunique() > 1 or not set(rows.condition) <= shown:
            shown |= set(rows.condition)
            yield key, title, rows


def gains(table: pd.DataFrame, titles: Mapping[str, str], metric: Metric) -> Figure:
    """Each arm minus plain training. A panel with no other arm has what the condition costs."""
    panels = list(_panels(table[table.against.isin(["vanilla", STUDY])]))
    figure, every = canvas(len(panels), 1, (6.5, 0.5 + 2.5 * len(panels)))
    shades = palette(dict.fromkeys(["vanilla", *table.arm]), first_is_baseline=True)
    costs = []
    for axes, (key, title, rows) in zip(every, panels, strict=True):
        is_cost = (rows.against == STUDY).all()
        rows, levels = rows if is_cost else rows[rows.against != STUDY], sorted(set(rows[key]))
        apart = np.linspace(-0.3, 0.3, rows.arm.nunique() + 2)[1:-1]
        for shift, (arm, own) in zip(
            apart, rows.sort_values(key, kind="stable").groupby("arm", sort=False), strict=True
        ):
            places, shade = own[key].map(levels.index) + shift, shades[str(arm)]
            label = textwrap.fill(capital(titles[str(arm)]), 26)
            axes.plot(places, 100 * own.difference, "o-", color=shade, linewidth=0.7, label=label)
            axes.vlines(places, 100 * own.low, 100 * own.high, color=shade)
        axes.axhline(0, color=GREY, linewidth=1)
        axes.set_xticks(range(len(levels)), [f"{level:g}" for level in levels])
        against = "the full study" if is_cost else "plain training"
        axes.set(
            title=title,
            xlabel=AXES[key],
            ylabel=f"{capital(metric.words)} points, against\n{against}",
        )
        axes.set_xlim(-0.5, len(levels) - 0.5)
        legend_beside(axes)
        if is_cost:
            costs.append(axes)
    for axes in costs[1:]:  # on scales of their own, a small cost would look like a large one
        axes.sharey(costs[0])
        axes.autoscale(axis="y")
    return figure


def by_readings(table: pd.DataFrame, readings: float, value: float, metric: Metric) -> Figure:
    """Plain training in each condition that only saves readings, beside the full study's."""
    rows = table[(table.against == STUDY) & table.epochs.isna() & ~(table.wrong_labels > 0)]
    rows = rows[rows.share.notna() | rows.readers.notna()]
    figure, (axes,) = canvas()
    axes.plot(readings, 100 * value, "D", color=GREY, label="The full study")
    for at, (_, row) in enumerate(rows.iterrows()):
        shade, label = COLOURS[at % len(COLOURS)], textwrap.fill(capital(row.condition), 26)
        axes.plot(
            row.readings, 100 * row.value, "osv^"[at // len(COLOURS) % 4], color=shade, label=label
        )
        axes.vlines(row.readings, 100 * (value + row.low), 100 * (value + row.high), color=shade)
    axes.set(
        xlabel="Readings of the training images",
        ylabel=f"{capital(metric.words)} (%)",
        xlim=(0, None),
    )
    legend_beside(axes)
    return figure
