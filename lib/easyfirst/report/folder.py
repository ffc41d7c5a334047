"""The files that make a trained study's folder a finished one."""

from pathlib import Path

import pandas as pd

from easyfirst.analysis import fairness, readers, truth
from easyfirst.analysis.finished import Finished
from easyfirst.data.images.pixels import square_hash
from easyfirst.errors import NotTrainedError
from easyfirst.files import frame_csv
from easyfirst.report import conclusion
from easyfirst.report.page import report_files
from easyfirst.report.provenance import as_finished
from easyfirst.settings.schema import IN_MEMORY
from easyfirst.store import facts
from easyfirst.study import Study

MOST_BESIDE_READERS = 4  # arms


def _split_table(study: Study) -> pd.DataFrame:
    """Under folds, `level` and `split` are the first fold's."""
    tables = [each.rows if each.data.truth else each.table for each in study.cohorts]
    table = tables[0].assign(row=tables[0].index)
    if study.settings.folds > 1:
        marks = [
            (each.split == "validation").map({True: f"{fold} ", False: ""})
            for fold, each in enumerate(tables, 1)
        ]
        table["validates_in"] = pd.concat(marks, axis=1).sum(axis=1).str.strip()
    names = ["image", "label", "level", "group", "split", "row", "site", "fold", "validates_in"]
    table, cohort = table[[name for name in names if name in table]], study.cohort
    if cohort.data.table != IN_MEMORY:
        return table
    # A position is no name, so `easyfirst pool` knows these images by a hash.
    inputs = cohort.pixels if cohort.features is None else cohort.features
    return table.assign(content=[square_hash(each.tobytes()) for each in inputs[: len(table)]])


def _compare_with_readers(study: Study, finished: Finished) -> None:
    if study.cohort.votes is None or not (study.cohort.rated.votes > 1).any():
        return
    arms = [
        arm
        for arm in finished.main_arms
        if finished.scores(arm, "test").classes == study.cohort.classes
    ]
    # Tied images count, and an arm that kept no weights has no predictions for them.
    sizes = {arm: len(readers.rated(study, arm, "test").images) for arm in arms}
    if arms := [arm for arm in arms if sizes[arm] == max(sizes.values())]:
        fairness.save(study, fairness.against_readers(study, arms[:MOST_BESIDE_READERS]))


def write_report(study: Study, contents: dict[str, str], keeps_readers: bool = False) -> Finished:
    """With the files behind it. `contents` are hashes of all that was read."""
    finished = as_finished(study, contents)
    if not (keeps_readers and (study.outputs / fairness.FILE).exists()):
        _compare_with_readers(study, finished)
    if (cohort := study.cohort).data.truth:
        rows = cohort.rows.assign(patient=cohort.group_numbers)
        rows.loc[cohort.rated.index, "split"] = "test"  # in some fold
        votes = None if cohort.votes is None else readers.shown_votes(cohort)
        found = truth.against_the_truth(rows, votes, cohort.classes, finished.metric)
        study.write(truth.FILE, frame_csv(found))
    study.write(facts.FILE, finished.facts.as_file())
    study.write("split.csv", frame_csv(_split_table(study)))
    for name, content in report_files(finished, study.outputs).items():
        study.write(name, content)
    return finished


def finish(study: Study) -> Path:
    """For a study that was trained by hand. Returns the report's path."""
    if not study.results.arms:
        raise NotTrainedError("There is nothing to report. Call `study.train` first.")
    conclusion.conclude(study)
    write_report(study, study.origin.contents)
    return study.outputs / "report.html"
