"""Augmentation of whole batches on the device, with each image's own draw.

The draws are made beforehand on the host. So a step needs no random numbers and no branch on
data, and can be replayed as a CUDA graph.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Columns of a draw: three mirrorings, an angle, a hue shift, then six blends of two numbers.
MIRROR, FLIP, TRANSPOSE, ANGLE, HUE, BLENDS = range(6)
COLUMNS = BLENDS + 6 * 2
BRIGHTNESS, CONTRAST, SATURATION, HUE_STEP = range(4)
JITTER, HUE_RANGE, DEGREES = 0.5, 0.2, 15


def draw(count: int, rng: np.random.Generator) -> np.ndarray:
    """Every choice for `count` images. A recipe uses the columns that it needs."""
    draws = np.empty((count, COLUMNS), np.float32)
    # Two flips and a quarter turn give each of a square's eight symmetries equally, as these do.
    draws[:, :ANGLE] = rng.integers(2, size=(count, 3))
    draws[:, ANGLE] = rng.uniform(-DEGREES, DEGREES, count)
    draws[:, HUE] = rng.uniform(-HUE_RANGE, HUE_RANGE, count)
    orders = rng.permuted(np.tile(np.arange(4), (count, 1)), axis=1)
    draws[:, BLENDS:] = lay_out_blends(orders, rng.uniform(1 - JITTER, 1 + JITTER, (count, 4)))
    return draws


def lay_out_blends(orders: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each image's four colour steps, in its own order, as (kind, factor) in six slots.

    The hue shift is costly, so it runs once for the batch, between slots three and four.
    Slots that an image does not need have a factor of 1.
    """
    slots = np.tile([BRIGHTNESS, 1.0], (len(orders), 6, 1))
    hue_turn = (orders == HUE_STEP).argmax(axis=1)
    image, turn = np.nonzero(orders != HUE_STEP)
    slot = np.where(turn < hue_turn[image], turn, turn + 2)
    kind = orders[image, turn]
    slots[image, slot] = np.stack([kind, factors[image, kind]], axis=1)
    return slots.reshape(len(orders), -1)


def augment(pixels: Tensor, draws: Tensor, recipe: str) -> Tensor:
    """Square uint8 images (N, C, H, W), augmented, as floats from 0 to 1."""
    choice = draws.T[:, :, None, None, None]
    if recipe != "none":
        pixels = torch.where(choice[MIRROR] > 0, pixels.flip(3), pixels)
    if recipe in ("histology", "flips"):
        pixels = torch.where(choice[FLIP] > 0, pixels.flip(2), pixels)
        pixels = torch.where(choice[TRANSPOSE] > 0, pixels.transpose(2, 3), pixels)
    images = pixels / 255
    if recipe == "radiograph":
        return _rotate(images, draws[:, ANGLE])
    if recipe == "histology":
        before, after = choice[BLENDS:].unflatten(0, (2, 3, 2))
        if images.shape[1] == 3:
            images = _shift_hue(_blends(images, before), choice[HUE])
        else:  # grey has no hue, and each blend is in one half or the other
            after = torch.where(before[:, 1:] == 1, after, before)
        images = _blends(images, after)
    return images


def _blends(images: Tensor, slots: Tensor) -> Tensor:
    """Brightness, contrast and saturation each move away from a base: black, mean grey, or grey."""
    for kind, factor in slots:
        grey = images
        if images.shape[1] == 3:
            grey = 0.2989 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
        mean = grey.mean(dim=(2, 3), keepdim=True)
        base = torch.where(kind == SATURATION, grey, mean * (kind == CONTRAST))
        images = torch.lerp(base, images, factor).clamp_(0, 1)
    return images


def _shift_hue(images: Tensor, shift: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    top = images.amax(dim=1, keepdim=True)
    chroma = top - images.amin(dim=1, keepdim=True)
    scale = chroma.clamp(min=1e-12)
    not_red = torch.where(top == green, 2 + (blue - red) / scale, 4 + (red - green) / scale)
    sixths = torch.where(top == red, (green - blue) / scale, not_red) + 6 * shift
    sector = (sixths + torch.arange(5, 0, -2, device=images.device)[:, None, None]) % 6
    return top - chroma * torch.minimum(sector, 4 - sector).clamp(0, 1)


def _rotate(images: Tensor, degrees: Tensor) -> Tensor:
    cos, sin = degrees.deg2rad().cos()[:, None, None], degrees.deg2rad().sin()[:, None, None]
    side = images.shape[-1]
    x = (2 * torch.arange(side, device=images.device) + 1) / side - 1
    y = x[:, None]
    grid = torch.stack([cos * x - sin * y, sin * x + cos * y], dim=-1)
    return functional.grid_sample(images, grid, align_corners=False)
