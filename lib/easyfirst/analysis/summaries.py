"""The numbers behind the tables and figures of trained arms. `show` only lays them out."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.evaluation.metrics import CALIBRATION_BINS, auc
from easyfirst.evaluation.results import COLUMNS, Results, arm_list
from easyfirst.scoring import difficulty_percent

FEWEST_IN_BIN = 5


def stars(seed_means: pd.Series, baseline: pd.Series) -> str:
    """Wei et al.'s marks for a gain in a two-sample t-test: p at most 0.05, 0.01 and 0.001."""
    if min(seed_means.count(), baseline.count()) < 2 or seed_means.mean() <= baseline.mean():
        return ""
    from scipy.stats import ttest_ind_from_stats  # slow to import, and often not needed

    samples = [(each.mean(), each.std(), each.count()) for each in (seed_means, baseline)]
    p = ttest_ind_from_stats(*samples[0], *samples[1]).pvalue
    return "*" * sum(p <= bound for bound in (0.05, 0.01, 0.001))


def _over_folds(values: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    if "fold" not in values:
        return values
    return values.groupby(by, sort=False, as_index=False).value.mean()


def seed_values(results: Results, arms: Sequence[str]) -> pd.DataFrame:
    """`results.values`, with a seed's folds averaged, so that an SD is over seeds."""
    return _over_folds(results.values(arms), COLUMNS)


def stars_by_stage(results: Results, arms: Sequence[str], protocol: str) -> dict[tuple, str]:
    """Each arm's and stage's marks, against the first arm's last stage."""
    values = results.values(arms).query("metric == 'auc' and stratum == 'all'")
    means = values[values.protocol == protocol].groupby(["arm", "stage", "seed"]).value.mean()
    baseline = means[arms[0], len(results.first(arms[0]).keys)]
    tested_on = results.cohort(arms[0]).tested_on
    return {
        (arm, stage): stars(own, baseline) if results.cohort(arm).tested_on == tested_on else ""
        for (arm, stage), own in means.groupby(["arm", "stage"])
    }


def chosen_values(results: Results, arm: str, metric: str) -> pd.DataFrame:
    """A metric of each seed's held-out model, in every stratum."""
    values = results.values([arm]).query("protocol == 'held_out'")
    stages = {
        (view.fold, seed): choice.stage
        for view in results.by_fold(arm)
        for seed, choice in view.chosen(arm).items()
    }
    runs = zip(values.get("fold", [1] * len(values)), values.seed, strict=True)
    judged = values[(values.metric == metric) & (values.stage == [stages[run] for run in runs])]
    return _over_folds(judged, ["seed", "stratum"])


def flattery(results: Results, arms: Sequence[str]) -> pd.DataFrame:
    """Each arm's AUC with the stage and epochs picked on the test set, and without it."""
    values = results.values(arms).query("metric == 'auc' and stratum == 'all'")
    paper = values[values.protocol == "paper"].groupby(["arm", "stage"]).value.mean()
    table = pd.DataFrame(
        [[paper[arm].max(), results.test_auc(arm)] for arm in arms],
        pd.Index(arms, name="arm"),
        ["paper", "held_out"],
    )
    return table.assign(**{"flattered by": table.paper - table.held_out})


def learning_curves(results: Results, arms: Sequence[str], split: str) -> pd.DataFrame:
    """The training loss and that split's AUC after each epoch of each run."""
    curves = []
    for arm in arm_list(arms):
        labels = getattr(results.cohort(arm), split).target.to_numpy()
        for run in results.runs(arm).values():
            for at, record in enumerate(results.records(run)):
                through = np.arange(1, len(record.loss) + 1) / len(record.loss)
                curve = {
                    "steps": sum(run.steps[:at]) + run.steps[at] * through,
                    "loss": record.loss,
                    "auc": auc(labels, getattr(record, split), results.metric.ordered),
                }
                curves.append(pd.DataFrame(curve).assign(arm=arm, stage=at))
    return pd.concat(curves, ignore_index=True)


def _forecasts(results: Results, arm: str) -> pd.DataFrame:
    """Each test probability of each class, with its bin and whether that class is the label.

    The likeliest class alone would hide a model that overstates a rare one. Of two classes, the
    positive one speaks for both.
    """
    parts = []
    for view in results.by_fold(arm):
        test, count = view.cohort(arm).test, len(view.cohort(arm).classes)
        for seed, choice in view.chosen(arm).items():
            for k in [1] if count == 2 else range(count):
                said = choice.test[:, k].astype(float)
                bins = (said * CALIBRATION_BINS).astype(int).clip(0, CALIBRATION_BINS - 1)
                own = {"level": test.level, "bin": bins, "said": said, "happened": test.target == k}
                parts.append(pd.DataFrame(own).assign(seed=seed, fold=view.fold, k=k))
    return pd.concat(parts, ignore_index=True)


def calibration_errors(results: Results, arm: str) -> pd.DataFrame:
    """For each seed and stratum, the mean over classes and folds. Of two, it is `positive_ece`."""
    rows, model = _forecasts(results, arm), ["seed", "stratum", "fold", "k"]
    rows = pd.concat([rows.assign(stratum="all"), rows.assign(stratum=rows.level.astype(str))])
    gaps = rows.assign(gap=rows.happened - rows.said).groupby([*model, "bin"]).gap.sum().abs()
    errors = gaps.groupby(model).sum() / rows.groupby(model).size()
    return errors.groupby(model[:2]).mean().reset_index(name="value")


def reliability(results: Results, arm: str, level: int | None) -> pd.DataFrame:
    """What was said and what happened in each bin, with the runs pooled, at one level or at all."""
    rows = _forecasts(results, arm)
    bins = (rows if level is None else rows[rows.level == level]).groupby("bin")
    return bins[["said", "happened"]].mean()[bins.size() >= FEWEST_IN_BIN]


def rank_correlations(scores: pd.DataFrame, cohort: Cohort) -> dict[str, np.ndarray]:
    """Spearman's correlations of a score, a column a seed: among seeds, and with other columns."""
    found = {"seeds": scores.corr("spearman").to_numpy()[np.triu_indices(scores.shape[1], 1)]}
    for column in ("agreement", "difficulty"):
        if (other := cohort.train[column]).nunique() > 1:
            found[column] = scores.corrwith(other, method="spearman").to_numpy()
    return found


def class_difficulty(cohort: Cohort, scores: Mapping[int, np.ndarray]) -> pd.DataFrame:
    """Zhou et al.'s equation 6 averaged by subtype: for each seed's VoG, and a reader's scores."""
    train = cohort.train
    sources = [("VoG", each) for each in scores.values()]
    if cohort.has_difficulty:
        sources.append(("a reader's", train.difficulty.fillna(train.difficulty.max()).to_numpy()))
    ranked = (train.assign(score=name, value=difficulty_percent(each)) for name, each in sources)
    means = (each.groupby(["score", "subtype"], as_index=False).value.mean() for each in ranked)
    return pd.concat(means, ignore_index=True)
