"""Label Studio's ways of writing tasks, answers and the places of its files."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pandas as pd

SERVED = r"(\w+://[^/]+)?/(data/(upload|local-files)/|storage-data/|(tasks|projects)/\d+/(presign|resolve))"
STORED_KEYS = ("task", "result", "completed_by", "data")


def is_export(tasks: Any) -> bool:
    first = tasks[0] if isinstance(tasks, list) and tasks else None
    return isinstance(first, dict) and {"data", "annotations"} <= set(first)


def is_one_annotation(text: str) -> bool:
    """Its cloud storage keeps a file for each, often with no extension."""
    return (
        text.lstrip().startswith("{")
        and '"annotations":' not in text
        and all(f'"{key}":' in text for key in STORED_KEYS)
    )


def records(tasks: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A record for each annotation, with the columns that its CSV export has."""
    for task in tasks:
        done = [each for each in task["annotations"] or [] if not each.get("was_cancelled")]
        for annotation in sorted(done, key=lambda each: each.get("created_at") or "") or [{}]:
            who = annotation.get("completed_by")
            who = who.get("email") or who.get("id") if isinstance(who, dict) else who
            record: dict[str, Any] = {}
            for result in filter(None, annotation.get("result") or []):
                record.setdefault(result.get("from_name", ""), []).append(result.get("value") or {})
            plain = {
                name: own[0] if len(own := answers(json.dumps(found))) == 1 else found
                for name, found in record.items()
                if any(found)
            }
            yield {"id": task.get("id"), **task["data"], "annotator": who, **plain}


def oldest_first(cells: pd.DataFrame) -> pd.Index:
    """The rows in the order that they were made. Its CSV lists a task's newest annotation first."""
    if not {"annotation_id", "created_at"} <= set(cells):
        return cells.index
    number = pd.to_numeric(cells.annotation_id, errors="coerce")
    return number.sort_values(kind="stable").index


def answers(cell: str) -> list[str]:
    """Those in a cell. It writes several choices, a list of boxes or a taxonomy as JSON."""
    found: list[str] = []
    if cell.startswith(("{", "[")):
        with suppress(ValueError, AttributeError, TypeError):
            parts = json.loads(cell)
            for part in parts if isinstance(parts, list) else [parts]:
                for key, value in part.items():
                    if key in ("choices", "rating", "number") or key.endswith("labels"):
                        found += map(str, value or [""] if isinstance(value, list) else [value])
                    elif key == "taxonomy":
                        found += [str(path[-1]) for path in value] or [""]
    return list(dict.fromkeys(found)) or ["" if cell == "[]" else cell]


def stored_path(name: str) -> str:
    """The file's own path, from an address at which it is served."""
    if encoded := re.search(r"[?&]fileuri=([^&]+)", name):
        with suppress(ValueError):
            return base64.urlsafe_b64decode(unquote(encoded[1]) + "==").decode()
    return re.split(r"\?(?:d|filepath)=", unquote(name))[-1].partition("?")[0]


def as_uploaded(name: str) -> str:
    """An upload's name has underscores for its spaces, and loses other punctuation."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def before_upload(path: str) -> list[str]:
    """What an upload may have been called: it gains eight hex digits, or seven characters."""
    name = path.rpartition("/")[2]
    bare = re.sub(r"^[0-9a-f]{8}-", "", name)
    if bare == name and "upload/" not in path:
        return []
    return [bare, re.sub(r"_[A-Za-z0-9]{7}(?=\.\w+$)", "", bare)]
