"""A table as files for a paper: CSV with numbers as numbers, and LaTeX that always compiles."""

import unicodedata
from dataclasses import asdict
from typing import Any

import pandas as pd

from easyfirst.analysis.estimates import Estimate

LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[*"},  # at a row's start, they would join the \\ before it
    **{mark: f"${mark}$" for mark in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "−": "$-$",
}
# A manuscript may have put the file inside a table of its own, where a second one cannot open.
FLOAT = r"""\ifcsname @captype\endcsname\def\easyfirstend{}\else
\begin{table}[htbp]\centering\def\easyfirstend{\end{table}}
\caption{CAPTION}
\fi
"""
ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u0327"


def _parts(cell: Any) -> dict[str, Any]:
    if isinstance(cell, Estimate):
        return asdict(cell)
    return {"note": cell or None} if isinstance(cell, str) else {"value": cell}


def with_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Estimates become a column for each of their numbers. Text stays text."""
    columns = []
    for name, cells in frame.items():
        if not any(isinstance(cell, Estimate) for cell in cells):
            columns.append(cells)
            continue
        parts = pd.DataFrame(map(_parts, cells), cells.index).rename(columns={"sd": "SD"})
        parts = parts.reindex(columns=["value", "SD", "low", "high", "note", "confidence"])
        columns.append(parts.pop("value").rename(name))
        columns += [
            own.rename(f"{name} {part}") for part, own in parts.items() if own.notna().any()
        ]
    return pd.concat(columns, axis=1) if columns else frame


def _letter(letter: str) -> str:
    base, *marks = list(unicodedata.normalize("NFD", letter))
    is_latin = letter in "ßøØæÆ±×°–" or (
        base.isascii() and letter < "ÿ" and set(marks) <= set(ACCENTS)
    )
    if letter in LATEX or (is_latin and letter.isprintable()):
        return LATEX.get(letter, letter)
    # pdfLaTeX stops at a letter that its fonts lack. XeLaTeX and LuaLaTeX do not.
    shown = letter if letter.isprintable() else ""
    return rf"{{\ifdefined\Umathchar {shown}\else U+{ord(letter):04X}\fi}}"


def _latex(value: Any) -> str:
    if isinstance(value, float):
        return "undefined" if value != value else f"{value:z.3f}"
    return "" if value is None else "".join(map(_letter, " ".join(str(value).split())))


def as_latex(frame: pd.DataFrame, caption: str = "") -> str:
    """With the frame's `attrs["note"]`, if it has one, beneath it."""
    styled = frame.style.format(_latex)
    for axis in ("index", "columns"):
        styled = styled.format_index(_latex, axis=axis).format_index_names(_latex, axis=axis)
    text = styled.to_latex(hrules=True, multirow_align="naive", multicol_align="naive-l")
    if note := frame.attrs.get("note"):
        text += f"\\par{{\\footnotesize {_latex(note)}\\par}}\n"
    if not caption:
        return text
    return FLOAT.replace("CAPTION", _latex(caption), 1) + text + "\\easyfirstend\n"
