"""Every figure that shows a study's pixels. Under `private: true`, none is drawn."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from easyfirst.analysis.needs import require
from easyfirst.errors import uninterrupted
from easyfirst.show.theme import canvas, short
from easyfirst.study import Study

ACROSS = 8

Tile = tuple[np.ndarray, str]  # pixels (C, H, W), and a caption


def grid(study: Study, strips: Mapping[str, Sequence[Tile]]) -> Figure:
    """Named rows of captioned tiles."""
    require(study, "pictures")
    across = max(map(len, strips.values()))
    figure, panels = canvas(
        len(strips), across, (max(5, 0.6 + 1.05 * across), 0.6 + 1.3 * len(strips))
    )
    for row, (name, tiles) in zip(panels.reshape(-1, across), strips.items(), strict=True):
        for axes in row[len(tiles) :]:
            axes.set_visible(False)
        for axes, (pixels, caption) in zip(row, tiles, strict=False):
            axes.imshow(pixels.transpose(1, 2, 0), cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[])
            axes.set_title(textwrap.fill(short(caption), 14), fontsize="small", pad=2)
        row[0].set_ylabel(name, fontsize="small")
    return figure


def _tiles(study: Study, rows: pd.DataFrame) -> list[Tile]:
    return [(study.cohort.pixels[at], name) for at, name in rows.subtype.head(ACROSS).items()]


def examples_by_level(study: Study) -> Figure:
    rows = study.cohort.train.sample(frac=1, random_state=0)
    in_turn = rows.iloc[np.argsort(rows.groupby(["level", "label"]).cumcount(), kind="stable")]
    names, levels = study.cohort.level_names, in_turn.groupby("level")
    return grid(
        study,
        {names[k]: _tiles(study, own.head(ACROSS).sort_values("target")) for k, own in levels},
    )


def extremes(study: Study, difficulty: np.ndarray) -> Figure:
    ranked = study.cohort.train.iloc[np.argsort(difficulty)]
    return grid(study, {"easiest": _tiles(study, ranked), "hardest": _tiles(study, ranked[::-1])})


def augmented(study: Study) -> Figure:
    with uninterrupted():
        import torch

        from easyfirst.training.augment import augment, draw

    tiles = _tiles(study, study.cohort.train.sample(frac=1, random_state=0))
    pixels = torch.tensor(np.stack([tile for tile, _ in tiles]))
    draws = torch.tensor(draw(len(pixels), np.random.default_rng(0)))
    changed = (255 * augment(pixels, draws, study.settings.training.augment)).byte().numpy()
    return grid(study, {"prepared": tiles, "augmented": [(each, "") for each in changed]})


def grad_cams(study: Study, cases: pd.DataFrame, maps: np.ndarray) -> Figure:
    """Wei et al.'s Figure 5: each case, then its map after each stage."""
    from matplotlib import colormaps

    strips = {}
    for number, (case, own) in enumerate(
        zip(cases.itertuples(), maps.swapaxes(0, 1), strict=True), 1
    ):
        pixels = study.cohort.pixels[case.Index]
        heat = 255 * colormaps["inferno"](own)[..., :3].transpose(0, 3, 1, 2)
        overlays = (0.5 * pixels + 0.5 * heat).astype(np.uint8)
        stages = [(overlay, f"stage {at}") for at, overlay in enumerate(overlays, 1)]
        strips[f"{number}: {case.outcome}"] = [(pixels, case.label), *stages]
    return grid(study, strips)
