"""Tables as a paper would print them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from easyfirst.analysis import classes, estimates, performance, readers, summaries
from easyfirst.analysis.comparisons import Row
from easyfirst.analysis.estimates import Estimate, in_points
from easyfirst.analysis.questions import compared_arms
from easyfirst.analysis.verdict import contrast
from easyfirst.data.cohort import Cohort
from easyfirst.errors import capital
from easyfirst.evaluation.metric import METRICS
from easyfirst.evaluation.results import arm_list
from easyfirst.store.cohorts import CohortRecord
from easyfirst.study import Study

STARS = (
    "Stars are Wei et al.'s t-test over seeds, at p of 0.05, 0.01 and 0.001. It ignores which"
    " patients were tested, so it can mark a gain that the verdict calls inconclusive. Rely on the"
    " verdict."
)
MOST_READERS_SHOWN = 12
PROTOCOLS = {
    "paper": "the five best test epochs, as Wei et al. chose them; it flatters",
    "held_out": "epochs chosen without the test set",
}


def spread(values: Iterable[float], scale: float = 100, digits: int = 1) -> Estimate:
    """Mean ± SD."""
    known = pd.Series(values, dtype=float).dropna() * scale
    mean, sd = Estimate.of(known.mean(), digits), Estimate.of(known.std(), digits)
    return Estimate(f"{mean} ± {sd}", mean.value, sd.value) if len(known) > 1 else mean


def _by_level(cohort: CohortRecord, values: pd.DataFrame) -> dict[str, Estimate]:
    names = cohort.level_names if len(cohort.level_names) > 1 else {}
    strata = {**{name: str(level) for level, name in names.items()}, "overall": "all"}
    return {name: spread(values.value[values.stratum == key]) for name, key in strata.items()}


def auc_by_level(
    study: Study,
    arms: Sequence[str],
    protocol: str,
    published: Mapping[str, Sequence[float]] | None = None,
) -> pd.DataFrame:
    """Wei et al.'s Table 3: test AUC (%) by arm and stage. Stars are against the first arm."""
    values = summaries.seed_values(study.results, arms).query(
        "metric == 'auc' and protocol == @protocol"
    )
    stars, rows = summaries.stars_by_stage(study.results, arms, protocol), {}
    for (arm, stage), own in values.groupby(["arm", "stage"], sort=False):
        rows[arm, int(stage)] = {
            "images": study.results.first(arm).images[:stage][-1],
            **_by_level(study.results.cohort(arm), own),
            "t-test": stars[arm, stage],
        }
        if published:
            theirs = published.get(arm, [])
            comparable = len(theirs) == len(study.results.first(arm).keys)
            rows[arm, stage]["Wei et al., on MHIST"] = (
                Estimate.of(theirs[stage - 1], 1) if comparable and stage <= len(theirs) else ""
            )
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["arm", "stage"])
    blank = " The paper's column is blank where it has no such figure." if published else ""
    table.attrs["note"] = STARS + blank
    return table


def main_tables(study: Study) -> Iterator[str]:
    """Every listed arm as plain text, for each test set and protocol."""
    runs = [run for run in map(study.results.first, compared_arms(study.results)) if run.listed]
    simulated = " on simulated data" if study.cohort.data.simulated else ""
    tests = {run.arm: study.results.cohort(run.arm).tested_on for run in runs}
    for test in dict.fromkeys(tests.values()):
        arms = [arm for arm in tests if tests[arm] == test]
        for protocol, meaning in PROTOCOLS.items():
            table = auc_by_level(study, arms, protocol).reset_index().to_string(index=False)
            yield (
                f"Protocol {protocol}: {meaning}.\nTest AUC (%){simulated}, mean ± SD."
                f" Stars mark a gain over {arms[0]}.\n{table}\n{STARS}"
            )


def chosen_by_level(study: Study, arms: Sequence[str], metric: str) -> pd.DataFrame:
    """A metric (%) of each arm's held-out model, by test level."""
    values = {arm: summaries.chosen_values(study.results, arm, metric) for arm in arm_list(arms)}
    return _arms_by_level(study, values)


def calibration(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    """Each arm's calibration error (%), by test level."""
    values = {arm: summaries.calibration_errors(study.results, arm) for arm in arm_list(arms)}
    return _arms_by_level(study, values)


def _arms_by_level(study: Study, values: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    results = study.results
    rows = {
        arm: {"steps": sum(results.first(arm).steps), **_by_level(results.cohort(arm), own)}
        for arm, own in values.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("arm")


def schedule(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    """How many images each stage draws from, and how many steps it takes."""
    runs = [study.results.first(arm) for arm in arm_list(arms)]
    rows = [
        [", ".join(map(str, run.images)), ", ".join(map(str, run.steps)), sum(run.steps)]
        for run in runs
    ]
    return pd.DataFrame(
        rows, pd.Index(arms, name="arm"), ["images by stage", "steps by stage", "steps"]
    )


def votes_or_counts(cohort: Cohort) -> pd.DataFrame:
    """A column a reader where they are known and few, and else a column an answer."""
    is_few = cohort.votes is not None and cohort.votes.shape[1] <= MOST_READERS_SHOWN
    return readers.shown_votes(cohort) if is_few else cohort.counts


def reader_votes(cohort: Cohort) -> pd.DataFrame:
    found = readers.votes_and_agreement(cohort)
    agreement = found.pop("agreement").map(lambda value: spread([value]))
    return found.assign(**{"agreement with the others (%)": agreement})


def pairwise_agreement(cohort: Cohort) -> pd.DataFrame:
    """Wei et al.'s Table 2, or a row a reader when there are too many for a matrix."""
    if readers.shown_votes(cohort).shape[1] > MOST_READERS_SHOWN:
        return reader_votes(cohort)
    agreement = 100 * readers.between_readers(cohort, cohort.counts.index)[0]
    agreement = agreement.rename_axis(readers.rater(cohort))
    above = np.triu(np.ones(agreement.shape, dtype=bool), 1)
    return agreement.map(lambda value: spread([value], 1)).where(above, "").iloc[:-1, 1:]


def count_statistics(cohort: Cohort, rows: pd.Index, published: Sequence[str]) -> pd.DataFrame:
    ours = readers.from_counts(cohort.counts.loc[rows], readers.grades_of(cohort)).rename_axis(
        "measure"
    )
    return pd.DataFrame({"this data": ours, "Wei et al., on MHIST": list(published)})


def kappas(curves: pd.DataFrame, published: Mapping[str, float]) -> pd.DataFrame:
    """Each arm's kappa at a threshold chosen without the test set, and at the best on it."""
    rows = {
        arm: {
            "threshold chosen without the test set": spread(own.chosen, 1, 3),
            "best threshold on the test set": spread(own.best, 1, 3),
        }
        for arm, own in readers.kappas_by_seed(curves).groupby("arm", sort=False)
    }
    for arm, value in published.items():
        rows[arm]["Wei et al., best on MHIST"] = Estimate.of(value, 3)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("arm")


def over_seeds(scores: pd.DataFrame, published: Mapping[str, float]) -> pd.DataFrame:
    """Zhou et al.'s Tables 2 and 3, from each arm's and seed's metrics."""
    table = scores.groupby("arm", sort=False).agg(lambda values: spread(values, 1, 3))
    # A second task's arms are the paper's names with one ending, which the first arm shows.
    first = table.index[0]
    ending = min((first.removeprefix(name) for name in published), key=len, default="")
    paper = {name + ending: value for name, value in published.items()} | dict(published)
    theirs = [Estimate.of(paper[arm], 4) if arm in paper else "" for arm in table.index]
    table = table.assign(**{"Zhou et al.'s AUC, on elbows": theirs})
    table.attrs["note"] = "A blank cell is a method that the paper did not try."
    return table


def rank_correlations(scores: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """How a score, a column a seed, ranks the training images beside other measures."""
    found = summaries.rank_correlations(scores, cohort)
    among = spread(found["seeds"], 1, 2) if len(found["seeds"]) else "needs two seeds"
    rows = {"itself, under another seed": among}
    for name, column in {"agreement": "agreement", "a reader's score": "difficulty"}.items():
        rows[name] = spread(found[column], 1, 2) if column in found else "not in this data"
    return pd.Series(rows).rename_axis("with").to_frame("correlation")


def _points(found: Iterable[Any]) -> str:
    return f"{next((each.metric.words for each in found), 'AUC')} points (interval)"


def comparisons(rows: Sequence[Row]) -> pd.DataFrame:
    cells = [
        [row.arm, row.against, row.comparison.seeds, in_points(row.comparison), row.verdict]
        for row in rows
    ]
    columns = ["arm", "against", "seeds", _points(each.comparison for each in rows), "verdict"]
    return pd.DataFrame(cells, columns=columns).set_index(["arm", "against"])


def gain_split(study: Study, parts: Mapping[str, tuple[str, str]]) -> pd.DataFrame:
    title = study.results.title
    cells = [
        [f"{title(arm)} minus {title(against)}", in_points(contrast(study, arm, against))]
        for arm, against in parts.values()
    ]
    return pd.DataFrame(
        cells,
        pd.Index(list(parts), name="part"),
        ["measured as", f"{study.results.metric.words} points (interval)"],
    )


def flattery(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    """Each arm's AUC (%) with the stage and epochs picked on the test set, and without it."""
    return (100 * summaries.flattery(study.results, arms)).map(Estimate.of, digits=1)


def _with_the_cut(table: pd.DataFrame, study: Study, arm: str) -> pd.DataFrame:
    """Rates mean nothing without the rule by which a model names a class."""
    cohort, rule = study.results.cohort(arm), "the likeliest class"
    if study.results.first(arm).shares:
        rule += ", after dividing by each class's share of the loss's weight"
    if len(cohort.classes) == 2 and len(cohort.validation):
        rule = (
            "the positive class from the threshold that gave the best sum of sensitivity and"
            " specificity on validation"
        )
    if (metric := study.results.metric).name == "accuracy":
        rule = "the likeliest class"
    elif metric.name == "kappa" and metric.ordered:
        rule = "its expected grade, rounded"
    table.attrs["note"] = f"Each model names {rule}."
    return table


def performance_of(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    """Each arm's own figures, out of 100, with 95% intervals."""
    found = performance.table(study, arms)
    cells = [estimates.in_percent(*row) for row in found[["value", "low", "high"]].to_numpy()]
    found = found.assign(cell=cells, images=found.split.replace({"test": "internal"}))
    table = found.pivot_table("cell", ["arm", "images"], "metric", "first", sort=False)
    table = table.rename(columns={name: each.words for name, each in METRICS.items()}).rename_axis(
        columns=None
    )
    table = table if "external" in set(found.split) else table.droplevel("images")
    return _with_the_cut(table, study, arms[0])


def by_class(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    rates = pd.concat({arm: classes.by_class(study.results, arm) for arm in arms}, names=["arm"])
    grouped = rates.groupby(["arm", "class"], sort=False)
    return _with_the_cut(grouped.agg(spread).assign(images=grouped.images.max()), study, arms[0])


def by_site(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    names = {"auprc": "average precision"} | {name: each.words for name, each in METRICS.items()}
    usual = ["auc", "auprc", "sensitivity", "specificity", "balanced_accuracy"]
    metrics = list(dict.fromkeys([study.results.metric.name, *usual]))
    of_arm = {
        arm: pd.DataFrame(
            {m: classes.by_stratum(study.results, arm, m).agg(spread) for m in metrics}
        )
        for arm in arms
    }
    table = pd.concat(of_arm, names=["arm", "images"]).rename(columns=names)
    table = table.rename(index={"all": "all internal", "external": "all external"}, level="images")
    return _with_the_cut(table, study, arms[0])


def in_conditions(found: pd.DataFrame, titles: Mapping[str, str]) -> pd.DataFrame:
    """From the table of `condition_results.compare`."""
    rows: Iterable[Any] = found.itertuples()
    cells = [
        [
            capital(each.condition),
            f"{titles[each.arm]} minus {titles[each.against]}",
            Estimate.of(100 * each.value, 1),
            in_points(each.row.comparison),
            each.verdict,
        ]
        for each in rows
    ]
    points = _points(each.comparison for each in found.row)
    columns = ["condition", "comparison", points.partition(" points")[0], points, "verdict"]
    return pd.DataFrame(cells, columns=columns).set_index(columns[:2])
