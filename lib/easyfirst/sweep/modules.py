"""The user's own modules, which a run's kernels import as they stood when the run started.

Only their text is kept. Each is imported under its own path, so it finds the files beside it.
"""

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any

from filelock import FileLock

from easyfirst.files import PACKAGE, read_json, write
from easyfirst.store.code import is_installed

# An import statement, or a text that could name a module or a folder for `sys.path`.
NAMING = re.compile(
    r"""(?m)(?:^|[;:])\s*(?:from|import)\s(?:[^\n(]*\([^)]*|.*)|["'][\w./{}]+["']"""
)
Texts = dict[str, str]  # by path, from the notebook's folder


def _text(file: Path) -> str | None:
    try:
        return file.read_bytes().decode("latin-1")  # any bytes survive this
    except OSError:
        return None


def _named(code: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join(NAMING.findall(code.replace("\\\n", " ")))))


def modules_beside(notebook: Path, code: str) -> Texts:
    """Those in its folder, and in each folder below that it or such a module names."""
    root, texts, named = notebook.parent, Texts(), _named(code)
    tried: dict[Path, set[str]] = {}  # the names that have been looked for in each folder
    waiting, entered = [root], set[Path]()
    while waiting:
        if (folder := waiting.pop()).resolve() in entered:
            continue
        entered.add(folder.resolve())
        tried[folder] = set()
        for file in folder.glob("*.py"):
            if (text := _text(file)) is not None:
                texts[str(file.relative_to(root))] = text
                named |= _named(text)
        # Only what is named is listed, as a folder of images or libraries may be huge.
        for parent, names in tried.items():
            waiting += filter(os.path.isdir, (parent / name for name in sorted(named - names)))
            names |= named
    return dict(sorted(texts.items()))


class Pinned:
    """The texts in one file of the store. Installed in a kernel, it finds modules for `import`."""

    def __init__(self, file: str | Path, root: str | Path) -> None:
        self._file, self._root, self._since = Path(file), Path(root), time.time()

    def _texts(self) -> Texts:
        return read_json(self._file) or {}

    def add(self, texts: Texts) -> Texts:
        """Returns all. The first text of a module stays, whichever kernel brought it."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._file.with_suffix(".lock")):
            write(self._file, json.dumps(found := texts | self._texts()))
        return found

    def edited(self, but: Texts) -> dict[str, str | None]:
        """The modules that kernels added, as they are now, if they have changed."""
        added = {name: text for name, text in self._texts().items() if name not in but}
        now = {name: _text(self._root / name) for name in added}
        return {} if now == added else now

    def install(self) -> None:
        self._known = self._texts()
        sys.meta_path.insert(0, self)
        paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(self._root)]
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        sys.path.insert(0, str(self._root))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is None or spec.origin is None:
            spec = self._deleted(name, path) or spec
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            text = self._text_of(Path(spec.origin))
            spec.loader = spec.loader if text is None else _Loader(name, spec.origin, text)
        return spec

    def _deleted(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """A module or package that was there at the start."""
        for folder in path or [str(self._root)]:
            stem = Path(folder, name.rpartition(".")[2])
            for file in (stem / "__init__.py", stem.with_suffix(".py")):
                if os.path.relpath(file, self._root) in self._known:
                    return spec_from_file_location(name, file)
            inside = os.path.relpath(stem, self._root) + os.sep
            if not stem.exists() and any(each.startswith(inside) for each in self._known):
                spec = ModuleSpec(name, None)
                spec.submodule_search_locations = [str(stem)]
                return spec
        return None

    def _text_of(self, file: Path) -> str | None:
        """One that could not be seen at the start is kept as the run first imports it."""
        if is_installed(file) or file.is_relative_to(PACKAGE):
            return None
        if (name := os.path.relpath(file, self._root)) not in self._known:
            is_beside = file.is_relative_to(self._root) and not file.is_relative_to(Path.cwd())
            if (text := _text(file)) is None or (
                not is_beside and file.stat().st_mtime > self._since  # this kernel wrote it
            ):
                return None
            self._known = self.add({name: text})
        return self._known[name]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, text: str) -> None:
        super().__init__(name, path)
        self._source = text.encode("latin-1")

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)
