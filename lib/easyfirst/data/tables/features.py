"""A table with a row of features for each image. It is read in parts, so it may be of any size."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from easyfirst.data.tables import formats
from easyfirst.data.tables.feature_layout import Layout, find_layout, numbers_in
from easyfirst.data.tables.formats import HEADER_WITHIN, Rows
from easyfirst.data.tables.sheet import matches
from easyfirst.data.tables.text import NO_VALUE, plain_digits, plain_form, tidy
from easyfirst.errors import suggest

KINDS = (".csv", ".tsv", ".txt", ".tab", ".parquet", *formats.WORKBOOKS)
CELLS_AT_ONCE = 500_000
MOST_PACKED = 200  # times. Features shrink far less, and a file that does could fill the memory
ROWS_TO_JUDGE_BY = 2 * HEADER_WITHIN
SURELY_DECIMAL = re.compile(r"(?<![\d,])(0|\d{4,})?,|,(\d{0,2}|\d{4,})(?!\d)")  # unlike 1,234
ONLY_FEATURES = "Keep only features, or list them in `data.feature_columns`"


def _trimmed(row: Sequence[str]) -> list[str]:
    cells = list(map(tidy, row))
    while cells and not cells[-1]:
        cells.pop()
    return cells


class FeatureTable:
    """Its faults are ValueErrors, for the caller to say which file they are in."""

    def __init__(self, path: Path, image: str | None = None, encoding: str = "utf-8-sig") -> None:
        self.path, self._encoding = path, encoding
        self._is_parquet = formats.kind_of(path) == ".parquet"
        self._unpacked = self._size_of_parquet() if self._is_parquet else 0
        tops = {
            way: list(map(_trimmed, islice(formats.until_malformed(rows), ROWS_TO_JUDGE_BY)))
            for way, rows in self._readings().items()
        }
        # A comma may be a decimal mark, and a space part of a name, so those two lose a tie.
        self._way = max(tops, key=lambda way: (sum(map(numbers_in, tops[way])), way not in ", "))
        self.layout: Layout = find_layout(tops[self._way], image)
        self.names = [name for names, _ in self._parts([]) for name in names]

    def _size_of_parquet(self) -> int:
        from easyfirst.data.tables.parquet import unpacked_size

        limit = max(formats.MAX_BYTES, MOST_PACKED * self.path.stat().st_size)
        if (size := unpacked_size(self.path, limit)) > limit:
            raise ValueError(
                f"it unpacks past the limit of {formats.MAX_BYTES // 10**6} MB, to over"
                f" {MOST_PACKED} times its size. If those are all features, save it as CSV"
            )
        return size

    def _readings(self) -> dict[str, Rows]:
        if formats.kind_of(self.path) in formats.WORKBOOKS:
            from easyfirst.data.tables.workbook import sheets

            return sheets(self.path, None, formats.MAX_BYTES)
        if self._is_parquet:
            top = next(self._batches(ROWS_TO_JUDGE_BY), pd.DataFrame())
            # A cell may hold a whole vector, which counts as one number.
            return {"": formats.as_text(top.map(lambda cell: 0.5 if np.ndim(cell) else cell))}
        return {mark: self._lines(mark) for mark in formats.SEPARATORS}

    def _lines(self, separator: str) -> Rows:
        try:
            with formats.open_text(self.path, self._encoding) as file:
                yield from formats.split_at(separator, file)
        except UnicodeError:
            raise ValueError("it is not UTF-8 text. Save it as CSV UTF-8, or as Parquet") from None

    def _batches(self, rows: int) -> Iterator[pd.DataFrame]:
        """With any index that pandas saved as the first columns, as in a CSV file."""
        from pyarrow.parquet import ParquetFile

        file, done = ParquetFile(self.path), 0
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        # One cell may hold a whole vector, or a long text.
        most = 8 * CELLS_AT_ONCE * file.metadata.num_rows // max(1, self._unpacked)
        for batch in file.iter_batches(min(rows, max(ROWS_TO_JUDGE_BY, most))):
            part = batch.to_pandas(ignore_metadata=True)
            for index in reversed(indexes):
                if isinstance(index, str):
                    part.insert(0, re.sub(r"^__index_level.*", "", index), part.pop(index), True)
                elif index["name"]:  # a range of numbers, of which only the ends are saved
                    places = done + np.arange(len(part))
                    part.insert(0, index["name"], index["start"] + index["step"] * places)
            done += len(part)
            yield part

    def _parts(self, columns: list[int]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Some rows' names, and their cells in those columns."""
        start, _, width, names_at, _ = self.layout
        size = max(1, CELLS_AT_ONCE // width)
        if self._is_parquet:
            for part in self._batches(size):
                names = islice(formats.as_text(part.iloc[:, [names_at]]), 1, None)
                yield [tidy(name) for (name,) in names], part.iloc[:, columns].to_numpy()
            return
        rows = islice(self._readings()[self._way], start, None)
        while chunk := list(islice(rows, size)):
            # The header comes again where files were joined.
            kept = [row for row in chunk if "".join(row).strip() and not self._is_header(row)]
            cells = np.full((len(kept), width), "", object)
            for at, row in enumerate(kept):
                if "".join(row[width:]).strip():
                    raise ValueError(f"the row of '{row[names_at]}' has more cells than the others")
                cells[at, : len(row)] = row[:width]
            yield list(map(tidy, cells[:, names_at])), cells[:, columns]

    def _is_header(self, row: list[str]) -> bool:
        header = self.layout.header or []
        return tidy(row[0]).lstrip("\ufeff") in header[:2] and _trimmed(row[1:]) in (
            header[1:],
            header[2:],
        )

    @property
    def columns(self) -> list[str] | None:
        """The names of all that could be features, if the table has a header."""
        header = self.layout.header
        return header and [header[at] for at in self.layout.others]

    def select(self, wanted: Sequence[str] | None) -> list[str] | None:
        """The columns that these names or patterns mean, in that order. By default, all."""
        if (columns := self.columns) is None:
            if wanted:
                raise ValueError("it has no header, so its columns have no names")
            return None
        chosen, known = [] if wanted else columns, set(columns)
        for name in wanted or []:
            if not (found := [name] if name in known else matches(name, columns)):
                raise ValueError(f"it has no column '{name}'.{suggest(name, columns)}".rstrip("."))
            chosen += found
        counts = Counter(columns)
        if twice := [name for name in dict.fromkeys(chosen) if counts[name] > 1]:
            raise ValueError(f"several columns are called '{twice[0]}'. Rename them")
        return list(dict.fromkeys(chosen))

    def vectors(self, names: Collection[str], columns: list[str] | None) -> Iterator[np.ndarray]:
        """One for each row that has one of these names. `columns` comes from `select`."""
        places, marks = self.layout.others, set[str]()
        if columns is not None:
            place_of = dict(zip(self.columns or [], places, strict=True))
            places = [place_of[name] for name in columns]
        for own, cells in self._parts(places):
            cells = cells[[name in names for name in own]]
            if cells.shape[1] == 1 and len(cells) and np.ndim(cells[0, 0]):
                yield from cells[:, 0]
            else:
                yield from _numbers(cells, columns or places, marks)
        if {".", ","} <= marks:
            raise ValueError("some of its numbers have a point and some a comma. Use one of them")
        if marks == {","}:
            raise ValueError("its commas could mark decimals or thousands. Save it with points")


def _numbers(cells: np.ndarray, columns: Sequence[Any], marks: set[str]) -> np.ndarray:
    """`marks` gains the decimal marks that these cells have."""
    if cells.dtype != object or not cells.size:
        return cells.astype(np.float32)
    texts = ["" if cell is None else str(cell) for cell in cells.ravel()]
    joined = "\0".join(texts)
    if not joined.isascii():
        texts = list(map(plain_digits, texts))
        joined = "\0".join(texts)
    marks.update(mark for mark in ".," if mark in joined)
    if "," in joined:
        if SURELY_DECIMAL.search(joined):
            marks.add("a decimal comma")
        texts = [text.replace(",", ".") for text in texts]
    values = pd.to_numeric(np.array(texts, object), errors="coerce").astype(np.float32)
    for at in np.flatnonzero(np.isnan(values)).tolist():
        if plain_form(texts[at]) not in NO_VALUE:
            column = columns[at % len(columns)]
            raise ValueError(
                f"the column '{column}' holds text, such as '{cells.flat[at]}'. {ONLY_FEATURES}"
            )
    return values.reshape(cells.shape)
