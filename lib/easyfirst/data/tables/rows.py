"""The table's rows that a study asks for, each with its image and what it says of that image."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from easyfirst.data.tables import shapes
from easyfirst.data.tables.columns import AddedColumns
from easyfirst.data.tables.folders import from_folders, one_copy_each
from easyfirst.data.tables.names import ANYTHING, Names
from easyfirst.data.tables.sheet import FIELD, NoColumnError, Sheet, columns_in, matches, read_sheet
from easyfirst.data.tables.text import (
    CERTAIN_BLANKS,
    SPLITS,
    UNCALCULATED,
    each,
    line_for,
    messages_for,
    natural,
    number,
    plain_form,
)
from easyfirst.errors import UserError, counted, lines_for, listing, no_effect, suggest
from easyfirst.settings import Data

FACTS = ("group", "split", "difficulty", "reference", "site")
LIKELY_BLANKS = CERTAIN_BLANKS | {"-1", "-9", "-99", "-999", "?", "--", "<na>", "n.a", "missing"}
LIKELY_BLANKS |= {"unknown", "#ref!", "#value!", "#name?", "#div/0!"}
UNREAD = "no label, no labels, not labelled, not labeled, un labelled, un labeled, un sorted, to do"
UNREAD += ", un classified, un annotated, un read, not read, not done, not assessed, pending"
UNREAD += ", skip, skipped, to review, to label, un reviewed"
UNSURE = "unsure, uncertain, not sure, unclear, can't tell, cannot tell, don't know, indeterminate"
UNSURE += ", equivocal, inconclusive, un gradable, un readable, non diagnostic, not gradable"
UNSURE += ", cannot assess, can't assess, not assessable, poor quality, inadequate"


def _spellings(words: str) -> set[str]:
    return {each.replace(" ", mark) for each in words.split(", ") for mark in ("", *" _-")}


LIKELY_BLANKS |= _spellings(UNREAD)
LIKELY_UNSURE = _spellings(UNSURE)  # these may be a class, but never a side of a merged one
IF_BLANK = "If it marks a blank, list it in `data.missing`"


def blank_or_unsure(words: Sequence[str], data: Data) -> str:
    return (
        f"A blank goes in `data.missing`: add {line_for('missing', words, data)}. A word for"
        f" 'cannot tell' goes in `data.abstain`: add {line_for('abstain', words, data)}."
        + (" Keep each word in one of the two." if words[1:] else "")
    )


class TableRows:
    """`rows` has a column for each fact. Problems are collected, so one pass finds them all.

    `as_stored` is for a stored folder, which must open whatever `decisions` are left.
    """

    def __init__(
        self,
        data: Data,
        source: Names,
        problems: list[str],
        as_stored: bool,
        keeps_split: bool,
        sheet: Sheet | None,
    ) -> None:
        source, ignored = source.without(data.ignore)
        copies = None
        if data.table is None:
            data, sheet = from_folders(data, source, keeps_split)
            if data.vote and not data.join:
                sheet, copies = one_copy_each(data, sheet, source)
        self.data, self.problems, self.notes = data, problems, list[str]()
        self.as_stored, self.decisions = as_stored, [] if as_stored else problems
        self.blank = {"", *map(plain_form, data.missing)}
        keys = ("image", "annotator", "vote", "label", *FACTS, "truth")
        self.roles = {name: key for key in keys for name in columns_in(getattr(data, key))}
        self.roles |= dict.fromkeys(filter(None, (data.counts or {}).values()), "counts")
        needed = list(dict.fromkeys([*self.roles, *data.only]))
        added = AddedColumns(data, problems, self.decisions)
        own, votes = map(added.of_the_table_itself, ([*needed, *added.sources], data.votes or []))
        try:
            self.sheet = added.apply(sheet or read_sheet(data, own, votes, problems, self.notes))
        except NoColumnError as error:
            told = [*error.problems, *added.advice(error.absent)]
            raise UserError(*shapes.images_across(error.header, source) or told) from None
        self.steps = added.steps  # what was done to the table's meaning, for the summary
        self.unpartnered = added.unpartnered
        if absent := [n for n in [*needed, *votes] if not matches(n, list(self.sheet.cells))]:
            there = "There is" if data.table else "With no table there is"
            header = list(self.sheet.cells)
            hint = suggest(absent[0], header)
            raise UserError(f"{there} no '{absent[0]}', only {listing(header, 20)}.{hint}")
        self.title = listing(list(self.sheet.places.source.unique()), 3)
        self._refuse_unmatched(added)
        self.left_out = {"not being in `data.only`": self._keep_only()}
        images = self._named_rows()
        found = copies or source.resolve(images.unique(), self.notes)
        if data.ignore:
            images = self._without_ignored(images, found, ignored)
        # No file's path starts with a slash, so a name with no file of its own stays apart.
        files = each(images, lambda name: found[name][0] if len(found[name]) == 1 else f"/{name}")
        self.candidates = {f"/{name}": own for name, own in found.items() if len(own) != 1}
        facts = {key: self._fact(key) for key in FACTS if isinstance(getattr(data, key), str)}
        self.rows = self.sheet.places.assign(image=images, file=files, **facts)

    @property
    def used_columns(self) -> dict[str, str]:
        """Each column of the table that some key of `data` reads, and that key."""
        wanted = self.roles | dict.fromkeys(self.data.only, "only")
        wanted |= dict.fromkeys(self.data.votes or [], "votes")
        wanted |= dict.fromkeys(self.data.extract, "extract")
        wanted |= {name: "join" for join in self.data.join for name in join.by}
        header = list(self.sheet.cells)
        return {name: key for spelt, key in wanted.items() for name in matches(spelt, header)}

    def filled(self, template: str, wildcard: str = "*") -> pd.Series:
        """Each row's cell, or the template with its cells; blank if any of them is."""
        if not re.search(FIELD, template):
            return self.sheet.column(template)
        first, *rest = re.split(FIELD, template.replace("*", wildcard))
        text = pd.Series(first, self.sheet.cells.index, object)
        is_blank = pd.Series(False, text.index)
        for name, width, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            cells = self.sheet.column(name)
            is_blank |= each(cells, plain_form).isin(self.blank)
            pad = int(width or 0)
            text += each(cells, lambda cell, pad=pad: cell.removesuffix(".0").zfill(pad)) + after  # type: ignore[misc]
        return text.mask(is_blank, "")

    def _refuse_unmatched(self, added: AddedColumns) -> None:
        """A row that `data.only` leaves out by another column need not match."""
        counts = pd.Series(True, self.sheet.cells.index)
        for name, values in self.data.only.items():
            if not matches(name, added.extracted):
                counts &= each(self.sheet.column(name), plain_form).isin(
                    set(map(plain_form, values))
                )
        for name, is_unmatched in added.unmatched.items():
            rows = self.sheet.places.assign(text=self.sheet.column(name))[is_unmatched & counts]
            if len(rows):
                raise UserError(
                    *messages_for(
                        rows,
                        lambda row: f"'{row.text}' does not match its pattern in `data.extract`",
                        "Correct the pattern, or leave the row out with `data.only`",
                    )
                )

    def _without_ignored(
        self, images: pd.Series, found: dict[str, list[str]], ignored: Names
    ) -> pd.Series:
        if not ignored.files:
            self.notes.append(no_effect("data.ignore", "no file matches it"))
        else:
            self.steps.append(f"`data.ignore` leaves out {counted(len(ignored.files), 'file')}.")
        lost = ignored.resolve([name for name in found if not found[name]], [])
        self.left_out["matching `data.ignore`"] = names = sorted(filter(lost.get, lost))
        self.sheet = self.sheet.only(~images.isin(names))
        return images[~images.isin(names)]

    def _keep_only(self) -> list[str]:
        """Returns the images that `data.only` leaves out."""
        keep = pd.Series(True, self.sheet.cells.index)
        for name, values in self.data.only.items():
            cells = self.sheet.column(name)
            known = sorted(set(cells), key=natural)
            for value in (own for own in values if plain_form(own) not in map(plain_form, known)):
                hint = suggest(value, known)
                raise UserError(
                    f"`data.only`: '{value}' is not among {name}'s {listing(known)}.{hint}"
                )
            keep &= each(cells, plain_form).isin(set(map(plain_form, values)))
        if self.data.only and not keep.any():
            raise UserError(f"`data.only`: no row of {self.title} meets all of its conditions.")
        images = self.filled(str(self.data.image))
        self.sheet = self.sheet.only(keep)
        return sorted(set(images[~keep]) - set(images[keep]) - {""})

    def _named_rows(self) -> pd.Series:
        cells, images = self.sheet.cells, self.filled(str(self.data.image), ANYTHING)
        read = [
            n
            for name in (*self.roles, *(self.data.votes or []))
            for n in matches(name, list(cells))
        ]
        for name in read:
            self.problems += messages_for(
                self.sheet.places[cells[name] == UNCALCULATED],
                lambda _, name=name: f"the formula in '{name}' has no result",  # type: ignore[misc]
                "Open the workbook in a spreadsheet program, and save it",
            )
        nameless = (images == "") & (cells[read] != "").any(axis=1)
        records = cells.iloc[:, 0]
        if nameless.sum() > 3 and records[nameless].isin(set(records[images != ""]) - {""}).all():
            raise UserError(
                *self.problems,
                f"{self.title}: the image's name is on only some of each record's rows, as REDCap"
                f" exports repeating forms: {nameless.sum():,} rows have a '{records.name}' and no"
                f" '{self.data.image}'. Copy it to every row of its record or, if the files are"
                f" named by it, set `image: {records.name}`.",
            )
        self.problems += messages_for(
            self.sheet.places[nameless],
            lambda _: "the image's name is blank",
            "Fill it in or delete the row",
            "Is a name given once for several rows?",
        )
        self.sheet = self.sheet.only(images != "")
        return images[images != ""]

    def blank_words(self, name: str) -> pd.Series:
        """How often a column has each word that may mark a blank, and that `missing` lacks."""
        counts, words = self.sheet.column(name).value_counts(), LIKELY_BLANKS | {"none"}
        return counts[[plain_form(word) in words - self.blank for word in counts.index]]

    def warn_of_blanks(self, name: str, read_as: str) -> None:
        for word, count in self.blank_words(name).items():
            self.notes.append(
                f"'{word}' in '{name}' is read as {read_as}, on {count} rows. {IF_BLANK}."
            )

    def _refuse_codes(self, key: str, name: str) -> None:
        """A code for a blank, such as -99, would pass for the least of a column of numbers."""
        values = each(self.sheet.column(name), number).astype(float)
        for word, count in self.blank_words(name).items():
            code = number(str(word))
            if code and values[values != code].min() > max(code + 1, -1):
                self.decisions.append(
                    f"'{word}' in '{name}' would be read as a {key}, on {count} rows, and lies"
                    " apart from the other values. If it marks a blank, add"
                    f" {line_for('missing', [str(word)], self.data)} under `data`."
                )

    def _fact(self, key: str) -> pd.Series:
        """None where it is blank."""
        spelt = getattr(self.data, key)
        texts = each(
            self.filled(spelt), lambda text: None if plain_form(text) in self.blank else text
        )
        for name in columns_in(spelt) if key != "split" else []:
            self.warn_of_blanks(name, "one patient" if key == "group" else f"a {key}")
            if key == "group" and name != spelt and not self.as_stored:
                texts = texts.mask(self.sheet.column(name).isin(self.blank_words(name).index), None)
            if key in ("difficulty", "reference"):
                self._refuse_codes(key, name)
        if key in ("group", "site"):
            return texts
        splits = SPLITS | ({"external": "external"} if self.data.external else {})
        parse = {"split": lambda text: splits.get(plain_form(text)), "difficulty": number}.get(
            key, plain_form
        )
        values = each(texts.dropna(), parse).reindex(texts.index)
        wanted = "train, validation or test" if key == "split" else "a number"
        faulty = self.sheet.places.assign(text=texts)[texts.notna() & values.isna()]
        if key == "difficulty" and len(faulty) and values.isna().all():
            words = listing(sorted(faulty.text.unique(), key=natural))
            self.problems.append(
                f"`data.difficulty` needs numbers, and '{spelt}' holds words: {words}."
                f" {lines_for('Difficulty in words')}."
            )
            return values
        self.problems += messages_for(
            faulty,
            lambda row: f"the {key} '{row.text}' is not {wanted}",
            f"Correct it. {IF_BLANK}",
            f"Is '{spelt}' the right column?",
        )
        return values.mask(values.index.isin(faulty.index), "train") if key == "split" else values

    def readers(self) -> pd.Series:
        """Who gave each row of a long table. With no `annotator`, each file is a reader."""
        if name := self.data.annotator:
            return each(self.filled(name), lambda who: "" if plain_form(who) in self.blank else who)
        sources = self.rows.source
        stems = {name: PurePosixPath(name).name.partition(".")[0] for name in sources.unique()}
        is_clear = len(set(map(plain_form, stems.values()))) == len(stems)
        return sources.map(stems) if is_clear else sources

    def _with_mean_difficulty(self) -> pd.DataFrame:
        """Each reader counts once, however many rows they gave an image."""
        scores, files = self.rows.difficulty.astype(float), self.rows.file
        if not (count := int((scores.groupby(files).nunique() > 1).sum())):
            return self.rows
        self.steps.append(
            f"The readings of {counted(count, 'image')} differ in difficulty, so each image has"
            " the mean of its readers' scores."
        )
        by_reader = scores.groupby([files, each(self.readers(), plain_form)]).mean()
        return self.rows.assign(difficulty=files.map(by_reader.groupby(level=0).mean().round(9)))

    def by_image(self) -> pd.DataFrame:
        """A row for each file, in order of name, with the first place that names it."""
        rows = self.rows
        if self.data.vote and "difficulty" in rows:
            rows = self._with_mean_difficulty()
        for key in rows.columns.intersection(FACTS):
            stated = rows.dropna(subset=key).drop_duplicates(["file", key])
            self.problems += messages_for(
                clashes(stated, ["file"], key),
                partial(_stated_twice, key),
                "Correct one",
                f"Is the {key} given for each reading, and not for the image?",
                both_places,
            )
        images = rows.groupby("file", sort=False).first()
        images["image"] = (
            rows[["file", "image"]]
            .drop_duplicates()
            .sort_values("image")
            .groupby("file")
            .image.first()
        )
        return images.reset_index().sort_values(["image", "file"]).set_index("file")

    def other_columns(self, files: pd.Index, taken: list[str]) -> pd.DataFrame:
        """Those that say one thing of each image, as numbers where every cell is one."""
        found, answers = {}, [self.data.image, self.data.annotator, self.data.vote, *taken]
        used = {
            self.sheet.name(n) for n in filter(None, answers) if matches(n, list(self.sheet.cells))
        }
        for name, cells in self.sheet.cells.items():
            if name in used or str(name).startswith("Unnamed: "):
                continue
            stated = pd.DataFrame({"file": self.rows.file, "cell": cells}).drop_duplicates()
            own = stated[~each(stated.cell, plain_form).isin(self.blank)].set_index("file").cell
            if own.index.is_unique:
                words = own[~each(own, plain_form).isin(CERTAIN_BLANKS)]
                values = each(
                    words, lambda text: None if re.match(r"0\d|\d{16}|.*_", text) else number(text)
                )
                found[name] = (pd.to_numeric(values) if values.notna().all() else own).reindex(
                    files
                )
        return pd.DataFrame(found, files).infer_objects()


def _stated_twice(key: str, row: Any) -> str:
    return f"'{row.image}' has the {key} '{row.earlier}' and also '{getattr(row, key)}'"


def clashes(rows: pd.DataFrame, keys: list[str], value: str) -> pd.DataFrame:
    """For each group whose rows differ, the first that does, beside the group's first."""
    rows = rows[rows.duplicated(keys, keep=False)]
    first = rows.groupby(keys, sort=False)[[value, "source", "row"]].transform("first")
    beside = rows.assign(earlier=first[value], first_source=first.source, first_row=first.row)
    return beside[beside[value] != beside.earlier].drop_duplicates(keys)


def both_places(row: Any) -> str:
    if row.first_source == row.source:
        return f"{row.source}, rows {row.first_row} and {row.row}"
    return f"{row.first_source}, row {row.first_row}, and {row.source}, row {row.row}"
