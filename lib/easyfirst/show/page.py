"""Shows a notebook's outputs, and saves each table and figure for use in a paper."""

from __future__ import annotations

import io
import textwrap
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from easyfirst.analysis.needs import NOT_APPLICABLE, PRIVATE, Need, require
from easyfirst.analysis.readers import shown_votes
from easyfirst.data.cohort import COLUMNS
from easyfirst.errors import DoesNotApplyError, capital
from easyfirst.files import frame_csv
from easyfirst.show.exports import as_latex, with_numbers
from easyfirst.show.html import as_html, table_html
from easyfirst.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Page:
    """Output that depends on training is marked `trained`, and nbval skips its numbers.

    Everything else is compared exactly, as are a trained table's row and column labels.
    A page gives its notebook's figures one look, by setting matplotlib's style.
    """

    def __init__(self, study: Study) -> None:
        from easyfirst.show.theme import use_theme  # seaborn is slow to import

        use_theme()
        self._study, self._about = study, study.cohort.data.about
        self._mark = " (simulated data)" if study.cohort.data.simulated else ""

    def say(self, *paragraphs: str, trained: bool = False, strong: bool = False) -> None:
        shown = list(filter(None, paragraphs))
        if not shown and not trained:
            return
        template = "<p><strong>{}</strong></p>" if strong else "<p>{}</p>"
        html = "".join(template.format(as_html(paragraph)) for paragraph in shown)
        _show_html(html, "Computed from training." if trained else "\n".join(shown), trained)

    def applies(self, *needs: Need) -> bool:
        """Whether the study has what a part needs. If not, it says so."""
        try:
            require(self._study, *needs)
        except DoesNotApplyError as error:
            why = str(error).removeprefix(NOT_APPLICABLE)
            self.say(f"This part is left out, because {why}")
            return False
        return True

    def describe_data(self) -> None:
        said = [self._about or "This study's file does not describe its data."]
        if (folds := self._study.settings.folds) > 1:
            said.append(
                f"Results span {folds} folds. What describes one training set (its stages, scores,"
                f" curves and pictures) is fold {self._study.fold}'s."
            )
        self.say(" ".join(said))

    def _titled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With plain words for each arm that names a row."""
        for level in (name for name in frame.index.names if name in ("arm", "against")):
            frame = frame.rename(
                index=self._title, level=level if frame.index.nlevels > 1 else None
            )
        return frame

    def _title(self, arm: object) -> object:
        title = self._study.results.title(arm) if isinstance(arm, str) else arm
        return arm if title == arm else capital(str(title))

    def table(
        self,
        frame: pd.DataFrame,
        name: str,
        caption: str,
        *,
        trained: bool = False,
        any_rows: bool = False,
    ) -> None:
        """`any_rows` is for a table whose rows depend on which other notebooks have run."""
        caption += self._mark
        titled = self._titled(frame)
        self._study.write(
            f"tables/{name}.tex", f"% {' '.join(caption.split())}\n{as_latex(titled, caption)}"
        )
        flat = with_numbers(frame).reset_index(allow_duplicates=True)
        self._study.write(
            f"tables/{name}.csv", frame_csv(flat.assign(data="simulated") if self._mark else flat)
        )

        html = table_html(titled)
        if note := frame.attrs.get("note"):
            html += f"<p><small>{escape(note)}</small></p>"
        labels = "" if any_rows else f"\nrows: {list(frame.index)}\ncolumns: {list(frame.columns)}"
        text = caption + (labels if trained else f"\n{frame.round(3).to_string()}")
        _show_html(f"<p><em>{escape(caption)}</em></p>{html}", text, trained)

    def figure(self, figure: Figure, name: str, title: str, note: str = "") -> None:
        """The `note` says how to read it."""
        title += self._mark
        for axes in figure.axes:
            for text in [axes.title, *(legend.texts if (legend := axes.get_legend()) else [])]:
                if (words := self._title(name_shown := text.get_text().strip())) != name_shown:
                    text.set_text(textwrap.fill(str(words), 26))
        figure.suptitle(title, fontweight="bold", fontsize="medium", wrap=True)
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"Creator": "easyfirst"})
        figure.savefig(png, format="png", dpi=110)
        self._study.write(f"figures/{name}.pdf", pdf.getvalue())
        _show({"image/png": png.getvalue(), "text/plain": f"Figure: {title}"})
        if note:
            _show_html(f"<p><small>{as_html(note)}</small></p>", note, False)

    def rows(self, frame: pd.DataFrame, caption: str, *, trained: bool = False) -> None:
        """Rows of the cohort. Under `private`, only the columns that name no one."""
        cohort, hidden = self._study.cohort, list[Any]()
        if self._study.settings.private:
            if cohort.votes is not None:
                numbers = zip(cohort.votes, shown_votes(cohort), strict=True)
                frame = frame.rename(
                    columns={name: k for name, k in numbers if name not in COLUMNS}
                )
            named = {*cohort.table} - {*cohort.own_table} | {"image", "group", "reference"}
            hidden = [name for name in frame if name in named]
        frame = frame.drop(columns=hidden)
        html = frame.to_html(border=0, index=False, na_rep="", float_format="{:z.3g}".format)
        if hidden:
            note = as_html(f"Part of this table is left out, because {PRIVATE}.")
            html += f"<p><small>{note}</small></p>"
        _show_html(f"<p><em>{escape(caption + self._mark)}</em></p>{html}", caption, trained)


def _show_html(html: str, text: str, trained: bool) -> None:
    # The classes stop MathJax from reading a user's dollar signs as mathematics.
    classes = f"{'trained' if trained else 'exact'} mathjax_ignore tex2jax_ignore"
    _show({"text/html": f'<div class="{classes}">{html}</div>', "text/plain": text})


def _show(bundle: dict[str, Any]) -> None:
    from IPython.display import display

    display(bundle, raw=True)
