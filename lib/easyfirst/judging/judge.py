"""From labels and tables of predictions to a finished folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from easyfirst.analysis import comparisons, fairness, performance, truth
from easyfirst.analysis.comparisons import PREFIX, Planned
from easyfirst.analysis.confidence import USUAL, bonferroni
from easyfirst.analysis.finished import Finished
from easyfirst.analysis.questions import refuse_itself
from easyfirst.analysis.verdict import Answer
from easyfirst.data.frames import labels_from_frame
from easyfirst.data.labels_alone import Labelled, load_labels
from easyfirst.data.summary import ungrouped
from easyfirst.data.tables.sheet import Sheet
from easyfirst.errors import UserError, counted, in_a_sentence, listing, quoted, suggest
from easyfirst.evaluation import predictions
from easyfirst.files import frame_csv, read_json
from easyfirst.judging import reading
from easyfirst.judging.table import join
from easyfirst.report import description, findings
from easyfirst.report.answers import answers
from easyfirst.report.caveats import as_caveat
from easyfirst.report.page import report_files
from easyfirst.report.provenance import label_facts, software
from easyfirst.settings import Settings
from easyfirst.settings.studyfile import find_study, load_settings, settings_text
from easyfirst.store import facts, outputs
from easyfirst.store.facts import DataFacts, Facts

UNCHECKED = (
    "The models were trained elsewhere. Nothing here can show that they, and the choice of their"
    " settings, never saw these patients, or that they trained for as long as each other."
)


@dataclass(repr=False)
class Judged:
    answers: list[Answer]  # for each question on the test images, then on any external ones
    performance: pd.DataFrame  # as in performance.csv
    report: Path
    text: str  # as the command prints it

    def __repr__(self) -> str:
        return self.text


def _sheets(given: Any) -> Iterator[tuple[str, Sheet]]:
    """Each with the name for its arm, if it has no such column."""
    if isinstance(given, Mapping):
        named = [(str(name), each) for name, each in given.items()]
    else:
        named = [("", each) for each in (given if isinstance(given, list | tuple) else [given])]
    if not named:
        raise UserError("Give at least one table of predictions.")
    names = [Path(each).name for _, each in named if isinstance(each, str | os.PathLike)]
    for name, each in named:
        if isinstance(each, str | os.PathLike):
            path = Path(each).expanduser()
            shown = path.name if names.count(path.name) == 1 else str(each)
            yield name or Path(path.name.removesuffix(".gz")).stem, reading.from_file(path, shown)
        else:
            yield (
                name or "model",
                reading.from_frame(each, f"the frame {name!r}" if name else "the frame"),
            )


def _plans(settings: Settings, table: pd.DataFrame, against: str | None) -> list[Planned]:
    """The study's `questions` that are about these arms. Any other arm meets the baseline."""
    seeds = table.groupby("arm", sort=False).seed.nunique()
    arms = list(map(str, seeds.index))
    if (baseline := arms[0] if against is None else against) not in arms:
        raise UserError(
            f"There is no arm '{against}', only {quoted(arms)}.{suggest(baseline, arms)}"
        )
    asked = []
    for each in settings.questions or []:
        if each.best_of and set(each.members) <= set(arms):
            raise UserError("`best_of` needs models that easyfirst trained. Ask about each arm.")
        if each.arm in arms and against in (None, each.against or against):
            if absent := [name for name in each.names if name not in arms]:
                raise UserError(
                    f"The study's question about '{each.arm}' needs predictions for"
                    f" {quoted(absent)}. Give them, or change `questions`."
                )
            rivals = [each.against or baseline, *(each.controls or [])]
            refuse_itself(each.members, rivals)
            asked.append((str(each.arm), rivals, USUAL))
    named = {baseline, *(name for arm, rivals, _ in asked for name in (arm, *rivals))}
    others = [arm for arm in arms if arm not in named]
    asked += [(arm, [baseline], bonferroni(len(others))) for arm in others]
    return [
        Planned(
            arm, rival, prefix + settings.metric_name, level, "control" if at else "baseline"
        )._replace(of_models=min(seeds[arm], seeds[rival]) == 1)
        for split, prefix in PREFIX.items()
        if (table.split == split).any()
        for arm, rivals, level in asked
        for at, rival in enumerate(rivals)
    ]


def _caveats(table: pd.DataFrame, study: Labelled, metric: str) -> Iterator[str]:
    yield UNCHECKED
    seeds, labels = table.groupby("arm", sort=False).seed.nunique(), study.labels
    if seeds.max() == 1 == len(seeds):
        yield "With one seed, the intervals speak of this trained model, and not of its method."
    elif 1 == seeds.min() < seeds.max():
        for lone in seeds.index[seeds == 1]:
            yield f"With one seed, '{lone}' stands for that trained model, and not for its method."
    is_hard = (
        table.filter(regex="^p_").isin([0, 1]).all(axis=1).groupby(table.arm, sort=False).all()
    )
    for arm in is_hard.index[is_hard & (metric == "auc")]:
        yield (
            f"The scores of '{arm}' are all 0 or 1, so its AUC is that of its answers, and lower"
            " than its probabilities would give. Check that they are not a copy of the labels."
        )
    if not (study.data.group and (study.data.recipe or labels.table.patient.duplicated().any())):
        yield ungrouped(study.data)
    if absent := sorted(set(labels.classes) - set(table.label[table.split == "test"].unique())):
        yield f"No test image is {listing(absent)}, so the figures leave that out."
    yield from dict.fromkeys(labels.notes)


def _how_it_was_taken(
    parts: Sequence[reading.Part], table: pd.DataFrame, study: Labelled
) -> list[str]:
    kinds: dict[str, dict[str, None]] = {}
    for part in parts:
        kinds.setdefault(part.kind, {})[f"'{part.arm}'"] = None
    seeds, folds = table.groupby("arm").seed.nunique().max(), table.fold.max()
    said = [
        f"The predictions covered {table.row.nunique():,} of the study's"
        f" {len(study.labels.table):,} images, with {counted(seeds, 'seed')}"
        f"{f' in each of {folds} folds' if folds > 1 else ''}.",
        *(
            f"The scores of {in_a_sentence(list(own))} were taken for {kind}."
            for kind, own in kinds.items()
        ),
    ]
    if table[predictions.NAMED].notna().any():
        said.append("A model named its likeliest class, unless its table gave a prediction.")
    return said


def _split_table(table: pd.DataFrame, study: Labelled) -> pd.DataFrame:
    rows = table.drop_duplicates("row").set_index("row")
    images = study.labels.table[["image", "label", "group"]].join(
        rows[["split", "fold"]], how="inner"
    )
    return images.assign(row=images.index, fold=images.fold.where(images.split == "test", 0))


def _refuse_to_replace(out: Path, settings: Settings, given: Any) -> None:
    if out.is_file():
        raise UserError(f"{out} is a file. Give a folder for the results.")
    is_a_study = (out / predictions.FILE).exists() and (out / outputs.SETTINGS).exists()
    was_judged = (read_json(out / facts.FILE) or {}).get("made elsewhere")
    if (out / "store" / "stages").exists() or (is_a_study and not was_judged):
        raise UserError(f"{out} holds a study that easyfirst trained. Choose another folder.")
    if why := outputs.why_not_writable(out, out, settings.data):
        raise UserError(why)
    listed = given.values() if isinstance(given, Mapping) else given
    for each in listed if isinstance(given, Mapping | list | tuple) else [given]:
        is_file = isinstance(each, str | os.PathLike)
        if (
            is_file
            and Path(each).name in outputs.NAMES
            and Path(each).resolve().parent == out.resolve()
        ):
            raise UserError(f"The results would replace your {each}. Choose another folder.")


def _text(study: Finished, found: list[Answer]) -> str:
    own = [findings.figures_in_words(arm, study.performance(arm)) for arm in study.arms]
    said = [" ".join([*description.tasks(study), *study.facts.made_elsewhere])]
    said += [*own, *(each.sentence for each in found), *map(as_caveat, study.facts.caveats)]
    return "\n\n".join(said)


def judge_with(
    settings: Settings, given: Any, out: Path, against: str | None, sheet: Sheet | None = None
) -> Judged:
    _refuse_to_replace(out := out.expanduser().absolute(), settings, given)
    study = load_labels(settings.data, sheet)
    labels = study.labels
    parts = [
        part for arm, own in _sheets(given) for part in reading.parts_of(own, arm, labels.classes)
    ]
    every, said = join(parts, labels)
    table = every[every.label.notna()] if every.label.hasnans else every
    if unscored := every.row.nunique() - table.row.nunique():
        said.append(
            f"With nothing to be scored against, {counted(unscored, 'image')} counted only in the"
            " comparison with readers."
        )
    plans, tested = _plans(settings, table, against), every.row[every.split == "test"].unique()
    recorded = Facts(
        **software(),
        data=DataFacts(**label_facts(study.data, labels, tested)),
        made_elsewhere=[*_how_it_was_taken(parts, table, study), *said],
        caveats=list(_caveats(table, study, settings.metric_name)),
    )
    sizes = {
        "seeds": int(table.groupby("arm").seed.nunique().max()),
        "folds": int(table.fold.max()),
    }
    data = settings.data.model_copy(update={"split": None, "external": study.data.external})
    settings = settings.model_copy(update=sizes | {"data": data, "conditions": None})
    finished = Finished(out, table, settings, plans, recorded)
    own = pd.concat(map(finished.performance, finished.arms), ignore_index=True)
    rows = [row for each in finished.questions for row in each.rows]
    text = _text(finished, found := answers(finished))
    files: dict[str, bytes | str] = {
        predictions.FILE: predictions.as_file(table),
        comparisons.FILE: comparisons.plans_csv(plans),
        "verdict.csv": comparisons.verdict_csv(plans, rows),
        "verdict.txt": text + "\n",
        performance.FILE: frame_csv(own),
        "split.csv": frame_csv(_split_table(table, study)),
        outputs.SETTINGS: settings_text(settings, out),
        facts.FILE: recorded.as_file(),
    }
    if study.data.truth:
        votes = labels.votes
        if votes is not None and (settings.private or study.data.slots):
            word = "Slot" if study.data.slots else "Reader"
            votes = votes.set_axis([f"{word} {k + 1}" for k in range(votes.shape[1])], axis=1)
        images = labels.table.assign(split=every.groupby("row").split.first())
        beside = truth.against_the_truth(images, votes, labels.classes, finished.metric)
        files[truth.FILE] = frame_csv(beside)
    rated = finished.scores if table is every else replace(finished, table=every).scores
    if labels.votes is not None and recorded.data.has_votes:
        files[fairness.FILE] = frame_csv(
            fairness.kappas_of(rated, labels.votes, finished.main_arms)
        )
    outputs.replace_all(out, files)
    outputs.add(out, report_files(finished, out))
    return Judged(found, own, out / "report.html", text)


def judge(
    labels: pd.DataFrame | str | Path,
    predictions: Any,
    *,
    out: str | Path,
    against: str | None = None,
    **keys: Any,
) -> Judged:
    """Judges predictions that were made anywhere, and writes a finished folder in `out`.

    labels: a frame, with the study file's `keys` for its columns; or a study file.
    predictions: a frame or a file; a list of them; or a dict of them, by the arms' names.
    against: the arm that the others are compared with. By default it is the first.
    """
    if not isinstance(labels, str | os.PathLike):
        keys.setdefault("name", Path(out).expanduser().resolve().name)
        settings, sheet = labels_from_frame(labels, keys)
        return judge_with(settings, predictions, Path(out), against, sheet)
    if keys:
        raise UserError(f"With a study file, `{next(iter(keys))}` belongs in that file.")
    settings = load_settings(find_study(Path(labels)), find_notebooks=False)
    return judge_with(settings, predictions, Path(out), against)
