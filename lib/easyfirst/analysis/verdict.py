"""A study's verdict: does an arm beat its baseline, and is the order the reason?"""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from html import escape
from statistics import fmean
from typing import Literal

import pandas as pd

from easyfirst.analysis import comparisons, picks
from easyfirst.analysis.comparisons import (
    INCONCLUSIVE,
    Planned,
    Row,
    decided,
)
from easyfirst.analysis.confidence import confidence_of
from easyfirst.analysis.estimates import in_points
from easyfirst.analysis.questions import asked, completed, other_pairs, refuse_itself, rivals_of
from easyfirst.errors import capital, counted, in_a_sentence, listing, suggest
from easyfirst.evaluation.results import Results, arm_list
from easyfirst.report import wording
from easyfirst.report.caveats import as_caveat, caveats
from easyfirst.settings import Question
from easyfirst.statistics import Comparison
from easyfirst.store.arms import Run
from easyfirst.study import Study

WAIVED = "The question has `controls: false`, so any gain counts that of the longer training."


@dataclass(repr=False)
class Answer:
    verdict: str
    sentence: str
    rows: list[Row]  # against the baseline, then against each control
    external: "Answer | None" = None
    notes: list[str] = field(default_factory=list)
    parts: dict[str, str] = field(default_factory=dict)  # of the sentence
    picks: dict[int, str] = field(default_factory=dict)  # each fold's, for the best of several
    plans: list[Planned] = field(default_factory=list)  # one for each row
    absent: list[str] = field(default_factory=list)  # the arms that it needs and that did not run

    @classmethod
    def of(
        cls,
        question: str,
        plans: Sequence[Planned],
        rows: list[Row],
        blind: bool,
        margin: float,
        title: wording.Titles,
        is_an_order: bool,
    ) -> "Answer":
        parts = {"question": question}
        parts |= wording.parts(rows, margin, blind, title, is_an_order, plans)
        sentence = " ".join(filter(None, parts.values()))
        return cls(rows[0].verdict, sentence, rows, parts=parts, plans=list(plans))

    @property
    def difference(self) -> float:
        """The arm's metric minus its baseline's, on the test images. 0.01 is one point."""
        return self.rows[0].comparison.difference

    @property
    def low(self) -> float:
        return self.rows[0].comparison.low

    @property
    def high(self) -> float:
        return self.rows[0].comparison.high

    def _shown(self) -> tuple[list[str], pd.DataFrame]:
        both = {"internal": self, "external": self.external} if self.external else {"": self}
        cells = [
            [f"{row.arm} minus {row.against}", where, in_points(row.comparison), row.verdict]
            for where, each in both.items()
            for row in each.rows
        ]
        points = f"{self.rows[0].comparison.metric.words if self.rows else ''} points (95%)"
        table = pd.DataFrame(cells, columns=["comparison", "test", points, "verdict"])
        sentences = [*(each.sentence for each in both.values()), *map(as_caveat, self.notes)]
        return sentences, table if self.external else table.drop(columns="test")

    def __repr__(self) -> str:
        sentences, table = self._shown()
        return "\n\n".join([*sentences, table.to_string(index=False)] if self.rows else sentences)

    def _repr_html_(self) -> str:
        sentences, table = self._shown()
        html = "".join(f"<p>{escape(sentence)}</p>" for sentence in sentences)
        html += table.to_html(index=False, border=0) if self.rows else ""
        return f'<div class="mathjax_ignore tex2jax_ignore">{html}</div>'


def contrast(
    study: Study, arm: str, against: str, confidence: float | None = None, stage: int | None = None
) -> Comparison:
    """Two arms' judged models, or those of another `stage`, on the seeds that both have.

    By default the interval is the one that the verdict gives for the same models.
    """
    results = study.results if stage is None else study.results.judging(stage)
    level = confidence_of(study, arm, against, stage) if confidence is None else confidence
    found = comparisons.comparison_of(results, arm, against, level)
    return replace(found, margin=study.settings.margin)


def _steps(results: Results, arm_in_fold: Mapping[int, str]) -> int:
    """The optimiser steps up to the judged stage, as a mean over seeds and folds."""
    views = ((results.in_fold(fold), arm) for fold, arm in arm_in_fold.items())
    runs = [run for view, arm in views if arm in view.arms for run in view.runs(arm).values()]
    return round(fmean([sum(run.steps[: results.judged_stage(run)]) for run in runs] or [0]))


def _question(study: Study, arm: str, rivals: list[str], picked: picks.Picks) -> list[Planned]:
    results, folds = study.results, range(1, study.settings.folds + 1)
    steps = _steps(results, picked.get(arm) or dict.fromkeys(folds, arm))
    if study.settings.verdict_stage == "validation":
        # A rival that stopped early by choice could still have taken all its steps.
        results = results.judging(sys.maxsize)
    return [
        Planned(
            arm,
            rival,
            results.metric.name,
            confidence_of(study, arm, rival, also_planned=[(arm, rival)]),
            "control" if at else "baseline",
            steps,
            _steps(results, dict.fromkeys(folds, rival)),
        )
        for at, rival in enumerate(rivals)
    ]


def is_an_order(run: Run) -> bool:
    return "order" in run.extras or len(set(run.seen)) != 1


def has_external(study: Study, *arms: str) -> bool:
    return all(len(study.results.cohort(arm).external) for arm in arms)


def _titles(study: Study, arm: str | Sequence[str]) -> wording.Titles:
    def title(name: str) -> str:
        if isinstance(arm, str) or name != picks.name_of(arm):
            return study.results.title(name)
        return f"the best of {in_a_sentence(list(map(study.results.title, arm)))}"

    return title


def judge(
    study: Study,
    arm: str | Sequence[str],
    baseline: str | None = None,
    controls: list[str] | Literal[False] | None = None,
) -> Answer:
    """Does `arm` help? It must beat the baseline and every control, by default its own.

    `controls=False` asks with none. For a list of arms, the question is about the best of them.
    """
    results, members = study.results, [arm] if isinstance(arm, str) else list(arm)
    name, title = arm if isinstance(arm, str) else picks.name_of(members), _titles(study, arm)
    listed = controls is not False and arm_list(controls or [])
    given = Question.model_construct(best_of=members, against=baseline, controls=listed)
    rivals = rivals_of(completed(results, given))
    refuse_itself(members, rivals)
    question = partial(wording.question, title(name), study.cohort.data.simulated)
    if absent := [each for each in (*members, *rivals) if each not in results.arms]:
        why = f"{listing(absent)} did not run.{suggest(absent[0], results.arms)}"
        parts = {"question": question(), "word": "Inconclusive:", "figures": why}
        sentence = " ".join(parts.values())
        return Answer(INCONCLUSIVE, sentence, [], notes=caveats(study), parts=parts, absent=absent)
    picked = (
        {}
        if isinstance(arm, str)
        else {name: picks.pick(results, members, bool(study.settings.data.truth))}
    )
    orders = not picked and is_an_order(results.first(members[0]))
    internal, waived = _question(study, name, rivals, picked), []
    if controls is False:
        if comparisons.outlasts(internal):
            waived = [f"{wording.more_steps(internal, title, capital(title(name)))} {WAIVED}"]
        internal = [plan._replace(steps=None, against_steps=None) for plan in internal]

    def answer(split: str, sites: str = "") -> Answer:
        plans = [plan._replace(metric=comparisons.PREFIX[split] + plan.metric) for plan in internal]
        rows, (blind, *_) = decided(results, plans, study.settings.margin, picked)
        return Answer.of(question(sites), plans, rows, blind, study.settings.margin, title, orders)

    found = answer("test")
    found.picks = dict(picked.get(name, {}))
    found.notes = caveats(study, rivals[0], list(dict.fromkeys(found.picks.values())) or members)
    found.notes[:0] = waived
    if picked:
        found.notes.insert(0, _how_it_was_picked(study, found.picks))
    if has_external(study, *members, *rivals):
        found.external = answer("external", in_a_sentence(study.cohort.data.external))
    return found


def _how_it_was_picked(study: Study, picked: dict[int, str]) -> str:
    title = study.results.title
    if study.settings.folds == 1:
        return f"The best on the validation images was {title(picked[1])}, which was then tested."
    counts = Counter(picked.values()).most_common()
    taken = in_a_sentence([f"{title(arm)} in {counted(count, 'fold')}" for arm, count in counts])
    where = "its validation images" if study.settings.data.truth else "the other folds"
    return f"Each fold tested the method that was best on {where}: {taken}."


def answer_questions(study: Study) -> list[Answer]:
    """The study's planned questions: its `questions`, or else the usual ones."""
    return [
        judge(study, each.best_of or str(each.arm), each.against, each.controls)
        for each in asked(study)
    ]


def other_arms(study: Study, baselines: list[str], answers: list[Answer]) -> list[Row]:
    """Every other arm against its own baseline, or against each of these that has its test set.

    The intervals are widened by Bonferroni's rule.
    """
    planned = [(row.arm, row.against) for answer in answers for row in answer.rows]
    pairs = other_pairs(study.results, arm_list(baselines), planned)
    level = partial(confidence_of, study, among=len(pairs), also_planned=planned)
    plans = [Planned(*pair, study.results.metric.name, level(*pair), "other") for pair in pairs]
    return decided(study.results, plans, study.settings.margin)[0]
