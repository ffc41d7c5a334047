"""`easyfirst check`: the data, the notebooks and the model, with all their problems at once."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from easyfirst.analysis.caveats import RANDOM_ENCODER
from easyfirst.conditions import refuse_impossible
from easyfirst.data.cohort import Cohort
from easyfirst.errors import UserError, listing, no_effect
from easyfirst.files import BUNDLE
from easyfirst.settings import Settings
from easyfirst.store.migrate import cohorts_for
from easyfirst.training.devices import usable_gpus


def _about_the_encoder(settings: Settings) -> list[str]:
    model = settings.model
    is_random = model.frozen and not model.pretrained and not settings.data.features
    return [f"Warning: {RANDOM_ENCODER}"] if is_random else []


def _outdated_copies(paths: list[Path]) -> list[str]:
    """`easyfirst init` copies our notebooks out, and a copy comes before the bundled one."""
    from easyfirst.sweep.notebook import read_notebook

    def revision(path: Path) -> int:
        return read_notebook(path).metadata.get("easyfirst", {}).get("revision", 0)

    ours = {path.name: path for path in BUNDLE.glob("notebooks/*.ipynb")}
    old = [p for p in paths if p.name in ours and revision(p) < revision(ours[p.name])]
    if not old:
        return []
    return [
        "Warning: These notebooks were copied from an earlier release, and lack the corrections"
        f" made since: {listing([path.name for path in old], 20)}. To refresh them and keep your"
        f" edits, move them to another folder, run `easyfirst init {old[0].parents[1]}`, and carry"
        " your edits over."
    ]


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
    from easyfirst.sweep.modules import modules_beside
    from easyfirst.sweep.notebook import notebook_code

    paths = list(map(Path, settings.notebooks))
    own = {path: notebook_code(path) for path in paths}
    modules = [text for path in paths for text in modules_beside(path, own[path]).values()]
    code = " ".join([*own.values(), *modules])
    readers = {
        "options": "options",
        "proxies": "proxies",
        "pacing": "pacing",
        "conditions": "conditions",
        "vog.until": "until",
        "vog.parts": "balanced_test|parts",
        "vog.classes": "subtypes",
        "vog.subtype_controls": "subtype_controls",
    }
    reasons = {
        key: "no notebook of the study reads it"
        for key, words in readers.items()
        if not re.search(words, code)
    }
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

    return (
        _outdated_copies(paths)
        + _about_the_encoder(settings)
        + [
            f"Warning: {no_effect(key, why)}"
            for key, why in reasons.items()
            if is_given(*key.split("."))
        ]
    )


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
        from easyfirst.sweep.notebook import notebook_code
        from easyfirst.sweep.preflight import USES_TEACHER, check_model, networks

        code = ""
        for notebook in settings.notebooks:
            with collecting():
                code += notebook_code(Path(notebook))
        for key, network in networks(settings, bool(re.search(USES_TEACHER, code))).items():
            with collecting():
                check_model(key, network)
    if problems:
        raise UserError(*problems)
    return cohort
