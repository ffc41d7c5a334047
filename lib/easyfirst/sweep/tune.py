"""`easyfirst tune`: trains the baseline for each candidate, and ranks them on validation alone."""

import shlex
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd

from easyfirst.errors import ModelError, UserError
from easyfirst.files import write
from easyfirst.progress import Progress
from easyfirst.settings import Settings
from easyfirst.settings.schema import Tuned
from easyfirst.settings.studyfile import (
    TUNED,
    candidate_name,
    settings_text,
    values_of,
    with_candidate,
)
from easyfirst.store.keys import baseline_key, tuned_on
from easyfirst.study import Study
from easyfirst.sweep.notebook import SweptNotebook
from easyfirst.sweep.pool import Pool, alone, failed_seeds
from easyfirst.sweep.preflight import preflight
from easyfirst.sweep.workers import worker_environments
from easyfirst.sweep.workspace import Workspace

ARM = "baseline"
PARAMETERS = "params = None\nout = None\nonly_seeds = None"
TRAIN = f"""from easyfirst import Stage, Study
study = Study(params, out=out, only_seeds=only_seeds)
study.train("{ARM}", [Stage(study.cohort.train)])"""


def _prepare(settings: Settings, out: Path, folder: Path) -> tuple[Study, list[SweptNotebook]]:
    """A candidate is a sweep of one small notebook, so its stages are the study's own."""
    new, source = nbformat.v4.new_code_cell, folder / f"{folder.name}.ipynb"
    cells = [new(PARAMETERS, metadata={"tags": ["parameters"]}), new(TRAIN)]
    write(source, nbformat.writes(nbformat.v4.new_notebook(cells=cells)))
    study = Study(settings.model_copy(update={"notebooks": [str(source)]}), out)
    notebooks = Workspace(study, folder).prepare("batch")
    for mark in folder.glob("batches/*/seed-*"):  # a stored stage is found again at little cost
        mark.unlink()
    study.work_for(notebooks[0].job)
    return study, notebooks


def _by_seed(study: Study) -> np.ndarray:
    views = study.results.by_fold(ARM)
    return np.mean(
        [[each.on_validation for each in view.chosen(ARM).values()] for view in views], 0
    )


def train_candidates(
    notebooks: list[SweptNotebook],
    candidates: list[Settings],
    study: Study,
    workers: int | None,
    slurm: bool,
) -> None:
    earlier = len(study.store.trained())
    with Progress(f"Tuning {study.settings.name}", len(notebooks) * len(study.seeds)) as progress:

        def follow() -> None:
            # Seeds are marked a batch at a time, and the log lacks those that were stored already.
            marked = progress.total - sum(len(each.remaining(study.seeds)) for each in notebooks)
            progress.n = max(marked, len(study.store.trained()) - earlier)
            progress.advance()

        if slurm:
            from easyfirst.sweep.slurm import train_on_slurm

            train_on_slurm(notebooks, study.settings, workers, follow)
        else:
            heads = all(own.network.frozen for own in candidates)
            environments = worker_environments(workers, study.settings.hardware, heads)
            Pool(environments, follow).train(notebooks, study.seeds)


def tune(study: Study, workers: int | None, slurm: bool = False) -> str:
    """Returns the ranking to print."""
    settings, folder = study.settings, study.store.folder / "tune"
    if not settings.tune:
        raise UserError(
            "The study has no candidates. List them, as in"
            " `tune: [{training.learning_rate: 3e-4}, {training.learning_rate: 1e-3}]`."
        )
    if not len(study.cohort.validation):
        raise UserError(
            "`tune` ranks candidates on a validation split, and this study has none."
            " Set `data.validation`, for example to 0.15."
        )
    given = {candidate_name(keys): keys for keys in settings.tune}
    candidates = {name: with_candidate(settings, keys) for name, keys in given.items()}
    with alone(study.store):
        swept = {
            name: _prepare(own, study.out, folder / f"candidate-{number}")
            for number, (name, own) in enumerate(candidates.items(), 1)
        }
        if len({tuple(own.cohort.validation.image) for own, _ in swept.values()}) > 1:
            raise UserError(
                "The candidates' crops or sizes make different images identical, and so split them"
                " differently. Give the table a `data.split`, or use a larger crop."
            )
        notebooks = [notebook for _, own in swept.values() for notebook in own]
        for at, (name, (own, its_notebooks)) in enumerate(swept.items()):
            try:
                preflight(its_notebooks, own.settings, trains_here=not slurm, names_device=not at)
            except ModelError as error:
                raise ModelError(f"`tune`, {name}: {error}") from None
        train_candidates(notebooks, list(candidates.values()), study, workers, slurm)
        if failures := [
            f"{name} ({which}) failed: {why}"
            for name, (_, own) in swept.items()
            for which, why in failed_seeds(own, study.seeds).items()
        ]:
            raise UserError(*failures, "Nothing was ranked. Mend or remove that candidate.")
        areas = pd.DataFrame({name: _by_seed(own) for name, (own, _) in swept.items()})
        shutil.rmtree(folder)
        best = str(areas.mean().idxmax())
        winner = candidates[best].for_images(study.cohorts[0].augment)
        usual = values_of(settings, given[best])
        # tuned.yaml replaces the study file, so the others also name what only the winner changed.
        areas = areas.rename(columns=lambda name: candidate_name(usual | given[name]))
        areas = areas.loc[:, ~areas.columns.duplicated()]
        means = areas.mean().sort_values(ascending=False, kind="stable")
        record = Tuned(
            validation_auc=means.round(6).to_dict(),
            metric=settings.metric_name,
            winner=baseline_key(winner),
            **tuned_on(swept[best][0].cohorts),
        )
        write(
            study.out / TUNED, settings_text(winner.model_copy(update={"tuned": record}), study.out)
        )
    heading = f"validation {study.results.metric.words} (%)"
    spreads = (f"{100 * sd:.2f}" if sd == sd else "" for sd in areas.std()[means.index])
    rows = [
        f"{100 * mean:{len(heading)}.2f}  {sd:>13}  {name}"
        for (name, mean), sd in zip(means.items(), spreads, strict=True)
    ]
    table = "\n".join([f"{heading}  SD over seeds  candidate", *rows])
    return (
        f"{table}\n\n"
        f"The winner is {means.index[0]}. Run it with:\n"
        f"easyfirst run {shlex.quote(str(study.out / TUNED))}"
    )
