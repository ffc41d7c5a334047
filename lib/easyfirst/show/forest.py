"""Differences with their intervals, in a figure narrow enough for a phone or one column."""

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.transforms import blended_transform_factory

from easyfirst.analysis.estimates import in_points
from easyfirst.analysis.pooling import Pooled
from easyfirst.errors import capital
from easyfirst.files import frame_csv, write
from easyfirst.show.exports import as_latex, with_numbers
from easyfirst.show.theme import COLOURS, GREY, THEME, canvas, level_colours

if TYPE_CHECKING:
    from easyfirst.statistics import Comparison


class Line(NamedTuple):
    label: str
    found: "Comparison"
    is_main: bool


@rc_context(THEME)
def forest(
    groups: dict[str, list[Line]], margin: float, simulated: bool = False, with_numbers: bool = True
) -> Figure:
    """Each group has a heading, and beneath it a line for each of its intervals."""
    headings = {title: textwrap.fill(capital(title), 58) for title in groups}
    height = sum(text.count("\n") + 1.3 + len(groups[title]) for title, text in headings.items())
    longest = max(len(line.label) for lines in groups.values() for line in lines)
    figure, (axes,) = canvas(size=(max(4.9, 4.3 + 0.07 * longest), 0.9 + 0.21 * height))
    place, labels, texts = 0.0, {}, {}
    for title, lines in groups.items():
        place += headings[title].count("\n") + 1.3
        texts[place] = headings[title]
        rows = [place + 0.5, place + len(lines) + 0.5]  # so that nothing is drawn behind a heading
        look = {"color": level_colours(4)[0], "alpha": 0.25, "linewidth": 0}
        axes.fill_betweenx(rows, -100 * margin, 100 * margin, **look)
        axes.vlines(0, *rows, color=GREY, linewidth=1)
        for label, found, is_main in lines:
            place += 1
            labels[place], shade = label, COLOURS[-1] if is_main else GREY
            middle, low, high = (100 * each for each in found.limits)
            axes.plot(middle, place, "D" if is_main else "o", color=shade, markersize=5)
            axes.plot([low, high], [place, place], color=shade)
            if with_numbers and middle == middle:
                figures = in_points(found).text.partition(" (" if found.note else ", too wide")[0]
                beside = axes.get_yaxis_transform()
                axes.text(1.02, place, figures, va="center", fontsize="small", transform=beside)
    axes.set_yticks(list(labels), list(labels.values()))
    words = next((line.found.metric.words for own in groups.values() for line in own), "")
    units = capital(f"{words} points{' on simulated data' * simulated}")
    axes.set(ylim=(place + 0.7, 0.4), xlabel=f"{units}; the margin is shaded")
    axes.grid(visible=False)
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.tick_params(bottom=True)
    across = blended_transform_factory(figure.transFigure, axes.transData)
    for place, text in texts.items():
        look = {"fontweight": "bold", "fontsize": "small", "in_layout": False}
        axes.text(0.01, place + 0.3, text, va="bottom", transform=across, **look)
    return figure


@rc_context(THEME)
def as_bytes(figure: Figure, kind: str, source: str = "") -> bytes:
    """`source` goes into the file's metadata, to say which figures it was drawn from."""
    figure.savefig(content := io.BytesIO(), format=kind, dpi=150, metadata={"Title": source})
    return content.getvalue()


def save_pooled(pooled: Sequence[Pooled], margin: float, folder: Path) -> None:
    """A forest plot, and a table of the means and one of each study's part."""
    groups, means, parts = {}, {}, dict[tuple[str, str], list]()
    for row in pooled:
        title = " minus ".join(row.titles) + (
            ", external" if row.key[2].startswith("external_") else ""
        )
        lines = [Line(name, own, False) for name, own in row.each.items()]
        groups[title] = [*lines, Line("Mean", row.mean, True)]
        means[title] = [len(row.each), in_points(row.mean), row.verdict]
        parts |= {
            (title, name): [own.seeds, own.groups, in_points(own)] for name, own in row.each.items()
        }
    figure, source = forest(groups, margin), "; ".join(in_points(row.mean).text for row in pooled)
    for kind in ("png", "pdf"):
        write(folder / f"forest.{kind}", as_bytes(figure, kind, source))
    words = pooled[0].mean.metric.words
    column = f"{words} points (95% interval)"
    tables = {
        "pooled": (
            pd.DataFrame(means, ["studies", column, "verdict"]).T.rename_axis("comparison"),
            f"The plain mean of the studies' differences in {words}. It speaks only of these data"
            " sets.",
        ),
        "by-study": (
            pd.DataFrame(parts, ["seeds", "groups", column]).T.rename_axis(["comparison", "study"]),
            f"Each study's difference in {words}, with an interval that covers its seeds and"
            " patients.",
        ),
    }
    for name, (table, caption) in tables.items():
        write(folder / f"{name}.tex", as_latex(table, caption))
        write(folder / f"{name}.csv", frame_csv(with_numbers(table).reset_index()))
