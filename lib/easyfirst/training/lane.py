"""A lane is one seed's model in training. On a GPU, several lanes' steps overlap."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from easyfirst.data.cohort import Cohort
from easyfirst.model import build
from easyfirst.settings import Model
from easyfirst.training.augment import draw
from easyfirst.training.hooks import NOISE, Hooks
from easyfirst.training.host import seed
from easyfirst.training.loop import FOR_MODEL, FOR_NOISE, Request
from easyfirst.training.step import Step

SETTLING_STEPS = 10  # until then 1/step exceeds batch norm's usual momentum


class Lane:
    def __init__(self, step: Step) -> None:
        self.step, self.model = step, step.model
        self._momentum = {
            module: module.momentum
            for module in self.model.modules()
            if isinstance(module, nn.BatchNorm2d) and module.momentum
        }

    def start(self, request: Request, cohort: Cohort, network: Model) -> None:
        stage, parent = request.stage, request.parent
        self._rng = request.rng(FOR_MODEL, cohort)
        self._noise = request.rng(FOR_NOISE, cohort) if stage.augment else None
        seed(int(self._rng.integers(2**62)), self.step.device)
        if parent:
            weights = load_file(parent)
        else:
            weights = build(network, cohort.channels_for(network), len(cohort.classes)).state_dict()
        self.model.load_state_dict(weights)
        self.step.restart(Hooks(stage, self.step.device) if stage.loss or stage.augment else None)
        # The steps that batch norm's statistics have seen.
        self._steps = SETTLING_STEPS if parent or network.pretrained else 0

    def on_its_stream(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.step.stream) if self.step.stream else nullcontext()

    def columns(self, targets: np.ndarray) -> Iterator[np.ndarray]:
        """What a step takes beside the pixels, for each image of an epoch."""
        yield draw(len(targets), self._rng)
        yield targets
        if self._noise:
            yield self._noise.random((len(targets), NOISE), np.float32)

    def take_step(self, *batch: Tensor) -> None:
        self._steps += 1
        if self._steps > SETTLING_STEPS:
            self.step(*batch)
            return
        # A plain mean at first: else the arbitrary initial statistics linger for dozens of steps,
        # and a short stage is judged by them.
        for norm, momentum in self._momentum.items():
            norm.momentum = max(momentum, 1 / self._steps)
        try:
            self.step.eager(*batch)
        finally:
            for norm, momentum in self._momentum.items():
                norm.momentum = momentum
