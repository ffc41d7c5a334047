"""Heads on fixed features, for the loop to train. They take many requests in step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np
from threadpoolctl import threadpool_limits

from easyfirst.data.cohort import Cohort
from easyfirst.errors import uninterrupted
from easyfirst.files import digest
from easyfirst.settings import Settings
from easyfirst.stage import batches
from easyfirst.store.arrays import Arrays, load_arrays
from easyfirst.store.keys import identify
from easyfirst.training.features import encoder_folder, features_of
from easyfirst.training.head_steps import ROWS_AT_ONCE, Steps, as_layers, layers_of, probabilities
from easyfirst.training.loop import FOR_MODEL, FOR_NOISE, Advance, Request, class_shares

if TYPE_CHECKING:
    import torch

    from easyfirst.training.hooks import Hooks


class Standardised:
    """Features less the training rows' mean, over their SD."""

    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        features, self.facts = features_of(cohort, settings)
        rows = cohort.train.index.to_numpy()
        parts = np.array_split(rows, -(-len(rows) // ROWS_AT_ONCE))
        mean = sum(features[part].sum(axis=0, dtype=float) for part in parts) / len(rows)
        sd = np.sqrt(sum(((features[part] - mean) ** 2).sum(axis=0) for part in parts) / len(rows))
        self.mean = np.asarray(mean, np.float32)
        self.sd = np.where(sd > 1e-6 * np.abs(mean) + 1e-30, sd, 1).astype(np.float32)
        is_ours = features is not cohort.features and features.flags.writeable
        self.inputs = np.subtract(features, self.mean, out=features if is_ours else None)
        self.inputs /= self.sd


_standardised: WeakValueDictionary[str, Standardised] = WeakValueDictionary()


class HeadTrainer:
    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        self.cohort, self.training = cohort, settings.training
        self._threads, network = settings.hardware.threads, settings.network
        encoder = encoder_folder(identify(network))
        key = digest(encoder, cohort.pixel_digest, cohort.later_digest, cohort.train.index.tolist())
        self._data = _standardised[key] = _standardised.get(key) or Standardised(cohort, settings)
        self.facts = self._data.facts | {"device": "CPU", "numpy": np.__version__}
        sizes = [self._data.inputs.shape[1], *filter(None, [network.hidden]), len(cohort.classes)]
        self._shapes = [(outputs, inputs) for inputs, outputs in pairwise(sizes)]

    def make_room(self, wanted: int) -> int:
        return wanted

    def _first_weights(self, request: Request) -> np.ndarray:
        if request.parent:
            layers = layers_of(load_arrays(request.parent) or {})
            return np.concatenate([array.ravel() for layer in layers for array in layer])
        rng = request.rng(FOR_MODEL, self.cohort)
        drawn = [rng.uniform(-1, 1, rows * (n + 1)) / n**0.5 for rows, n in self._shapes]
        flat = np.concatenate(drawn).astype(np.float32)  # as torch starts a linear layer
        # Adam moves a bias by about its rate a step, too slowly to learn that a class is rare.
        logs = np.log(class_shares(request.plan, request.stage, self.training).clip(1e-3))
        flat[-len(logs) :] = logs - logs.mean()
        return flat

    def snapshot(self, member: int) -> Arrays:
        arrays = {"mean": self._data.mean, "sd": self._data.sd}
        layers = as_layers(self._flat[member].copy(), self._shapes)
        for name, (weights, biases) in zip(("output", "hidden"), layers[::-1], strict=False):
            arrays |= {f"{name}.weight": weights, f"{name}.bias": biases}
        return arrays

    @contextmanager
    def start(self, requests: Sequence[Request]) -> Iterator[None]:
        self._flat = np.stack([self._first_weights(request) for request in requests])
        self._steps, first = Steps(self._flat, self._shapes, self.training), requests[0]
        self._hooks: Hooks | None = None
        with ExitStack() as borrowed:
            if first.stage.loss:
                with uninterrupted():
                    from easyfirst.training import hooks, host

                borrowed.enter_context(host.arithmetic(self._threads))
                borrowed.enter_context(host.own_generator())
                host.seed(int(first.rng(FOR_NOISE, self.cohort).integers(2**62)))
                self._hooks = hooks.Hooks(first.stage)
            with threadpool_limits(self._threads), np.errstate(all="ignore"):
                yield

    def epoch(
        self, rows: np.ndarray, targets: np.ndarray, rate: float, advance: Advance
    ) -> np.ndarray:
        own_loss = self._hooks.loss_and_slope if self._hooks else None
        losses = self._steps.epoch(self._data.inputs, rows, targets, rate, own_loss)
        if self._hooks:
            self._hooks.refuse_nan()
        advance(len(batches(rows.shape[1], self.training.batch_size)))
        return losses

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        return probabilities(self._steps.layers, self._data.inputs, rows)

    def load(self, weights: Path) -> torch.nn.Module:
        """The head as a torch module, which takes what `inputs` gives."""
        with uninterrupted():
            import torch
            from torch import nn

        model = nn.Sequential(nn.Flatten())
        for matrix, biases in layers_of(load_arrays(weights) or {}):
            linear = nn.Linear(matrix.shape[1], len(matrix), device="meta")
            linear.weight, linear.bias = (nn.Parameter(torch.tensor(a)) for a in (matrix, biases))
            model.extend([linear, nn.ReLU()])
        return model[:-1].eval()

    def inputs(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """These rows in batches. Each one's features are shaped as an image, one pixel high."""
        with uninterrupted():
            import torch

            from easyfirst.training.host import arithmetic

        with arithmetic(self._threads):
            for part in np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE)):
                yield part, torch.from_numpy(self._data.inputs[part])[:, None, None]

    def predict(self, rows: np.ndarray, model: torch.nn.Module | Path) -> np.ndarray:
        if isinstance(model, Path):
            layers = layers_of(load_arrays(model) or {})
        else:
            arrays = [parameter.detach().numpy() for parameter in model.parameters()]
            layers = list(zip(arrays[::2], arrays[1::2], strict=True))
        return probabilities(layers, self._data.inputs, rows)
