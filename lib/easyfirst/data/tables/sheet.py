"""Finds the header in each of a study's tables, and stacks their rows as text."""

import csv
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from easyfirst.data.tables import formats
from easyfirst.data.tables.formats import HEADER_WITHIN, Rows, until_malformed
from easyfirst.data.tables.text import messages_for, natural, tidy
from easyfirst.errors import CONVERT, UserError, listing, suggest
from easyfirst.settings import Data
from easyfirst.settings.schema import FIELD, TABLE_FILE

AT_ONCE = 200_000  # cells. More lists than that keep the garbage collector busy


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def matches(wanted: str, header: Sequence[str]) -> list[str]:
    """The columns that a name or a pattern means, whatever their case and spacing."""
    same = [name for name in header if _key(name) == _key(wanted)]
    if same or "*" not in wanted:
        return [name for name in same if name == wanted] or same
    return [name for name in header if fnmatchcase(_key(name), _key(wanted))]


def columns_in(spelt: object) -> list[str]:
    """The column that a key names, or those in its template."""
    if not isinstance(spelt, str):
        return []
    return [name for name, _ in re.findall(FIELD, spelt)] or [spelt]


class Sheet(NamedTuple):
    cells: pd.DataFrame
    places: pd.DataFrame  # each row's `source`, and its `row` as a spreadsheet numbers it

    def name(self, wanted: str) -> str:
        return matches(wanted, list(self.cells))[0]

    def column(self, wanted: str) -> pd.Series:
        return self.cells[self.name(wanted)]

    def only(self, rows: pd.Series) -> "Sheet":
        return Sheet(self.cells[rows], self.places[rows])


def table_files(data: Data) -> list[Path]:
    """`data.table`'s files, with each pattern spelt out. One that matches nothing is kept."""
    files = []
    for path in data.table if isinstance(data.table, list) else filter(None, [data.table]):
        pattern = "/".join(path.parts[1:]).replace("[", "[[]")
        found = Path(path.anchor).glob(pattern) if "*" in pattern else []
        visible = [
            each for each in found if each.is_file() and not each.name.startswith((".", "~$"))
        ]
        files += sorted(visible, key=lambda each: natural(str(each))) or [path]
    return list(dict.fromkeys(files))


def read_sheet(
    data: Data, needed: list[str], votes: list[str], problems: list[str], notes: list[str]
) -> Sheet:
    """Stacked files may each have their own `votes`. Another column is blank where a file lacks it,
    but each file must name its images, and a long table its votes."""
    files, sheets, spelling = table_files(data), [], dict[str, str]()
    home = os.path.commonpath([path.parent for path in files])
    vital = [name for key in (data.image, data.annotator, data.vote) for name in columns_in(key)]
    vital += data.extract
    vital += [name for join in data.join for name in join.by]
    for path in files:
        name = path.relative_to(home).as_posix()
        if len(files) == 1:
            sheet = read_file(path, name, data, [*needed, *votes], votes, problems)
        else:
            required = [column for column in needed if column in vital]
            optional = [column for column in needed if column not in vital]
            sheet = _one_of_several(path, name, data, required, [*optional, *votes], problems)
            if absent := [column for column in optional if not matches(column, list(sheet.cells))]:
                notes.append(f"Some tables have no column '{absent[0]}', so it is blank there.")
        if data.table_file_from and not matches(TABLE_FILE, list(sheet.cells)):
            sheet.cells[TABLE_FILE] = Path(os.path.relpath(path, data.table_file_from)).as_posix()
        earlier = {name: spelling.get(_key(name), name) for name in sheet.cells}
        spelling |= {_key(name): same for name, same in earlier.items()}
        sheets.append(Sheet(sheet.cells.rename(columns=earlier), sheet.places))
    cells, places = (pd.concat(parts, ignore_index=True) for parts in zip(*sheets, strict=True))
    if absent := [name for name in [*needed, *votes] if not matches(name, list(cells))]:
        raise _no_column("No table", "a", absent, list(cells))
    return Sheet(cells.fillna("").astype(object), places)


def _one_of_several(
    path: Path, name: str, data: Data, required: list[str], others: list[str], problems: list[str]
) -> Sheet:
    try:
        return read_file(path, name, data, required, others, problems)
    except NoColumnError as error:
        if not error.absent:  # its shape is the cause
            raise
        raise UserError(
            *error.problems[:-1],
            f"{error.problems[-1]} The files in `data.table` are stacked, row under row. To add"
            " one's columns to another's, name it in `data.join`, as in join: {table: labels.csv,"
            " by: case}.",
        ) from None


class NoColumnError(UserError):
    def __init__(self, problems: Iterable[str], absent: list[str], header: list[str]) -> None:
        super().__init__(*problems)
        self.absent, self.header = absent, header


def _what_it_is(rows: list[list[str]], absent: list[str], hits: int) -> str:
    """For a table that lacks these columns and has these first rows, if its shape explains that.

    The first is the likeliest header, which holds so many of the wanted columns.
    """
    alike = [row for row in rows[1:] if len(row) == len(rows[0]) > 1 and row != rows[0]]
    recurs = not hits and any(
        cell == below and not cell.startswith("Unnamed: ")
        for row in alike
        for cell, below in zip(rows[0], row, strict=True)
    )
    if recurs or any(re.search(r"(?i)\.(png|jpe?g|tiff?|dcm|bmp)$", cell) for cell in rows[0]):
        return f" Its first whole row looks like data, so no header was found. {CONVERT}."
    nested = (cell for row in rows[1:] for cell in row if cell.startswith(("[", "{")))
    if any(f'"{name}":' in cell for cell in nested for name in absent):
        return f" That column is in records that are nested inside its cells. {CONVERT}."
    return ""


def _no_column(
    subject: str, a: str, absent: list[str], header: list[str], shape: str = ""
) -> UserError:
    columns = f"Its columns are: {listing(header, 20)}."
    if shape:
        return NoColumnError([f"{subject} has {a} column '{absent[0]}'.{shape}"], [], header)
    return NoColumnError(
        (f"{subject} has {a} column '{n}'.{suggest(n, header)} {columns}" for n in absent),
        absent,
        header,
    )


def read_file(
    path: Path,
    name: str,
    data: Data,
    wanted: list[str],
    votes: list[str],
    problems: list[str],
    times: int = 1,
) -> Sheet:
    """The header is the first row that holds every wanted column, and some of the votes.

    The file may be so many `times` the usual limits.
    """
    found, nearest, tops = {}, (-1, 0, list[str](), ""), dict[str, list[list[str]]]()
    for title, rows in formats.readings(path, data, times).items():
        for number, row in enumerate(until_malformed(islice(rows, HEADER_WITHIN)), 1):
            header = [tidy(cell) or f"Unnamed: {at}" for at, cell in enumerate(row)]
            hits = sum(bool(matches(column, header)) for column in wanted)
            if hits == len(wanted) and (not votes or any(matches(each, header) for each in votes)):
                found[title] = (number, header, rows)
                break
            if any(row):
                tops.setdefault(title, []).append(header)
            # Split at its spaces, any title would pass for a header with one of its words.
            if (
                any(row)
                and (title != " " or 2 * hits >= max(1, len(wanted)))
                and (hits, len(header)) > nearest[:2]
            ):
                nearest = (hits, len(header), header, title)
    if not found:
        if not (header := nearest[2]):
            raise UserError(f"{name} is empty. Export it again.")
        absent = [column for column in wanted if not matches(column, header)] or votes
        shape = _what_it_is([header, *tops[nearest[3]]], absent, nearest[0])
        raise _no_column(name, "no", absent, header, shape)
    if path.suffix.lower() in formats.WORKBOOKS and len(found) > 1:
        raise UserError(f"{name}: sheets {listing(list(found))} all fit. Name one in `data.sheet`.")
    top, header, rows = next(iter(found.values()))
    for column in (*wanted, *votes):
        if len(set(map(_key, own := matches(column, header)))) < len(own):
            raise UserError(f"{name}, row {top}: two columns match '{column}'. Rename one.")
    return _body(_cells(path, name, top, len(header), rows, times), name, header, problems)


def _even(row: list[Any], width: int) -> list[Any]:
    """With two cells past the header, of which the second takes all the rest."""
    if row[width + 2 :]:
        return [*row[: width + 1], "".join(row[width + 1 :])]
    return [*row, *[None] * (width + 2 - len(row))]


def _tidied(cells: tuple[Any, ...]) -> list[Any]:
    """With one copy of each text. Plain ASCII only needs its ends trimmed, which is much faster."""
    if None not in cells and (text := "".join(cells)).isascii() and "\0" not in text:
        return list(map(sys.intern, map(str.strip, cells)))
    return [cell and sys.intern(tidy(cell)) for cell in cells]


def _cells(path: Path, name: str, top: int, width: int, rows: Rows, times: int) -> pd.DataFrame:
    """By row number. A short row ends in None."""
    blocks, count = [pd.DataFrame(dtype=object)], top
    while True:
        block: list[list[str]] = []
        try:
            block.extend(islice(rows, 1 + AT_ONCE // width))
        except csv.Error as error:
            where = f"{name}, row {count + len(block) + 1}"
            raise UserError(f"{where}: {error}. Look for a stray quote.") from None
        if (count := count + len(block)) > times * formats.MAX_ROWS:
            raise formats.too_long(path, times)
        if not block:
            break
        lengths = set(map(len, block))
        if len(lengths) > 1 or max(lengths) > width + 2:
            block = [_even(row, width) for row in block]
        columns = map(_tidied, zip(*block, strict=True))
        blocks.append(pd.DataFrame(dict(enumerate(columns)), dtype=object))
    cells = pd.concat(blocks).set_axis(range(top + 1, count + 1))
    return (
        cells.where(cells.notna(), None)
        if len({each.shape[1] for each in blocks[1:]}) > 1
        else cells
    )


def _has_row_names(cells: pd.DataFrame, width: int) -> bool:
    """R writes each row's name first, with no header over it. A stray separator looks different."""
    if width not in cells or (cells.count(axis=1) != width + 1).any():
        return False
    is_a_name = cells[0].str.isdigit() | cells.iloc[:, 1:].eq(cells[0], axis=0).any(axis=1)
    return bool(is_a_name.all() and (cells[width] != "").any() and cells[0].is_unique)


def _body(cells: pd.DataFrame, name: str, header: list[str], problems: list[str]) -> Sheet:
    width, is_filled = len(header), pd.DataFrame(cells.to_numpy(object).astype(bool), cells.index)
    again = [re.sub(r"^Unnamed: \d+$", "", name) for name in header]  # where files were joined
    alike = cells[cells[0] == again[0]].itertuples() if cells.shape[1] else ()
    headers = [at for at, *row in alike if [c for c in row if c is not None] == again]
    cells = cells[is_filled.any(axis=1) & ~cells.index.isin(headers)]
    if cells.empty:
        raise UserError(*problems, f"{name} has a header but no rows of data.")
    start = int(_has_row_names(cells, width))
    places = pd.DataFrame({"source": name, "row": cells.index})
    is_long = is_filled.loc[cells.index, start + width :].any(axis=1).reset_index(drop=True)
    problems += messages_for(
        places[is_long],
        lambda _: "more cells than the header has",
        "Put quotes around any value that holds the separator",
        "Does the header lack a name, as over R's row names?",
    )
    cells = cells.reset_index(drop=True).reindex(columns=range(start, start + width)).astype(object)
    # With labels, REDCap gives every form's status one name.
    header = [
        f"{n}.{at}" if n == "Complete?" and n in header[:at] else n for at, n in enumerate(header)
    ]
    cells = cells.fillna("").set_axis(header, axis=1)
    return Sheet(cells.loc[:, ~cells.columns.duplicated()].astype(object), places).only(~is_long)
