"""Turns a wide, long or counts table into ballots: who gave which answer on which file."""

import re
from typing import Any

import pandas as pd

from easyfirst.data.tables import label_studio, shapes
from easyfirst.data.tables.answers import Answers, against
from easyfirst.data.tables.columns import JOINED
from easyfirst.data.tables.names import path_parts
from easyfirst.data.tables.rows import IF_BLANK, TableRows, both_places, clashes
from easyfirst.data.tables.sheet import columns_in, matches
from easyfirst.data.tables.text import each, messages_for, number, plain_form, usual_spellings
from easyfirst.errors import UserError, counted, listing

MAX_READERS = 1000
REPEATS = "set `data.repeats` to drop, or to first or last, which go by the order of the rows"
BY_ORDER = (
    " The order of the rows decides, and not any time in the table, so sort it by time first."
    " Label Studio's exports go by when each annotation was made."
)


class Ballots:
    """`votes` and `labels` have a row for each answer that is not blank, folded."""

    def __init__(self, table: TableRows) -> None:
        self._table, data, sheet = table, table.data, table.sheet
        self._rows = table.rows[["source", "row", "image", "file"]]
        self.columns, self.answers = self._vote_columns(), Answers(data)
        cast = [self._answers(sheet.cells[name], name) for name in self.columns]
        if data.vote:
            cells, readers = table.filled(data.vote), table.readers()
            for name in columns_in(data.annotator):
                table.warn_of_blanks(name, "one reader")
            cast.append(self._with_empty(self._answers(cells, readers), cells, readers))
        nothing = self._answers(self._rows.image[:0], "")
        turn = pd.Series(range(len(sheet.cells)), label_studio.oldest_first(sheet.cells))

        def in_turn(answers: pd.DataFrame) -> pd.DataFrame:
            return answers.iloc[turn[answers.index].argsort(kind="stable")].reset_index(drop=True)

        self.votes = in_turn(pd.concat(cast or [nothing]))
        table.problems += messages_for(
            self.votes[self.votes.reader == ""],
            lambda _: "a vote has no annotator",
            "Fill in who cast it",
            "Is the reader named once for several rows?",
        )
        self.readers = usual_spellings([*self.columns, *self.votes.reader])
        if len(self.readers) > MAX_READERS:
            raise UserError(
                f"{table.title} is over the limit of {MAX_READERS:,} readers. Use counts."
            )
        self.votes = self.votes.assign(reader=each(self.votes.reader, plain_form)).query(
            "reader != ''"
        )
        labels = self._answers(table.filled(data.label), "") if data.label else nothing
        self.labels = in_turn(labels)
        self.counts = self._counts() if data.counts else None
        if data.finding:
            self.votes, self.labels = map(self.answers.for_the_finding, (self.votes, self.labels))
        self.answers.review(table)
        table.steps += self.answers.steps
        self.spelling = usual_spellings(
            [*self.votes.text, *map(self._counted_as, data.counts or {})]
        )
        self.spelling |= usual_spellings(self.labels.text)
        self._refuse_two_paths_to_one_file()
        read = [*self.columns, *map(sheet.name, [*columns_in(data.vote), *columns_in(data.label)])]
        table.decisions += shapes.unopened_forms(sheet.cells, read)

    def _vote_columns(self) -> list[str]:
        table, header, columns = self._table, list(self._table.sheet.cells), []
        roles = {table.sheet.name(name): key for name, key in table.roles.items()}
        for wanted in table.data.votes or []:
            found = matches(wanted, header)
            # A senior reader's column may be the label too, and is then named like the others.
            likes = {re.sub(r"\d+", "0", name) for name in found if name not in roles}
            for name in found:
                if roles.get(name) == "truth":
                    if "*" not in wanted:
                        raise UserError(f"'{name}' is the truth, so it cannot be in `data.votes`.")
                elif "*" not in wanted or name not in roles or re.sub(r"\d+", "0", name) in likes:
                    columns.append(name)
                elif name not in table.data.votes:  # type: ignore[operator]
                    table.notes.append(
                        f"`data.votes` also fits the column of `data.{roles[name]}`, which is not"
                        " counted as a vote. To count it, list it there by name."
                    )
        if len(set(columns)) < len(columns) or "image" in map(roles.get, columns):
            raise UserError("`data.votes` names a column twice, or takes in the image's column.")
        if table.data.votes and not columns:
            raise UserError("`data.votes` fits no column that the other keys do not use.")
        return columns

    def _answers(self, cells: pd.Series, reader: pd.Series | str) -> pd.DataFrame:
        found = self._rows.loc[cells.index].assign(
            reader=reader, text=each(cells, self.answers.in_cell)
        )
        found = found.explode("text")
        found["answer"] = each(found.text, plain_form)
        return found[~found.answer.isin(self._table.blank)]

    def _with_empty(
        self, answers: pd.DataFrame, cells: pd.Series, readers: pd.Series
    ) -> pd.DataFrame:
        """A reader who marked nothing on an image votes against, where that has a meaning."""
        table, data = self._table, self._table.data
        is_empty = each(cells, lambda cell: not any(label_studio.answers(cell))).astype(bool)
        is_unread = is_empty & False
        for name in map(table.sheet.name, columns_in(data.vote)):
            is_unread |= table.unpartnered.get(name, is_unread)[cells.index]
        if is_unread.any() and (data.finding or data.normal) and not table.as_stored:
            is_empty &= ~is_unread
        empty = self._rows.assign(reader=readers)[is_empty & (readers != "")]
        answered = set(zip(answers.file, each(answers.reader, plain_form), strict=True))
        pairs = zip(empty.file, each(empty.reader, plain_form), strict=True)
        empty = empty.loc[[pair not in answered for pair in pairs]].drop_duplicates(
            ["file", "reader"]
        )
        if empty.empty or not (data.annotator or data.finding):
            return answers
        were = f"{counted(len(empty), 'annotation')} {'is' if len(empty) == 1 else 'are'} empty"
        if not (data.finding or data.normal):
            table.notes.append(
                f"{were}, and taken as not read. If the reader saw nothing to mark, that is a vote"
                " against: set `data.finding`, or `data.normal`."
            )
            return answers
        normal = [data.normal] if isinstance(data.normal, str) else data.normal or []
        text = against(data.finding) if data.finding else normal[0]
        table.steps.append(f"{were}, and counted as '{text}'.")
        return pd.concat([answers, empty.assign(text=text, answer=plain_form(text))])

    def _counted_as(self, answer: str) -> str:
        """For a key of `data.counts`."""
        answer = self.answers.respelt(answer)
        return self.answers.sided(answer) if self._table.data.finding else answer

    def _counts(self) -> pd.DataFrame:
        """A row for each of the table's, and a column for each answer."""
        table, total, rest = self._table, self._table.data.total, None
        counts: dict[str, Any] = {}
        for answer, name in (table.data.counts or {}).items():
            answer = self._counted_as(answer)
            if name is None:
                rest = plain_form(answer)
                continue
            # With a total, a blank read as zero would give every vote to the other class.
            cells = table.sheet.column(name)
            own = each(
                cells,
                lambda text: 0 if plain_form(text) in table.blank and not total else number(text),
            )
            is_count = (own := own.astype(float)).between(0, 10**6) & (own % 1 == 0)
            table.problems += messages_for(
                self._rows.assign(text=cells)[~is_count],
                lambda row, name=name: f"'{row.text}' in '{name}' is not a count",  # type: ignore[misc]
                f"Give a whole number. {IF_BLANK}",
                "Does the column hold shares?",
            )
            counts[plain_form(answer)] = counts.get(plain_form(answer), 0) + own.where(is_count)
        found = pd.DataFrame(counts, self._rows.index)
        if total:
            left = total - found.sum(axis=1, skipna=False)
            table.problems += messages_for(
                self._rows[(left < 0) | ((left > 0) & (rest is None))],
                lambda _: f"the counts do not fit `data.total`, {total}",
                "Correct the row",
                "Did some images have another number of readers?",
            )
            if rest is not None:
                found[rest] = found.get(rest, 0) + left.clip(lower=0)
        return found.fillna(0).astype(int)

    def _refuse_two_paths_to_one_file(self) -> None:
        """Two readers may keep an image in two places. One reader's two are two images."""
        named = self.votes if self._table.data.vote else self._rows.assign(reader="")
        named = named.drop_duplicates(["source", "reader", "image"])
        named = named[named.duplicated(["source", "reader", "file"], keep=False)]
        pairs = clashes(named, ["source", "reader", "file"], "image")
        paths = (map(path_parts, pairs[name]) for name in ("image", "earlier"))
        differ = [any(map(str.__ne__, a[::-1], b[::-1])) for a, b in zip(*paths, strict=True)]
        self._table.problems += messages_for(
            pairs[pd.Series(differ, pairs.index, bool)],
            lambda row: f"'{row.earlier}' and '{row.image}' both lead to {row.file}",
            "Keep the images in folders as the table has them",
            "Did files of one name overwrite each other?",
            both_places,
        )

    def _refuse_several_labels(self, differing: pd.DataFrame) -> None:
        """`repeats` would take some reader's answer for the reference."""
        table, row = self._table, next(differing.itertuples())
        cure = (
            "Name a column that has one label an image, or leave `label` out to use the majority."
        )
        if joined := matches(f"{table.data.label}{JOINED}", list(table.sheet.cells)):
            cure = (
                f"Both tables have that column. For the joined one's, write `label: {joined[0]}`."
            )
        table.decisions.append(
            f"`data.label`: '{table.data.label}' differs between the rows of"
            f" {counted(len(differing), 'image')}, such as '{row.image!s}' ({both_places(row)})."
            f" {cure}"
        )

    def settled(self, answers: pd.DataFrame, merged: dict[str, str]) -> pd.DataFrame:
        """The answers that stand, each with its `side`: its class once classes are merged.

        A reader's rows for one image are one answer if they agree on that.
        """
        data, keys = self._table.data, ["file", "reader"]
        answers = answers.assign(side=each(answers.answer, lambda name: merged.get(name, name)))
        differing = clashes(answers, keys, "side")
        if data.vote and len(differing) and (answers.reader == "").all():
            self._refuse_several_labels(differing)
        elif data.repeats == "error":

            def what(row: Any) -> str:
                both = f"both '{self.spelling.get(row.earlier, row.earlier)}' and '{row.text}'"
                if data.vote and row.reader:
                    return f"'{self.readers[row.reader]}' votes {both} on '{row.image}'"
                return f"both are the image '{row.image}', with {both}"

            cure = "" if data.vote else "; for a row a vote, set `data.annotator` and `data.vote`"
            cure = f"Keep one, or {REPEATS}{cure}"
            cause = (
                "If each row is a finding, `data.finding` or `data.normal` makes them one answer."
            )
            if data.normal or data.separator:
                cure = "To ask about one finding, name it in `data.finding`"
                cure += ", in place of `data.normal`" if data.normal else ""
                cause = "A reader may name several findings on one image."
            self._table.problems += messages_for(
                differing.drop_duplicates(["file", "source", "row"]),
                what,
                cure,
                cause,
                both_places,
            )
        elif len(differing):
            by = "" if data.repeats == "drop" else BY_ORDER
            self._table.notes.append(
                f"{len(differing)} answers were repeated and differ."
                f" `repeats` is {data.repeats}.{by}"
            )
        if differing.empty:
            return answers
        sides = answers.groupby(keys, sort=False).side
        if data.repeats == "drop":
            return answers[sides.transform("nunique") == 1]
        return answers[
            answers.side == sides.transform("last" if data.repeats == "last" else "first")
        ]

    def counted(self) -> pd.DataFrame:
        """A counts table as `file`, `answer` and `count`, with one row of it for each image."""
        assert self.counts is not None
        texts = pd.Series(
            [listing(row, len(row)) for row in self.counts.to_numpy().tolist()], self.counts.index
        )
        rows = self.settled(self._rows.assign(reader="", answer=texts, text=texts), {})
        counts = self.counts.loc[rows.index].set_axis(rows.file)
        counts = counts[~counts.index.duplicated()].rename_axis(columns="answer").stack()
        return counts[counts > 0].rename("count").reset_index()
