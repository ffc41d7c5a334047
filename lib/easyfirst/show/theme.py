"""One look for every figure."""

import re
import warnings
import zlib
from collections.abc import Iterable
from typing import Any

import seaborn as sns
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

THEME: Any = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper", font_scale=1.1),
    "axes.prop_cycle": cycler(color=sns.color_palette("colorblind")),
    "grid.color": "0.92",
    "legend.frameon": False,
    "text.parse_math": False,  # a class may be called `$5`
    "pdf.fonttype": 42,  # journals ask for fonts that can be edited
}
warnings.filterwarnings("ignore", "Glyph .* missing from font|No artists with labels")

UNNAMED = r"_(child|container|line)\d+|_nolegend_"
MOST_COLOURS = 8  # that can be told apart
GREY = (0.35, 0.35, 0.35)
_SHADES = sns.color_palette("colorblind")
COLOURS = [_SHADES[at] for at in (1, 9, 2, 4, 3, 0)]
SPARES = [_SHADES[at] for at in (5, 6)]  # too like the others to use before those run out


def use_theme() -> None:
    rcParams.update(THEME)


def palette(names: Iterable[str], first_is_baseline: bool = False) -> dict[str, Any]:
    """A name's colour follows from its text, so it keeps it from figure to figure, unless an
    earlier name in the same figure has taken it. A baseline is grey."""
    unique, free = list(dict.fromkeys(names)), list[Any]()
    shades: dict[str, Any] = {unique.pop(0): GREY} if first_is_baseline else {}
    for name in unique:
        free = free or [*COLOURS, *SPARES]
        start = zlib.crc32(name.encode()) % len(COLOURS)
        shades[name] = next(each for each in COLOURS[start:] + COLOURS + SPARES if each in free)
        free.remove(shades[name])
    return shades


def level_colours(count: int) -> list[Any]:
    """Light for easy, dark for hard."""
    return list(sns.color_palette("crest", count))


def canvas(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.5, 3.4), **shared: Any
) -> tuple[Figure, Any]:
    """A figure and a flat array of its axes."""
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared).ravel()


def legend_beside(axes: Any, title: str | None = None) -> None:
    # Matplotlib leaves out every label that starts with an underscore, and an arm's may.
    artists = [*axes.lines, *axes.collections, *axes.patches, *axes.containers]
    own = {str(each.get_label()): each for each in artists if each.get_label()}
    own = {f" {name}": each for name, each in own.items() if not re.fullmatch(UNNAMED, name)}
    axes.legend(own.values(), own, title=title, loc="upper left", bbox_to_anchor=(1, 1))


def short(label: str, most: int = 34) -> str:
    return label if len(label) <= most else f"{label[: most - 1]}…"


def spread_over(seeds: int) -> str:
    """A legend's title, for bands and bars that are SDs over seeds."""
    return "mean ± SD" if seeds > 1 else "one seed"
