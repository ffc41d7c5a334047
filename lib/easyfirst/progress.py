"""Progress with the time left: a bar in a terminal or JupyterLab, and in a log a rare line."""

import sys
import time
from contextlib import AbstractContextManager, nullcontext
from html import escape
from typing import Any, ClassVar, Self

from tqdm import tqdm

SECONDS_BETWEEN = {"terminal": 0.2, "notebook": 0.3, "log": 60, "nowhere": float("inf")}
LINE = "{desc}: {percentage:.0f}% in {elapsed}, {remaining} left"
BAR = "{percentage:3.0f}%|{bar:16}| {remaining} left  {desc}"


def _kernel() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None)


def _audience() -> str:
    if kernel := _kernel():
        # Papermill and nbval take no input, and a front end with a person at it does.
        is_watched = kernel.get_parent().get("content", {}).get("allow_stdin")
        return "notebook" if is_watched else "nowhere"
    return "terminal" if sys.stderr.isatty() else "log"


def _cell() -> str:
    return _kernel().get_parent().get("header", {}).get("msg_id", "")


def _note_display(message: dict[str, Any]) -> dict[str, Any]:
    data = message["content"].get("data")
    if data and not str(data.get("text/html")).startswith("<progress"):
        _cells_with_output.add(_cell())
    return message


_cells_with_output: set[str] = set()
if _kernel():  # it must listen from the start, and cannot know what this very cell has shown
    _cells_with_output.add(_cell())
    _kernel().shell.display_pub.register_hook(_note_display)


def _cell_shows_only_bars() -> bool:
    """IPython 9 records what is printed. Its versions number the running cell in two ways."""
    shell = _kernel().shell
    printed, number = getattr(shell.history_manager, "outputs", None), shell.execution_count
    is_silent = printed is not None and not (printed.get(number - 1) or printed.get(number))
    return is_silent and _cell() not in _cells_with_output


class Progress:
    """It shows nothing for work that ends at once, and leaves nothing when it ends."""

    _open: ClassVar[list["Progress"]] = []
    _displays: ClassVar[dict[str, Any]] = {}  # a notebook's cell has one, for all of its bars

    def __init__(self, title: str, total: float = 1) -> None:
        self.title, self.total, self.done = title, total, 0.0
        self.where, self._is_drawn = _audience(), False
        self.started = self._shown = time.monotonic()

    @classmethod
    def joined(cls, title: str) -> AbstractContextManager["Progress"]:
        """The bar that is open, or else a new one."""
        return nullcontext(cls._open[-1]) if cls._open else cls(title)

    @classmethod
    def make_room(cls) -> None:
        for bar in cls._open:
            bar._clear()

    def __enter__(self) -> Self:
        self._open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._open.remove(self)
        self._clear()

    def _clear(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            self._draw("")

    def advance(self, amount: float = 0, title: str = "") -> None:
        self.done, self.title = min(self.total, self.done + amount), title or self.title
        if (now := time.monotonic()) - self._shown >= SECONDS_BETWEEN[self.where]:
            self._shown, self._is_drawn = now, self.where != "log"
            layout = BAR if self.where == "terminal" else LINE
            share = self.done / max(self.total, 1e-9)
            self._draw(
                tqdm.format_meter(
                    share, 1, now - self.started, prefix=self.title, bar_format=layout
                )
            )

    def _draw(self, text: str) -> None:
        if self.where != "notebook":
            # A bar is cut at the terminal's edge, since a wrapped line could not be drawn over.
            sys.stderr.write(
                f"{text}\n" if self.where == "log" else f"\r\x1b[?7l{text}\x1b[K\x1b[?7h"
            )
            sys.stderr.flush()
            return
        from IPython.display import clear_output, display

        html = f'<progress value="{self.done}" max="{self.total}"></progress> {escape(text)}'
        bundle = {"text/html": html} if text else {}
        cell = _cell()
        if not text and _cell_shows_only_bars():
            clear_output()
            del self._displays[cell]
        elif cell in self._displays:  # a display cannot be removed alone, only emptied
            self._displays[cell].update(bundle, raw=True)
        else:
            self._displays[cell] = display({"text/html": html}, raw=True, display_id=True)
