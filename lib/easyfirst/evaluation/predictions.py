"""Every judged model's predictions as one table, from which all comparisons are made."""

import gzip
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from easyfirst.evaluation.metric import AUC, Metric
from easyfirst.evaluation.metrics import decide
from easyfirst.evaluation.results import Results
from easyfirst.files import as_text, csv_text, from_text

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
    for name in table.columns.intersection(TEXTS):
        texts = table[name].dropna().unique()
        if changed := {text: spell(text) for text in texts if spell(text) != text}:
            table = table.assign(**{name: table[name].replace(changed)})
    return table


def as_file(table: pd.DataFrame) -> bytes:
    """Every number has the digits that tell it from any other, so every rank and tie survives."""
    table = _respelt(table, as_text)
    texts = (text for name in TEXTS if name in table for text in table[name].dropna().unique())
    quoting = "needed" if any(re.search(r'[",\r\n]', text) for text in texts) else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    content = io.BytesIO()
    content.write(csv_text(table.columns, []).encode())
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table, preserve_index=False), content, options)
    level = 6 if len(table) < 10**6 else 1  # which is four times as fast
    return gzip.compress(content.getbuffer(), compresslevel=level, mtime=0)


def load(folder: Path) -> pd.DataFrame:
    options = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(TEXTS, pyarrow.string()),
        null_values=[""],
        strings_can_be_null=True,
    )
    layout = pyarrow.csv.ParseOptions(newlines_in_values=True)
    table = pyarrow.csv.read_csv(folder / FILE, parse_options=layout, convert_options=options)
    return _respelt(table.to_pandas(), from_text)


class Scores(NamedTuple):
    """One arm's predictions for the test images, or for the external ones."""

    images: pd.DataFrame  # `target`, `group`, `fold` and `site`, by row
    classes: list[str]
    by_seed: dict[int, np.ndarray]  # (images, classes); (folds, images, classes) if external
    lacking: list[int]  # the folds that no seed has
    named: dict[int, np.ndarray]  # the class that each model names, laid out likewise
    metric: Metric = AUC  # which they are judged by

    def models(self) -> Iterator["Scores"]:
        """Each seed's alone; for external images, each seed's and fold's."""
        for seed, said in self.by_seed.items():
            for own in [slice(None)] if said.ndim == 2 else range(len(said)):
                named = {0: self.named[seed][own]} if self.named else {}
                yield self._replace(by_seed={0: said[own]}, named=named)

    def at(self, site: str) -> "Scores":
        own = (self.images.site == site).to_numpy()
        return self._replace(
            images=self.images[own],
            by_seed={seed: each[..., own, :] for seed, each in self.by_seed.items()},
            named={seed: each[..., own] for seed, each in self.named.items()},
        )


def _places(names: pd.Series, classes: list[str]) -> np.ndarray:
    codes, texts = pd.factorize(names)
    return pd.Index(classes).get_indexer(texts)[codes]


def scores_of(
    table: pd.DataFrame, arm: str, split: str, folds: int, metric: Metric = AUC
) -> Scores:
    """Only the seeds that have every fold count. Fold 0 is one model for all external images."""
    own = table[(table.arm == arm) & (table.split == split)].sort_values(["seed", "fold", "row"])
    columns = [name for name in own if name.startswith("p_") and own[name].notna().any()]
    classes = [name.removeprefix("p_") for name in columns]
    wanted = {0} if (own.fold == 0).any() else set(range(1, folds + 1))
    complete = [rows for _, rows in own.groupby("seed") if rows.fold.nunique() == len(wanted)]
    images = (complete[0] if complete else own).drop_duplicates("row").set_index("row")
    images = images.assign(target=_places(images.label, classes))
    shape = (*([len(wanted)] if split == "external" else []), len(images), len(classes))
    by_seed = {
        int(rows.seed.iloc[0]): rows[columns].to_numpy(float).reshape(shape) for rows in complete
    }
    named = {
        seed: _places(rows[NAMED], classes).reshape(shape[:-1])
        for seed, rows in zip(by_seed, complete, strict=True)
        if NAMED in rows and rows[NAMED].notna().all()
    }
    lacking = sorted(wanted - set(own.fold.unique()))
    return Scores(
        images[["target", "group", "fold", "site"]], classes, by_seed, lacking, named, metric
    )


def scores_so_far(results: Results, arm: str, split: str) -> Scores:
    """Over the folds in which the arm has run. Any others are `lacking`."""
    ran = {view.fold for view in results.by_fold(arm)}
    found = scores_of(gather(results, [arm], []), arm, split, len(ran), results.metric)
    return found._replace(lacking=sorted(set(range(1, results.folds + 1)) - ran))
