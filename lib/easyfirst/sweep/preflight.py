"""Before any training: finds the device, builds every model, and encodes for frozen ones.

It has a process of its own, so that the runner never loads torch or holds a GPU.
"""

import json
import tempfile
import traceback
from pathlib import Path

from easyfirst.errors import ModelError, UserError, explain, notice, uninterrupted
from easyfirst.files import read_json, write
from easyfirst.settings import Model, Settings
from easyfirst.settings.studyfile import load_settings
from easyfirst.store.keys import identify
from easyfirst.study import Study
from easyfirst.sweep import processes
from easyfirst.sweep.notebook import SweptNotebook
from easyfirst.training.devices import bfloat16_warning, choose_device, device_name
from easyfirst.training.features import cached_encoder, features_file, features_of

TEACHER = "proxies"  # a notebook that reads this key trains the teacher


def networks(settings: Settings, with_teacher: bool) -> dict[str, Model]:
    """Those that the study file asks for, by their key."""
    found = {} if settings.data.features else {"model": settings.model}
    if settings.teacher and with_teacher:
        own = settings.teacher.model_dump() | {"size": settings.model.size}
        found["proxies.teacher"] = Model.model_validate(own)
    return found


def check_model(key: str, network: Model, channels: int = 3, classes: int = 2) -> None:
    try:
        identify(network)
        if network.frozen:
            cached_encoder(network)
        else:
            with uninterrupted():
                from easyfirst.model import build

            build(network, channels, classes)
    except ModelError as error:
        way_out = "" if key == "model" else " Or leave it out, with `proxies: {teacher: null}`."
        raise ModelError(f"`{key}`: {error}{way_out}") from None


def _prepare(study: Study, trains_here: bool, with_teacher: bool, names_device: bool) -> None:
    settings, cohort = study.settings, study.cohort
    if trains_here:
        device = choose_device(settings.hardware.device)
        used = device_name(device)
        if settings.model.frozen and device.type != "cpu":
            used += ", and the CPU for the heads"
        if names_device:
            notice(f"Device: {used}")
        if settings.training.precision == "bfloat16" and (slow := bfloat16_warning(device)):
            notice(slow)
    # A study whose every run is stored must open where its weights cannot be had.
    runs = study.ledger.runs()
    for key, network in networks(settings, with_teacher).items():
        own = [run for run in runs if run.network == identify(network)]
        is_planned = own and len({run.seed for run in own}) >= min(
            settings.seeds, (key != "model" and settings.proxies.seeds) or settings.seeds
        )
        if is_planned and all(study.store.predictions(k).exists() for r in own for k in r.keys):
            continue
        check_model(key, network, cohort.channels_for(network), len(cohort.classes))
        if network.frozen and trains_here:
            # Folds share their pixels, unless each has a window of its own.
            for each in {features_file(own, network): own for own in study.cohorts}.values():
                features_of(each, settings.model_copy(update={"model": network}))


def main(params: str, out: str, flags: str, answer: str) -> None:
    try:
        study = Study(load_settings(Path(params), find_notebooks=False), out)
        study.work_for(None)  # to see what the folder holds
        _prepare(study, *json.loads(flags))
        write(Path(answer), "[]")
    except (UserError, OSError) as error:
        write(Path(answer), json.dumps([explain(error)]))
    except Exception as error:
        traceback.print_exc()
        write(Path(answer), json.dumps([f"Preparing the study failed: {error!r}."]))


def preflight(
    notebooks: list[SweptNotebook],
    settings: Settings,
    trains_here: bool = True,
    names_device: bool = True,
) -> None:
    """For the study that these notebooks are swept for. A login node does not train."""
    if settings.data.features:
        return notice("Device: CPU, as for every head") if trains_here and names_device else None
    with tempfile.TemporaryDirectory() as scratch:
        answer, job = Path(scratch) / "answer.json", notebooks[0].job
        flags = [trains_here, any(TEACHER in each.reads for each in notebooks), names_device]
        words = [str(notebooks[0].params), str(job.out), json.dumps(flags), str(answer)]
        processes.start(f"{__name__}:main", words, job.out, job.environment(), quiet=False).wait()
        if (problems := read_json(answer)) is None:
            problems = ["Building the model ended the process, perhaps for lack of memory."]
    if problems:
        raise ModelError(*problems)
