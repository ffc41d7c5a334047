"""Reads DICOM in the standard's order: the modality's values, the window, the polarity."""

import io
import warnings
from contextlib import suppress
from itertools import chain

import numpy as np
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.multival import MultiValue
from pydicom.pixels import (
    apply_color_lut,
    apply_modality_lut,
    apply_windowing,
    get_decoder,
)

from easyfirst.data.images.limits import NO_WINDOW, WITH_CT, NotAnImageError, check_size

RADIOGRAPHS = ("CR", "DX", "MG", "RF", "XA", "RG", "IO", "PX")
# Each gives a pixel's height, then its width.
SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
# Pydicom counts Pillow and GDCM as JPEG decoders, though neither reads 12 bits.
DECODERS = {
    "pylibjpeg pylibjpeg-libjpeg": uid.JPEGTransferSyntaxes,
    "pyjpegls": uid.JPEGLSTransferSyntaxes,
    "pylibjpeg pylibjpeg-openjpeg": uid.JPEG2000TransferSyntaxes,
}


def open_dicom(content: bytes) -> Dataset:
    """Old archives leave out the preamble, and often the transfer syntax with it."""
    if content[128:132] == b"DICM":
        return dcmread(io.BytesIO(content))
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # anything may be here
        if "PixelData" in (file := dcmread(io.BytesIO(content), force=True)):
            implicit, little = file.original_encoding
            explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
            if "TransferSyntaxUID" not in file.file_meta:
                file.file_meta.TransferSyntaxUID = (
                    uid.ImplicitVRLittleEndian if implicit else explicit
                )
            return file
    raise NotAnImageError(is_dicom=False)


def _stored(file: Dataset) -> np.ndarray:
    if "Rows" not in file:
        kind = getattr(file.file_meta.get("MediaStorageSOPClassUID"), "name", "Image Storage")
        if "Image Storage" in kind:
            raise ValueError("it is a DICOM image that is cut short")
        raise NotAnImageError(is_dicom=True)
    check_size(file.Rows, file.Columns)
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise ValueError("it has several frames. Save the one you want as its own image")
    syntax = file.file_meta.TransferSyntaxUID
    try:
        return file.pixel_array
    except RuntimeError:
        for packages, syntaxes in DECODERS.items():
            if (
                syntax in syntaxes
                and packages.split()[0] not in get_decoder(syntax).available_plugins
            ):
                raise ValueError(
                    f"it is {syntax.name}, which needs: pip install {packages}"
                ) from None
        raise


def _is_padding(file: Dataset, stored: np.ndarray) -> np.ndarray:
    given = [file.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Writers often give a signed value as unsigned, so it is read as the pixels are.
    ends = np.array([each for each in given if isinstance(each, int)], np.int64).astype(
        stored.dtype
    )
    return (
        (stored >= ends.min()) & (stored <= ends.max())
        if len(ends)
        else np.zeros(stored.shape, bool)
    )


def _from_the_frame(file: Dataset) -> None:
    """An enhanced file keeps its rescale, window and spacing in groups. They move to the top."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for name in (
            "PixelValueTransformationSequence",
            "FrameVOILUTSequence",
            "PixelMeasuresSequence",
        ):
            for frame in (file.get(groups) or [])[:1]:
                for item in (frame.get(name) or [])[:1]:
                    file.update(item)
    if "RescaleSlope" in file or "RescaleIntercept" in file:  # either may be absent or empty
        file.RescaleSlope = file.get("RescaleSlope") or 1
        file.RescaleIntercept = file.get("RescaleIntercept") or 0


def _looked_up(table: Dataset, values: np.ndarray, is_little_endian: bool) -> np.ndarray:
    """From 0 to 1. Pydicom's own lookup wraps round when a table has 8-bit entries."""
    count, first, _ = table.LUTDescriptor
    count, entries = count or 2**16, table.LUTData
    if isinstance(entries, bytes):
        word = "<u2" if is_little_endian else ">u2"
        entries = np.frombuffer(entries, word if len(entries) >= 2 * count else np.uint8)
    entries = np.atleast_1d(entries)[:count]
    # Some files declare 16 bits and use 12, so the depth is the one that the entries need.
    white = 2 ** max(8, int(entries.max()).bit_length()) - 1
    return entries[(np.rint(values) - first).clip(0, len(entries) - 1).astype(int)] / white


def _own_window(file: Dataset, values: np.ndarray) -> np.ndarray | None:
    """From 0 to 1, if the file says how it is to be shown."""
    if file.get("VOILUTSequence"):
        is_little_endian = file.file_meta.TransferSyntaxUID.is_little_endian
        return _looked_up(file.VOILUTSequence[0], values, is_little_endian)
    if file.get("WindowCenter") is None or file.get("WindowWidth") is None:
        return None
    with suppress(ValueError), np.errstate(over="ignore"):  # a width of 0 is no window
        black, white = apply_windowing(np.array([-1e12, 1e12]), file)
        return (apply_windowing(values, file) - black) / (white - black)
    return None


def _in_8_bits(file: Dataset, colours: np.ndarray) -> np.ndarray:
    """A palette's depth is the one that its entries need, whatever it declares."""
    every = np.arange(2**file.BitsStored, dtype=f"u{file.BitsAllocated // 8}")
    scale = 257 if apply_color_lut(every, file).max() > 255 else 1
    return np.rint(colours[..., :3] / scale).astype(np.uint8)


def with_square_pixels(file: Dataset, pixels: np.ndarray) -> np.ndarray:
    """Stretched along the side on which a pixel is longer."""
    given = (file.get(name) for name in SPACINGS)
    sides = (
        each for each in given if isinstance(each, MultiValue) and len(each) == 2 and all(each)
    )
    scans = (  # an ultrasound's regions that are pictures, and not traces
        (abs(each.PhysicalDeltaY), abs(each.PhysicalDeltaX))
        for each in file.get("SequenceOfUltrasoundRegions") or []
        if each.get("RegionSpatialFormat") == 1
        and each.get("PhysicalDeltaX")
        and each.get("PhysicalDeltaY")
    )
    down, across = map(float, next(chain(sides, scans), (1, 1)))
    if not 1.02 < max(down / across, across / down) < 20:  # more is a slip in the file
        return pixels
    height, width = (
        round(count * side / min(down, across))
        for count, side in zip(pixels.shape, (down, across), strict=False)
    )
    check_size(height, width)
    planes = map(Image.fromarray, np.moveaxis(np.atleast_3d(pixels), 2, 0))
    return np.dstack(
        [np.asarray(each.resize((width, height), Image.Resampling.BILINEAR)) for each in planes]
    )


def read_dicom(file: Dataset, own_windows: str, as_shown: bool = True) -> np.ndarray:
    """uint8 if it has had its own window. Else float32, with NaN for padding."""
    stored = _stored(file)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, file)
        stored = _in_8_bits(file, stored) if as_shown else stored
    _from_the_frame(file)
    if stored.ndim == 3:
        return stored if stored.dtype == np.uint8 else stored.astype(np.float32)
    padding, values = _is_padding(file, stored), apply_modality_lut(stored, file)
    is_inverted = (
        file.PhotometricInterpretation == "MONOCHROME1"
        or file.get("PresentationLUTShape") == "INVERSE"
    )
    is_ct = own_windows == WITH_CT and file.get("Modality") == "CT"
    is_radiograph = own_windows != "none" and file.get("Modality") in RADIOGRAPHS
    shown = _own_window(file, values) if own_windows == "all" or is_ct or is_radiograph else None
    # Air to metal spans 4,000 units, and a lesion may differ from its organ by ten.
    if is_ct and shown is None and file.BitsStored > 8:
        raise ValueError(NO_WINDOW)
    if shown is not None:
        shown = 1 - shown if is_inverted else shown
        return np.rint(255 * np.where(padding, 0, shown).clip(0, 1)).astype(np.uint8)
    if is_inverted:
        # A window that images share needs them all one way up, so the values themselves are turned.
        top = -1 if file.PixelRepresentation else 2**file.BitsStored - 1
        values = apply_modality_lut(np.array([0, top]), file).sum(dtype=float) - values
    return np.where(padding, np.nan, values).astype(np.float32)
