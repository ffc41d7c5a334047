"""A hash of what a function computes, so that an edited one is not taken for the old one."""

import inspect
import re
import sys
import sysconfig
from collections import deque
from collections.abc import ItemsView, Iterable, KeysView, ValuesView
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import cached_property, partial, reduce
from importlib.util import find_spec
from os.path import isfile
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.errors import UserError
from easyfirst.files import digest, file_hash
from easyfirst.settings import Section
from easyfirst.store.bytecode import GROWERS, nested, uses_of
from easyfirst.store.values import SCALARS, beyond_csv, is_tensor, numbers_of, stand_in, state_of

# Line numbers, and what Python caches in a class. Python 3.14 keeps annotations as code.
POSITIONAL = ("__firstlineno__", "__annotate_func__", "__annotations_cache__", "__slotnames__")
# The modules and types whose objects hold nothing that a result could rest on.
INERT = {"dataclasses", "typing", "_abc", "logging", "_thread", "tqdm", "ellipsis"}
INERT |= {"getset_descriptor", "member_descriptor", "GenericAlias", "UnionType"}
BY_TEXT = {"getattr", "hasattr", "attrgetter", "methodcaller", "vars", "__dict__", "getmembers"}
UNTRACEABLE = {"environ", "getenv", "import_module", "__import__"}
UNTRACEABLE_BUILTINS = {"globals", "eval", "exec"}
READS_A_FILE = re.compile("read|load|imread|genfromtxt|fromfile")
# These stand for trained models, which are not in them but in the store.
STORED = {"Results", "Store", "Ledger", "Roster", "Trainer", "HeadTrainer"}
OF_RUNS = {"arm", "cohort_behind", "history", "models", "order", "remember", "trainer"}
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_installed(file: Path) -> bool:
    in_a_site = {"site-packages", "dist-packages"} & set(file.parts)
    return bool(in_a_site) or file.is_relative_to(STANDARD_LIBRARY)


def _is_editable(module: str | None) -> bool:
    """A notebook, a user's module or our scores, as against a library."""
    package = (module or "").partition(".")[0]
    if package in ("easyfirst", "__main__"):
        return module in ("easyfirst.scoring", "easyfirst.scheduling", "__main__")
    files = (getattr(sys.modules.get(name or ""), "__file__", None) for name in (module, package))
    if file := next(filter(None, files), None):
        return not is_installed(Path(file))
    return package not in sys.stdlib_module_names


def _is_known_by_name(value: Any) -> bool:
    """Whether a library's function or class is one that it defines, and not one made to order."""
    if isinstance(value, ModuleType) or not hasattr(value, "__dict__"):
        return True
    if isinstance(value, type) and not hasattr(value, "__weakref__"):
        return True  # written in C
    module = sys.modules.get(value.__module__)
    for name in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
        with suppress(AttributeError):
            found = reduce(getattr, name.split("."), module)
            if getattr(found, "__func__", found) is value:
                return True
    return False


def _function_of(member: Any) -> Any:
    if isinstance(member, cached_property):
        return member.func
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return member.fget if isinstance(member, property) else member


class CodeDigest:
    """Covers the loaded code, the editable functions that it calls, and the values that they read.

    It refuses a value whose content it cannot cover. With `settings` the function is a stage's,
    whose key cannot cover other runs. Without `mappings` the hash is only a hint: it leaves out
    what dicts and libraries' objects hold, and refuses nothing.
    """

    def __init__(self, function: Any, mappings: bool = True, settings: bool = False) -> None:
        self._is_hint, self._of_stage = not mappings, settings
        self._names: set[str] = set()  # every attribute that the code mentions
        self._attributes: set[tuple[str, str]] = set()
        self._texts: set[str] = set()
        self._codes: set[CodeType] = set()
        known = None
        # An attribute can lead to more code, which mentions more attributes.
        while known != (known := (len(self._names), len(self._attributes), len(self._texts))):
            self._seen: dict[int, tuple[Any, int]] = {}
            self._first: dict[str, int] = {}  # the first object of each type, name and variable
            self._variables: list[tuple[str, Any]] = []
            self._problems: list[str] = []
            self._reading = "its own settings"
            self.trainable: list[str] = []  # the variables that hold a tensor with a gradient
            description = self._describe(function)
        if self._problems and not self._is_hint:
            raise UserError(
                f"`{getattr(function, '__name__', type(function).__name__)}` reads"
                f" {self._problems[0]}, which cannot be hashed, so an edit would go unnoticed."
                " Outside the function, put the numbers that it needs in a variable, and read that"
            )
        self.value = digest(description, *filter(None, [self._files()]))

    def is_all_from(self, file: Path) -> bool:
        """Whether every function in it is what that file's text compiles to now."""
        if {Path(code.co_filename).name for code in self._codes} != {file.name}:
            return False
        compiled = compile(file.read_bytes(), file, "exec", dont_inherit=True)
        return self._codes <= set(nested(compiled))

    def variables(self) -> list[tuple[str, str]]:
        """A hash of each variable that is read. Each comes before any function that reads it."""
        return [(name, digest(description)) for name, description in self._variables]

    def _files(self) -> list[str]:
        """Hashes of the files that it names, if it may read them."""
        if self._is_hint or not any(READS_A_FILE.match(name) for _, name in self._attributes):
            return []
        names = sorted(self._texts)
        folders = [Path(name) for name in names if Path(name).is_absolute()]
        folders = [Path(), *folders, *(each.parent for each in folders)]
        paths = (folder / name for folder in folders for name in names)
        return [file_hash(path) for path in dict.fromkeys(paths) if isfile(path)]  # noqa: PTH113

    def _refuse(self, what: str) -> str:
        self._problems.append(f"{what}, through {self._reading}")
        return ""

    def _describe(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return repr(value)
        try:
            return self._value(value)
        except Exception:  # pickle's refusal, or an object that is nested too deep
            return self._refuse(f"an object of the type {type(value).__name__}")

    def _value(self, value: Any) -> Any:
        describe, kind = self._describe, type(value)
        is_own = _is_editable(kind.__module__)
        match value:
            case np.generic() | Path() | range() | slice():
                return repr(value)
            case Enum() if type(value.value) in SCALARS and not (
                is_own and self._names & set(vars(kind)) - set(kind.__members__)
            ):
                return repr(value)
            case np.ndarray() if value.dtype == object:
                return describe(value.tolist())
            case np.ndarray() if stand_in(value) is None:
                return value
            case pd.DataFrame() | pd.Series() if not beyond_csv(value):
                return value.to_csv()
            case Cohort():
                # Its hash of the pixels is that of the file, which no one can write to.
                arrays = (
                    each for each in (value.pixels, value.features) if type(each) is np.ndarray
                )
                edited = [each for each in arrays if each.flags.writeable]
                contents = replace(value, private=False).contents()  # that changes no result
                return [contents, edited] if edited else contents
            case tuple() if not is_own and not hasattr(value, "_fields"):
                return list(map(describe, value))
            case set() | frozenset() if not is_own:
                return sorted(map(self._apart, value))
            case CodeType():
                return [value.co_code, value.co_names, describe(value.co_consts)]
            case partial():
                self._note_texts([*value.args, *value.keywords.values()])
                return describe((value.func, value.args, tuple(value.keywords.items())))
            case MethodType():
                if not _is_editable(value.__func__.__module__):
                    self._attributes.add(("", value.__name__))
                return describe((value.__func__, value.__self__))
        named = isinstance(value, (type, ModuleType)) or inspect.isroutine(value)
        name = getattr(value if named else kind, "__name__", "")
        module = name if isinstance(value, ModuleType) else getattr(value, "__module__", "builtins")
        editable = _is_editable(module)
        owner = (
            getattr(value, "__self__", None) if named and kind.__module__ == "builtins" else None
        )
        if not isinstance(owner, ModuleType | type | None):  # a method in C, as in `weights.get`
            return name if name in GROWERS else [name, describe(owner)]
        if named and not editable and (self._is_hint or _is_known_by_name(value)):
            return name
        if id(value) in self._seen:
            return name if self._first[name] == id(value) else [name, self._seen[id(value)][1]]
        self._seen[id(value)] = value, len(self._seen)
        self._first.setdefault(name, id(value))
        return self._content(value, name, editable)

    def _apart(self, item: Any) -> str:
        """A hash that does not depend on which items of its set came before it."""
        count, first = len(self._seen), self._first.copy()
        found = digest(self._describe(item))
        while len(self._seen) > count:
            self._seen.popitem()
        self._first = first
        return found

    def _content(self, value: Any, name: str, editable: bool) -> Any:
        describe, kind = self._describe, type(value)
        package = kind.__module__.partition(".")[0]
        if isinstance(value, list | KeysView | ValuesView | ItemsView) and not editable:
            return describe(tuple(value))
        if isinstance(value, dict | MappingProxyType) and self._is_hint:
            return name
        if isinstance(value, dict | MappingProxyType) and not editable:
            default = filter(None, [getattr(value, "default_factory", None)])
            return describe((*value.items(), *default))
        if is_tensor(value):
            self.trainable += [self._reading] if value.requires_grad else []
            return numbers_of(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            own = ((k, _function_of(v)) for k, v in vars(value).items() if k not in POSITIONAL)
            return describe((value.__bases__, tuple(own)))
        if isinstance(value, ModuleType):
            public = [key for key in vars(value) if not key.startswith("__")]
            return self._part(value, name, [*self._names, *public * bool(self._names & BY_TEXT)])
        if not editable and (self._is_hint or {name, package} & INERT):
            return self._part(value, name, self._names)
        if any(each.__module__ == "easyfirst.study" for each in kind.__mro__):
            return self._study(value)
        if isinstance(value, Section):
            return self._section(value, name)
        if package == "easyfirst" and name in STORED:
            return self._refuse(f"the study's {name}")
        if (plainer := stand_in(value)) is not None:
            return [name, describe(plainer)]
        members, rest = state_of(value, self._names, editable)
        self._note_texts(members.values())
        # An object's class may be a user's, or one that a library made for the user.
        whose = name if not editable and _is_known_by_name(kind) else describe(kind)
        return [whose, describe(tuple(members.items())), *map(describe, rest)]

    def _part(self, value: Any, name: str, keys: Iterable[str]) -> Any:
        """Only these of its attributes, for what holds much that the function never reads."""
        members = getattr(value, "__dict__", {})
        own = tuple((key, members[key]) for key in sorted(members.keys() & keys))
        self._note_texts(item for _, item in own)
        return [name, self._describe(own)]

    def _section(self, section: Section, name: str) -> Any:
        """The settings that it names, or all if that cannot be told."""
        names, fields = self._names, vars(section)
        derived = {key for key in names - fields.keys() if hasattr(type(section), key)}
        derived -= {key for key in derived if key.startswith("__")}
        if derived or names & BY_TEXT or not names & fields.keys():
            # These say how much is run and where, so they count only if they are named.
            names = (
                names | self._texts | fields.keys() - {"seeds", "notebooks", "hardware", "slurm"}
            )
        return self._part(section, name, names)

    def _study(self, study: Any) -> Any:
        named = {name for _, name in self._attributes}
        named |= self._texts if self._names & BY_TEXT else set()
        if self._of_stage and (runs := sorted(named & OF_RUNS)):
            return self._refuse(f"`study.{runs[0]}`")
        if not named & {*dir(study)}:
            return self._refuse("the whole study")
        if "subtypes" in named:
            _ = study.subtypes  # it is an attribute only once it has been asked for
        # Each kernel has its own `study.seeds`, unlike `study.settings.seeds`.
        if all(owner == "settings" for owner, name in self._attributes if name == "seeds"):
            named -= {"seeds"}
        return self._part(study, "Study", named)

    def _note_texts(self, values: Iterable[Any]) -> None:
        """They may name a file or an attribute."""
        self._texts.update(str(each) for each in values if isinstance(each, str | Path))

    def _function(self, value: FunctionType) -> Any:
        self._codes.add(code := value.__code__)
        uses, names = uses_of(code), value.__globals__
        self._names |= uses.names
        read = {name: names.get(name) for name in sorted(uses.globals)}
        if is_users := _is_editable(names.get("__name__")):
            self._attributes |= uses.attributes
            self._texts |= uses.texts
            hidden = uses.names & UNTRACEABLE | uses.globals & UNTRACEABLE_BUILTINS - names.keys()
            self._problems += [f"a value through `{name}`" for name in sorted(hidden)]
            read |= {} if self._is_hint else _imported(value)
        else:  # a library's wrapper or closure, whose globals are the library's
            read = {k: v for k, v in read.items() if isinstance(v, ModuleType | None)}
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                read[name] = cell.cell_contents
        read |= {f"{value.__name__}.{k}": v for k, v in vars(value).items() if k != "__wrapped__"}
        read.pop("repr_running", None)  # where a dataclass notes that it is being printed
        keywords = value.__kwdefaults__ or {}
        self._note_texts([*read.values(), *(value.__defaults__ or ()), *keywords.values()])
        outer = self._reading
        self._reading = f"the defaults of `{value.__name__}`" if is_users else outer
        found = self._describe((code, value.__defaults__, tuple(keywords.items())))
        self._variables.append((self._reading, found))
        inputs = [
            [repr(name), self._variable(name, item, outer, is_users)]
            for name, item in read.items()
            if name not in uses.assigned
            and not (name in uses.grown and isinstance(item, list | set | deque))
        ]
        self._reading = outer
        return [*found, inputs]

    def _variable(self, name: str, value: Any, outer: str, is_users: bool) -> Any:
        self._reading = reading = f"`{name}`" if is_users else outer
        is_again = self._first.get(f"`{name}`") == id(value) and id(value) in self._seen
        self._first.setdefault(f"`{name}`", id(value))
        found = self._describe(value)
        self._variables.append((reading, found))
        return found[0] if is_again and isinstance(found, list) else found


def _imported(function: FunctionType) -> dict[str, ModuleType]:
    """The editable modules that it imports when it is called."""
    found = {}
    for name, members, level in uses_of(function.__code__).imports:
        package = name.partition(".")[0]
        with suppress(ImportError):  # the function meets that itself, and may expect it
            if not level and package not in sys.modules:
                spec = find_spec(package)  # importing a library could take seconds
                if not spec or is_installed(Path(spec.origin or "")):
                    continue
            if level or _is_editable(package):
                module = __import__(name, function.__globals__, None, members, level)
                found[f"import {'.' * level}{name}{' *' * bool(members)}"] = module
    return found
