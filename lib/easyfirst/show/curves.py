"""ROC curves, from the table of predictions."""

import textwrap
from collections.abc import Mapping

from matplotlib import rc_context
from matplotlib.figure import Figure

from easyfirst.analysis.classes import mean_roc
from easyfirst.evaluation.predictions import Scores
from easyfirst.show.theme import THEME, canvas, legend_beside, palette

FALSE_ALARMS = "100 − specificity"


@rc_context(THEME)
def roc(arms: Mapping[str, Scores]) -> Figure:
    """With more than two classes, the mean of each class's curve against the rest."""
    figure, (axes,) = canvas(size=(5.4, 2.9))
    for arm, shade in palette(arms, True).items():
        curve = 100 * mean_roc(arms[arm])
        axes.plot([0, *100 * curve.index], [0, *curve], color=shade, label=textwrap.fill(arm, 26))
    axes.set(xlabel=FALSE_ALARMS, ylabel="Sensitivity", xlim=(-1, 100), ylim=(0, 101))
    legend_beside(axes)
    return figure
