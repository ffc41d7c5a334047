"""Batch augmentation against torchvision's functions, one image at a time."""

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as tv

from easyfirst.training import augment as ours

JITTERS = [tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue]


def batch(channels, count=48):
    rng = np.random.default_rng(0)
    pixels = torch.from_numpy(rng.integers(256, size=(count, channels, 12, 12), dtype=np.uint8))
    pixels[:, :, 0, :3] = torch.tensor([0, 128, 255], dtype=torch.uint8)  # greys have no hue
    return rng, pixels, ours.draw(count, rng)


def turned(image, draw):
    image = tv.hflip(image) if draw[ours.MIRROR] else image
    image = tv.vflip(image) if draw[ours.FLIP] else image
    return tv.vflip(tv.rotate(image, 90)) if draw[ours.TRANSPOSE] else image


@pytest.mark.parametrize("channels", [1, 3])
def test_histology_is_colour_jitter_in_each_images_own_order(channels):
    rng, pixels, draws = batch(channels)
    orders = np.array([rng.permutation(4) for _ in pixels])
    factors = rng.uniform(0.5, 1.5, (len(pixels), 4))
    factors[:, ours.HUE_STEP] = draws[:, ours.HUE]
    draws[:, ours.BLENDS :] = ours.lay_out_blends(orders, factors)
    result = ours.augment(pixels, torch.from_numpy(draws), "histology")
    for image, draw, order, factor, got in zip(pixels, draws, orders, factors, result, strict=True):
        expected = turned(image, draw) / 255
        for step in order:
            expected = JITTERS[step](expected, float(factor[step]))
        torch.testing.assert_close(got, expected, atol=2e-5, rtol=0)


def test_radiograph_is_a_mirror_and_a_rotation():
    _, pixels, draws = batch(1)
    result = ours.augment(pixels, torch.from_numpy(draws), "radiograph")
    for image, draw, got in zip(pixels / 255, draws, result, strict=True):
        image = tv.hflip(image) if draw[ours.MIRROR] else image
        expected = tv.rotate(image, float(draw[ours.ANGLE]), InterpolationMode.BILINEAR)
        torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)


def test_each_copy_of_an_image_gets_one_of_eight_symmetries_equally():
    rng, pixels, _ = batch(1, count=1)
    copies = pixels.expand(4000, -1, -1, -1)
    result = ours.augment(copies, torch.from_numpy(ours.draw(4000, rng)), "flips")
    counts = result.unique(dim=0, return_counts=True)[1]
    assert len(counts) == 8 and (counts - 500).abs().max() < 80


def test_draws_span_deepslides_ranges():
    draws = ours.draw(5000, np.random.default_rng(1))
    factors = draws[:, ours.BLENDS + 1 :: 2]
    assert ((factors != 1).sum(axis=1) == 3).all()
    for values, ends in [
        (factors, (0.5, 1.5)),
        (draws[:, ours.HUE], (-0.2, 0.2)),
        (draws[:, ours.ANGLE], (-15, 15)),
    ]:
        assert (values.min(), values.max()) == pytest.approx(ends, rel=0.01)


def test_none_only_scales():
    _, pixels, draws = batch(3)
    assert torch.equal(ours.augment(pixels, torch.from_numpy(draws), "none"), pixels / 255)
