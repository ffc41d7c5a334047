"""Turns one image file into the square of 8-bit pixels that the model sees."""

import io
import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageOps, UnidentifiedImageError

from easyfirst.data.images.limits import TOO_LARGE, check_size

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")
ORIENTATION = 274
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = range(3)
ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA = 1, 2
# A file's faults are reported with its row.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Preparation:
    """All that decides an image's pixels. It is stored with a model, for new images."""

    size: int
    crop: float | None
    channels: int
    window: tuple[float, float] | None  # the values that become 0 and 255 in deep images
    has_8_bit: bool | None = None  # whether any of the study's own images was; format 1 is silent
    own_windows: str = (
        "none"  # which have a window each: none, radiographs, "radiographs and CT" or all
    )
    as_shown: bool = False  # palettes and oblong pixels are as a viewer has them, since format 4


def decode(content: bytes, own_windows: str = "none", as_shown: bool = True) -> np.ndarray:
    """Upright pixels (H, W, 1 or 3): uint8, or float32 where they still need a window.

    NaN marks DICOM's padding.
    """
    if (pixels := None if content[128:132] == b"DICM" else _picture(content)) is None:
        from easyfirst.data.images.dicom import open_dicom, read_dicom, with_square_pixels

        pixels = read_dicom(file := open_dicom(content), own_windows, as_shown)
        pixels = with_square_pixels(file, pixels) if as_shown else pixels
        if np.isinf(pixels).any() or np.isnan(pixels).all():
            raise ValueError("it holds only padding, or values that are not finite")
    elif pixels.dtype != np.uint8 and not np.isfinite(pixels).all():
        raise ValueError("it holds values that are not finite")
    return with_own_range(pixels, own_windows)


def with_own_range(pixels: np.ndarray, own_windows: str) -> np.ndarray:
    if own_windows == "all" and pixels.dtype != np.uint8:
        low, high = np.nanmin(pixels), np.nanmax(pixels)
        pixels = windowed(pixels, low, high if high > low else low + 1)
    return np.atleast_3d(pixels)


def windowed(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.rint(np.nan_to_num((values - low) * (255 / (high - low))).clip(0, 255)).astype(
        np.uint8
    )


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    down, across = (-1 if orientation in turned else 1 for turned in [(3, 4, 7, 8), (2, 3, 6, 7)])
    return pixels[::down, ::across]


def _picture(content: bytes) -> np.ndarray | None:
    page = None
    # The stream is closed, or tifffile's cycles would hold every file until the next collection.
    with io.BytesIO(content) as stream:
        with suppress(tifffile.TiffFileError):
            page = _main_page(tifffile.TiffFile(stream))
        # Pillow knows palettes, inks and JPEG's colours, and misreads deep and planar samples.
        if (
            page
            and page.photometric <= RGB
            and page.bitspersample >= 8
            and page.compression not in (6, 7)
        ):
            return _upright(_tiff(page), page.tags.valueof(ORIENTATION, 1))
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError:
        raise ValueError(TOO_LARGE) from None
    image.seek(page.index if page else 0)
    check_size(*image.size)
    if image.mode in ("RGB", "RGBA") and ";16" in str(image.tile):  # Pillow would keep 8 bits
        from imagecodecs import png_decode

        samples = png_decode(content).astype(np.float32)
        return _upright(
            samples[..., : 3 if samples.shape[2] > 2 else 1], image.getexif().get(ORIENTATION, 1)
        )
    return from_pillow(image)


def from_pillow(image: Image.Image) -> np.ndarray:
    """It turns the image itself upright."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in DEEP_MODES:
        return np.asarray(image, dtype=np.float32)
    grey = image.mode in ("1", "L", "LA")
    return np.asarray(image.convert("L") if grey else image.convert("RGBA").convert("RGB"))


def _main_page(file: tifffile.TiffFile) -> Any:
    """The largest. Smaller ones are its thumbnails or pyramid."""
    pages: list[Any] = [each.aspage() for each in file.pages[:16]]
    if not (pages := [each for each in pages if not each.is_mask]):
        raise ValueError("it is a TIFF file that is cut short")
    page = max(pages, key=lambda each: each.imagelength * each.imagewidth)
    check_size(page.imagelength, page.imagewidth)
    twins = [each for each in pages if each.shape == page.shape and not each.is_reduced]
    if len(twins) > 1 or page.imagedepth > 1 or (file.imagej_metadata or {}).get("images", 1) > 1:
        raise ValueError("it has several pages. Save the one you want as its own image")
    return page


def _tiff(page: Any) -> np.ndarray:
    colours = 3 if page.photometric == RGB else 1
    has_alpha = tuple(page.extrasamples) in ((ASSOCIATED_ALPHA,), (UNASSOCIATED_ALPHA,))
    # Many writers leave a fourth channel of RGB unmarked, and mean alpha.
    if page.samplesperpixel > colours + (has_alpha or colours == 3):
        raise ValueError(f"it has {page.samplesperpixel} channels. Save it as grey or RGB")
    samples = page.asarray(maxworkers=1)
    samples = (
        np.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples[..., None]
    )
    samples = samples[..., :colours]
    if page.photometric == WHITE_IS_ZERO:
        samples = (
            2**page.bitspersample - 1 - samples if samples.dtype.kind == "u" else -1.0 * samples
        )
    return samples if samples.dtype == np.uint8 else samples.astype(np.float32)


def fit(pixels: np.ndarray, how: Preparation) -> np.ndarray:
    """Window, crop, scale the longer side to `size` and pad with black: (C, size, size)."""
    if how.crop:
        side = max(1, round(min(pixels.shape[:2]) * how.crop))
        top, left = ((length - side) // 2 for length in pixels.shape[:2])
        pixels = pixels[top : top + side, left : left + side]
    if pixels.dtype != np.uint8:
        if how.window is None:
            raise ValueError("it is DICOM or 16-bit, and the study's images were all 8-bit")
        pixels = windowed(pixels, *how.window)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    width, height = (max(1, round(side * how.size / max(image.size))) for side in image.size)
    square = Image.new("L" if how.channels == 1 else "RGB", (how.size, how.size))
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    square.paste(image, ((how.size - width) // 2, (how.size - height) // 2))
    return np.atleast_3d(np.asarray(square)).transpose(2, 0, 1)
