"""What a sweep prints at its end."""

import pandas as pd

from easyfirst.analysis.summaries import chosen_values
from easyfirst.analysis.verdict import ANSWERS, COMPLETE
from easyfirst.files import read_json
from easyfirst.show.tables import main_tables, spread
from easyfirst.store.arms import Run
from easyfirst.study import Study


def _is_listed(run: Run) -> bool:
    return run.listed and run.against is not False


def _short_table(study: Study) -> str:
    """The arms of the planned comparisons or, with no verdict, all that are listed."""
    results, planned = study.results, set()
    if (file := study.outputs / "comparisons.csv").exists():
        asked = pd.read_csv(file, dtype=str, keep_default_na=False).query(
            "role in ['baseline', 'control']"
        )
        planned = {*asked.arm, *asked.against}
    arms = [
        arm
        for arm in results.arms
        if (arm in planned if planned else _is_listed(results.first(arm)))
    ]
    simulated = " on simulated data" if study.cohort.data.simulated else ""
    rows = [
        {
            "arm": arm,
            "steps": sum(results.first(arm).steps),
            f"test AUC (%){simulated}, held out": spread(
                chosen_values(results, arm, "auc").query("stratum == 'all'").value
            ),
        }
        for arm in arms
    ]
    return pd.DataFrame(rows).to_string(index=False) if rows else ""


def summaries(study: Study, findings: list[str], notes: list[str]) -> dict[str, str]:
    """By length: the answers alone; with a short table and the notes; and with every table.

    `findings` are the answers that other notebooks gave, beside the verdict.
    """
    file = study.outputs / "verdict.txt"
    verdict = file.read_text("utf-8").strip().split("\n\n") if file.exists() else []
    saved = read_json(study.outputs / ANSWERS) or {"answers": [], "gaps": COMPLETE}
    brief = [each["sentence"] for each in saved["answers"]] + findings
    brief += [f"The authors' note: {study.settings.note}"] if study.settings.note else []
    parts = {
        "brief": brief if saved["gaps"] == COMPLETE else [*brief, saved["gaps"]],
        "usual": [_short_table(study), *verdict, *findings, *notes],
        "full": [*main_tables(study), *verdict, *findings, *notes],
    }
    # A blank line sets a table apart, and sentences follow each other.
    spaced = {
        name: [f"\n{p}\n" if "\n" in p else p for p in own if p] for name, own in parts.items()
    }
    return {name: "\n".join(own).replace("\n\n\n", "\n\n") for name, own in spaced.items()}
