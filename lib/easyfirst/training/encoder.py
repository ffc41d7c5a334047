"""A frozen encoder, from timm or transformers: 8-bit squares in, a vector for each out."""

import inspect
import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from easyfirst.errors import ModelError
from easyfirst.files import read_json, write
from easyfirst.model import blueprint, build, with_layers
from easyfirst.settings import Model
from easyfirst.store.arrays import load_arrays, save_arrays
from easyfirst.store.pretrained import explained, refuse_unloaded, weights_hash
from easyfirst.training.devices import usable_cores
from easyfirst.training.host import arithmetic, own_generator, seed

BATCH = {"cpu": 8, "cuda": 64, "mps": 32}


def _transformers() -> Any:
    try:
        import transformers
    except ModuleNotFoundError:
        raise ModelError("A `transformers:` model needs: pip install transformers") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _from_transformers(network: Model) -> tuple[nn.Module, dict[str, Any], dict[str, Any]]:
    """The model, its config, and how images go in and come out."""
    has_pooler = True
    library, place = _transformers(), network.name.partition(":")[2]
    place, _, revision = (place, "", "") if network.folder else place.partition("@")
    options = {"trust_remote_code": False, "revision": revision or "main"}
    if "pretrained_cfg_overlay" in network.arguments:
        raise ModelError(
            "`pretrained_cfg_overlay` is timm's. A `transformers:` model takes its mean and SD from"
            " its preprocessor_config.json: edit that in a local copy."
        )
    with explained(network):
        config = library.AutoConfig.from_pretrained(place, **options, **network.arguments)
        processor = library.AutoImageProcessor.from_pretrained(place, **options)
        if hasattr(config, "mask_ratio"):
            config.mask_ratio = 0.0  # a masked autoencoder would hide patches at random
        if not network.pretrained:
            body = library.AutoModel.from_config(config)
        else:
            body, report = library.AutoModel.from_pretrained(
                place, config=config, dtype=torch.float32, output_loading_info=True, **options
            )
            empty = sorted(name for name in report["missing_keys"] if "pooler." not in name)
            has_pooler = len(empty) == len(report["missing_keys"])  # it is often not shipped
            refuse_unloaded(network.name, empty, len(body.state_dict()), [])
    described = json.loads(config.to_json_string(use_diff=False))
    described.pop("_name_or_path", None)
    facts: dict[str, Any] = {"mean": [0] * 3, "std": [1] * 3}
    if getattr(processor, "do_normalize", True):
        facts = {"mean": processor.image_mean, "std": processor.image_std}
    if network.pooling == "own" and not has_pooler:
        facts["pooling"] = None
    return body, described, facts


class Encoder(nn.Module):
    """`config` rebuilds the body, and its `easyfirst` key says how images go in and come out."""

    def __init__(self, body: nn.Module, config: dict[str, Any]) -> None:
        super().__init__()
        self.body: Any = body.float().eval()
        self.config, self.facts = config, config["easyfirst"]

    @classmethod
    def make(cls, network: Model) -> "Encoder":
        library = "transformers" if network.name.startswith("transformers:") else "timm"
        with own_generator():
            seed(0)  # for weights that are not pretrained
            if library == "transformers":
                body, config, own = _from_transformers(network)
            else:
                body, (architecture, arguments) = build(network, 3, 0), blueprint(network, 3, 0)
                own = {k: timm.data.resolve_model_data_config(body)[k] for k in ("mean", "std")}
                config = {"architecture": architecture, "model_args": arguments}
        facts = {"library": library, "pooling": network.pooling} | own
        facts |= {"version": version(library), "weights": weights_hash(network, body)}
        encoder = cls(body, config | {"easyfirst": facts})
        with explained(network), torch.no_grad(), own_generator():
            blank = torch.zeros(1, 3, network.size, network.size)
            asks_for_a_pooler = library == "transformers" and facts["pooling"] == "own"
            if asks_for_a_pooler and encoder._outputs(blank).get("pooler_output") is None:
                facts["pooling"] = None
            encoder(blank)
        return encoder

    def save(self, folder: Path) -> None:
        state = {name: value.cpu().numpy() for name, value in self.body.state_dict().items()}
        save_arrays(folder / "model.safetensors", state, {"format": "pt"})
        write(folder / "config.json", json.dumps(self.config, indent=2) + "\n")

    @classmethod
    @own_generator()
    def load(cls, folder: Path) -> "Encoder | None":
        config = read_json(folder / "config.json")
        state = load_arrays(folder / "model.safetensors")
        if not config or state is None:
            return None
        if config["easyfirst"]["library"] == "timm":
            body = timm.create_model(config["architecture"], **with_layers(config["model_args"]))
        else:
            library = _transformers()
            body = library.AutoModel.from_config(library.AutoConfig.for_model(**config))
        body.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
        return cls(body, config)

    def _outputs(self, images: Tensor) -> Any:
        """Those of a model from transformers."""
        body, options = getattr(self.body, "vision_model", self.body), dict[str, Any]()
        takes = inspect.signature(body.forward).parameters
        if "interpolate_pos_encoding" in takes:
            options["interpolate_pos_encoding"] = True
        if "noise" in takes:  # a masked autoencoder shuffles its patches by this
            patches = (images.shape[-1] // body.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=images.device).expand(len(images), -1)
        return body(images, **options)

    def _tokens(self, images: Tensor) -> tuple[Tensor, int]:
        """The last layer's output, and how many of its tokens are not patches."""
        if self.facts["library"] == "timm":
            return self.body.forward_features(images), getattr(self.body, "num_prefix_tokens", 0)
        if (tokens := self._outputs(images).last_hidden_state).ndim == 4:
            return tokens.flatten(2).mT, 0
        patch = getattr(getattr(self.body, "vision_model", self.body).config, "patch_size", None)
        side = images.shape[-1] // patch if patch else math.isqrt(tokens.shape[1] - 1)
        return tokens, max(0, tokens.shape[1] - side**2)

    def forward(self, squares: Tensor) -> Tensor:
        mean, sd = (
            torch.tensor(self.facts[key], device=squares.device).view(-1, 1, 1)
            for key in ("mean", "std")
        )
        images, pooling = (squares.expand(-1, 3, -1, -1) / 255 - mean) / sd, self.facts["pooling"]
        images = images.contiguous(memory_format=torch.channels_last)
        if self.facts["library"] == "timm" and pooling in (None, "own"):
            found = self.body(images)
            return (
                found if found.ndim == 2 else found[:, 0] if found.ndim == 3 else found.mean((2, 3))
            )
        if pooling == "own":
            return self._outputs(images).pooler_output.flatten(1)
        tokens, prefix = self._tokens(images)
        pooling = pooling or ("cls" if prefix else "mean")
        if tokens.ndim != 3 or (pooling != "mean" and not prefix):
            raise ModelError("This encoder has no class token. Leave `model.pooling` out.")
        parts = {"cls": tokens[:, 0], "mean": tokens[:, prefix:].mean(dim=1)}
        return torch.cat(list(parts.values()), dim=1) if pooling == "both" else parts[pooling]

    def encode(
        self, pixels: np.ndarray, rows: Sequence[int], device: torch.device
    ) -> Iterator[np.ndarray]:
        """Those rows' features, a batch at a time, in float32: some encoders overflow float16."""
        self.to(device)
        size = BATCH[device.type]

        @torch.no_grad()
        def batch(start: int) -> np.ndarray:
            own = rows[start : start + size]
            squares = torch.from_numpy(pixels[np.resize(own, size)]).to(device)
            return self(squares)[: len(own)].cpu().numpy()

        threads = usable_cores() if device.type == "cpu" else 1
        # A thread a batch, and all batches of one size, so that no sum depends on the company.
        with arithmetic(threads=1), ThreadPoolExecutor(threads) as pool:
            for first in range(0, len(rows), 4 * threads * size):
                yield from pool.map(
                    batch, range(first, min(len(rows), first + 4 * threads * size), size)
                )
