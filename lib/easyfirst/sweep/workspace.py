"""All that one run of a sweep works from, fixed at its start: settings, data and code."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Literal

from easyfirst.data.snapshot import save_snapshot
from easyfirst.files import digest, package_digest, write
from easyfirst.settings.studyfile import settings_text
from easyfirst.store.job import Job
from easyfirst.study import Study
from easyfirst.sweep.modules import Pinned, modules_beside
from easyfirst.sweep.notebook import (
    MODULES,
    SweptNotebook,
    code_in,
    declared,
    notebook_digest,
    pin_modules,
    read_notebook,
)


class Workspace:
    """It is named by what it holds, so an interrupted or queued run finds its own again."""

    def __init__(self, study: Study, under: Path) -> None:
        self._study, self._under, settings = study, under, study.settings
        self._sources = {path: read_notebook(path) for path in map(Path, settings.notebooks)}
        sources = self._sources.items()
        self._modules = {path: modules_beside(path, code_in(each)) for path, each in sources}
        code = {path: notebook_digest(each, self._modules[path]) for path, each in sources}
        self.code = {f"the notebook {path.stem}": key for path, key in code.items()}
        self.code["easyfirst's code"] = package_digest()
        shared = (study.origin.science, study.origin.contents, package_digest())
        self._in_use: set[Path] = set()
        self._folders = {
            path: self._folder(path, digest(shared, key)) for path, key in code.items()
        }
        self.key = digest([folder.name for folder in self._folders.values()])[:16]
        self.folder = under / "runs" / self.key
        self.snapshot = self.folder / "data.json"
        self.batch_outputs, self.outputs = self.folder / "batch", self.folder / "next"
        self.on_slurm = self.folder / "on-slurm"

    def _folder(self, source: Path, key: str) -> Path:
        """Another one, if its kernels imported a module from elsewhere that is now edited."""
        self._in_use.add(folder := self._under / "batches" / f"{source.stem}-{key[:16]}")
        edited = Pinned(folder / MODULES, source.parent).edited(but=self._modules[source])
        return self._folder(source, digest(key, edited)) if edited else folder

    def prepare(self, kind: Literal["plan", "batch"]) -> list[SweptNotebook]:
        study, params = self._study, self.folder / "settings.yaml"
        save_snapshot(self.snapshot, study.cohorts, study.settings)
        write(params, settings_text(study.settings, self.folder))
        for source, folder in self._folders.items():
            pin_modules(source, folder, self._modules[source])
        asked = map(declared, self._sources.values())
        watched = [arm for each in asked for arm in each.get("watches", [])]
        notebooks = [
            SweptNotebook.prepare(
                notebook,
                source,
                self._folders[source],
                params,
                Job(kind, study.out, self.snapshot, self.batch_outputs, place, watched),
                study.settings.private,
            )
            for place, (source, notebook) in enumerate(self._sources.items())
        ]
        folds = study.settings.folds
        return [
            replace(each, fold=k, folds=folds) for each in notebooks for k in range(1, folds + 1)
        ]

    def clean_up(self) -> None:
        """Earlier runs' workings go too, as they may show names, unless jobs still need them."""
        shutil.rmtree(self.folder)
        if not any(self._under.glob(f"runs/*/{self.on_slurm.name}")):
            folders = [*self._under.glob("runs/*"), *self._under.glob("batches/*")]
            for folder in set(folders) - self._in_use:
                shutil.rmtree(folder, ignore_errors=True)
