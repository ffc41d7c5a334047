"""From a cell to the answers that it gives: `data.rename`, `data.separator` and `data.finding`."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher

import pandas as pd
import yaml

from easyfirst.data.tables import label_studio
from easyfirst.data.tables.rows import (
    LIKELY_BLANKS,
    LIKELY_UNSURE,
    TableRows,
    blank_or_unsure,
)
from easyfirst.data.tables.text import each, line_for, natural, plain_form, tidy
from easyfirst.errors import CONVERT, UserError, listing, quoted, suggest
from easyfirst.settings import Data

JOINERS = "|;,+/"
IF_A_CLASS = "If it is a class, list every class in `data.classes`."


def against(finding: str) -> str:
    return f"no {finding}"


class Answers:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._new_names = {plain_form(old): new for old, new in data.rename.items()}
        self._renamed, self._has_split = set[str](), False
        self.seen: dict[str, str] = {}  # each answer before `finding`, and its spelling

    def respelt(self, text: str) -> str:
        if (plain := plain_form(text)) not in self._new_names:
            return text
        self._renamed.add(plain)
        return self._new_names[plain]

    def in_cell(self, cell: str) -> list[str]:
        found = [self.respelt(text) for text in label_studio.answers(cell)]
        if any(re.match(r'\[?\s*\{\s*["\']', text) for text in found):
            raise UserError(
                f"An answer is a whole cell of JSON, which cannot be a class: {cell[:60]}..."
                f" {CONVERT}."
            )
        if separator := self._data.separator:
            parts = [tidy(part) for text in found for part in text.split(separator)]
            is_split = len(parts) > len(found)
            self._has_split |= is_split
            found = [self.respelt(part) if is_split else part for part in parts if part] or [""]
        return list(dict.fromkeys(found))

    def sided(self, text: str) -> str:
        """Under `finding`, what an answer votes for."""
        finding, plain = str(self._data.finding), plain_form(text)
        self.seen.setdefault(plain, text)
        if plain == plain_form(finding):
            return finding
        return text if plain in map(plain_form, self._data.abstain) else against(finding)

    def for_the_finding(self, answers: pd.DataFrame) -> pd.DataFrame:
        """One answer for each reader and file. Naming the finding in any row wins."""
        finding, texts = str(self._data.finding), each(answers.text, self.sided)
        strength = texts.map({finding: 2, against(finding): 0}).fillna(1)
        answers = answers.assign(text=texts, answer=each(texts, plain_form))
        strongest = strength.groupby([answers.file, answers.reader]).transform("max")
        return answers[strength == strongest]

    def review(self, table: TableRows) -> None:
        problems, notes = table.problems, table.notes
        for cell in table.filled(self._data.truth).unique() if self._data.truth else []:
            self.in_cell(cell)  # a new name may be for the truth alone
        if unused := [old for old in self._data.rename if plain_form(old) not in self._renamed]:
            notes.append(f"`data.rename` has {listing(unused)}, which is no answer in the table.")
        if not (finding := self._data.finding):
            return
        plain, known = plain_form(finding), sorted(filter(None, self.seen.values()), key=natural)
        for answer, text in self.seen.items():
            marks = (m for m in JOINERS if plain in (p.strip(" '\"[]") for p in answer.split(m)))
            if answer != plain and (mark := next(marks, None)):
                mark, own = _as_typed(mark, text), self._data.separator
                cure = f'set `data.separator: "{mark}"`'
                if own and self._has_split:  # another separator would undo the other cells
                    cure = f'add `rename: {{"{text}": "{text.replace(mark, own)}"}}`'
                problems.append(
                    f"'{text}' would count as {against(finding)}. If it lists several findings,"
                    f" {cure}. If not, respell it with `data.rename`."
                )
                return
        if plain not in self.seen:
            hint = suggest(finding, known)
            problems.append(f"`data.finding`: '{finding}' is not among {listing(known, 20)}.{hint}")
        table.decisions += self._doubtful_votes_against(finding, known)

    def _doubtful_votes_against(self, finding: str, known: list[str]) -> list[str]:
        plain, no, found = plain_form(finding), against(finding), []
        sided = [text for text in known if self.sided(text) == no]
        if kinds := kinds_of(finding, sided):
            guess = {text: no if _may_deny(text, finding) else finding for text in kinds}
            found.append(
                f"{quoted(kinds)} would count as {no}, in spite of the name. Say which of the two"
                f" each is. Check this guess, and add it under `data`: {self._line(guess)}."
            )
        if words := [text for text in sided if plain_form(text) in LIKELY_BLANKS | LIKELY_UNSURE]:
            found.append(
                f"{quoted(words)} would count as {no}. {blank_or_unsure(words, self._data)} If"
                f" that is what was meant, add {self._line(dict.fromkeys(words, no))}."
            )
        return found + [
            f"'{text}' would count as {no}. {_merge(text, finding, self._data)} If it does mean"
            f" that, add {self._line({text: no})}."
            for text in sided
            if is_misspelling(plain_form(text), plain) and plain in self.seen and text not in kinds
        ]

    def _line(self, more: dict[str, str]) -> str:
        return f"`rename: {json.dumps(self._data.rename | more, ensure_ascii=False)}`"

    @property
    def steps(self) -> list[str]:
        done = [
            f"'{old}' was read as '{new}'"
            for old, new in self._data.rename.items()
            if plain_form(old) in self._renamed
        ]
        return [f"By `data.rename`, {listing(done, 20)}."] if done else []


def is_misspelling(one: str, other: str) -> bool:
    """Whether one long word differs by a slip: a letter more, changed, or out of place."""
    pairs = [pair for pair in zip(one.split(), other.split(), strict=False) if pair[0] != pair[1]]
    if len(pairs) != 1 or len(one.split()) != len(other.split()):
        return False
    short, long = sorted(pairs[0], key=len)
    # A prefix, as in atypical, makes another word.
    if (
        len(short) < 5
        or not (short + long).isalpha()
        or long.endswith(short)
        or short[0] != long[0]
    ):
        return False
    letters = Counter(long) - Counter(short)
    return letters.total() <= 1 and SequenceMatcher(None, short, long).ratio() > 0.8


def kinds_of(name: str, answers: Iterable[str]) -> list[str]:
    """The answers that hold this name and do not deny it, as osteosarcoma holds sarcoma."""
    plain = re.escape(plain_form(name))
    holds = plain if len(name) > 3 and not name.isdecimal() else rf"(?<![\w.-]){plain}(?![\w.])"
    denies = rf"((no|non|not|without|negative for|ab|a|un|in)[-_ ]?)?{plain}"
    denies += rf"|{plain}[-_ ](free|absent|negative)"
    return [
        text
        for text in answers
        if re.search(holds, plain_form(text)) and not re.fullmatch(denies, plain_form(text))
    ]


def _may_deny(text: str, name: str) -> bool:
    before = r"\b(no|not|without|negative for|free of)\b.*|\bnon[-_ ]?"
    after = r".*\b(ruled out|excluded|absent|negative|resolved|not seen|not present)$"
    plain = re.escape(plain_form(name))
    return bool(re.search(f"({before}){plain}|{plain}{after}", plain_form(text)))


def may_be_normal(text: str) -> bool:
    words = "no .*|wnl|nad|within normal limits|normal|unremarkable|healthy|negative"
    return bool(re.fullmatch(f"(?!.*not normal)({words})", plain_form(text).replace("_", " ")))


def _as_typed(mark: str, text: str) -> str:
    """A mark as this text has it, which may be its full-width form."""
    return next((each for each in text if plain_form(each) == mark), mark)


def _merge(rare: str, usual: str, data: Data) -> str:
    line = yaml.safe_dump(
        data.rename | {rare: usual}, default_flow_style=True, allow_unicode=True, width=1e9
    )
    return f"If it is a misspelling, add `rename: {line.strip()}` under `data`."


def joined(answers: Collection[str], spelling: dict[str, str], data: Data) -> list[str]:
    """What to decide, if some of these answers look like several answers in one cell."""
    for mark in JOINERS:
        test = any if mark in "|;" else all
        for answer in (answer for answer in answers if mark in answer):
            if test(part.strip() in spelling for part in answer.split(mark)):
                typed = _as_typed(mark, spelling[answer])
                return [
                    f"'{spelling[answer]}' looks like several answers in one cell. To ask about one"
                    f' of them, set `data.finding` and `data.separator: "{typed}"`. If the reader'
                    f" could not tell, add {line_for('abstain', [spelling[answer]], data)}."
                    f" {IF_A_CLASS}"
                ]
    return []


def misspelt(
    data: Data,
    rare: Collection[str],
    usual: Collection[str],
    spelling: dict[str, str],
    sides: dict[str, str],
) -> list[str]:
    """What to decide for each rare answer that is near a usual one, and would count against it."""
    found = []
    for answer in rare:
        near = next((own for own in usual if is_misspelling(answer, own)), None)
        if near and sides.get(answer, answer) != sides.get(near, near):
            ours, theirs = spelling[answer], spelling[near]
            found.append(
                f"'{ours}' looks like a misspelling of '{theirs}'. {_merge(ours, theirs, data)}"
                f" {IF_A_CLASS}"
            )
    return found
