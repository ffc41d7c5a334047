"""The files that make a study's folder a finished one."""

import json
from html import escape
from pathlib import Path

import pandas as pd

from easyfirst.data.images.pixels import square_hash
from easyfirst.errors import NotTrainedError
from easyfirst.files import frame_csv
from easyfirst.report import conclusion, methods
from easyfirst.report.opening import opening, paragraphs
from easyfirst.report.provenance import provenance
from easyfirst.settings.schema import IN_MEMORY
from easyfirst.show.html import table_html
from easyfirst.show.tables import comparisons
from easyfirst.study import Study

OTHERS = "Comparisons that were not planned"


def _split_table(study: Study) -> pd.DataFrame:
    """Under folds, `level` and `split` are the first fold's."""
    table = study.cohorts[0].table.assign(row=study.cohort.table.index)
    if study.settings.folds > 1:
        marks = [
            (each.table.split == "validation").map({True: f"{each.fold} ", False: ""})
            for each in study.cohorts
        ]
        table["validates_in"] = pd.concat(marks, axis=1).sum(axis=1).str.strip()
    names = ["image", "label", "level", "group", "split", "row", "site", "fold", "validates_in"]
    table, cohort = table[[name for name in names if name in table]], study.cohort
    if cohort.data.table != IN_MEMORY:
        return table
    # A position is no name, so `easyfirst pool` knows these images by a hash.
    inputs = cohort.pixels if cohort.features is None else cohort.features
    return table.assign(content=[square_hash(each.tobytes()) for each in inputs])


def write_record(study: Study, contents: dict[str, str]) -> None:
    """What it was run with, and on which images. `contents` are hashes of all that was read."""
    facts = provenance(study) | {"contents": contents}
    study.write("provenance.json", json.dumps(facts, indent=2) + "\n")
    study.write("split.csv", frame_csv(_split_table(study)))


def write_page(study: Study, first_page: str, rest: str, more_style: str = "") -> Path:
    """report.html, which needs no network."""
    name = escape(study.settings.name)
    style = Path(__file__).with_name("report.css").read_text("utf-8")
    study.write(
        "report.html",
        f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{name}: easyfirst report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>{more_style}{style}</style></head>
<body><main><header><h1>{name}</h1>{first_page}</header>
{rest}</main></body></html>
""",
    )
    return study.outputs / "report.html"


def finish(study: Study) -> Path:
    """For a study that was trained by hand. Returns the report's path."""
    if not study.results.arms:
        raise NotTrainedError("There is nothing to report. Call `study.train` first.")
    _, others = conclusion.conclude(study)
    write_record(study, study.origin.contents)
    rest = f"<h2>{OTHERS}</h2>{table_html(comparisons(others))}" if others else ""
    rest += "<h2>Methods</h2>" + paragraphs(methods.save(study).split("\n\n"))
    return write_page(study, opening(study, with_design=False), rest)
