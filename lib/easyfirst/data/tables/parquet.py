"""How large a Parquet file is in memory, found without unpacking it. A kilobyte can hold 10 GB."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute
from pyarrow.parquet import ParquetFile


def unpacked_size(path: Path, limit: int) -> int:
    """In bytes. It stops counting once it is past the limit."""
    total = 0
    for size in _sizes(path, limit):
        if (total := total + size) > limit:
            break
    return total


def _sizes(path: Path, limit: int) -> Iterator[int]:
    """First what the footer tells, so that nothing large is read to learn the rest."""
    plain = ParquetFile(path)
    footer, texts = plain.metadata, []
    for group in range(footer.num_row_groups):
        for at in range(footer.num_columns):
            chunk, column = footer.row_group(group).column(at), plain.schema.column(at)
            yield max(chunk.total_uncompressed_size, chunk.num_values * max(8, column.length))
            repeats = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"} & {
                *chunk.encodings
            }
            if chunk.physical_type == "BYTE_ARRAY" and repeats:
                texts.append((group, at, chunk))
    # A text may be stored once for many cells. Read as a dictionary, it stays so.
    packed = ParquetFile(path, metadata=footer, read_dictionary=list({at for _, at, _ in texts}))
    for group, at, chunk in texts:
        longest = max(1, chunk.total_uncompressed_size)
        is_plain = plain.schema.column(at).logical_type.type in ("STRING", "NONE")
        if is_plain and not any(name.startswith("DELTA") for name in chunk.encodings):
            table = packed.reader.read_row_group(group, [at], use_threads=False)
            # The footer's figure has counted each text once.
            yield max(0, sum(map(_text_bytes, table.column(0).chunks)) - longest)
        elif chunk.num_values > footer.row_group(group).num_rows:  # one row may hold them all
            yield chunk.num_values * longest
        else:  # Arrow has no dictionary for JSON, or for texts stored by their differences
            batches = plain.reader.iter_batches(max(1, limit // longest), [group], [at])
            yield from (batch.nbytes for batch in batches)


def _text_bytes(array: Any) -> int:
    if isinstance(array, pa.ExtensionArray):
        return _text_bytes(array.storage)
    if pa.types.is_dictionary(array.type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return compute.sum(lengths).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes
