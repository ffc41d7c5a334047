"""Applies an exported model to new images, prepared as the study's own were."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from easyfirst.data.embeddings import Embeddings
from easyfirst.data.images.decode import Preparation, fit
from easyfirst.data.images.limits import NotAnImageError
from easyfirst.data.images.pixels import each_image, size_ranges
from easyfirst.data.images.source import ImageSource
from easyfirst.data.summary import size_in_words
from easyfirst.data.tables.names import EXTENSIONS
from easyfirst.errors import ModelError, UserError, counted, listing, notice
from easyfirst.evaluation.metrics import decide
from easyfirst.files import csv_text, read_json
from easyfirst.store.arrays import Arrays
from easyfirst.store.migrate import exported_weights
from easyfirst.store.outputs import finish_publishing
from easyfirst.training.devices import choose_device
from easyfirst.training.head_steps import layers_of, probabilities

FOLDER, ENCODER = "model", "encoder"
BATCH = 32
SIZE_SLACK = 0.1  # past the sizes that were seen, where those varied
IS_8_BIT = "it is 8-bit, and the model was trained on DICOM or 16-bit values from {:g} to {:g}"
OTHER_SIZE = (
    "the model's source images were all {}, and this has another size. Cut it as they were cut or,"
    " if it shows the same field, add --any-size"
)

Inputs = Iterator[tuple[str, np.ndarray | Exception]]


class Predictions(NamedTuple):
    csv: str
    notes: list[str]
    failures: list[str]  # files that should have a row, and have none


def _device() -> Any:
    try:
        return choose_device()
    except ModelError:
        notice("Warning: torch cannot use this machine's GPU, so the CPU is used.")
        return choose_device("cpu")


def _network(config: dict[str, Any], weights: Arrays) -> Callable[[np.ndarray], np.ndarray]:
    import timm
    import torch

    from easyfirst.model import with_layers
    from easyfirst.training.host import arithmetic

    device, arguments = _device(), with_layers(config["model_args"])
    model = timm.create_model(config["architecture"], **arguments).to(device).eval()
    model.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    mean, sd = (torch.tensor(config["pretrained_cfg"][k]).view(-1, 1, 1) for k in ("mean", "std"))

    @torch.no_grad()
    @arithmetic(torch.get_num_threads())
    def apply(squares: np.ndarray) -> np.ndarray:
        inputs = (torch.from_numpy(squares) / 255 - mean) / sd
        return model(inputs.to(device)).softmax(dim=1).cpu().numpy()

    return apply


def _head(
    folder: Path, config: dict[str, Any], weights: Arrays
) -> Callable[[np.ndarray], np.ndarray]:
    def apply(features: np.ndarray) -> np.ndarray:
        inputs = (features - weights["mean"]) / weights["sd"]
        return probabilities(layers_of(weights), inputs, np.arange(len(inputs)))

    if config["head"] == "of embeddings":
        return apply
    from easyfirst.training.encoder import Encoder

    if (encoder := Encoder.load(folder / ENCODER)) is None:
        raise UserError(f"{folder / ENCODER} is missing or damaged. Copy the whole model folder.")
    device = _device()
    return lambda squares: apply(
        np.concatenate([*encoder.encode(squares, range(len(squares)), device)])
    )


def _squares(images: Path, facts: dict[str, Any], notes: list[str], any_size: bool) -> Inputs:
    how, usual, odd = Preparation(**facts["preparation"]), facts.get("source size"), []
    one_size = tuple(least for least, most in usual or [] if least == most)

    def square(pixels: np.ndarray) -> np.ndarray:
        if how.window and pixels.dtype == np.uint8 and not how.has_8_bit:
            if how.has_8_bit is False:
                raise ValueError(IS_8_BIT.format(*how.window))
            notes.append(f"Warning: for some image, {IS_8_BIT.format(*how.window)}.")
        if usual and len(one_size) == 2 and pixels.shape[:2] != one_size and not any_size:
            raise ValueError(OTHER_SIZE.format(size_in_words(usual)))
        for side, (least, most) in zip(pixels.shape, usual or [], strict=False):
            slack = SIZE_SLACK if least < most else 0
            if not least * (1 - slack) <= side <= most * (1 + slack):
                odd.append(pixels.shape)
                break
        return fit(pixels, how)

    source = ImageSource(images, or_one_file=True)
    found = each_image(source, source.files, square, how.own_windows, how.as_shown)
    yield from zip(source.files, found, strict=True)
    if odd and usual:
        notes.append(
            f"Warning: {counted(len(odd), 'image')} had another size than the model's source"
            f" images: {size_in_words(size_ranges(odd))}, against {size_in_words(usual)}. If they"
            " were cropped or magnified otherwise, the predictions are unreliable."
        )


def _count_up(columns: list[str]) -> bool:
    """Whether names such as f0, f1 and f2 say no more than a place in a vector does."""
    numbers = [int(found[-1]) for name in columns if (found := re.findall(r"\d+", name))]
    return len(numbers) == len(columns) and bool((np.diff(numbers) == 1).all())


def _vectors(path: Path, length: int, facts: dict[str, Any], notes: list[str]) -> Inputs:
    columns, image = facts.get("feature columns"), facts.get("image column")
    source = Embeddings(path, image)
    if source.columns and columns:
        source = Embeddings(path, image, columns)
    elif columns and length > 1 and (source.table or not _count_up(columns)):
        raise UserError(
            f"{path.name} has no header, so its features could be in any order. Give a table whose"
            f" header has the model's columns: {listing(columns)}."
        )
    elif source.columns:
        notes.append("The model's features had no names, so the table's are taken in their order.")
    counts = Counter(source.files)
    for name, vector in source.vectors(counts):
        if counts[name] > 1:
            yield name, ValueError("its name is there more than once")
        elif vector.shape != (length,) or not np.isfinite(vector).all():
            yield name, ValueError(f"it is not {length} finite numbers")
        else:
            yield name, vector


def _about(facts: dict[str, Any], classes: list[str]) -> list[str]:
    notes = [f"The model is {facts['chosen']}."]
    if isinstance(threshold := facts.get("threshold"), list):
        shares = listing([f"{share:.3g}" for share in threshold])
        notes.append(
            f"It names the likeliest class after dividing by its share in training: {shares}."
        )
    elif isinstance(threshold, str):
        notes.append("It names its expected grade, rounded.")
    elif threshold is not None:
        is_chosen = facts["threshold from"] == "validation"
        why = (
            "chosen on validation"
            if is_chosen
            else "as there was no validation split to choose one"
        )
        notes.append(f"It says '{classes[1]}' from a threshold of {threshold:.6g}, {why}.")
    if facts.get("above chance") is False:
        notes.append("Warning: on the test images it was not clearly above chance.")
    elif facts.get("above chance", True) is None:
        notes.append("Warning: there were too few test patients to tell whether it beats chance.")
    if facts["simulated"]:
        notes.append("It was trained on simulated data.")
    return notes


def _model_in(folder: Path) -> tuple[dict[str, Any], Arrays]:
    config, weights = (
        read_json(folder / "config.json"),
        exported_weights(folder / "model.safetensors"),
    )
    if "easyfirst" not in (config or {}) or (weights is None and "members" not in config):
        raise UserError(f"{folder} holds no finished model. Complete `easyfirst run` for it first.")
    return config, weights or {}


def _answers(folder: Path, home: Path, images: Path, notes: list[str], any_size: bool) -> Inputs:
    """Each file's probabilities under one model, or why it has none. `home` has any encoder."""
    config, weights = _model_in(folder)
    facts = config["easyfirst"]
    if config.get("head") == "of embeddings":
        inputs = _vectors(images, len(weights["mean"]), facts, notes)
    else:
        inputs = _squares(images, facts, notes, any_size)
    apply = _head(home, config, weights) if "head" in config else _network(config, weights)
    while batch := list(islice(inputs, BATCH)):
        sound = [each for _, each in batch if not isinstance(each, Exception)]
        found = iter(apply(np.stack(sound)) if sound else [])
        for file, each in batch:
            yield file, each if isinstance(each, Exception) else next(found)


def predict(out: Path, images: Path, any_size: bool = False) -> Predictions:
    """`out` is a study's folder or its model's. `images` is a folder, a zip or one file."""
    finish_publishing(out)
    folder = out / FOLDER if (out / FOLDER).is_dir() else out
    config, _ = _model_in(folder)
    facts, classes = config["easyfirst"], config["label_names"]
    notes, rows, skipped, failed = _about(facts, classes), [], [], defaultdict(list)
    # Each fold's model may have a window of its own, so each prepares the images for itself.
    members = [
        list(_answers(folder / name, folder, images, notes, any_size))
        for name in config.get("members", [""])
    ]
    for answers in zip(*members, strict=True):
        file, found = answers[0][0], [each for _, each in answers]
        if (error := next((each for each in found if isinstance(each, Exception)), None)) is None:
            mean = np.mean(np.array(found), axis=0)
            # Format 1 has no threshold.
            rows.append([file, *mean.tolist(), classes[int(decide(mean, facts.get("threshold")))]])
        elif isinstance(error, NotAnImageError) and (
            error.is_dicom or not file.lower().endswith(EXTENSIONS)
        ):
            skipped.append(file)
        else:
            failed[str(error).rstrip(".")].append(f"'{file}'")
    failures = [f"{listing(files, 50)} cannot be read: {why}." for why, files in failed.items()]
    if not rows:
        raise UserError(*failures or [f"There is no image in {images}."])
    notes += [f"Skipped, as they are not images: {listing(skipped)}."] if skipped else []
    table = csv_text(["image", *classes, "prediction"], rows)
    return Predictions(table, list(dict.fromkeys(notes)), failures)
