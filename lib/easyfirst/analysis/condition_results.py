"""The comparisons within each condition, as conditions.csv and in sentences."""

from collections.abc import Collection, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from easyfirst.analysis import records
from easyfirst.analysis.comparisons import (
    Planned,
    Row,
    decided,
)
from easyfirst.analysis.confidence import confidence_of
from easyfirst.conditions import under
from easyfirst.files import frame_csv
from easyfirst.settings import Condition
from easyfirst.study import Study

FILE, KEYS = "conditions.csv", ["share", "readers", "wrong_labels", "epochs"]
COLUMNS = [*KEYS, "readings", "arm", "against", "value", "difference", "low", "high", "verdict"]
STUDY = "study"  # as `against`, it stands for the study's own vanilla
SAME_COST = 1.35  # two conditions cost about the same if their readings are within this factor


def arm_name(arm: str, condition: Condition) -> str:
    return f"{arm} [{condition.in_words}]"


def readings(study: Study, condition: Condition) -> float:
    """A fold's mean number of training votes. A label with no votes counts as one.

    A vote of "unsure" is paid for too, even where it leaves its image with no label.
    """
    least = 0 if condition.readers else 1  # `readers` makes no use of such a label
    kept = (under(cohort, share=condition.share) for cohort in study.cohorts)
    folds = (pd.concat([each.train.votes, each.undecided.votes]) for each in kept)
    return float(np.mean([votes.clip(least, condition.readers).sum() for votes in folds]))


class Found(NamedTuple):
    table: pd.DataFrame  # conditions.csv, with each row's `condition` in words and its `row`
    trade: tuple[Condition, Condition, Row] | None  # more images against more readers


def _trade(costs: list[tuple[Condition, float]]) -> tuple[Condition, Condition] | None:
    """Two of about the same cost, of which the first has more images and fewer readers.

    Of several such pairs, it is the one whose shares of the images are furthest apart.
    """
    pairs = [
        (one, other)
        for (one, cost), (other, other_cost) in permutations(costs, 2)
        if (one.share or 1) > (other.share or 1)
        and (one.readers or np.inf) < (other.readers or np.inf)
        and not (one.wrong_labels or other.wrong_labels)
        and one.epochs == other.epochs
        and 1 / SAME_COST <= cost / other_cost <= SAME_COST
    ]
    return max(pairs, key=lambda pair: (pair[0].share or 1) / (pair[1].share or 1), default=None)


def compare(
    study: Study, conditions: Sequence[Condition], rivals: Mapping[str, Collection[str]]
) -> Found:
    """Each arm against its `rivals` in the same condition. It saves what `compare` needs too."""
    costs = [(condition, readings(study, condition)) for condition in conditions]
    cells, pairs = [], []
    for condition, cost in costs:
        for arm, rival in ((name, own) for name in rivals for own in rivals[name]):
            pair = (
                arm_name(arm, condition),
                "vanilla" if rival == STUDY else arm_name(rival, condition),
            )
            if set(pair) <= set(study.results.arms):
                pairs.append(pair)
                facts = {"readings": cost, "arm": arm, "against": rival}
                cells.append(condition.given | facts | {"condition": condition.in_words})
    levels = [confidence_of(study, *pair, among=len(pairs)) for pair in pairs]
    if trade := _trade(costs):  # a planned question, whatever else is compared
        pairs.append((arm_name("vanilla", trade[0]), arm_name("vanilla", trade[1])))
        levels.append(confidence_of(study, *pairs[-1], among=1))
    plans = [
        Planned(*pair, study.results.metric.name, level, "condition")
        for pair, level in zip(pairs, levels, strict=True)
    ]
    rows = decided(study.results, plans, study.settings.margin)[0]
    for cell, row in zip(cells, rows, strict=False):
        found = row.comparison
        cell |= dict(zip(["difference", "low", "high"], found.limits, strict=True))
        cell |= {"value": found.baseline + found.difference, "verdict": row.verdict, "row": row}
    table = pd.DataFrame(cells, columns=[*COLUMNS, "condition", "row"])
    table = table.astype(dict.fromkeys(KEYS, float))
    study.write(
        FILE, frame_csv(table[COLUMNS].rename(columns={"value": study.results.metric.name}))
    )
    records.save_conditions(study, plans)
    return Found(table, (*trade, rows[-1]) if trade else None)
