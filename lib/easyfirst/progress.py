"""Progress with the time left: a bar in a terminal or JupyterLab, and in a log a rare line."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

from tqdm import tqdm

BAR = "{percentage:3.0f}%|{bar:16}| {remaining} left  {desc}"
LINE = "{desc}: {percentage:.0f}% in {elapsed}, {remaining} left"
BAR_SECONDS, LINE_SECONDS = 0.2, 60


class Progress(tqdm):
    """It shows nothing for work that ends at once, and takes its bar away when it ends."""

    monitor_interval = 0  # tqdm's own thread would outlive the bar
    desc: str
    _open: ClassVar[list["Progress"]] = []

    def __init__(self, title: str, total: float = 1) -> None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        kernel = getattr(shell, "kernel", None)
        # Papermill and nbval take no input, and a front end with a person at it does.
        is_unwatched = kernel and not kernel.get_parent().get("content", {}).get("allow_stdin")
        self._is_log = not kernel and not sys.stderr.isatty()
        seconds = float("inf") if is_unwatched else LINE_SECONDS if self._is_log else BAR_SECONDS
        super().__init__(
            desc=title,
            total=total,
            file=sys.stdout if kernel else sys.stderr,  # JupyterLab shows stderr as an alarm
            bar_format=LINE if self._is_log else BAR,
            delay=seconds,
            mininterval=seconds,
            miniters=0,
            smoothing=0,
            leave=False,
            position=0,
        )

    @classmethod
    def joined(cls, title: str) -> AbstractContextManager["Progress"]:
        """The bar that is open, or else a new one."""
        return nullcontext(cls._open[-1]) if cls._open else cls(title)

    @classmethod
    def make_room(cls) -> None:
        for bar in (bar for bar in cls._open if not bar._is_log):
            bar.clear()

    def __enter__(self) -> "Progress":
        self._open.append(self)
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.pop()
        self.close()

    def advance(self, amount: float = 0, title: str = "") -> None:
        self.desc = title or self.desc
        self.update(min(amount, self.total - self.n))

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        if not self._is_log:
            return super().display(msg, pos)
        if msg is None:
            print(self, file=sys.stderr, flush=True)
        return False
