"""The report's paragraphs, sections, and numbered tables and figures."""

import base64
from collections import Counter
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from easyfirst.show.html import as_html, table_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHORT = 16  # rows of a table that is kept on one page


def paragraphs(*texts: str) -> str:
    return "".join(f"<p>{as_html(text)}</p>\n" for text in texts if text)


def joined(sentences: Iterable[str]) -> str:
    """Each once."""
    return " ".join(dict.fromkeys(filter(None, sentences)))


def section(heading: str, body: str) -> str:
    """Nothing, if it has no body."""
    return f"<section><h2>{escape(heading)}</h2>\n{body}</section>\n" if body else ""


class Exhibits:
    """Numbers the tables and figures, in the order in which they are made."""

    def __init__(self, simulated: bool) -> None:
        self._counts, self._mark = Counter[str](), " The data are simulated." if simulated else ""

    def _caption(self, kind: str, text: str) -> str:
        self._counts[kind] += 1
        words = as_html(text + self._mark)
        return f"<figcaption><b>{kind} {self._counts[kind]}.</b> {words}</figcaption>"

    def table(self, frame: pd.DataFrame, caption: str, note: str = "") -> str:
        kind = "table long" if len(frame) > SHORT else "table"
        body = f'<div class="wide">{table_html(frame)}</div>'
        body += f"<p><small>{as_html(note)}</small></p>" if note else ""
        return f'<figure class="{kind}">{self._caption("Table", caption)}{body}</figure>\n'

    def figure(self, figure: "Figure", caption: str) -> str:
        from easyfirst.show.forest import as_bytes  # seaborn is slow to import

        content = base64.b64encode(as_bytes(figure, "png")).decode()
        look = (
            f'alt="{escape(caption.partition(". ")[0])}" width="{96 * figure.get_figwidth():.0f}"'
        )
        image = f'<img {look} src="data:image/png;base64,{content}">'
        return f"<figure>{image}{self._caption('Figure', caption)}</figure>\n"
