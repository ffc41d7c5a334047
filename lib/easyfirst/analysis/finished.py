"""A finished study: its predictions, its comparisons and a few facts. It needs no store."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from easyfirst.analysis import comparisons, performance, picks
from easyfirst.analysis.comparisons import Planned, Row
from easyfirst.errors import UserError, in_a_sentence, listing
from easyfirst.evaluation import predictions
from easyfirst.evaluation.metric import metric_of
from easyfirst.files import from_text
from easyfirst.settings import Settings
from easyfirst.settings.studyfile import load_settings
from easyfirst.store.facts import ArmFacts, Facts
from easyfirst.store.migrate import read_facts_of
from easyfirst.store.outputs import BY_HAND, SETTINGS, finish_publishing


class Asked(NamedTuple):
    """A question on the test or the external images: its baseline's row, then its controls'."""

    plans: Sequence[Planned]
    rows: list[Row]
    blind: bool  # neither of the first row's arms is clearly above chance


def _file(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        if (folder / BY_HAND / name).is_file():
            raise UserError(
                f"{folder} has no {name}, but {folder / BY_HAND} has. Give that folder."
            )
        raise UserError(
            f"{folder} has no {name}. `easyfirst run` writes it when the study has notebook 09, and"
            " trains nothing that is stored. So does `study.report()`."
        )
    return folder / name


def _whole_table(folder: Path) -> pd.DataFrame:
    file = _file(folder, predictions.FILE)
    try:
        table = predictions.load(folder)
    except (ValueError, EOFError, OSError) as error:
        raise UserError(f"{file} cannot be read: {error}") from None
    if absent := [name for name in predictions.COLUMNS if name not in table]:
        raise UserError(f"{file} has no column {listing(absent)}.")
    if table.duplicated(["arm", "seed", "fold", "row"]).any():
        raise UserError(f"{file} gives one model's prediction for an image twice.")
    facts = table.groupby(["arm", "fold", "row"])[["label", "group", "split"]]
    seeds = table.groupby(["arm", "fold"]).seed.nunique()
    if (facts.nunique() > 1).any(axis=None) or facts.size().sub(seeds).any():
        raise UserError(f"{file}: an arm's seeds differ in their images or labels. Is it whole?")
    scores = table.drop(columns=[*predictions.COLUMNS, predictions.NAMED], errors="ignore")
    blanks = scores.isna().groupby(table.arm).nunique()
    if not all(map(pd.api.types.is_numeric_dtype, scores.dtypes)) or (blanks > 1).any(axis=None):
        raise UserError(f"{file}: a probability is missing or is not a number.")
    return table


@dataclass(eq=False)
class Finished:
    folder: Path
    table: pd.DataFrame  # with rows for any best_of(...)
    settings: Settings
    plans: list[Planned]
    facts: Facts

    def __post_init__(self) -> None:
        self.metric, folds = metric_of(self.settings), self.settings.folds
        self.scores = cache(
            partial(predictions.scores_of, self.table, folds=folds, metric=self.metric)
        )
        self.performance = cache(self._performance)
        self._judged = cache(
            partial(comparisons.judge_plans, self.scores, margin=self.settings.margin)
        )

    @classmethod
    def read(cls, folder: Path, needs_plans: bool = True) -> "Finished":
        finish_publishing(folder)
        table = picks.with_picks(_whole_table(folder), picks.load(folder))
        settings = load_settings(_file(folder, SETTINGS), find_notebooks=False)
        file = _file(folder, comparisons.FILE) if needs_plans else folder / comparisons.FILE
        plans, arms = comparisons.load_plans(folder, metric_of(settings)), set(table.arm.unique())
        for number, plan in enumerate(plans, 2):
            if absent := [arm for arm in plan[:2] if arm not in arms]:
                raise UserError(
                    f"{file}, row {number}: there are no predictions for '{absent[0]}'."
                )
        return cls(folder, table, settings, plans, read_facts_of(folder, settings))

    def file(self, name: str) -> pd.DataFrame:
        """One of the folder's tables. It is empty if the folder has none."""
        if not (self.folder / name).is_file():
            return pd.DataFrame()
        texts = dict.fromkeys(["arm", "against", "who"], from_text)
        return pd.read_csv(self.folder / name, converters=texts)

    def arm(self, name: str) -> ArmFacts:
        return self.facts.arms.get(name) or ArmFacts()

    def title(self, arm: str) -> str:
        """Plain words for an arm, or else its name."""
        for question in self.settings.questions or []:
            if question.best_of and picks.name_of(question.best_of) == arm:
                return f"the best of {in_a_sentence(list(map(self.title, question.best_of)))}"
        return self.arm(arm).title or arm

    @cached_property
    def arms(self) -> list[str]:
        """Those that were trained, which a best_of(...) was not."""
        picked = picks.load(self.folder)
        return [arm for arm in self.table.arm.unique() if arm not in picked]

    def judge(self, plans: Sequence[Planned]) -> tuple[list[Row], list[bool]]:
        return self._judged(tuple(plans))

    def with_role(self, *roles: str) -> list[Planned]:
        return [plan for plan in self.plans if plan.role in roles]

    @cached_property
    def questions(self) -> list[Asked]:
        plans = self.with_role("baseline", "control")
        rows, blind = self.judge(plans)
        return [
            Asked(plans[at], rows[at], blind[at.start]) for at in comparisons.by_question(plans)
        ]

    @cached_property
    def main_arms(self) -> list[str]:
        """Those that the questions name, baselines first; or with no question, all listed ones."""
        named = [
            arm
            for first, *controls in (each.plans for each in self.questions)
            for arm in (first.against, first.arm, *(plan.against for plan in controls))
        ]
        named = named or [arm for arm in self.arms if self.arm(arm).listed]
        return [arm for arm in dict.fromkeys(named) if arm in self.arms]

    def own_scores(self, arm: str, split: str) -> predictions.Scores:
        """Over the folds in which the arm has run."""
        if not (found := self.scores(arm, split)).lacking:
            return found
        ran = self.settings.folds - len(found.lacking)
        return predictions.scores_of(self.table, arm, split, ran, self.metric)._replace(
            lacking=found.lacking
        )

    def splits(self, arm: str) -> list[str]:
        return [each for each in ("test", "external") if len(self.scores(arm, each).images)]

    def _performance(self, arm: str) -> pd.DataFrame:
        """Where the predictions name no class, the rates are those that the folder recorded."""
        rows = [
            row
            for split in self.splits(arm)
            for row in performance.figures(arm, split, self.own_scores(arm, split))
        ]
        found = pd.DataFrame(rows, columns=performance.COLUMNS).set_index(
            ["arm", "split", "metric"]
        )
        if predictions.NAMED not in self.table and len(held := self.file(performance.FILE)):
            rates = held[held.metric != "auc"].set_index(found.index.names)
            found = found.fillna(rates.reindex(found.index))
        return found.reset_index()
