"""A whole sweep: train in batches, execute each notebook over all seeds, and write the folder."""

import copy
import shutil
from dataclasses import replace
from pathlib import Path

from easyfirst.analysis import picks, records
from easyfirst.analysis.questions import asked, rivals_of, untrained
from easyfirst.data.tables.sheet import table_files
from easyfirst.errors import UserError, listing
from easyfirst.files import csv_text, read_json, write
from easyfirst.handover.export import export_model
from easyfirst.progress import Progress
from easyfirst.report import conclusion, conditions
from easyfirst.report.folder import write_report
from easyfirst.report.notebooks import raised_sentences
from easyfirst.settings.studyfile import settings_text
from easyfirst.store.keys import is_tuned_on
from easyfirst.store.outputs import RESULTS, SETTINGS, Written, finish_publishing, publish
from easyfirst.study import Study
from easyfirst.sweep.meter import Meter
from easyfirst.sweep.notebook import SweptNotebook
from easyfirst.sweep.pool import Pool, alone, announce, failed_seeds
from easyfirst.sweep.preflight import preflight
from easyfirst.sweep.printout import summaries
from easyfirst.sweep.receipt import Receipt
from easyfirst.sweep.whole import WholePass
from easyfirst.sweep.workers import worker_environments
from easyfirst.sweep.workspace import Workspace


class Sweep:
    def __init__(self, study: Study, workers: int | None) -> None:
        self.study, self.workers = study, workers
        self.failures: dict[str, str] = {}  # which notebook and seeds, and why
        hardware, heads = study.settings.hardware, study.settings.network.frozen
        self._pool = Pool(worker_environments(workers, hardware, heads))
        self._workspace = Workspace(study, study.store.folder)
        self._table_read = self._table_saved()
        contents = study.origin.contents | self._workspace.code
        self._origin = replace(study.origin, contents=contents)

    def run(self, slurm: bool = False, again: bool = False) -> dict[str, str]:
        """Returns the summary to print, at each length. What failed is left in `failures`."""
        study, workspace = self.study, self._workspace
        homes = {(study.out / name).resolve() for name in ("executed", "batches")}
        if any(Path(path).resolve().parent in homes for path in study.settings.notebooks):
            raise UserError("The sweep would overwrite its own notebooks. Choose another --out.")
        with alone(study.store):
            finish_publishing(study.out)
            receipt, damaged = Receipt(study, workspace.key), self._remove_damaged()
            if not again and not damaged and (summary := receipt.summary()) is not None:
                announce(
                    "Nothing has changed since the last run. --again executes the notebooks anyway"
                )
                return summary

            held = Written.read(study.out)
            if held and (changes := self._origin.changes_since(held.origin, incidental=True)):
                announce(
                    f"This run will replace the folder's results. Changed: {listing(changes, 20)}"
                )
            notebooks = workspace.prepare("batch")
            self._reset(notebooks, again or damaged)
            preflight(notebooks, study.settings, trains_here=not slurm)
            self._train(notebooks, slurm)
            self.failures |= failed_seeds(notebooks, study.seeds)
            with Progress(
                "Writing the notebooks and the report", len(study.settings.notebooks)
            ) as progress:
                self._pool.follow = progress.advance
                summary = self._conclude(notebooks, progress)
            publish(study.out, workspace.outputs, self._origin, study.seeds, study.ledger.folder)
            workspace.clean_up()
            study.results.refresh()
            if not self.failures:
                receipt.save(summary)
            self._say_if_the_data_changed()
            return summary

    def _train(self, notebooks: list[SweptNotebook], slurm: bool) -> None:
        study = self.study
        with Progress(f"Training {study.settings.name}") as progress:
            self._pool.follow = meter = Meter(notebooks, study.seeds, progress)
            if slurm:
                from easyfirst.sweep.slurm import train_on_slurm

                self._workspace.on_slurm.touch()
                train_on_slurm(notebooks, study.settings, self.workers, meter)
            else:
                self._pool.train(notebooks, study.seeds)

    def _remove_damaged(self) -> bool:
        self.study.store.sweep_partial_files()
        damaged = self.study.store.damaged()
        for path in damaged:
            announce(f"{path.name} was damaged, and will be made again where it is needed")
            path.unlink()
        return bool(damaged)

    def _reset(self, notebooks: list[SweptNotebook], distrust: bool) -> None:
        """Failed seeds are tried again, and so are all if their stages may not be there."""
        runs = self.study.ledger.runs()
        stages = (self.study.store.predictions(key) for run in runs for key in run.keys)
        distrust = distrust or not all(path.exists() for path in stages)
        for notebook in notebooks:
            marks = list(notebook.folder.glob("seed-*" if distrust else "seed-*.failed"))
            for mark in marks:
                mark.unlink()
            for batch in notebook.folder.glob("batches/*.ipynb"):
                if distrust or b'"output_type": "error"' in batch.read_bytes():
                    batch.unlink()
            shutil.rmtree(notebook.whole_runs, ignore_errors=True)
            if distrust:
                shutil.rmtree(notebook.batch_runs, ignore_errors=True)
        shutil.rmtree(self._workspace.outputs, ignore_errors=True)
        if distrust:
            shutil.rmtree(self._workspace.batch_outputs, ignore_errors=True)

    def _conclude(self, notebooks: list[SweptNotebook], progress: Progress) -> dict[str, str]:
        """Writes every output of the run, in the workspace."""
        staged = self._workspace.outputs
        whole = WholePass(self.study, self._pool, staged, self.failures)
        whole.run(notebooks, progress)
        notebooks = [each for each in notebooks if each.fold == 1]

        study = copy.copy(self.study)
        study.work_for(replace(notebooks[0].job, kind="whole", outputs=staged))
        study.write(RESULTS, study.results.as_csv())
        self._answer(study)
        study.write(SETTINGS, settings_text(study.settings, study.out))
        tuned = study.settings.tuned
        if tuned and is_tuned_on(study.settings, study.cohorts):
            ranking = csv_text(
                ["candidate", f"validation_{tuned.metric}"], tuned.validation_auc.items()
            )
            write(staged / "tuning.csv", ranking)
        for batch in (path for each in notebooks for path in each.folder.glob("batches/*.ipynb")):
            write(staged / "batches" / batch.name, batch.read_bytes())
        finished = write_report(study, self._origin.contents, keeps_readers=True)
        said = [" ".join(conditions.trade(finished) or []), *raised_sentences(finished)]
        return summaries(study, said, [*whole.excuses.values(), export_model(study)])

    def _answer(self, study: Study) -> None:
        """The study file's questions are answered even if no notebook asks them."""
        if not self.failures and (absent := untrained(study, study.results.arms)):
            self.failures["A planned question"] = " ".join(absent)
        saved = read_json(study.outputs / conclusion.ANSWERS) or {"answers": []}
        answered = [[row["arms"] for row in each["rows"]] for each in saved["answers"]]
        wanted = [
            [[each.arm or picks.name_of(each.members), rival] for rival in rivals_of(each)]
            for each in asked(study)
        ]
        if study.settings.questions and any(pairs not in answered for pairs in wanted):
            conclusion.conclude(study)
        elif not (study.outputs / conclusion.ANSWERS).exists():
            records.save_predictions(study)

    def _say_if_the_data_changed(self) -> None:
        if self._table_saved() != self._table_read:
            announce("The table was saved during this run. The results are for it as it was before")

    def _table_saved(self) -> list[int]:
        files = table_files(self.study.cohort.data)
        return [path.stat().st_mtime_ns for path in files if path.exists()]
