"""Opens a table by its extension, as rows of text."""

import csv
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from easyfirst.data.tables import label_studio
from easyfirst.errors import CONVERT, UserError
from easyfirst.settings import Data

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000
HEADER_WITHIN = 50  # rows
SEPARATORS = ",;\t| "
WORKBOOKS = (".xlsx", ".xlsm")
NOT_READ = {
    "XML": ".xml",
    "NumPy": ".npy .npz",
    "old or binary Excel": ".xls .xlsb",
    "OpenDocument": ".ods",
    "Apple Numbers": ".numbers",
    "pickle": ".pkl .pickle .pt",
    "HDF5": ".h5 .hdf5",
    "MATLAB": ".mat",
    "R data": ".rds .rdata .rda",
    "SPSS, Stata or SAS": ".sav .dta .sas7bdat",
    "Feather": ".feather .arrow",
    "database": ".db .sqlite .mdb .accdb",
    "document": ".pdf .docx .html",
    "archive": ".zip .7z .bz2 .xz .tar",
}

Rows = Iterator[list[str]]


def kind_of(path: Path) -> str:
    """Its extension, beneath any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def readings(path: Path, data: Data, times: int = 1) -> dict[str, Rows]:
    """The ways to read it: a workbook's sheets, or a text file under each usual separator.

    It may be so many `times` the usual limits.
    """
    if path.stat().st_size > (most := times * MAX_BYTES):
        raise UserError(f"{path.name} is over the limit of {most // 10**6:,} MB for a table.")
    kind = kind_of(path)
    for name, suffixes in NOT_READ.items():
        if kind in suffixes.split():
            raise UserError(
                f"{path.name} is in a format that is not read: {name}."
                " Save it as CSV, xlsx, JSON or Parquet."
            )
    if kind in WORKBOOKS:
        from easyfirst.data.tables.workbook import sheets

        return sheets(path, data.sheet, MAX_BYTES)
    try:
        if kind == ".parquet":
            return {"": as_text(_parquet(path, times))}
        text = _text(path, data.encoding, times)
        if label_studio.is_one_annotation(text):
            raise UserError(
                f"{path.name} is one of the files that Label Studio's storage keeps, an annotation"
                " each. In the project, choose Export, then JSON or CSV, and name that file."
            )
        if kind in (".json", ".jsonl", ".ndjson"):
            return {"": as_text(_json(text, by_line=kind != ".json"))}
    except UserError:
        raise
    except (ValueError, OSError, EOFError, TypeError, KeyError, zlib.error) as error:
        raise UserError(f"{path.name} cannot be read: {error}. Export it again.") from None
    lines = io.StringIO(text).readlines()
    if len(lines) > times * MAX_ROWS:
        raise too_long(path, times)
    return {mark: split_at(mark, lines) for mark in SEPARATORS}


def open_text(path: Path, encoding: str) -> TextIO:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding)


def split_at(separator: str, lines: Iterable[str]) -> Rows:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def until_malformed(rows: Rows) -> Rows:
    # Quoted fields read under the wrong separator are malformed, which rules that separator out.
    try:
        yield from rows
    except csv.Error:
        return


def too_long(path: Path, times: int = 1) -> UserError:
    return UserError(f"{path.name} is over the limit of {times * MAX_ROWS:,} rows.")


def too_large(path: Path, times: int = 1) -> UserError:
    return UserError(f"{path.name} unpacks past the limit of {times * MAX_BYTES // 10**6:,} MB.")


def _text(path: Path, encoding: str, times: int) -> str:
    """With no `encoding`, it is UTF-8 and no key could change that."""
    try:
        with open_text(path, encoding or "utf-8-sig") as file:
            text = file.read(times * MAX_BYTES + 1)
    except LookupError:
        raise UserError(f"`data.encoding`: '{encoding}' is not an encoding.") from None
    except UnicodeError:
        key = ", or set `data.encoding` (cp1252 for Excel's plain CSV, utf-16 for its Unicode text)"
        raise UserError(
            f"{path.name} is not text in the encoding {encoding or 'UTF-8'}. Save it as CSV UTF-8"
            f" or xlsx{key if encoding else ''}."
        ) from None
    if len(text) > times * MAX_BYTES:
        raise too_large(path, times)
    return text


def _parquet(path: Path, times: int) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    from easyfirst.data.tables.parquet import unpacked_size

    if (file := ParquetFile(path)).metadata.num_rows > times * MAX_ROWS:
        raise too_long(path, times)
    if packed := [each.name for each in file.schema_arrow if "bytes: binary" in str(each.type)]:
        raise UserError(f"{path.name} holds the images themselves, in '{packed[0]}'. {CONVERT}.")
    if unpacked_size(path, times * MAX_BYTES) > times * MAX_BYTES:
        raise too_large(path, times)
    columns = file.read().to_pydict()
    return pd.DataFrame(columns, dtype=object).rename(columns={"__index_level_0__": ""})


def _json(text: str, by_line: bool) -> pd.DataFrame:
    tree = (
        list(map(json.loads, filter(str.strip, text.split("\n")))) if by_line else json.loads(text)
    )
    if label_studio.is_export(tree):
        tree = list(label_studio.records(tree))
    elif isinstance(tree, dict) and isinstance(tree.get("data"), list):
        return pd.DataFrame(tree["data"], columns=tree.get("columns"), dtype=object)
    try:
        return pd.DataFrame(tree, dtype=object)
    except ValueError:
        raise ValueError("it is not a list of records, one for each row") from None


def cell_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # a blank in a column of ids makes them all floats
    return "" if pd.isna(value) else str(value)


def as_text(frame: pd.DataFrame) -> Rows:
    yield list(map(str, frame.columns))
    yield from (list(map(cell_text, row)) for row in frame.itertuples(index=False))
