"""Errors that a user can act on. The command prints them without a traceback."""

import errno
import signal
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

PACKAGE = Path(__file__).parent
PROBLEMS_SHOWN = 200
CONVERT = '"Other formats" in docs/your-data.md has a few lines of Python that convert it'


class UserError(ValueError):
    """One or more problems with what the user gave, each saying what to do."""

    def __init__(self, *problems: str) -> None:
        self.problems = problems
        lines = list(problems[:PROBLEMS_SHOWN])
        if len(problems) > 1:
            lines = [f"{len(problems)} problems:", *(f"- {line}" for line in lines)]
        if len(problems) > PROBLEMS_SHOWN:
            lines.append(f"... and {len(problems) - PROBLEMS_SHOWN} more.")
        super().__init__("\n".join(lines))

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback, with the line of any function that failed."""
        frames = traceback.extract_tb(self.__cause__.__traceback__) if self.__cause__ else []
        own = [frame for frame in frames if not Path(frame.filename).is_relative_to(PACKAGE)]
        return [str(self), *(f"In {frame.name}, at: {frame.line}" for frame in own[:1])]


class ModelError(UserError):
    """The model cannot be built. No seed can succeed, so a sweep stops at once."""


class NotTrainedError(UserError):
    """A result was asked for that no stage has produced."""


class DoesNotApplyError(UserError):
    """The notebook has nothing to do on this study. A sweep says so, and goes on."""


def suggest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    nearest = get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def listing(names: Sequence[object], most: int = 8) -> str:
    """The first few names, and a count of the rest."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def quoted(texts: Sequence[str]) -> str:
    return listing([f"'{text}'" for text in texts])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def in_a_sentence(names: Sequence[object], last: str = "and") -> str:
    """As in "a, b and c"."""
    *first, final = map(str, names)
    return f"{', '.join(first)} {last} {final}" if first else final


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def lines_for(shape: str) -> str:
    return f'"{shape}" in docs/your-data.md has a few lines of pandas that mend it'


def no_effect(key: str, because: object) -> str:
    return f"`{key}` is set but has no effect, because {because}."


def explain(error: Exception) -> str:
    """An error as the user should read it. A full disk is named."""
    if not isinstance(error, OSError) or error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return str(error)
    where = f"the disk that holds {Path(error.filename).parent}" if error.filename else "a disk"
    return (
        f"No space left on {where}. Free some, and run the same command again: it goes on from"
        " what is stored."
    )


def notice(text: str) -> None:
    """Something that the user should know, and that stops nothing."""
    print(text, file=sys.stderr)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back until the block ends. A half-imported torch never works again."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if held:
            signal.raise_signal(signal.SIGINT)
