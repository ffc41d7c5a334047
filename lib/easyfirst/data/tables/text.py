"""What makes two cells the same, and how one fault on many rows is told."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from easyfirst.errors import listing
from easyfirst.settings import Data

EXAMPLES = 3
CERTAIN_BLANKS = {"na", "n/a", "nan", "null", "#n/a", "-"}
NO_VALUE = CERTAIN_BLANKS | {"", "none", "<na>"}  # where only a number could stand
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
UNCALCULATED = "=?"  # stands for a formula whose result the workbook does not hold


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\0", "").strip()


def _whole(text: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


@lru_cache(maxsize=4096)
def plain_form(text: str) -> str:
    """What two spellings of one answer share: `Benign.` and `benign`, `1.0` and `1`."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return _whole(text).removesuffix(".")


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts reader 2 before reader 10."""
    parts = re.split(r"([0-9]+)", plain_form(text))
    return [(len(part) if at % 2 else 0, part) for at, part in enumerate(parts)]


def split_word(name: str) -> str | None:
    """The word that names a split in a file's or folder's name, as in seg_train. The last wins."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])|set|data", " ", name).lower())
    return next((word for word in reversed(words) if word in SPLITS), None)


def patient_form(text: str) -> str:
    """What two spellings of one patient may share: `P-0007` and `p7`."""
    visible = "".join(each for each in text if unicodedata.category(each) not in ("Cf", "Cc"))
    parts = re.findall(r"\d+|[^\W\d_]+", plain_form(visible))
    return " ".join(part.lstrip("0") or "0" for part in parts) or text


def usual_spellings(texts: Iterable[str]) -> dict[str, str]:
    """The commonest way that each folded text is written."""
    counts = Counter[str]()
    for text, count in Counter(filter(None, texts)).items():
        counts[_whole(text)] += count
    ranked = sorted(counts, key=lambda text: (counts[text], -len(text), text))
    return {plain_form(text): text for text in ranked}


def plain_digits(text: str) -> str:
    """With ASCII in place of full-width digits and the typographer's minus."""
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-")


def number(text: str) -> float | None:
    """A finite number, with a decimal point or comma. `1,234` could be either, so it is none."""
    text = plain_digits(text)
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        return None
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def each(column: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    """`change` applied once for each different cell."""
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    return pd.Series(list(map(change, cells)), dtype=object)[codes].set_axis(column.index)


def line_for(key: str, words: Sequence[str], data: Data) -> str:
    """With what the key already lists, which a new line would replace."""
    return f"`{key}: {json.dumps([*getattr(data, key), *words], ensure_ascii=False)}`"


def place(rows: pd.DataFrame) -> str:
    """Where these rows stand in their files, as a spreadsheet numbers them."""
    return "; ".join(
        f"{source}, row{'s' if len(own) > 1 else ''} {listing(sorted(own))}"
        for source, own in rows.groupby("source", sort=False).row
    )


def messages_for(
    faulty: pd.DataFrame,
    what: Callable[[Any], str],
    cure: str,
    cause: str = "",
    where: Callable[[Any], str] = lambda row: f"{row.source}, row {row.row}",
) -> list[str]:
    """A message for each faulty row or, for many, one with a count and the likely cause."""
    examples = [f"{where(row)}: {what(row)}." for row in faulty[:EXAMPLES].itertuples()]
    if len(faulty) <= EXAMPLES:
        return [f"{example} {cure}." for example in examples]
    advice = f"{cause} {cure}.".strip()
    return ["\n    ".join([f"One fault, {len(faulty):,} times. For example:", *examples, advice])]
