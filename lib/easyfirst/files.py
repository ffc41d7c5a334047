"""Where things live, and how they are written: whole or not at all."""

import csv
import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from platformdirs import user_cache_path

PACKAGE = Path(__file__).parent
INSTALLED = (PACKAGE / "notebooks").is_dir()
# The folder that holds notebooks/ and params/: the package in a wheel, else the checkout.
BUNDLE = PACKAGE if INSTALLED else PACKAGE.parents[1]


def cache_folder() -> Path:
    folder = Path(os.environ.get("EASYFIRST_CACHE") or user_cache_path("easyfirst")).absolute()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds patients' pixels
    return folder


def digest(*parts: Any) -> str:
    """A hash of arrays, bytes and whatever JSON can hold."""

    def encode(part: Any) -> Any:
        if isinstance(part, bytes):
            return hashlib.sha256(part).hexdigest()
        if hasattr(part, "tobytes"):
            return [part.dtype.str, part.shape, part.tobytes()]
        return os.fspath(part)

    text = json.dumps(parts, sort_keys=True, default=encode)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@cache
def package_digest() -> str:
    """Changes with any edit to easyfirst's own code."""
    return digest([path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))])


def stamp(path: Path) -> tuple[str, int, int, int]:
    """Changes whenever the file does, without reading it."""
    stat = path.stat()
    return str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def file_hash(path: Path) -> str:
    """Its SHA-256. A large file's is kept in the cache, or every kernel would read gigabytes."""
    note = cache_folder() / "hashes" / f"{digest(stamp(path))}.json"
    if (found := read_json(note)) is None:
        with path.open("rb") as content:
            found = hashlib.file_digest(content, "sha256").hexdigest()
        if path.stat().st_size > 10**7:
            write(note, json.dumps(found))
    return found


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes its name only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write does not say where
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def read_json(path: Path) -> Any:
    """What the file holds, or None if it is absent or cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


@lru_cache(4096)  # a table repeats a few names on every row
def as_text(text: str) -> str:
    """With an apostrophe first, if a spreadsheet would take it for a formula."""
    return "'" + text if re.match(r"[=@\t\r]|[+-](?![\d.]*$|[\d.]+e[-+]\d+$)", text) else text


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>$&]|\b_|_\b)", r"\\\1", text)


def csv_text(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    """CSV in which a missing value is blank and no text can be taken for a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return "" if value != value else f"{value:.8g}"
        return as_text(value) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in (header, *rows))
    return text.getvalue()


def frame_csv(frame: Any) -> str:
    return csv_text(frame.columns, frame.itertuples(index=False))
