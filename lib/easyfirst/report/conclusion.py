"""A study's answers as files: verdict.txt to be read, and answers.json for the report."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from easyfirst.analysis import comparisons, records
from easyfirst.analysis.comparisons import Planned, Row
from easyfirst.analysis.estimates import in_points
from easyfirst.analysis.questions import asked, compared_arms
from easyfirst.analysis.verdict import Answer, answer_questions, has_external, other_arms
from easyfirst.data.summary import no_curriculum
from easyfirst.errors import counted, listing
from easyfirst.files import read_json
from easyfirst.report import findings, wording
from easyfirst.report.caveats import as_caveat, caveats
from easyfirst.standard_arms import BASELINES
from easyfirst.study import Study

ANSWERS, COMPLETE = "answers.json", "Every planned run is here."


def conclude(study: Study) -> tuple[list[Answer], list[Row]]:
    """Answers the planned questions, compares every other arm, and saves the verdict."""
    answers = answer_questions(study)
    others = other_arms(study, list(BASELINES), answers)
    save(study, answers, others)
    return answers, others


def gaps(study: Study, answers: Sequence[Answer] | None = None) -> str:
    """Names every planned run that has no result, and each arm that a question lacks.

    The questions are the study's, or else its study file's and those that had these `answers`.
    """
    where = " in some fold" if study.settings.folds > 1 else ""
    missing = [
        f"{arm} lacks seed {listing(seeds, 20)}{where}"
        for arm, seeds in study.results.missing().items()
    ]
    found = [*(f"{failure} failed" for failure in study.results.failures()), *missing]
    arms = study.results.arms
    for arm in arms:
        if isinstance(own := study.results.first(arm).against, str) and own not in arms:
            found.append(f"{arm} is to be compared with {own}, which did not run")
    questions = asked(study) if answers is None or study.settings.questions else []
    needed = [name for each in questions for name in each.names]
    needed += [name for answer in answers or [] for name in answer.absent]
    if absent := [name for name in dict.fromkeys(needed) if name not in arms]:
        found.append(f"a question needs {listing(absent)}, which did not run")
    return f"Incomplete: {'; '.join(found)}." if found else COMPLETE


def numbers(study: Study, answers: list[Answer]) -> pd.DataFrame:
    """The intervals behind the answers' sentences."""
    cells = [
        [
            row.arm,
            row.against,
            tested,
            in_points(row.comparison),
            *wording.facts(row.comparison, study.settings.margin),
            row.verdict,
        ]
        for answer in answers
        for tested, each in {"internal": answer, "external": answer.external}.items()
        for row in (each.rows if each else [])
    ]
    points = f"{study.results.metric.words} points (95%)"
    columns = ["arm", "against", "test", points, "above zero", "beyond margin", "verdict"]
    table = pd.DataFrame(cells, columns=columns).set_index(columns[:3])
    return table if study.cohort.data.external else table.droplevel("test")


def listed_arms(study: Study) -> list[str]:
    """With no question, the first of them has its performance in place of an answer."""
    results = study.results
    return [arm for arm in compared_arms(results) if results.first(arm).listed]


def _remarks(study: Study, answers: list[Answer]) -> list[str]:
    if not answers:
        return caveats(study, *listed_arms(study)[:1])
    return list(dict.fromkeys(note for answer in answers for note in answer.notes))


def _text(study: Study, answers: list[Answer]) -> str:
    parts = [each.sentence for answer in answers for each in (answer, answer.external) if each]
    if rows := [row for answer in answers for row in answer.rows]:
        first, folds = rows[0].comparison, study.settings.folds
        sizes = [counted(first.seeds, "seed"), counted(first.groups, "test group")]
        sizes[1:1] = [f"{folds} folds"] if folds > 1 else []
        table = numbers(study, answers).reset_index().to_string(index=False)
        parts.append(f"{table}\n({', '.join(sizes)})")
    if not answers:
        parts = [no_curriculum(study.cohort), "No method was named to be judged."]
        parts += [findings.own_figures(study, arm) for arm in listed_arms(study)[:1]]
    elif study.settings.questions is None:
        parts.insert(0, no_curriculum(study.cohort))
    note = f"The authors' note: {study.settings.note}" if study.settings.note else ""
    parts += [*map(as_caveat, _remarks(study, answers)), note, gaps(study, answers)]
    return "\n\n".join(filter(None, parts))


def _as_data(study: Study, answer: Answer, metric: str) -> dict[str, Any]:
    def title(arm: str) -> str:
        return (
            "the best of several"
            if answer.picks and arm == answer.rows[0].arm
            else study.results.title(arm)
        )

    rows = [
        {
            "arms": [row.arm, row.against],
            "titles": [title(row.arm), title(row.against)],
            "limits": [each if each == each else None for each in row.comparison.limits],
            "confidence": row.comparison.confidence,
        }
        for row in answer.rows
    ]
    return {"metric": metric, "sentence": answer.sentence, "parts": answer.parts, "rows": rows}


def save(study: Study, answers: list[Answer], others: list[Row]) -> None:
    """The verdict as CSV and as the text that `easyfirst run` prints, and all that it rests on."""
    plans = list[Planned]()
    for split, prefix in comparisons.PREFIX.items():
        metric, is_external = prefix + study.results.metric.name, split == "external"
        for answer in answers:
            if own := answer.external if is_external else answer:
                plans += own.plans
        plans += [
            Planned(row.arm, row.against, metric, row.comparison.confidence, "other")
            for row in others
            if not is_external or has_external(study, row.arm, row.against)
        ]
    picked = {answer.rows[0].arm: answer.picks for answer in answers if answer.picks}
    records.save_questions(study, plans, picked)
    study.write("verdict.txt", _text(study, answers) + "\n")
    facts = _facts(study, answers)
    study.write(ANSWERS, json.dumps(facts, indent=1, ensure_ascii=False) + "\n")


def _facts(study: Study, answers: list[Answer]) -> dict[str, Any]:
    said = []
    for answer in answers:
        said.append(_as_data(study, answer, study.results.metric.name))
        if answer.external:
            said.append(
                _as_data(
                    study,
                    replace(answer.external, picks=answer.picks),
                    answer.external.plans[0].metric,
                )
            )
    return {"answers": said, "notes": _remarks(study, answers), "gaps": gaps(study, answers)}


def saved(study: Study) -> dict[str, Any]:
    """What answers.json holds. A study with no verdict has its caveats and gaps all the same."""
    return read_json(study.outputs / ANSWERS) or _facts(study, [])


def named_arms(study: Study, answers: list[dict[str, Any]]) -> list[str]:
    """The trained arms that these saved answers, or the study file's questions, are about."""
    named = {arm for each in answers for row in each["rows"] for arm in row["arms"]}
    return [arm for arm in study.results.arms if arm in {*named, *study.settings.questioned_arms}]
