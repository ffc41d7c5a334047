"""Figures of trained arms. Bands and bars are SDs over seeds unless an axis says otherwise.

Where a function takes no baseline, the first arm is drawn as one.
"""

from collections.abc import Mapping, Sequence

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from easyfirst.analysis import classes, summaries
from easyfirst.analysis.comparisons import Row
from easyfirst.analysis.readers import over_folds, rater
from easyfirst.data.cohort import Cohort
from easyfirst.evaluation.predictions import scores_so_far
from easyfirst.evaluation.results import arm_list
from easyfirst.show import curves as roc_curves
from easyfirst.show.forest import Line
from easyfirst.show.forest import forest as draw_forest
from easyfirst.show.theme import (
    COLOURS,
    GREY,
    MOST_COLOURS,
    canvas,
    legend_beside,
    palette,
    short,
    spread_over,
)
from easyfirst.study import Study

CHOSEN = {"held_out": "Epoch chosen without the test set", "paper": "Epochs chosen on the test set"}
FALSE_ALARMS = "False alarms (1 − specificity)"
LONGEST_TITLE = 50  # the proxies' titles differ only near their ends


def learning_curves(study: Study, arms: Sequence[str]) -> Figure:
    """Against steps, since an epoch of a small stage is short. Each stage is its own line."""
    split = "validation" if len(study.cohort.validation) else "test"
    frame, shades = summaries.learning_curves(study.results, arms, split), palette(arms, True)
    frame["auc"] *= 100
    figure, panels = canvas(1, 2, (8.5, 3.4))
    measures = {"loss": "Training loss", "auc": f"{split.capitalize()} AUC (%)"}
    for axes, (measure, title) in zip(panels, measures.items(), strict=True):
        axes.set(xlabel="Steps", ylabel=title)
        for (arm, stage), own in frame.groupby(["arm", "stage"], sort=False):
            label = None if stage else arm
            sns.lineplot(
                own,
                x="steps",
                y=measure,
                errorbar="sd",
                color=shades[str(arm)],
                label=label,
                legend=False,
                ax=axes,
            )
    legend_beside(panels[1], spread_over(len(study.results.runs(arms[0]))))
    return figure


def _held_out_auc(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    values = summaries.seed_values(study.results, arms)
    values = values.query("metric == 'auc' and stratum == 'all' and protocol == 'held_out'")
    return values.assign(value=100 * values.value)


def _baseline_band(axes: Axes, values: pd.Series, arm: str) -> None:
    mean, sd = values.mean(), values.std()
    axes.axhline(mean, color=GREY, linestyle="--", label=arm)
    if len(values) > 1:
        axes.axhspan(mean - sd, mean + sd, color=GREY, alpha=0.12, linewidth=0)


def _points(axes: Axes, values: pd.DataFrame, x: str, hue: str, apart: float) -> None:
    sns.pointplot(
        values,
        x=x,
        y="value",
        hue=hue,
        palette=palette(values[hue]),
        errorbar="sd",
        dodge=apart if values[hue].nunique() > 1 else False,  # seaborn cannot dodge a lone line
        linewidth=1.5,
        ax=axes,
    )


def auc_by_stage(study: Study, arms: Sequence[str], baseline: str) -> Figure:
    figure, (axes,) = canvas()
    values = _held_out_auc(study, arms)
    _points(axes, values, "stage", "arm", apart=0.3)
    _baseline_band(axes, _held_out_auc(study, [baseline]).value, baseline)
    axes.set(xlabel="Stage", ylabel="Test AUC (%), held out")
    legend_beside(axes, spread_over(values.seed.nunique()))
    return figure


def auc_by_share(study: Study, arms: Mapping[str, tuple[str, float]], baseline: str) -> Figure:
    """Wei et al.'s Figure 6. `arms` gives each arm's proxy and its share of hard images."""
    values = summaries.seed_values(study.results, [*arms, baseline]).query(
        "metric == 'auc' and stratum == 'all'"
    )
    values = values[values.seed.isin(study.results.runs(next(iter(arms))))]
    # Under `paper` a seed has five values, and their spread is not that of seeds.
    values = values.groupby(["arm", "stage", "seed", "protocol"], sort=False).value.mean()
    values = (100 * values).reset_index()
    second = values[values.stage == 2]
    second = second.assign(
        proxy=[arms[arm][0] for arm in second.arm], share=[arms[arm][1] for arm in second.arm]
    )
    figure, panels = canvas(1, 2, (8.5, 3.6), sharey=True)
    for axes, protocol in zip(panels, ["held_out", "paper"], strict=True):
        own = second[second.protocol == protocol]
        _points(axes, own, "share", "proxy", apart=0.2)
        _baseline_band(
            axes, values.value[(values.arm == baseline) & (values.protocol == protocol)], baseline
        )
        axes.set(
            title=CHOSEN[protocol], xlabel="Share of hard images in stage 2", ylabel="Test AUC (%)"
        )
    panels[0].legend([], [])
    legend_beside(panels[1], spread_over(second.seed.nunique()))
    return figure


def kappa_over_thresholds(
    cohort: Cohort, curves: pd.DataFrame, readers: pd.Series, mean_name: str
) -> Figure:
    """Wei et al.'s Figure 7. `readers` holds each one's mean kappa with the others."""
    figure, (axes,) = canvas(size=(7, 3.8))
    sns.lineplot(
        over_folds(curves),
        x="threshold",
        y="kappa",
        hue="arm",
        palette=palette(curves.arm, True),
        errorbar="sd",
        ax=axes,
    )
    for at, value in enumerate(readers if len(readers) > 1 else []):
        label = None if at else f"each {rater(cohort)}"
        axes.axhline(value, color="0.3", linewidth=1, linestyle=":", label=label)
    axes.axhline(readers.mean(), color="black", linestyle="--", label=mean_name)
    axes.set(
        xlabel="Threshold on the positive class's probability", ylabel="Kappa with the readers"
    )
    legend_beside(axes, spread_over(curves.seed.nunique()))
    return figure


def reliability(study: Study, arms: Sequence[str]) -> Figure:
    """How often a class is the label, against its probability: overall, and at each test level."""
    cohort, shades = study.results.cohort(arm_list(arms)[0]), palette(arms, True)
    strata: dict[str, int | None] = {"overall": None}
    if cohort.levels > 1:
        strata |= {cohort.level_names[level]: level for level in sorted(set(cohort.test.level))}
    figure, panels = canvas(1, len(strata), (2 + 1.8 * len(strata), 2.9), sharex=True, sharey=True)
    for arm in arms:
        for axes, level in zip(panels, strata.values(), strict=True):
            means = summaries.reliability(study.results, arm, level)
            axes.plot(means.said, means.happened, marker=".", color=shades[arm], label=arm)
    for axes, name in zip(panels, strata, strict=True):
        axes.plot([0, 1], [0, 1], color="0.7", linestyle=":")
        axes.set(title=name)
    which = f"'{short(cohort.classes[1])}'" if len(cohort.classes) == 2 else "a class"
    figure.supxlabel(f"The model's probability of {which}", fontsize="medium")
    panels[0].set(ylabel="How often it is the label")
    legend_beside(panels[-1])
    return figure


def forest(study: Study, rows: Sequence[Row], primary: int) -> Figure:
    """Differences with their intervals, by baseline. The first `primary` were planned."""
    title, groups = study.results.title, dict[str, list[Line]]()
    for at, (arm, against, found, _) in enumerate(rows):
        kind = "Planned" if at < primary else "Not planned"
        line = Line(short(title(arm), LONGEST_TITLE), found, at < primary)
        groups.setdefault(f"{kind}, against {title(against)}", []).append(line)
    return draw_forest(groups, study.settings.margin)


def confusions(study: Study, arms: Sequence[str]) -> Figure:
    """With many classes, each arm's matrix is larger, and has no numbers."""
    count = len(study.results.cohort(arms[0]).classes)
    is_many, side = count > MOST_COLOURS, max(3, 1.6 + 0.18 * count)
    shape = (len(arms), 1) if count > 4 else (-(-len(arms) // 2), min(2, len(arms)))
    side = side if count <= 4 or is_many else 5
    figure, panels = canvas(*shape, (max(4.5, side * shape[1]), side * shape[0]))
    look = {"fmt": ".0f", "vmin": 0, "vmax": 1, "cmap": "Blues", "cbar": False, "square": True}
    for axes, arm in zip(panels, arms, strict=False):
        counts = classes.confusion_matrix(study.results, arm).rename(index=short, columns=short)
        shares = counts.div(counts.sum(axis=1), axis=0)
        labels = {"annot": False if is_many else counts, "xticklabels": True, "yticklabels": True}
        sns.heatmap(shares, ax=axes, **look, **labels).set_title(arm)
    for axes in panels[len(arms) :]:
        axes.remove()
    return figure


def roc(study: Study, arms: Sequence[str]) -> Figure:
    return roc_curves.roc({arm: scores_so_far(study.results, arm, "test") for arm in arms})


def readers_on_roc(points: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    """From `fairness.on_the_roc`."""
    figure, panels = canvas(1, curves.shape[1], (2.5 + 2.6 * curves.shape[1], 3.4), sharey=True)
    for axes, split in zip(panels, reversed(curves.columns), strict=True):
        own = points[points.split == split]
        axes.plot(curves.index.astype(float), curves[split], color=COLOURS[-1], label="the model")
        axes.plot(own["false alarms"], own.sensitivity, "o", color=GREY, label="each reader")
        axes.set(title=f"{split.capitalize()} images", xlabel=FALSE_ALARMS)
    panels[0].set(ylabel="Sensitivity")
    legend_beside(panels[-1])
    return figure
