"""A frozen encoder's features, in the cache. An image is encoded once for all studies."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock

from easyfirst.data.cohort import Cohort
from easyfirst.data.images.pixels import square_hash
from easyfirst.errors import ModelError, uninterrupted
from easyfirst.files import cache_folder, digest
from easyfirst.progress import Progress
from easyfirst.settings import Model, Settings
from easyfirst.store.arrays import load_arrays, read_facts, save_arrays
from easyfirst.store.keys import identify
from easyfirst.training.devices import choose_device, device_name

if TYPE_CHECKING:
    from easyfirst.training.encoder import Encoder

REVISION = 1  # raise it when an image would give other features
IN_A_PART = 512  # images; no more are lost if encoding is interrupted


def encoder_folder(network: dict[str, Any]) -> Path:
    """For a network as `identify` gives it."""
    encoder = {key: value for key, value in network.items() if key != "hidden"}
    return cache_folder() / f"encoder-{digest(REVISION, encoder)}"


def cached_encoder(network: Model) -> Encoder:
    """It is kept beside its features, so a change on the hub can never mix two encoders'."""
    with uninterrupted():
        from easyfirst.training.encoder import Encoder

    folder = encoder_folder(identify(network))
    with FileLock(folder / "encoder.lock"):
        if (encoder := Encoder.load(folder)) is None:
            encoder = Encoder.make(network)
            for path in folder.glob("*/*.safetensors"):
                if (read_facts(path) or {}).get("weights") != encoder.facts["weights"]:
                    path.unlink()
            encoder.save(folder)
    return encoder


def features_file(cohort: Cohort, network: Model) -> Path:
    images = digest(cohort.pixel_digest, cohort.later_digest)
    return encoder_folder(identify(network)) / "studies" / f"{images}.safetensors"


def features_of(cohort: Cohort, settings: Settings) -> tuple[np.ndarray, dict[str, str]]:
    """A row for each image, and what made them."""
    if cohort.features is not None:
        return cohort.features, {}
    file = features_file(cohort, settings.model)
    if (found := load_arrays(file)) is None:
        with FileLock(file.parents[1] / "features.lock"):
            if (found := load_arrays(file)) is None:
                features, facts = _encode(cohort.pixels, settings)
                save_arrays(file, found := {"features": features}, facts)
    return found["features"], read_facts(file) or {}


def _encode(pixels: np.ndarray, settings: Settings) -> tuple[np.ndarray, dict[str, str]]:
    network, device = settings.model, choose_device(settings.hardware.device)
    encoder, parts = cached_encoder(network), encoder_folder(identify(network)) / "parts"
    facts = {"encoded on": device_name(device), "weights": encoder.facts["weights"]}
    mean, sd = (", ".join(f"{each:.4g}" for each in encoder.facts[key]) for key in ("mean", "std"))
    facts["normalisation"] = f"means {mean} and SDs {sd}"
    facts["pooling"] = encoder.facts["pooling"] or ""
    facts[encoder.facts["library"]] = encoder.facts["version"]
    names = [bytes.fromhex(square_hash(square.tobytes())) for square in pixels]
    wanted, known = {name: row for row, name in enumerate(names)}, dict[bytes, np.ndarray]()
    for part in filter(None, map(load_arrays, sorted(parts.glob("*.safetensors")))):
        pairs = zip(map(bytes, part["names"]), part["features"], strict=True)
        known |= {name: vector.copy() for name, vector in pairs if name in wanted}
    rows = [row for name, row in wanted.items() if name not in known]
    with Progress(f"Encoding {len(rows):,} images", len(rows)) as progress:
        for start in range(0, len(rows), IN_A_PART):
            own, batches = rows[start : start + IN_A_PART], []
            for batch in encoder.encode(pixels, own, device):
                batches.append(batch)
                progress.advance(len(batch))
            if not np.isfinite(found := np.concatenate(batches)).all():
                raise ModelError(f"'{network.name}' gives features that are not finite.")
            listed = np.array([list(names[row]) for row in own], np.uint8)
            part = {"names": listed, "features": found}
            save_arrays(parts / f"{digest(listed)}.safetensors", part, facts)
            known |= zip(map(bytes, listed), found, strict=True)
    return np.stack([known[name] for name in names]), facts
