"""What a sweep prints at its end."""

import pandas as pd

from easyfirst.analysis.summaries import chosen_values
from easyfirst.report import conclusion, findings
from easyfirst.report.caveats import as_caveat
from easyfirst.show.tables import main_tables, spread
from easyfirst.study import Study


def _short_table(study: Study, arms: list[str]) -> str:
    results = study.results
    simulated = " on simulated data" if study.cohort.data.simulated else ""
    rows = [
        {
            "arm": arm,
            "steps": sum(results.first(arm).steps),
            f"test {results.metric.words} (%){simulated}, held out": spread(
                chosen_values(results, arm, results.metric.name).query("stratum == 'all'").value
            ),
        }
        for arm in arms
    ]
    return pd.DataFrame(rows).to_string(index=False) if rows else ""


def summaries(study: Study, raised: list[str], notes: list[str]) -> dict[str, str]:
    """By length: the answers and caveats; with a short table and the notes; and with every table.

    `raised` are the answers that other notebooks gave, beside the verdict.
    """
    saved, listed = conclusion.saved(study), conclusion.listed_arms(study)
    answers = [each["sentence"] for each in saved["answers"]]
    answers = answers or [findings.own_figures(study, arm) for arm in listed[:1]]
    beside = list(map(as_caveat, saved["notes"]))
    beside += [f"The authors' note: {study.settings.note}"] if study.settings.note else []
    beside += [] if saved["gaps"] == conclusion.COMPLETE else [saved["gaps"]]
    file = study.outputs / "verdict.txt"
    said = file.read_text("utf-8").strip().split("\n\n") if file.exists() else answers + beside
    table = _short_table(study, conclusion.named_arms(study, saved["answers"]) or listed)
    parts = {
        "brief": [*answers, *raised, *beside],
        "usual": [table, *said, *raised, *notes],
        "full": [*main_tables(study), *said, *raised, *notes],
    }
    # A blank line sets a table apart, and sentences follow each other.
    spaced = {
        name: [f"\n{p}\n" if "\n" in p else p for p in own if p] for name, own in parts.items()
    }
    return {name: "\n".join(own).replace("\n\n\n", "\n\n") for name, own in spaced.items()}
