"""Finding, decoding and fitting images."""

import gc
import importlib.util
import io
import shutil
import tracemalloc
import zipfile

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from pydicom import Dataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGExtended12Bit, JPEGLSLossless

from dicom_files import dicom
from easyfirst import Study
from easyfirst.data.images import decode, source
from easyfirst.data.images.decode import Preparation, fit
from easyfirst.data.images.pixels import prepare
from easyfirst.data.images.source import ImageSource
from easyfirst.data.summary import summarise
from easyfirst.errors import UserError
from easyfirst.settings import Data
from tiny import make_study_file, save_noise, simulate

RAMP = np.linspace(0, 4095, 256).round().astype(np.uint16).reshape(16, 16)
LEVELS = np.arange(256).reshape(16, 16)


def prepared(folder, size=16, **data):
    found = ImageSource(folder)
    return prepare(found, found.files, Data(recipe="lidc", **data), size)


@pytest.mark.parametrize("extension", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_twelve_bit_images_keep_their_contrast_under_one_window(tmp_path, extension, channels):
    for name, values in {"a": RAMP, "b": RAMP // 2}.items():
        cv2.imwrite(str(tmp_path / f"{name}.{extension}"), np.dstack([values] * channels))
    pixels = prepared(tmp_path)
    assert tuple(pixels.preparation.window) == (0, 4095)
    assert (pixels.array[0] == LEVELS).all() and pixels.array[1].max() == 127
    assert prepared(tmp_path, window=(0, 2047)).array[1].max() == 255


@pytest.mark.parametrize("extension", [".png", ".tif"])
@pytest.mark.parametrize("channels", [3, 4])
def test_sixteen_bit_colour_is_read_as_opencv_wrote_it(extension, channels):
    values = np.random.default_rng(0).integers(2**16, size=(20, 30, channels), dtype=np.uint16)
    content = cv2.imencode(extension, values)[1].tobytes()
    assert (decode.decode(content) == values[..., 2::-1]).all()


def test_dicom_spellings_of_one_image_give_the_same_pixels(tmp_path):
    dicom(RAMP).save_as(tmp_path / "plain.dcm", enforce_file_format=True)
    inverted = dicom(4095 - RAMP, PhotometricInterpretation="MONOCHROME1")
    inverted.save_as(tmp_path / "inverted", enforce_file_format=True)
    rescaled = dicom(RAMP * 2 + 200, BitsStored=16, RescaleSlope=0.5, RescaleIntercept=-100)
    rescaled.save_as(tmp_path / "1.2.840.1", enforce_file_format=True)
    array = prepared(tmp_path).array
    assert len(array) == 3 and (array == LEVELS).all()


def test_a_missing_dicom_decoder_is_named(tmp_path):
    file = dicom(RAMP, PixelData=encapsulate([b"\xff\xd8\xff\xf7"]))
    file.file_meta.TransferSyntaxUID = JPEGLSLossless
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert "pyjpegls" in prepared(tmp_path)["a.dcm"]


def test_exif_orientation_is_applied():
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(content := io.BytesIO(), "JPEG", exif=exif, quality=95)
    np.testing.assert_allclose(decode.decode(content.getvalue())[..., 0], upright, atol=8)


def test_mixed_modes_and_sizes_make_one_array(tmp_path):
    for at, mode in enumerate(["L", "P", "RGBA", "RGB", "LA"]):
        Image.new("L", (10 + 7 * at,) * 2, 90).convert(mode).save(tmp_path / f"{mode}.png")
    array = prepared(tmp_path).array
    assert array.shape == (5, 3, 16, 16) and (array == 90).all()


def test_an_image_is_padded_not_stretched_and_may_be_cropped():
    wide = np.full((10, 20, 1), 200, np.uint8)
    wide[:, :5] = 50
    padded = fit(wide, Preparation(20, None, 1, None))[0]
    assert (padded[5:15] == wide[..., 0]).all() and not padded[:5].any() and not padded[15:].any()
    assert (fit(wide, Preparation(20, 1.0, 1, None)) == 200).all()


def test_every_bad_file_is_listed_at_once(study_file, tmp_path):
    images = tmp_path / "images"
    save_noise(jpeg := tmp_path / "whole.jpg", size=(64, 64))
    (images / "scan001.png").write_bytes(jpeg.read_bytes()[:-300])
    (images / "scan002.png").write_text("text")
    (images / "scan003.png").unlink()
    with pytest.raises(UserError) as raised:
        Study(study_file)
    found = sorted(raised.value.problems)
    assert len(found) == 3
    assert "truncated" in found[0] and "not a PNG" in found[1] and "is not found in" in found[2]


def test_an_empty_folder_gets_one_message_with_a_path(study_file, tmp_path):
    shutil.rmtree(tmp_path / "images")
    (tmp_path / "images").mkdir()
    with pytest.raises(UserError, match=r"expected .*images/scan000\.png") as raised:
        Study(study_file)
    assert len(raised.value.problems) == 1


def test_a_nested_zip_with_bare_names_equals_the_folder(study_file, tmp_path):
    expected = Study(study_file).cohort.pixels
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        for path in (tmp_path / "images").iterdir():
            archive.write(path, f"deep/{path.stem[-1]}/{path.name.upper()}")
            archive.writestr(f"__MACOSX/deep/{path.name}", "")
    table = simulate(tmp_path).replace(r"\.png", "", regex=True)
    shutil.rmtree(tmp_path / "images")
    cohort = Study(make_study_file(tmp_path, table, {"images": "images.zip"})).cohort
    assert (cohort.pixels == expected).all() and not (tmp_path / "deep").exists()


def test_folders_in_a_name_tell_files_apart_and_are_never_contradicted(tmp_path):
    for name in ("a/1.png", "b/1.png", "b/2.png"):
        save_noise(tmp_path / name)
    find = ImageSource(tmp_path).candidates
    assert find("a\\1.png") == find("images/a/1") == find("C:\\scans\\a\\1.png") == ["a/1.png"]
    assert find("1.png") == ["a/1.png", "b/1.png"] and find("a/2.png") == []


def test_an_edited_image_or_damaged_cache_is_decoded_again(study_file, tmp_path, monkeypatch):
    monkeypatch.setenv("EASYFIRST_CACHE", str(tmp_path / "cache"))
    before = Study(study_file).cohort.pixels.copy()
    next((tmp_path / "cache").glob("*.u8")).write_bytes(b"cut")
    assert (Study(study_file).cohort.pixels == before).all()
    save_noise(tmp_path / "images" / "scan000.png", 1234)
    assert (Study(study_file).cohort.pixels != before).any(axis=(1, 2, 3)).sum() == 1


def test_images_past_the_limits_are_refused(tmp_path, monkeypatch):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    pages = [Image.new("L", (4, 4))] * 2
    pages[0].save(tmp_path / "stack.tif", save_all=True, append_images=pages[1:])
    reasons = prepared(tmp_path)
    assert "80 megapixels" in reasons["huge.png"] and "several pages" in reasons["stack.tif"]
    monkeypatch.setattr(source, "MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", bytes(2000))
    with pytest.raises(UserError, match="unpacks past the limit"):
        ImageSource(tmp_path / "bomb.zip")


def as_tiff(values, **options):
    tifffile.imwrite(content := io.BytesIO(), values, **options)
    return content.getvalue()


@pytest.mark.parametrize("kind", ["u1", "i1", "u2", "i2", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_tiff_of_any_sample_type_byte_order_and_planes(kind, order, compression):
    values = (
        np.random.default_rng(0).integers(120, size=(5, 7, 3)) - 60 * (kind[0] != "u")
    ).astype(kind)
    options = {"byteorder": order, "compression": compression}
    assert (decode.decode(as_tiff(values[..., 0], **options)) == values[..., :1]).all()
    for planes, stored in {"contig": values, "separate": values.transpose(2, 0, 1)}.items():
        content = as_tiff(stored, photometric="rgb", planarconfig=planes, **options)
        assert (decode.decode(content) == values).all()


@pytest.mark.parametrize(
    "values", [LEVELS.astype("u1"), RAMP, RAMP.astype("i2"), RAMP.astype("f4")]
)
def test_white_is_zero_is_inverted(tmp_path, values):
    (tmp_path / "a.tif").write_bytes(as_tiff(values, photometric="miniswhite"))
    assert (prepared(tmp_path).array[0] == 255 - LEVELS).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_pillow_turns_it(orientation):
    content = as_tiff(LEVELS[:5].astype("u1"), extratags=[(274, "H", 1, orientation)])
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert (decode.decode(content)[..., 0] == np.asarray(expected)).all()


@pytest.mark.parametrize("first", [0, 1])
def test_a_thumbnail_is_no_second_page(first):
    with tifffile.TiffWriter(content := io.BytesIO()) as file:
        for at in (first, 1 - first):
            file.write(RAMP[:: 1 + 3 * at, :: 1 + 3 * at], subfiletype=at)
    assert (decode.decode(content.getvalue())[..., 0] == RAMP).all()


def radiograph(bits, stored_bits=None, **attributes):
    """The ramp inside the file's own window, at any depth."""
    values = np.rint(LEVELS * (2**bits - 1) / 255).astype(np.uint16)
    window = {"WindowCenter": 2 ** (bits - 1), "WindowWidth": 2**bits}
    return dicom(values, BitsStored=stored_bits or bits, **{"Modality": "DX"} | window | attributes)


def test_a_radiograph_gets_its_own_window_and_its_polarity_last(tmp_path):
    table = Dataset()
    table.LUTDescriptor, table.LUTData = [1024, 0, 12], (4 * np.arange(1024, dtype="<u2")).tobytes()
    table["LUTData"].VR = "OW"
    shifted = {
        "RescaleSlope": 2,
        "RescaleIntercept": -100,
        "WindowCenter": [924, 5],
        "WindowWidth": [2048, 1],
    }
    files = [*map(radiograph, (10, 12, 15)), radiograph(12, 16), radiograph(10, **shifted)]
    files.append(radiograph(10, VOILUTSequence=[table], WindowCenter=None))
    files.append(
        radiograph(12, 16, PhotometricInterpretation="MONOCHROME1", PresentationLUTShape="INVERSE")
    )
    for at, file in enumerate(files):
        file.save_as(tmp_path / f"{at}.dcm", enforce_file_format=True)
    found = prepared(tmp_path).array[:, 0]
    np.testing.assert_allclose(found, [LEVELS] * 6 + [255 - LEVELS], atol=1)


def test_mr_keeps_one_window_that_padding_does_not_stretch(tmp_path):
    for at, values in enumerate([RAMP, RAMP // 2]):
        values = values.astype(np.int16)
        values[0, 1] = -32768
        own = {"WindowCenter": 40, "WindowWidth": 80, "RescaleSlope": 1, "RescaleIntercept": -1024}
        file = dicom(values, Modality="MR", BitsStored=16, **own)
        file.add_new("PixelPaddingValue", *[("SS", -32768), ("US", 32768)][at])
        file.save_as(tmp_path / f"{at}.dcm", enforce_file_format=True)
    found, expected = prepared(tmp_path), np.where(LEVELS == 1, 0, LEVELS)
    assert tuple(found.preparation.window) == (-1024, 3071) and (found.array[0] == expected).all()
    assert found.array[1].max() == 127
    # The values 4 and 20, by the standard's (x - 39.5) / 79 + 0.5.
    np.testing.assert_allclose(
        prepared(tmp_path, window="file").array[0, 0, 4, :2], [13, 65], atol=1
    )


def test_images_that_a_shared_window_leaves_dark_get_a_warning(tmp_path):
    table = simulate(tmp_path)
    for at, name in enumerate(table.image):
        values = np.random.default_rng(at).integers(2**15 if at else 2**10, size=(16, 16))
        Image.fromarray(values.astype(np.uint16)).save(tmp_path / "images" / name)
    assert "1 images are left with under" in summarise(
        Study(make_study_file(tmp_path, table)).cohort
    )
    cohort = Study(make_study_file(tmp_path, table, {"window": "file"})).cohort
    assert cohort.pixels[0].max() == 255 and "grey levels" not in summarise(cohort)


@pytest.mark.parametrize("implicit", [True, False])
def test_dicom_without_its_preamble(implicit):
    file = dicom(RAMP)
    del file.file_meta
    file.save_as(content := io.BytesIO(), implicit_vr=implicit, little_endian=True)
    assert (
        b"DICM" not in content.getvalue()
        and (decode.decode(content.getvalue())[..., 0] == RAMP).all()
    )


def test_twelve_bit_jpeg_names_a_decoder_that_has_twelve_bits(tmp_path):
    file = dicom(
        RAMP, PixelData=encapsulate([imagecodecs.jpeg8_encode(RAMP, 100, bitspersample=12)])
    )
    file.file_meta.TransferSyntaxUID = JPEGExtended12Bit
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    if importlib.util.find_spec("libjpeg"):
        np.testing.assert_allclose(prepared(tmp_path).array[0, 0], LEVELS, atol=1)
    else:
        assert "pip install pylibjpeg pylibjpeg-libjpeg" in prepared(tmp_path)["a.dcm"]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "DICOM"])
def test_decoding_keeps_nothing_for_the_collector(kind):
    noise = np.random.default_rng(0).integers(4096, size=(400, 400), dtype=np.uint16)
    if kind == "DICOM":
        dicom(noise).save_as(file := io.BytesIO(), enforce_file_format=True)
    else:
        Image.fromarray(noise).save(file := io.BytesIO(), kind)
    decode.decode(file.getvalue())
    gc.disable()
    tracemalloc.start()
    for _ in range(10):
        decode.decode(bytes(bytearray(file.getvalue())))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()
    assert held < 2 * noise.nbytes
