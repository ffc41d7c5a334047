"""What a sweep tells the kernels that it starts."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

VARIABLE = "EASYFIRST_JOB"


@dataclass(frozen=True)
class Job:
    # A plan trains nothing. A batch skips a stage that another kernel has, and comes back to it.
    kind: Literal["plan", "batch", "whole"]
    out: Path  # the study's folder
    snapshot: Path  # the data, as the sweep read it
    outputs: Path  # takes the arms, tables and figures, in the layout of the study's folder
    notebook: int = 0  # its place in the study's list
    watched: Sequence[str] = ()  # the arms whose training some notebook will ask to see
    own_runs: str = ""  # a folder for a second ledger, of this notebook's runs alone

    @property
    def reports(self) -> Path:
        return self.snapshot.with_name("reports.jsonl")

    def report(self, fold: int, seed: int, steps: int, title: str) -> None:
        """Tells the sweep, which may be on another node, that a stage has been trained."""
        with self.reports.open("a", encoding="utf-8") as file:
            file.write(json.dumps([self.notebook, fold, seed, steps, title]) + "\n")

    def environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self), default=str)}

    @classmethod
    def current(cls, out: Path) -> "Job | None":
        """This kernel's job, if it bears on that folder."""
        if not (told := json.loads(os.environ.get(VARIABLE, "null"))):
            return None
        job = cls(**told | {name: Path(told[name]) for name in ("out", "snapshot", "outputs")})
        return job if job.kind == "plan" or job.out.resolve() == out.resolve() else None
