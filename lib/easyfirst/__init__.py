"""Curriculum learning for medical images: the machinery behind the notebooks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from easyfirst.errors import uninterrupted

if TYPE_CHECKING:
    from easyfirst.judging.judge import judge
    from easyfirst.stage import Stage
    from easyfirst.study import Study

__all__ = ["Stage", "Study", "judge"]
_MODULES = {"Stage": "stage", "Study": "study", "judge": "judging.judge"}
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `easyfirst --help` does not wait for pandas.
    if name in __all__:
        with uninterrupted():
            return getattr(import_module(f"easyfirst.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'easyfirst' has no attribute {name!r}")
