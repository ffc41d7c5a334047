"""One notebook of a sweep, in one fold: which seeds it has finished, and running it for more."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nbformat

from easyfirst.errors import UserError
from easyfirst.files import digest, write
from easyfirst.settings.studyfile import FOLD_VARIABLE
from easyfirst.store.job import Job
from easyfirst.sweep.kernel import execute, tags
from easyfirst.sweep.modules import Pinned, Texts

PARAMETERS = ("params", "out", "only_seeds")
MODULES = "modules.json"
FINISH = "from easyfirst.training.queue import Queue\nQueue.finish_all()"
START = "import easyfirst.sweep.modules as _own\n_own.Pinned({!r}, {!r}).install()\ndel _own\n"


def read_notebook(path: Path) -> Any:
    """The notebook without outputs, checked for parameters: papermill would only warn."""
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8"), as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise UserError(f"{path.name} is not a Jupyter notebook.") from None
    notebook = nbformat.v4.upgrade(notebook)  # gives older notebooks their cell ids
    cells = "\n".join(cell.source for cell in notebook.cells if "parameters" in tags(cell))
    if absent := [name for name in PARAMETERS if not re.search(rf"\b{name}\b", cells)]:
        raise UserError(
            f"{path.name} needs a cell tagged `parameters` that sets {', '.join(absent)}."
        )
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook


def code_in(notebook: Any) -> str:
    return "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")


def declared(notebook: Any) -> dict[str, Any]:
    """What a notebook says of itself, in its metadata."""
    return notebook.metadata.get("easyfirst", {})


def notebook_digest(notebook: Any, modules: Texts) -> str:
    cells = [(cell.source, cell.metadata.get("tags")) for cell in notebook.cells]
    return digest(cells, list(modules.items()))


def pin_modules(source: Path, folder: Path, modules: Texts) -> None:
    """For the kernels of the notebook that works in that folder."""
    file, root = (folder / MODULES).absolute(), source.parent.absolute()
    Pinned(file, root).add(modules)
    write(folder / "start.py", START.format(str(file), str(root)))


@dataclass(frozen=True)
class SweptNotebook:
    """It runs from a copy in the store, so an edit cannot reach a job that is already queued."""

    source: Path
    folder: Path  # named by a hash of the code, settings and data, so its marks are never stale
    params: Path
    job: Job  # for its batches
    private: bool
    trains: bool
    concludes: bool  # it reads every arm, so it runs last and opens the report
    reads: Sequence[str]  # the keys that it says it reads, of those that only notebooks do
    fold: int = 1
    folds: int = 1

    @classmethod
    def prepare(
        cls, notebook: Any, source: Path, folder: Path, params: Path, job: Job, private: bool
    ) -> "SweptNotebook":
        write(folder / "notebook.ipynb", nbformat.writes(notebook))
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        trains = not all("report" in tags(cell) or "parameters" in tags(cell) for cell in code)
        said = declared(notebook)
        concludes, reads = said.get("concludes", False), said.get("reads", [])
        return cls(source, folder, params, job, private, trains, concludes, reads)

    @property
    def name(self) -> str:
        return self.source.stem

    @property
    def title(self) -> str:
        return f"{self.name}, fold {self.fold}" if self.folds > 1 else self.name

    @property
    def _suffix(self) -> str:
        return f".fold-{self.fold}" if self.folds > 1 else ""

    def mark(self, seed: int, outcome: str = "done") -> Path:
        return self.folder / f"seed-{seed}{self._suffix}.{outcome}"

    @property
    def batch_runs(self) -> Path:
        """Where its batches list what they trained. Like its marks, that outlasts the run."""
        return self.folder / f"arms{self._suffix}"

    @property
    def whole_runs(self) -> Path:
        """The same, for its pass over all seeds in this run."""
        return self.job.snapshot.with_name("whole") / f"{self.job.notebook}{self._suffix}"

    def remaining(self, seeds: list[int]) -> list[int]:
        return [seed for seed in seeds if self.trains and not self.mark(seed).exists()]

    def run_batch(self, seeds: list[int], environment: Mapping[str, str]) -> None:
        """Only the cells that train: those tagged `report` wait for the pass over all seeds."""
        notebook = self._training_cells()
        notebook.cells.append(nbformat.v4.new_code_cell(FINISH))
        span = "-".join(map(str, sorted({seeds[0], seeds[-1]})))
        destination = self.folder / "batches" / f"{self.name}.seed-{span}{self._suffix}.ipynb"
        job = replace(self.job, own_runs=str(self.batch_runs))
        self._execute(notebook, seeds, job, destination, environment)

    def help_batch(self, seeds: list[int], environment: Mapping[str, str], scratch: Path) -> None:
        """Train whichever of a running batch's stages its own kernel has not reached."""
        job = replace(self.job, outputs=scratch)
        self._execute(self._training_cells(), seeds, job, scratch / "help.ipynb", environment)

    def run_whole(
        self, seeds: list[int] | None, environment: Mapping[str, str], outputs: Path
    ) -> str:
        """Every cell. Returns why it does not apply to the study, if it does not."""
        notebook = nbformat.read(self.folder / "notebook.ipynb", as_version=4)
        job = replace(self.job, kind="whole", outputs=outputs, own_runs=str(self.whole_runs))
        destination = outputs / "executed" / f"{self.name}.ipynb"
        if self.fold > 1:  # the first fold's is the one to read
            destination = self.folder / f"{self.name}{self._suffix}.ipynb"
        shutil.rmtree(self.whole_runs, ignore_errors=True)
        return self._execute(notebook, seeds, job, destination, environment)

    def _training_cells(self) -> Any:
        notebook = nbformat.read(self.folder / "notebook.ipynb", as_version=4)
        notebook.cells = [cell for cell in notebook.cells if "report" not in tags(cell)]
        return notebook

    def _execute(
        self,
        notebook: Any,
        seeds: list[int] | None,
        job: Job,
        destination: Path,
        environment: Mapping[str, str],
    ) -> str:
        # The kernel works in the study's folder, so no path of this machine enters the notebook.
        # IPython runs the start-up file before any cell, and then the user's modules can be found.
        own = job.environment() | {"PYTHONSTARTUP": str(self.folder.absolute() / "start.py")}
        own[FOLD_VARIABLE] = str(self.fold)
        params = os.path.relpath(self.params.resolve(), job.out.resolve())
        parameters = dict(zip(PARAMETERS, (params, ".", seeds), strict=True))
        secrets = self.folder / f"traceback-{destination.stem}.txt" if self.private else None
        return execute(notebook, parameters, destination, job.out, {**environment, **own}, secrets)
