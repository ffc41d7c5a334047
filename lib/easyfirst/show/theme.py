"""One look for every figure."""

import warnings
import zlib
from typing import Any

import seaborn as sns
from matplotlib.figure import Figure

sns.set_theme(
    context="paper",
    style="whitegrid",
    palette="colorblind",
    font_scale=1.1,
    # A class may be called `$5`, and journals ask for fonts that can be edited.
    rc={
        "text.parse_math": False,
        "pdf.fonttype": 42,
        "grid.color": "0.92",
        "legend.frameon": False,
    },
)
warnings.filterwarnings("ignore", "Glyph .* missing from font")

_BLUE, _ORANGE, _GREEN, _RED, _PURPLE, _BROWN, _PINK, _, _, _SKY = sns.color_palette("colorblind")
GREY = (0.35, 0.35, 0.35)
# Keyed by how a name starts, the first match winning. Any other name gets a colour from its text.
_COLOURS = {
    "vanilla_matched": _ORANGE,
    "vanilla": GREY,
    "curriculum": _BLUE,
    "coarse": _BLUE,
    "anti": _RED,
    "random": _GREEN,
    "direct": _PURPLE,
    "radiologist": _PURPLE,
    "vog": _SKY,
    "self_taught": _BROWN,
    "transfer": _PINK,
    "soft": _GREEN,
    "weighted": _RED,
    "paced": _PURPLE,
}


def colour(arm: str) -> Any:
    others = [_BROWN, _PINK, _SKY, _ORANGE]
    fallback = others[zlib.crc32(arm.encode()) % len(others)]
    return next((value for start, value in _COLOURS.items() if arm.startswith(start)), fallback)


def palette(arms: Any) -> dict[str, Any]:
    return {arm: colour(arm) for arm in arms}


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
    axes.legend(title=title, loc="upper left", bbox_to_anchor=(1, 1))
