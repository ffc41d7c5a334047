"""From a cell to the answers that it gives: `data.rename`, `data.separator` and `data.finding`."""

import re
from collections import Counter
from collections.abc import Collection
from difflib import SequenceMatcher

import pandas as pd

from easyfirst.data.tables import label_studio
from easyfirst.data.tables.rows import IF_UNSURE, LIKELY_BLANKS, TableRows, how_to_blank
from easyfirst.data.tables.text import each, natural, plain_form, tidy
from easyfirst.errors import CONVERT, UserError, listing, suggest
from easyfirst.settings import Data

JOINERS = "|;,+/"
IF_A_CLASS = "If it is a class, list every class in `data.classes`."


def against(finding: str) -> str:
    return f"no {finding}"


class Answers:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._new_names = {plain_form(old): new for old, new in data.rename.items()}
        self._renamed = set[str]()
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
        if unused := [old for old in self._data.rename if plain_form(old) not in self._renamed]:
            notes.append(f"`data.rename` has {listing(unused)}, which is no answer in the table.")
        if not (finding := self._data.finding):
            return
        plain, known = plain_form(finding), sorted(filter(None, self.seen.values()), key=natural)
        for answer, text in self.seen.items():
            marks = (m for m in JOINERS if plain in (p.strip(" '\"[]") for p in answer.split(m)))
            if answer != plain and (mark := next(marks, None)):
                problems.append(
                    f"'{text}' would count as {against(finding)}. If it lists several findings, set"
                    f' `data.separator: "{mark}"`. If not, respell it with `data.rename`.'
                )
                return
        if plain not in self.seen:
            hint = suggest(finding, known)
            problems.append(f"`data.finding`: '{finding}' is not among {listing(known, 20)}.{hint}")
        undeclared = LIKELY_BLANKS - {plain, *map(plain_form, self._data.abstain)}
        for text in known:
            cause = f"'{text}' would count as {against(finding)}."
            as_it_is = f'If it does mean that, add `rename: {{"{text}": {against(finding)}}}`.'
            if plain_form(text) in undeclared:
                cure = f"{how_to_blank(text, self._data)} {IF_UNSURE}"
                table.decisions.append(f"{cause} {cure} {as_it_is}")
            elif is_misspelling(plain_form(text), plain) and plain in self.seen:
                table.decisions.append(f"{cause} {_merge(text, finding)} {as_it_is}")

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


def _merge(rare: str, usual: str) -> str:
    return f"If it is a misspelling, add `rename: {{{rare}: {usual}}}` under `data`."


def joined(answers: Collection[str], spelling: dict[str, str]) -> list[str]:
    """What to decide, if some of these answers look like several answers in one cell."""
    for mark in JOINERS:
        test = any if mark in "|;" else all
        for answer in (answer for answer in answers if mark in answer):
            if test(part.strip() in spelling for part in answer.split(mark)):
                return [
                    f"'{spelling[answer]}' looks like several answers in one cell. To ask about one"
                    f' of them, set `data.finding` and `data.separator: "{mark}"`. {IF_UNSURE}'
                    f" {IF_A_CLASS}"
                ]
    return []


def misspelt(
    rare: Collection[str], usual: Collection[str], spelling: dict[str, str], sides: dict[str, str]
) -> list[str]:
    """What to decide for each rare answer that is near a usual one, and would count against it."""
    found = []
    for answer in rare:
        near = next((own for own in usual if is_misspelling(answer, own)), None)
        if near and sides.get(answer, answer) != sides.get(near, near):
            ours, theirs = spelling[answer], spelling[near]
            found.append(
                f"'{ours}' looks like a misspelling of '{theirs}'. {_merge(ours, theirs)}"
                f" {IF_A_CLASS}"
            )
    return found
