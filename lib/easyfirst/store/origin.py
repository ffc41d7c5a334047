"""Which settings, data and seeds a folder's outputs came from, and how two such differ."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from easyfirst.data.cohort import Cohort
from easyfirst.errors import UserError
from easyfirst.files import digest, read_json, write
from easyfirst.settings import Settings
from easyfirst.settings.schema import without_folders
from easyfirst.settings.studyfile import load_settings
from easyfirst.store.format1 import settings_as_meant
from easyfirst.store.keys import identify

FILE = "store/origin.json"
READING = 3  # raise it when the same files would give another cohort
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
    seeds: list[int] = field(default_factory=list)  # those behind the tables and the verdict
    swept: bool = False
    reading: int = 1
    NEW_HEADS: ClassVar[str] = "the way that heads start"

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
        return cls(_keys(settings), changed, contents, reading=READING)

    @classmethod
    def read(cls, out: Path) -> "Origin | None":
        if found := read_json(out / FILE):
            return cls(**found)
        if not (out / "provenance.json").exists():
            return None
        # Format 1, or a folder that was shared without its store.
        try:
            settings = load_settings(out / "settings.yaml", find_notebooks=False)
        except (UserError, FileNotFoundError):
            return cls({}, [], {}, swept=True)
        contents = (read_json(out / "provenance.json") or {}).get("contents", {})
        origin = cls.of(settings if contents else settings_as_meant(settings), [])
        origin.contents = contents
        origin.seeds, origin.swept, origin.reading = list(range(settings.seeds)), True, 1
        return origin

    @property
    def science(self) -> dict[str, Any]:
        return {key: self.settings.get(key) for key in self.changed if not _is_incidental(key)}

    def save(self, out: Path) -> None:
        write(out / FILE, json.dumps(asdict(self)))

    def changes_since(self, earlier: "Origin", incidental: bool = False) -> list[str]:
        # Format 1's settings.yaml spells out `private: false`, which was only the default.
        before = [key for key in earlier.changed if key != "private" or earlier.reading > 1]
        found = [
            f"{key} from {_text(was)} to {_text(now)}"
            for key in dict.fromkeys([*self.changed, *before])
            if (was := earlier.settings.get(key)) != (now := self.settings.get(key))
            and (incidental or not _is_incidental(key))
        ]
        is_heads = self.settings.get("model.frozen") or self.settings.get("data.features")
        if is_heads and earlier.reading < 3:
            found.append(self.NEW_HEADS)
        shared = [name for name in self.contents if name in earlier.contents]
        # These two settings change the hashes of files that have not changed.
        if earlier.settings.get("folds", 1) != self.settings.get("folds", 1):
            shared = [name for name in shared if name.startswith(("the notebook", "easyfirst"))]
        if earlier.settings.get("private") != self.settings.get("private"):
            shared = [name for name in shared if name != "the votes"]
        return found + [name for name in shared if self.contents[name] != earlier.contents[name]]
