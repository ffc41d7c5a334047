"""Records what a study was run with: its data, each arm's definition, versions and hardware."""

import platform
from importlib.metadata import version
from typing import Any

import psutil

from easyfirst import __version__
from easyfirst.analysis import comparisons, picks
from easyfirst.analysis.finished import Finished
from easyfirst.analysis.readers import from_counts
from easyfirst.analysis.verdict import is_an_order
from easyfirst.data.cohort import Cohort
from easyfirst.data.tables.labels import Labels
from easyfirst.report import conclusion
from easyfirst.settings import Data
from easyfirst.store.facts import ArmFacts, DataFacts, Facts
from easyfirst.store.keys import baseline_key, identify, is_tuned_on
from easyfirst.study import Study

LIBRARIES = ("torch", "timm", "transformers", "numpy")


def software() -> dict[str, Any]:
    libraries = ("numpy", "pandas", "scipy", "scikit-learn", "papermill")
    return {
        "easyfirst": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in libraries},
        "machine": f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores",
    }


def label_facts(data: Data, labels: Labels | Cohort, rows: Any) -> dict[str, Any]:
    """What is known without the images. The readers are those of these rows."""
    counts = labels.counts.loc[rows]
    cast = counts.sum(axis=1)
    cast, table = cast[cast > 0], labels.rows if isinstance(labels, Cohort) else labels.table
    has_votes = bool((cast > 1).any())
    return {
        "about": data.about,
        "simulated": data.simulated,
        "slots": data.slots,
        "has_given_labels": bool(data.label),
        "truth": data.truth or "",
        "tied": int(((table.label == "") & (labels.counts.sum(axis=1) > 0)).sum()),
        "has_votes": has_votes,
        "readers": [int(cast.min()), int(cast.max())] if has_votes else [],
        "agreement": from_counts(counts, len(labels.classes) * bool(data.ordered)).tolist()
        if has_votes
        else [],
        "left_out": {why: len(names) for why, names in labels.left_out.items()},
        "merged": labels.merged,
    }


def _data(cohort: Cohort) -> DataFacts:
    how, train = cohort.preparation, cohort.train
    return DataFacts(
        **label_facts(cohort.data, cohort, cohort.read.index),
        has_given_split=bool(cohort.data.split),
        sizes={split: len(getattr(cohort, split)) for split in ("train", "validation", "test")},
        training_classes={name: int((train.label == name).sum()) for name in cohort.classes},
        levels=train.groupby("level").size().tolist(),
        source_size=cohort.source_size,
        features=0 if cohort.features is None else cohort.features.shape[1],
        crop=how.crop,
        window=list(how.window) if how.window else None,
        has_own_windows=how.own_windows == "all",
    )


def _keys(study: Study, arms: list[str]) -> set[str]:
    views = ((arm, view) for arm in arms for view in study.results.by_fold(arm))
    return {key for arm, view in views for run in view.runs(arm).values() for key in run.keys}


def _recorded(study: Study, arms: list[str], *names: str) -> dict[str, list[str]]:
    """Each value that these arms' stages recorded under these names."""
    facts = [study.store.facts(key) for key in _keys(study, arms)]
    found = {name: sorted({each[name] for each in facts if each.get(name)}) for name in names}
    return {name: values for name, values in found.items() if values}


def _definition(study: Study, arm: str, usual_data: set[str]) -> ArmFacts:
    run = study.results.first(arm)
    return ArmFacts(
        seeds=list(study.results.runs(arm)),
        images_by_stage=run.images,
        steps_by_stage=run.steps,
        cohort=run.cohort,
        model=run.network,
        pretrained_weights=_recorded(study, [arm], "weights").get("weights", []),
        training=run.training,
        title=study.results.title(arm),
        about=run.about,
        listed=run.listed and run.against is not False,
        is_an_order=is_an_order(run),
        condition=run.condition,
        extras=run.extras,
        scores=run.scores,
        relabelled=run.relabelled,
        has_own_data=study.results.cohort(arm).trained_on not in usual_data,
        divides_by_shares=bool(run.shares),
    )


def _facts(study: Study, **others: Any) -> Facts:
    arms, settings = study.results.arms, study.settings
    others = software() | {"stages": len(_keys(study, arms))} | others
    usual_data = {each.digest for each in (study.cohort, study.subtypes) if each}
    network = identify(settings.network, strict=False)
    with_it = [arm for arm in arms if study.results.first(arm).network == network]
    return Facts(
        **others,
        arms={arm: _definition(study, arm, usual_data) for arm in arms},
        trained_with=_recorded(study, arms, "device", "encoded on", *LIBRARIES),
        encoder=_recorded(study, with_it, "weights", "normalisation", "pooling"),
        data=_data(study.cohort),
        is_tuned_here=is_tuned_on(settings, study.cohorts),
        is_the_winner=bool(settings.tuned and settings.tuned.winner == baseline_key(settings)),
    )


def as_finished(study: Study, contents: dict[str, str] | None = None) -> Finished:
    """The study as it stands, with the comparisons that it last saved."""
    folder, saved = study.outputs, conclusion.saved(study)
    gaps = saved["gaps"].replace(conclusion.COMPLETE, "")
    facts = _facts(study, caveats=saved["notes"], gaps=gaps, contents=contents or {})
    table = picks.with_picks(study.predictions(), picks.load(folder))
    arms = set(table.arm.unique())
    plans = [
        plan
        for plan in comparisons.load_plans(folder, study.results.metric)
        if set(plan[:2]) <= arms
    ]
    return Finished(folder, table, study.settings, plans, facts)
