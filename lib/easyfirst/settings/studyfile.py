"""Finds, reads and writes study files."""

import operator
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

import yaml
from pydantic import ValidationError

from easyfirst.errors import UserError, lines_for, suggest
from easyfirst.files import BUNDLE, INSTALLED
from easyfirst.settings.schema import (
    IN_MEMORY,
    SOURCES,
    TEMPLATE_KEYS,
    Condition,
    Join,
    Network,
    Question,
    Section,
    Settings,
    model_name,
    without_folders,
)

S = TypeVar("S", bound=Section)
TUNED = "tuned.yaml"
QUOTE_IT = '\nA value that starts with { or * needs quotes, as in image: "{id}_*".'
FOLD_VARIABLE = "EASYFIRST_FOLD"
PATH_KEYS = (
    "data.table",
    "data.images",
    "data.features",
    "data.source",
    "model.pretrained",
    "proxies.teacher.pretrained",
)


class _TextLoader(yaml.SafeLoader):
    """Leaves values as typed: YAML would make a class `no` false and a column `007` seven."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [rule for rule in rules if rule[0].endswith(":null")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key '{twice[0]}' is given twice")
        return super().construct_mapping(node, deep)


class _OptionLoader(_TextLoader):
    """`options` has no schema to say what is a number. It is read as JSON would be, near enough:
    1e-4 is a number, and `no`, 007 and dates are text."""


class _Dumper(yaml.SafeDumper):
    """Quotes any text that `_OptionLoader` would take for a number."""


for _kind, _pattern in {
    "bool": r"(?i)(true|false)$",
    "int": r"[-+]?(0|[1-9]\d*)$",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?$",
}.items():
    for _user in (_OptionLoader, _Dumper):
        _user.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(_pattern), None)


def find_study(params: str | Path) -> Path:
    """A path as given, or a name in the nearest `params` folder or among the bundled studies."""
    if not isinstance(params, (str, os.PathLike)):
        raise UserError(
            f'`params` is a study file\'s path or name, as in params = "quick", and got {params!r}.'
        )
    given = Path(params).expanduser()
    name = given.name.removesuffix(".yaml")
    folders = [Path("params"), Path("../params"), BUNDLE / "params"]
    named = [folder / f"{name}.yaml" for folder in folders]
    for path in [given, *(named if given.parent in (Path(), Path("params")) else [])]:
        if path.is_file():
            return path.resolve()
    known = [path.stem for folder in folders for path in folder.glob("*.yaml")]
    raise UserError(f"There is no study file '{params}'.{suggest(name, known)}")


def default_out(file: Path, settings: Settings) -> Path:
    if settings.tuned and file.name == TUNED:  # it lies in the folder that has its stages
        return file.parent
    if root := os.environ.get("EASYFIRST_OUTPUTS"):
        return Path(root) / settings.name
    home = file.parents[1] if file.parent.name == "params" else file.parent
    return (
        (Path.cwd() if INSTALLED and home == BUNDLE.resolve() else home) / "outputs" / settings.name
    )


def load_settings(
    file: Path, overrides: Sequence[str] = (), find_notebooks: bool = True
) -> Settings:
    """The study file with each KEY=VALUE applied."""
    file = file.absolute()
    tree = _parse(file.read_bytes(), file.name)
    if not isinstance(tree, dict):
        raise UserError(
            f"{file.name} should be a study file in YAML, with keys such as `data:` and `seeds:`."
        )
    tree.setdefault("name", file.stem)
    if "options" in tree:
        tree["options"] = _parse(file.read_bytes(), file.name, _OptionLoader)["options"] or {}
    for override in overrides:
        _override(tree, override)
    return settings_from(tree, file.parent, file.name, find_notebooks)


def settings_from(
    tree: dict[str, Any], folder: Path, source: str, find_notebooks: bool = True
) -> Settings:
    """From a study file's keys. Paths start at `folder`, and messages name the `source`."""
    settings = _validated(tree, folder, source)
    tune = [_candidate(keys, folder) for keys in settings.tune]
    settings = settings.model_copy(update={"tune": tune})
    for keys in tune:
        with_candidate(settings, keys)
    if not find_notebooks:
        return settings
    notebooks = [str(_find_notebook(name, folder)) for name in settings.notebooks]
    if len({Path(path).stem for path in notebooks}) < len(notebooks):
        raise UserError(f"{source}: two entries of `notebooks` have one name. Rename one.")
    return settings.model_copy(update={"notebooks": notebooks})


def _validated(tree: dict[str, Any], folder: Path | None, source: str) -> Settings:
    try:
        return Settings.model_validate(tree, context=folder)
    except ValidationError as error:
        messages = (f"{source}: {_explain(found)}" for found in error.errors())
        raise UserError(*dict.fromkeys(messages)) from None


def _candidate(keys: Mapping[str, Any], folder: Path, prefix: str = "") -> dict[str, Any]:
    """Its keys in full, whether or not they were nested, and any path from the study file."""
    flat: dict[str, Any] = {}
    for name, value in keys.items():
        key = prefix + name
        if isinstance(value, Mapping):
            flat |= _candidate(value, folder, f"{key}.")
        elif key in PATH_KEYS and str(value).lower() not in ("true", "false", "yes", "no"):
            flat[key] = Path(os.path.normpath(folder / Path(str(value)).expanduser()))
        elif key == "model.name":
            flat[key] = model_name(str(value), folder)
        else:
            flat[key] = value
    return flat


def _as_typed(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(getattr(value, "name", value))


def candidate_name(keys: Mapping[str, Any]) -> str:
    shown = (f"{key}={_as_typed(value)}" for key, value in keys.items())
    return ", ".join(map(without_folders, shown)) or "the study's own settings"


def values_of(settings: Settings, keys: Iterable[str]) -> dict[str, Any]:
    """What the study has for keys such as `training.epochs`."""
    tree: Any = settings.model_dump()
    return {
        key: reduce(lambda part, name: (part or {}).get(name), key.split("."), tree) for key in keys
    }


def _inherited(network: Network, new_name: Any) -> dict[str, Any]:
    """The keys that pass to a changed network. A new name's source or tag decides its weights."""
    keys = network.model_dump(exclude={"pretrained", "pooling"} - network.model_fields_set)
    if new_name not in (None, network.name):
        if str(new_name).startswith(SOURCES) or ("." in str(new_name) and not network.pretrained):
            keys.pop("pretrained", None)
        else:
            keys["pretrained"] = network.pretrained
        if network.pooling in (None, "own"):
            keys.pop("pooling", None)
    return keys


def with_candidate(settings: Settings, keys: Mapping[str, Any]) -> Settings:
    """The settings with one entry of `tune` applied."""
    source, tree = f"`tune`, {candidate_name(keys)}", settings.model_dump()
    tree["model"] = _inherited(settings.model, keys.get("model.name"))
    for key, value in keys.items():
        _set(tree, key, value)
    changed = _validated(tree | {"tune": [], "tuned": None}, None, source)
    if not all(key.startswith(("model.", "training.", "data.crop", "data.window")) for key in keys):
        raise UserError(
            f"{source}: candidates are ranked on the same images and labels, so they may set"
            " only keys of `model` and `training`, `data.crop` and `data.window`."
        )
    return changed


def overridden(section: S, name: str, keys: Any, example: str) -> S:
    """A section with some keys changed in a notebook, checked as in a study file."""
    if not isinstance(keys, Mapping | Section | None):
        raise UserError(f"`{name}` takes keys to change, as in {name}={example}, and got {keys!r}.")
    keys = dict(keys or {})
    usual = _inherited(section, keys.get("name")) if isinstance(section, Network) else dict(section)
    try:
        return type(section).model_validate(usual | keys)
    except ValidationError as error:
        found = (_explain({**each, "loc": (name, *each["loc"])}) for each in error.errors())
        raise UserError(*dict.fromkeys(found)) from None


def chosen_seeds(only_seeds: Any, count: int) -> list[int]:
    if only_seeds is None:
        return list(range(count))
    try:
        given = list(only_seeds) if isinstance(only_seeds, Iterable) else [only_seeds]
        seeds = sorted(set(map(operator.index, given)))
    except TypeError:
        seeds = []
    if not seeds or seeds[0] < 0 or isinstance(only_seeds, bool):
        raise UserError(
            f"`only_seeds` is None, a seed or a list of seeds, and got {only_seeds!r}."
            " Give papermill a list as -y 'only_seeds: [0, 1]'."
        )
    return seeds


def chosen_fold(fold: Any, count: int) -> int:
    """A notebook has no parameter for its fold, so papermill can be told by the environment."""
    if fold is None:
        fold = os.environ.get(FOLD_VARIABLE, 1) if count > 1 else 1
    if not str(fold).isdecimal() or not 1 <= int(fold) <= count:
        raise UserError(f"The study has `folds: {count}`, counted from 1, so no fold {fold!r}.")
    return int(fold)


def settings_text(settings: Settings, folder: Path) -> str:
    """Every key with its value, as a study file that works from `folder`."""

    def portable(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: portable(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(portable, value))
        if value == IN_MEMORY:
            return str(value)
        if isinstance(value, str) and value.startswith(SOURCES):
            source, _, place = value.partition(":")
            return f"{source}:./{portable(Path(place))}" if Path(place).is_absolute() else value
        return os.path.relpath(value, folder.resolve()) if isinstance(value, Path) else value

    tree = portable(settings.model_dump())
    tree["notebooks"] = [
        path.stem if path.parent == BUNDLE / "notebooks" else portable(path)
        for path in map(Path, settings.notebooks)
    ]
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _parse(text: bytes | str, source: str, loader: Any = _TextLoader) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        hint = QUOTE_IT if re.search(r":\s+(\{\w+\}|\*)", str(text)) else ""
        raise UserError(f"{source} is not valid YAML: {error}{hint}") from None


def _override(tree: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, as in training.epochs=6, and got '{override}'.")
    loader = _OptionLoader if key.partition(".")[0] == "options" else _TextLoader
    # A colon and a space make a mapping, as in `difficulty` by class.
    is_template = key.removeprefix("data.") in TEMPLATE_KEYS and re.match(r"(?!.*: )[*{]", text)
    value = text if is_template else _parse(text, f"--set {key}", loader)
    # A path typed at the prompt starts from the prompt's folder, as the shell completes it.
    if key in PATH_KEYS and value and text.lower() not in ("true", "false"):
        paths = [
            str(Path(str(each)).expanduser().absolute())
            for each in (value if isinstance(value, list) else [text])
        ]
        value = paths if isinstance(value, list) else paths[0]
    if key in ("model.name", "proxies.teacher.name") and value:
        value = model_name(text, Path.cwd())
    _set(tree, key, value)


def _set(tree: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[last] = value


def _explain(error: Any) -> str:
    place = [str(part) for part in error["loc"]]
    if place[:1] == ["verdict_stage"]:
        return f"verdict_stage: give last, validation or a number from 1 (got '{error['input']}')."
    if place[:2] == ["data", "ordered"]:
        return "data.ordered: list the grades from the lowest, or give true or false."
    if place[:2] == ["data", "window"]:
        return "data.window: give [low, high], or file."
    if place[:1] == ["data"] and place[1:2] and place[1] in TEMPLATE_KEYS:
        if isinstance(error["input"], dict) and not any(error["input"].values()):
            return f"data.{place[1]}: {QUOTE_IT.strip()}"
        if isinstance(error["input"], list) and place[1] in ("image", "label", "vote"):
            return (
                "`data.image`, `data.label` and `data.vote` each take one column. For a row with"
                f" several images, {lines_for('Several images in a row')}. For a column a reader,"
                " list them in `data.votes`."
            )
    if error["type"] != "extra_forbidden":
        message = error["msg"].removeprefix("Value error, ")
        got = f" (got '{error['input']}')" if isinstance(error["input"], str) else ""
        if place[:1] in (["questions"], ["conditions"]) and place[1:]:
            where = ", ".join([place[0], f"number {int(place[1]) + 1}", *place[2:3]])
            return f"{where}: {message}{got}."
        return f"{'.'.join(place[:2]) or 'settings'}: {message}{got}."
    section: Any = Settings
    for part in place[:-1]:
        if not part.isdecimal():  # else a place in a list
            section = section.model_fields[part].annotation
        while get_args(section):
            section = get_args(section)[0]
    keys = list(section.model_fields)
    if section in (Question, Condition, Join):
        hint = suggest(place[-1], keys, cutoff=0)
        return f"unknown key '{place[-1]}' in `{'.'.join(place[:-2])}`.{hint}"
    for name, field in Settings.model_fields.items():  # the key may sit in the wrong section
        if isinstance(field.default, Section) and place[-1] in type(field.default).model_fields:
            return f"unknown key '{'.'.join(place)}'. Did you mean '{name}.{place[-1]}'?"
    return f"unknown key '{'.'.join(place)}'.{suggest(place[-1], keys, cutoff=0)}"


def _find_notebook(name: str, folder: Path) -> Path:
    file = name if name.endswith(".ipynb") else f"{name}.ipynb"
    copies = [folder.parent / "notebooks"] if folder.name == "params" else []
    places = [folder, *copies, BUNDLE / "notebooks"]
    for place in places:
        if (path := Path(os.path.normpath(place / file))).is_file():
            return path
    known = [path.stem for place in places for path in place.glob("*.ipynb")]
    raise UserError(
        f"There is no notebook '{name}' (expected {folder / file}).{suggest(name, known)}"
    )
