"""One optimiser step, from uint8 pixels to new weights, with no wait for the device."""

import gc
import warnings

import torch
from torch import Tensor, nn

from easyfirst.settings import Training
from easyfirst.training.augment import augment
from easyfirst.training.hooks import Hooks


class Step:
    """A model with its optimiser. It is made once, and restarted for each stage and seed."""

    def __init__(
        self, model: nn.Module, mean: Tensor, sd: Tensor, training: Training, graphs: bool
    ) -> None:
        self.model, self.mean, self.sd, self.training = model, mean, sd, training
        self.device = mean.device
        on_gpu = self.device.type == "cuda"
        self.mixed = on_gpu and training.precision == "mixed"
        self.halved = self.mixed or training.precision == "bfloat16"
        # Cards older than Ampere lack bfloat16, and float16 needs its loss scaled.
        self.scaled = self.mixed and torch.cuda.get_device_capability()[0] < 8
        self.may_capture = graphs and on_gpu and not self.scaled
        on_apple = self.device.type == "mps"  # its fused kernels and channels-last are young
        self.layout = torch.contiguous_format if on_apple else torch.channels_last
        self.rate = torch.tensor(training.learning_rate, device="cpu" if on_apple else self.device)
        self.loss = torch.zeros((), device=self.device)  # summed over an epoch's images
        self.optimiser = torch.optim.Adam(
            model.parameters(),
            lr=self.rate,
            weight_decay=training.weight_decay,
            decoupled_weight_decay=training.optimiser == "adamw",
            fused=not on_apple,
            capturable=self.may_capture,
        )
        # Graphs that are captured on one stream share cuBLAS's memory, and must not overlap.
        self.stream = torch.cuda.Stream() if self.may_capture else None
        self.graph: torch.cuda.CUDAGraph | None = None
        self.restart()

    def restart(self, hooks: Hooks | None = None) -> None:
        """As a new optimiser, but in the same memory, which a captured graph points to."""
        self.hooks = hooks
        for state in self.optimiser.state.values():
            for value in state.values():
                value.zero_()
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.scaled)

    def normalise(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.sd).contiguous(memory_format=self.layout)

    def logits(self, model: nn.Module, inputs: Tensor) -> Tensor:
        half = torch.float16 if self.scaled else torch.bfloat16
        # Under `bfloat16` only training is halved, so the model that is tested is the exported one.
        is_halved = self.halved if model.training else self.mixed
        with torch.autocast(self.device.type, half, is_halved, cache_enabled=False):
            return model(inputs).float()

    def eager(
        self, pixels: Tensor, draws: Tensor, targets: Tensor, noise: Tensor | None = None
    ) -> None:
        images = augment(pixels, draws, self.training.augment)
        if self.hooks:
            images = self.hooks.augmented(images, noise)
        logits = self.logits(self.model, self.normalise(images))
        if self.hooks and self.hooks.has_loss:
            total = self.hooks.total_loss(logits, targets)
        else:
            total = -(targets * logits.log_softmax(dim=1)).sum()
        self.optimiser.zero_grad()
        self.scaler.scale(total / len(pixels)).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.loss += total.detach()

    def can_be_replayed(self, *batch: Tensor) -> bool:
        """Not if the model waits for the card, or draws random numbers, as dropout does."""
        generators = (torch.get_rng_state, torch.cuda.get_rng_state)
        before = [state().tolist() for state in generators]
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self.eager(*batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        has_waited = any("called a synchronizing" in str(each.message) for each in said)
        return not has_waited and before == [state().tolist() for state in generators]

    def capture(self, *batch: Tensor) -> bool:
        """Records a full batch's step as a CUDA graph, if it can. It spoils the weights."""
        self._inputs = batch
        self.model.train()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(2):  # lets cuDNN choose its kernels and Adam make its state
                self.eager(*batch)
            if not self.can_be_replayed(*batch):
                return False
        self.optimiser.zero_grad()
        self.graph = torch.cuda.CUDAGraph()
        # Freeing an older graph during a capture breaks it, so that happens now or afterwards.
        gc.collect()
        was_on = gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.eager(*batch)
        finally:
            if was_on:
                gc.enable()
        return True

    def __call__(self, *batch: Tensor) -> None:
        if self.graph is None or self.hooks or len(batch[0]) != self.training.batch_size:
            return self.eager(*batch)
        for slot, value in zip(self._inputs, batch, strict=True):
            slot.copy_(value)
        return self.graph.replay()
