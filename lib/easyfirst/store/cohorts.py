"""What evaluation needs of a cohort. Each run names one, so it is never scored by other labels."""

import json
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path

import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.data.levels import level_names
from easyfirst.errors import NotTrainedError
from easyfirst.files import digest, read_json, write


@dataclass
class CohortRecord:
    """It holds no pixels, and names no image or patient."""

    classes: list[str]
    trained_on: str  # `Cohort.digest`
    tested_on: str  # equal for two arms whose test predictions can be compared
    external_digest: str
    levels: int
    columns: dict[str, list]
    internal: int

    @classmethod
    def of(cls, cohort: Cohort) -> "CohortRecord":
        table, test = cohort.table, cohort.test
        rows = pd.concat([cohort.validation, test, cohort.external]).sort_index()
        rows = rows.assign(row=rows.index, group=cohort.group_numbers)
        names = ("row", "split", "target", "level", "group", "site")
        return cls(
            list(cohort.classes),
            cohort.digest,
            digest(test.image.tolist(), test.target.tolist(), cohort.classes),
            cohort.external_digest,
            int(table.level.max()),
            {name: rows[name].tolist() for name in names if name in rows},
            cohort.internal,
        )

    @cached_property
    def key(self) -> str:
        return digest([getattr(self, each.name) for each in fields(self)])

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns).set_index("row")

    @cached_property
    def validation(self) -> pd.DataFrame:
        return self.table[self.table.split == "validation"]

    @cached_property
    def test(self) -> pd.DataFrame:
        return self.table[self.table.split == "test"]

    @cached_property
    def external(self) -> pd.DataFrame:
        return self.table[self.table.split == "external"]

    @property
    def level_names(self) -> dict[int, str]:
        return level_names(self.levels)


class CohortRecords:
    def __init__(self, folder: Path) -> None:
        self._folder, self._known = folder, dict[str, CohortRecord]()
        self._votes: dict[str, pd.DataFrame] = {}

    def add(self, cohort: Cohort, save: bool) -> str:
        record = CohortRecord.of(cohort)
        self._known[record.key] = record
        path = self._folder / f"{record.key}.json"
        if save and read_json(path) is None:
            write(path, json.dumps(asdict(record)))
        return record.key

    def add_votes(self, cohort: Cohort, save: bool) -> str:
        """Stores each tested image's votes for each class, apart from the record and its key."""
        if (
            not cohort.has_votes
            or not set(cohort.classes) <= set(cohort.counts)
            or cohort.task != "label"
        ):
            return ""
        counts = cohort.counts.loc[[*cohort.test.index, *cohort.external.index], cohort.classes]
        facts = {"index": counts.index.tolist(), "data": counts.to_numpy().tolist()}
        self._votes[key := digest(facts)] = pd.DataFrame(**facts)
        path = self._folder / f"votes-{key}.json"
        if save and read_json(path) is None:
            write(path, json.dumps(facts))
        return key

    def votes(self, key: str) -> pd.DataFrame | None:
        if key not in self._votes and (facts := read_json(self._folder / f"votes-{key}.json")):
            self._votes[key] = pd.DataFrame(**facts)
        return self._votes.get(key)

    def __getitem__(self, key: str) -> CohortRecord:
        if key not in self._known:
            if (found := read_json(self._folder / f"{key}.json")) is None:
                raise NotTrainedError("An arm's labels are not stored. Run its notebook again.")
            self._known[key] = CohortRecord(**found)
        return self._known[key]
