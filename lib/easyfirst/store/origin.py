"""Which settings and data a folder's outputs came from, and how two such differ."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easyfirst.data.cohort import Cohort
from easyfirst.files import digest
from easyfirst.settings import Settings
from easyfirst.settings.schema import without_folders
from easyfirst.store.keys import identify

# These decide how much is run and where, never what a run gives.
INCIDENTAL = ("name", "seeds", "notebooks", "hardware", "slurm")


def _is_incidental(key: str) -> bool:
    return key.partition(".")[0] in INCIDENTAL


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _flat(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif isinstance(value, Path):  # a folder may move, so files are known by their content
            yield prefix + key, "a file"
        else:
            shown = without_folders(value) if isinstance(value, str) else value
            yield prefix + key, json.loads(json.dumps(shown, default=lambda path: "a file"))


def _keys(settings: Settings, **options: Any) -> dict[str, Any]:
    stems = [Path(path).stem for path in settings.notebooks]
    return dict(_flat(settings.model_dump(exclude={"tune"}, **options) | {"notebooks": stems}))


@dataclass
class Origin:
    settings: dict[str, Any]
    changed: list[str]  # the keys that are not at their defaults
    contents: dict[str, str]  # hashes, each under the words for what it covers

    @classmethod
    def of(cls, settings: Settings, cohorts: Sequence[Cohort]) -> "Origin":
        networks = filter(None, [settings.model, settings.proxies.teacher])
        files = [
            identify(each, strict=False)
            for each in networks
            if each.folder or isinstance(each.pretrained, Path)
        ]
        each = [cohort.contents() | {"the weights files": digest(files)} for cohort in cohorts]
        contents = {name: digest([own[name] for own in each]) for name in (each[0] if each else [])}
        changed = list(_keys(settings, exclude_defaults=True))
        changed += {"private"} & settings.model_fields_set - set(changed)  # once false by default
        return cls(_keys(settings), changed, contents)

    @property
    def science(self) -> dict[str, Any]:
        return {key: self.settings.get(key) for key in self.changed if not _is_incidental(key)}

    def changes_since(self, earlier: "Origin", incidental: bool = False) -> list[str]:
        found = [
            f"{key} from {_text(was)} to {_text(now)}"
            for key in dict.fromkeys([*self.changed, *earlier.changed])
            if (was := earlier.settings.get(key)) != (now := self.settings.get(key))
            and (incidental or not _is_incidental(key))
        ]
        shared = [name for name in self.contents if name in earlier.contents]
        # These two settings change the hashes of files that have not changed.
        if earlier.settings.get("folds", 1) != self.settings.get("folds", 1):
            shared = [name for name in shared if name.startswith(("the notebook", "easyfirst"))]
        if earlier.settings.get("private") != self.settings.get("private"):
            shared = [name for name in shared if name != "the votes"]
        return found + [name for name in shared if self.contents[name] != earlier.contents[name]]
