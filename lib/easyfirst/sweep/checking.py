"""`easyfirst check`: the data, the notebooks and the model, with all their problems at once."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from easyfirst.analysis.questions import refuse_itself
from easyfirst.conditions import refuse_impossible
from easyfirst.data.cohort import Cohort
from easyfirst.errors import UserError, listing, no_effect
from easyfirst.files import BUNDLE, PACKAGE
from easyfirst.report.caveats import RANDOM_ENCODER
from easyfirst.settings import Settings
from easyfirst.standard_arms import BASELINES
from easyfirst.store.migrate import cohorts_for
from easyfirst.training.devices import usable_gpus

READ_BY_NOTEBOOKS = ["options", "proxies", "pacing", "conditions", "vog.until", "vog.parts"]
READ_BY_NOTEBOOKS += ["vog.classes", "vog.subtype_controls"]


def _about_the_encoder(settings: Settings) -> list[str]:
    model = settings.model
    is_random = model.frozen and not model.pretrained and not settings.data.features
    return [f"Warning: {RANDOM_ENCODER}"] if is_random else []


def _imports_what_moved(code: str) -> bool:
    """Whether some import names a module of ours that is not there."""
    for line in re.finditer(r"(?m)^from easyfirst\.([\w.]+) import ([\w, ]*)", code):
        path = PACKAGE.joinpath(*line[1].split("."))
        own = (path / "__init__.py").read_text("utf-8") if path.is_dir() else ""
        names = [each.split()[0] for each in line[2].split(",") if each.strip()]
        modules = [path / n for n in names if not re.search(rf"\b{n}\b", own)] if own else [path]
        if not all(each.is_dir() or each.with_suffix(".py").exists() for each in modules):
            return True
    return False


def _is_outdated(path: Path) -> bool:
    from easyfirst.sweep.notebook import code_in, declared, read_notebook

    notebook, ours = read_notebook(path), BUNDLE / "notebooks" / path.name
    if path.parent.name == "notebooks" and ours.exists():
        own, newest = (
            declared(each).get("revision", 0) for each in (notebook, read_notebook(ours))
        )
        if own < newest:
            return True
    return _imports_what_moved(code_in(notebook))  # a copy under another name


def refuse_outdated_copies(notebooks: Iterable[str | Path]) -> None:
    """`easyfirst init` copies our notebooks out, and a copy comes before the bundled one."""
    if old := list(filter(_is_outdated, map(Path, notebooks))):
        home = old[0].parents[old[0].parent.name == "notebooks"]
        raise UserError(
            "These notebooks are from an earlier release, whose modules have moved:"
            f" {listing([path.name for path in old], 20)}. To refresh them and keep your edits,"
            f" move them to another folder, run `easyfirst init {home}`, and carry your edits over"
            " to the new copies. CHANGELOG.md says where each module went."
        )


def refuse_unknown_methods(settings: Settings) -> None:
    """Our notebooks list the methods that a condition may name. An edited copy may have others."""
    from easyfirst.sweep.notebook import declared, read_notebook

    for question in (each for each in settings.questions or [] if not each.against):
        refuse_itself(question.members, BASELINES[:1])
    paths = [Path(path) for path in settings.notebooks]
    known = [name for path in paths for name in declared(read_notebook(path)).get("methods", [])]
    if known and all(path.parent == BUNDLE / "notebooks" for path in paths):
        for condition in settings.conditions or []:
            condition.arms_among(known)


def _idle_for_the_model(settings: Settings) -> dict[str, str]:
    if not settings.network.frozen:
        return dict.fromkeys(["model.hidden", "model.pooling"], "`model.frozen` is not set")
    reasons = {
        "training.augment": "a head sees each image's features as they are, with no augmentation",
        "training.precision": "features and heads are always float32",
        "hardware.lanes": "heads train on the CPU",
    }
    if settings.proxies.teacher and not settings.teacher:
        reasons["proxies.teacher"] = "a study of heads takes only a frozen teacher, on its pixels"
    encoder = (f"model.{key}" for key in dict(settings.model) if key not in ("hidden", "frozen"))
    return reasons | dict.fromkeys(encoder if settings.data.features else [], "of `data.features`")


def idle_keys(
    settings: Settings, cohort: Cohort, running: bool = False, slurm: bool = False
) -> list[str]:
    """A warning for each key outside `data` that is set, and that nothing will read."""
    from easyfirst.sweep.notebook import declared, read_notebook

    # Ours list the keys that they read. A user's own may read any.
    paths = list(map(Path, settings.notebooks))
    is_ours = all(path.parent == BUNDLE / "notebooks" for path in paths)
    read = {key for path in paths for key in declared(read_notebook(path)).get("reads", [])}
    unread = [key for key in READ_BY_NOTEBOOKS if is_ours and key not in read]
    reasons = dict.fromkeys(unread, "no notebook of the study reads it")
    if cohort.by_subtype(settings.vog.classes) is None:
        for_subtypes = ["vog.classes", "vog.subtype_controls"]
        reasons |= dict.fromkeys(for_subtypes, "`data.normal` merges no classes")
    if not len(cohort.validation) and settings.verdict_stage == "validation":
        reasons["verdict_stage"] = "there is no validation split, so the last stage is judged"
    if not settings.hardware.cuda_graphs:
        reasons["hardware.lanes"] = "`hardware.cuda_graphs` is off"
    if running:
        reasons["tune"] = "only `easyfirst tune` reads it"
    if running and not slurm:
        reasons["slurm"] = "this run has no --slurm"
        for_gpus = ["hardware.workers_per_gpu", "hardware.lanes"]
        if settings.training.precision == "full":
            for_gpus.append("training.precision")
        if not usable_gpus(settings.hardware.device):
            reasons |= dict.fromkeys(for_gpus, "this run uses no NVIDIA GPU")
    reasons |= _idle_for_the_model(settings)
    given = settings.model_dump(exclude_defaults=True)
    if settings.training.augment in (cohort.augment, "histology"):  # as a settings.yaml spells it
        reasons.pop("training.augment", None)

    def is_given(section: str, key: str = "") -> bool:
        return section in given and (not key or key in given[section])

    idle = [no_effect(key, why) for key, why in reasons.items() if is_given(*key.split("."))]
    return [*_about_the_encoder(settings), *(f"Warning: {each}" for each in idle)]


def check_study(settings: Settings, out: Path, only_data: bool = False) -> Cohort:
    problems: list[str] = []

    @contextmanager
    def collecting() -> Iterator[None]:
        try:
            yield
        except UserError as error:
            problems.extend(error.problems)

    with collecting():
        cohort = (cohorts := cohorts_for(settings, out))[0]
        refuse_impossible(settings, cohorts)
        cohort.by_subtype(settings.vog.classes)
    if not only_data:
        from easyfirst.sweep.notebook import declared, read_notebook
        from easyfirst.sweep.preflight import TEACHER, check_model, networks

        read = []
        for notebook in settings.notebooks:
            with collecting():
                read += declared(read_notebook(Path(notebook))).get("reads", [])
        with collecting():
            refuse_outdated_copies(settings.notebooks)
            refuse_unknown_methods(settings)
        for key, network in networks(settings, TEACHER in read).items():
            with collecting():
                check_model(key, network)
    if problems:
        raise UserError(*dict.fromkeys(problems))
    return cohort
