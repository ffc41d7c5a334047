"""The keys that add columns to a table: `data.extract` and `data.join`."""

import re

import pandas as pd

from easyfirst.data.tables.sheet import NoColumnError, Sheet, matches, read_file
from easyfirst.data.tables.text import each, patient_form, place, plain_form
from easyfirst.errors import UserError, counted, listing, suggest
from easyfirst.settings import Data
from easyfirst.settings.schema import TABLE_FILE, Join

JOINED = "_joined"
SAME_NAME = (
    "The names must match: rename the column in one table, so that both have `data.join`'s `by`."
)


class AddedColumns:
    """A part of one of the table's own columns is extracted first, so that a join can go by it."""

    def __init__(self, data: Data, problems: list[str], decisions: list[str]) -> None:
        self._data, self._decisions = data, decisions
        self.extracted = [
            name for each in data.extract.values() for name in re.compile(each).groupindex
        ]
        self._others = []
        for join in data.join:
            own = data.model_copy(update={"sheet": join.sheet})
            try:
                other = read_file(join.table, join.table.name, own, join.by, [], problems)
            except NoColumnError as error:
                raise UserError(*(f"{each} {SAME_NAME}" for each in error.problems)) from None
            self._others.append(other)
        self.unmatched: dict[str, pd.Series] = {}  # for each column, the rows that do not match
        self.unpartnered: dict[str, pd.Series] = {}  # for each joined column, the rows with none
        self.steps: list[str] = []

    def of_the_table_itself(self, wanted: list[str]) -> list[str]:
        """Those of the wanted columns that nothing here provides."""
        provided = [*self.extracted, TABLE_FILE]
        for join, other in zip(self._data.join, self._others, strict=True):
            own = [name for name in other.cells if name not in map(other.name, join.by)]
            provided += [*own, *(name + JOINED for name in own)]
        return [name for name in dict.fromkeys(wanted) if not matches(name, provided)]

    @property
    def sources(self) -> list[str]:
        return [*self._data.extract, *(name for join in self._data.join for name in join.by)]

    def advice(self, absent: list[str]) -> list[str]:
        """For columns that the table lacks, which may have been meant for a joined one."""
        said = []
        for join, other in zip(self._data.join, self._others, strict=True):
            lead = SAME_NAME if set(absent) & set(join.by) else "No joined table has it either."
            said.append(f"{lead} {join.table.name} has: {listing(list(other.cells), 20)}.")
        return said

    def apply(self, sheet: Sheet) -> Sheet:
        sheet = self._extract(sheet)
        for join, other in zip(self._data.join, self._others, strict=True):
            sheet = self._extract(self._join(sheet, join, other))
        if absent := [name for name in self._data.extract if name not in self.unmatched]:
            raise _unknown("extract", absent[0], sheet)
        return sheet

    def _extract(self, sheet: Sheet) -> Sheet:
        for name, pattern in self._data.extract.items():
            if name in self.unmatched or not matches(name, list(sheet.cells)):
                continue
            cells = sheet.column(name)
            parts = cells.str.extract(pattern)[list(re.compile(pattern).groupindex)]
            if taken := [part for part in parts if matches(part, list(sheet.cells))]:
                raise UserError(
                    f"`data.extract`: there is a column '{taken[0]}' already. Use another name."
                )
            self.unmatched[name] = each(cells, re.compile(pattern).search).isna()
            sheet = Sheet(sheet.cells.join(parts.fillna("").astype(object)), sheet.places)
        return sheet

    def _join(self, sheet: Sheet, join: Join, other: Sheet) -> Sheet:
        if absent := [name for name in join.by if not matches(name, list(sheet.cells))]:
            raise _unknown("join", absent[0], sheet)
        ours, theirs = (_keys(own, join.by) for own in (sheet, other))
        other, theirs = other.only(theirs != ""), theirs[theirs != ""]
        if len(twice := theirs[theirs.duplicated()]):
            raise UserError(
                f"`data.join`: {place(other.places[theirs == twice.iloc[0]])} have the same"
                f" {listing(join.by)}, so the join would multiply rows. Keep one, or make this"
                " table `data.table` and join the other to it."
            )
        if not ours.isin(set(theirs)).any():
            raise UserError(
                f"`data.join`: no {listing(join.by)} is in both tables. One has '{ours.iloc[0]}',"
                f" and {join.table.name} has '{next(iter(theirs), '')}'. Spell them alike, or"
                " join by another column."
            )
        is_alone, spare = ~ours.isin(set(theirs)), theirs[~theirs.isin(set(ours))]
        alone, unused = is_alone.sum(), len(spare)
        spelt_otherwise = dict(zip(each(spare, patient_form), spare, strict=True))
        if len(lost := ours[is_alone][each(ours[is_alone], patient_form).isin(spelt_otherwise)]):
            self._decisions.append(
                f"`data.join`: {counted(len(lost), 'row')} would find no partner, only because the"
                f" two tables spell {listing(join.by)} otherwise: '{lost.iloc[0]}' is"
                f" '{spelt_otherwise[patient_form(lost.iloc[0])]}' in {join.table.name}. Did a"
                " spreadsheet drop leading zeros? Spell them alike."
            )
        self.steps.append(
            f"A table was joined by {listing(join.by)}. {counted(alone, 'row')} found no partner in"
            f" it, and {counted(unused, 'row')} of it found none."
        )
        added = other.cells.drop(columns=list(map(other.name, join.by))).set_axis(theirs)
        names = {n: n + JOINED for n in added if matches(str(n), list(sheet.cells))}
        if names:
            self.steps.append(
                f"Of the columns that both have, its own are {listing([*names.values()])}."
            )
        added = added.rename(columns=names).reindex(ours, fill_value="").set_axis(ours.index)
        if taken := added.columns.intersection(sheet.cells.columns).tolist():
            raise UserError(f"`data.join`: several tables would give '{taken[0]}'. Rename one's.")
        self.unpartnered |= dict.fromkeys(added, is_alone)
        return Sheet(sheet.cells.join(added.astype(object)), sheet.places)


def _keys(sheet: Sheet, by: list[str]) -> pd.Series:
    parts = pd.concat([each(sheet.column(name), plain_form) for name in by], axis=1)
    return parts.agg(", ".join, axis=1).mask((parts == "").any(axis=1), "")


def _unknown(key: str, name: str, sheet: Sheet) -> UserError:
    header = list(sheet.cells)
    return UserError(
        f"`data.{key}`: there is no column '{name}'.{suggest(name, header)} The columns are:"
        f" {listing(header, 20)}."
    )
