"""A network on pixels, for the loop to train. Each request has a lane."""

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from easyfirst.data.cohort import Cohort
from easyfirst.errors import notice
from easyfirst.model import blueprint, build
from easyfirst.settings import Settings
from easyfirst.stage import batches
from easyfirst.store.arrays import Arrays
from easyfirst.store.pretrained import weights_hash
from easyfirst.training.augment import COLUMNS
from easyfirst.training.cpu import tune_for_cpu
from easyfirst.training.devices import bfloat16_warning, choose_device, device_name
from easyfirst.training.host import arithmetic, flushing_denormals, own_generator
from easyfirst.training.lane import Lane
from easyfirst.training.loop import Advance, Request
from easyfirst.training.step import Step

GPU_SHARE_FOR_PIXELS = 0.25
GPU_SHARE_FOR_LANES = 0.5
# Pixels in a batch for prediction: what stays in a core's cache, and what keeps a GPU busy.
PREDICTION_PIXELS = {"cpu": 2**16, "cuda": 2**23, "mps": 2**21}


class Trainer:
    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        network = settings.model
        self.cohort, self.network, self.training = cohort, network, settings.training
        self.device = choose_device(settings.hardware.device)
        if self.training.precision == "bfloat16" and (slow := bfloat16_warning(self.device)):
            notice(slow)
        on_gpu = self.device.type == "cuda"
        self.arithmetic = partial(
            arithmetic, settings.hardware.threads, self.training.precision != "full"
        )
        self._normalisation = cohort.normalisation(network)
        shape = (cohort.channels_for(network), len(cohort.classes))
        with self.arithmetic(), own_generator():
            model, (architecture, arguments) = build(network, *shape), blueprint(network, *shape)
        self.facts = {
            "device": device_name(self.device),
            "torch": str(torch.__version__),
            "timm": timm.__version__,
            "architecture": architecture,
            "arguments": json.dumps(arguments),
            "mean and SD": json.dumps(self._normalisation),
            "weights": weights_hash(network, model),
        }
        self.resident = None
        if on_gpu and cohort.pixels.nbytes < GPU_SHARE_FOR_PIXELS * torch.cuda.mem_get_info()[0]:
            self.resident = torch.empty(cohort.pixels.shape, dtype=torch.uint8, device=self.device)
            for start in range(0, len(cohort.pixels), 1024):
                rows = slice(start, start + 1024)
                self.resident[rows] = torch.tensor(cohort.pixels[rows])

        model = model.to(self.device)
        if self.device.type != "mps":
            model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._blank = copy.deepcopy(model).eval()
        self._graphs = settings.hardware.cuda_graphs
        self.lanes = [self._new_lane(model)]
        self._busy = self.lanes[:1]
        self.model, self.step = self.lanes[0].model, self.lanes[0].step
        self._most_lanes = 0  # unknown until the first stage

    def _new_lane(self, model: nn.Module) -> Lane:
        if self.device.type == "cpu":
            model = tune_for_cpu(model)
        mean, sd = (
            torch.tensor(each, device=self.device).view(-1, 1, 1) for each in self._normalisation
        )
        return Lane(Step(model, mean, sd, self.training, self._graphs))

    def capture(self, lane: Lane) -> bool:
        size = self.training.batch_size
        pixels = next(self._pixels(np.zeros(size, int), [slice(size)]))
        draws = torch.ones(size, COLUMNS, device=self.device)
        targets = torch.ones(size, len(self.cohort.classes), device=self.device)
        with self.arithmetic(), own_generator(self.device):
            return lane.step.capture(pixels, draws, targets)

    def make_room(self, wanted: int) -> int:
        """Lanes overlap only if their steps are captured, and each takes memory on the card."""
        if not self._most_lanes:
            self._most_lanes = self.lanes_that_fit()
        count = min(wanted, self._most_lanes)
        while len(self.lanes) < count:
            self.lanes.append(lane := self._new_lane(copy.deepcopy(self._blank)))
            self.capture(lane)
        return count

    def lanes_that_fit(self) -> int:
        """Captures the first lane's step, to see what it takes."""
        if not self.step.may_capture:
            return 1
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved()
        if not self.capture(self.lanes[0]):
            return 1
        # A short last batch is not captured, so it needs as much again.
        needed = 2 * max(1, torch.cuda.memory_reserved() - before)
        return 1 + int(GPU_SHARE_FOR_LANES * torch.cuda.mem_get_info()[0] / needed)

    def _upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def _pixels(self, rows: np.ndarray, parts: list[slice]) -> Iterator[Tensor]:
        if self.resident is None:
            return (self._upload(self.cohort.pixels[rows[part]]) for part in parts)
        resident, index = self.resident, self._upload(rows)
        return (resident[index[part]] for part in parts)

    def inputs(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """These rows of the cohort in batches, each with its images as the model takes them."""
        size = max(8, PREDICTION_PIXELS[self.device.type] // self.network.size**2)
        parts = [slice(start, start + size) for start in range(0, len(rows), size)]
        with self.arithmetic():  # it holds for whatever the caller does with each batch
            for part, pixels in zip(parts, self._pixels(rows, parts), strict=True):
                yield rows[part], self.step.normalise(pixels / 255)

    @torch.no_grad()
    def predict(self, rows: np.ndarray, model: nn.Module | Path) -> np.ndarray:
        model = (self.load(model) if isinstance(model, Path) else model).eval()
        none = torch.empty(0, len(self.cohort.classes), device=self.device)
        logits = [self.step.logits(model, images) for _, images in self.inputs(rows)]
        return torch.cat([none, *logits]).softmax(dim=1).cpu().numpy()

    def load(self, weights: Path) -> nn.Module:
        """A plain timm model of its own, with these weights."""
        model = copy.deepcopy(self._blank)
        model.load_state_dict(load_file(weights))
        return model

    def snapshot(self, member: int) -> Arrays:
        state = self._busy[member].model.state_dict()
        return {name: value.cpu().numpy().copy() for name, value in state.items()}

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self.predict(rows, lane.model) for lane in self._busy])

    def _wait_for_the_card(self) -> None:
        """Weights are loaded and tested on the usual stream, and trained on their lane's."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    @contextmanager
    def start(self, requests: Sequence[Request]) -> Iterator[None]:
        self.make_room(len(requests))
        self._wait_for_the_card()
        self._busy = self.lanes[: len(requests)]
        with self.arithmetic(), own_generator(self.device):
            for lane, request in zip(self._busy, requests, strict=True):
                lane.start(request, self.cohort, self.network)
            with flushing_denormals():
                yield

    def _batches(
        self, lane: Lane, rows: np.ndarray, targets: np.ndarray, parts: list[slice]
    ) -> Iterator[list[Tensor]]:
        columns = list(map(self._upload, lane.columns(targets)))
        for part, pixels in zip(parts, self._pixels(rows, parts), strict=True):
            yield [pixels, *(column[part] for column in columns)]

    def epoch(
        self, rows: np.ndarray, targets: np.ndarray, rate: float, advance: Advance
    ) -> np.ndarray:
        count = rows.shape[1]
        parts = batches(count, self.training.batch_size)
        feeds = {}
        for at, lane in enumerate(self._busy):
            lane.model.train()
            lane.step.rate.fill_(rate)
            lane.step.loss.zero_()
            feeds[lane] = self._batches(lane, rows[at], targets[at], parts)
        self._wait_for_the_card()
        for _ in parts:
            advance(1)
            for lane, feed in feeds.items():
                with lane.on_its_stream():
                    lane.take_step(*next(feed))
        self._wait_for_the_card()
        for lane in self._busy:
            if lane.step.hooks:
                lane.step.hooks.refuse_nan()
        return np.array([lane.step.loss.item() / count for lane in self._busy])
