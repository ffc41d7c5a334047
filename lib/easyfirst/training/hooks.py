"""Calls a stage's own loss and augmentation, and says what is wrong with what they return.

Nothing here waits for the device, so a NaN is only noted, and reported when the epoch ends.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from easyfirst.errors import UserError
from easyfirst.stage import UNTRAINED, Stage, called

NOISE = 16  # random numbers for each image
WANTED = {
    "loss": "one finite loss for each image, as a torch tensor made from the logits",
    "augment": "a torch tensor of finite images, in the shape that it was given",
}


def _has_a_parameter(found: Tensor, given: Tensor) -> bool:
    """Whether a gradient would flow from it to any tensor but the one that it was made from."""
    waiting: list[Any] = [found.grad_fn]
    seen = {None, given.grad_fn}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if getattr(node, "variable", given) is not given:
                return True
            waiting += [earlier for earlier, _ in node.next_functions]
    return False


class Hooks:
    def __init__(self, stage: Stage, device: torch.device | str = "cpu") -> None:
        self._stage, self.has_loss = stage, stage.loss is not None
        self._gave_nan = {name: torch.zeros((), dtype=torch.bool, device=device) for name in WANTED}

    def _call(self, name: str, shape: torch.Size, first: Tensor, second: Tensor) -> Tensor:
        function: Callable[..., Any] = self._stage.hooks[name]
        found = called(name, WANTED[name], function, first, second)
        if not isinstance(found, Tensor) or found.shape != shape:
            gave = f"the shape {tuple(found.shape)}" if isinstance(found, Tensor) else type(found)
            raise UserError(
                f"its `{name}` must give {WANTED[name]}, {tuple(shape)}, and gave {gave}"
            )
        if _has_a_parameter(found, first):  # one that the function makes itself shows only here
            raise UserError(f"its `{name}` makes a parameter of its own. {UNTRAINED}")
        self._gave_nan[name] |= first.isfinite().all() & ~found.isfinite().all()
        return found.float()

    def augmented(self, images: Tensor, noise: Tensor | None) -> Tensor:
        return images if noise is None else self._call("augment", images.shape, images, noise)

    def total_loss(self, logits: Tensor, weighted: Tensor) -> Tensor:
        """`weighted` holds each image's targets times its weight."""
        weights = weighted.sum(dim=1, keepdim=True)
        targets = torch.where(weights > 0, weighted / weights, 1 / weighted.shape[1])
        losses = self._call("loss", logits.shape[:1], logits, targets)
        if not losses.requires_grad:
            raise UserError(f"its `loss` has no gradient. It must give {WANTED['loss']}")
        return (losses * weights[:, 0]).sum()

    def loss_and_slope(self, logits: np.ndarray, weighted: np.ndarray) -> tuple[float, np.ndarray]:
        """For a head: the batch's total loss, and its gradient by the logits."""
        with torch.enable_grad():
            leaf = torch.tensor(logits, requires_grad=True)
            total = self.total_loss(leaf, torch.tensor(weighted))
            return total.item(), torch.autograd.grad(total, leaf)[0].numpy()

    def refuse_nan(self) -> None:
        for name, happened in self._gave_nan.items():
            if happened.cpu().numpy() == 1:
                raise UserError(f"its `{name}` gave NaN or infinity. It must give {WANTED[name]}")
