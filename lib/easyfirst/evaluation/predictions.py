"""Every judged model's predictions as one table, from which all comparisons are made."""

import gzip
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from easyfirst.evaluation.metrics import decide
from easyfirst.evaluation.results import Results
from easyfirst.files import as_text, from_text

FILE = "predictions.csv.gz"
COLUMNS = ["arm", "task", "seed", "fold", "row", "group", "site", "split", "label"]
NAMED = "prediction"  # the class that the model names. A file need not have it
TEXTS = ["arm", "task", "site", "split", "label", NAMED]


def _of_arm(results: Results, arm: str) -> pd.DataFrame:
    parts = []
    for view in results.by_fold(arm):
        cohort, chosen, runs = view.cohort(arm), view.chosen(arm), view.runs(arm)
        rows = pd.concat([cohort.test, cohort.external]).reset_index()
        rows = rows.assign(label=np.array(cohort.classes, object)[rows.target])
        facts = rows.reindex(columns=["row", "group", "site", "split", "label"], fill_value="")
        found, named = [], []
        for seed, choice in chosen.items():
            outside = [view.external(runs[seed], choice.stage)] if len(cohort.external) else []
            found.append(np.concatenate([choice.test, *outside]))
            named.append(decide(found[-1], choice.threshold))
        own = pd.DataFrame(np.concatenate(found), columns=[f"p_{name}" for name in cohort.classes])
        own[NAMED] = np.array(cohort.classes, object)[np.concatenate(named)]
        facts = facts.iloc[np.tile(facts.index, len(chosen))].reset_index(drop=True)
        seeds, task = np.repeat(list(chosen), len(rows)), view.first(arm).task
        parts.append(facts.assign(arm=arm, task=task, seed=seeds, fold=view.fold).join(own))
    return pd.concat(parts, ignore_index=True)


def gather(results: Results, arms: Iterable[str], classes: Sequence[str]) -> pd.DataFrame:
    """A row for each arm, seed, fold and image. The study's own `classes` come first."""
    parts, names = [], list(classes)
    for arm in arms:
        parts.append(results.once(("predictions", arm), partial(_of_arm, results, arm)))
        names += results.by_fold(arm)[0].cohort(arm).classes
    columns = [*COLUMNS, NAMED, *(f"p_{name}" for name in dict.fromkeys(names))]
    return (pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()).reindex(
        columns=columns
    )


def _respelt(table: pd.DataFrame, spell: Callable[[str], str]) -> pd.DataFrame:
    columns = (table[name] for name in TEXTS if name in table)
    return table.assign(
        **{
            str(each.name): each.map({t: spell(t) for t in each.dropna().unique()})
            for each in columns
        }
    )


def as_file(table: pd.DataFrame) -> bytes:
    # Nine digits tell any two float32 numbers apart, so every rank and tie survives.
    text = _respelt(table, as_text).to_csv(index=False, float_format="%.9g", lineterminator="\n")
    return gzip.compress(text.encode(), compresslevel=6, mtime=0)


def load(folder: Path) -> pd.DataFrame:
    texts = {"dtype": dict.fromkeys(TEXTS, str), "keep_default_na": False, "na_values": [""]}
    table = pd.read_csv(folder / FILE, **texts)
    return _respelt(table, from_text)


class Scores(NamedTuple):
    """One arm's predictions for the test images, or for the external ones."""

    images: pd.DataFrame  # `target`, `group` and `fold`, by row
    classes: list[str]
    by_seed: dict[int, np.ndarray]  # (images, classes); (folds, images, classes) if external
    lacking: list[int]  # the folds that no seed has
    named: dict[int, np.ndarray]  # the class that each model names, laid out likewise


def scores_of(table: pd.DataFrame, arm: str, split: str, folds: int) -> Scores:
    """Only the seeds that have every fold count."""
    own = table[(table.arm == arm) & (table.split == split)].sort_values(["seed", "fold", "row"])
    columns = [name for name in own if name.startswith("p_") and own[name].notna().any()]
    classes = [name.removeprefix("p_") for name in columns]
    complete = [rows for _, rows in own.groupby("seed") if rows.fold.nunique() == folds]
    images = (complete[0] if complete else own).drop_duplicates("row").set_index("row")
    places = {name: at for at, name in enumerate(classes)}
    images = images.assign(target=images.label.map(places))[["target", "group", "fold"]]
    shape = (*([folds] if split == "external" else []), len(images), len(classes))
    by_seed = {
        int(rows.seed.iloc[0]): rows[columns].to_numpy(float).reshape(shape) for rows in complete
    }
    named = {
        seed: rows[NAMED].map(places).to_numpy().reshape(shape[:-1])
        for seed, rows in zip(by_seed, complete, strict=True)
        if NAMED in rows
    }
    return Scores(images, classes, by_seed, sorted(set(range(1, folds + 1)) - set(own.fold)), named)


def scores_so_far(results: Results, arm: str, split: str) -> Scores:
    """Over the folds in which the arm has run. Any others are `lacking`."""
    ran = {view.fold for view in results.by_fold(arm)}
    found = scores_of(gather(results, [arm], []), arm, split, len(ran))
    return found._replace(lacking=sorted(set(range(1, results.folds + 1)) - ran))
