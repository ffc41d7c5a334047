"""The exported model is the model that was tested, by every route."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pydicom
import pytest
import timm
import torch
from PIL import Image

from easyfirst import Stage
from easyfirst.cli import main
from easyfirst.handover.export import export_model
from easyfirst.handover.predict import predict
from tiny import make_study_file, reopen, save_noise, simulate


def exported(folder, *overrides, shape=(32, 32), deep=False):
    """The class shows only at the centre, and the rim is loud noise, so a lost crop would tell."""
    table, rng = simulate(folder, 64), np.random.default_rng(0)
    for name, label in zip(table.image, table.label, strict=True):
        pixels = np.full(shape, rng.integers(256))
        pixels[6:-6, 6:-6] = rng.integers(90, size=np.subtract(shape, 12)) + 120 * (
            label != "benign"
        )
        pixels = (pixels * 11 + 500).astype(np.uint16) if deep else pixels.astype(np.uint8)
        Image.fromarray(pixels).save(folder / "images" / name)
    study = reopen(make_study_file(folder, table), "training.epochs=6", *overrides)
    study.train("vanilla", [Stage(study.cohort.train)])
    assert "is vanilla" in export_model(study)
    shutil.move(study.out / "model", folder / "copy")
    images = [Image.open(folder / "images" / name) for name in study.cohort.test.image]
    return study, images, study.results.test_probabilities("vanilla")[0]


@pytest.mark.parametrize("crop", [0.5, "null"])
def test_timms_own_transform_gives_the_tested_predictions(tmp_path, crop):
    _, images, tested = exported(tmp_path, f"data.crop={crop}")
    model = timm.create_model(f"local-dir:{tmp_path / 'copy'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    found = model(torch.stack([transform(image) for image in images])).softmax(1).detach()
    np.testing.assert_allclose(found, tested, atol=0.02)


@pytest.mark.parametrize(
    "overrides",
    [
        ["data.crop=0.6", "model.stages=3", "training.precision=bfloat16"],
        ["model={name: test_vit, size: 32, arguments: {mlp_layer: SwiGLUPacked, depth: 1}}"],
        ["model={name: coat_lite_tiny, size: 32}", "training.optimiser=adamw"],
    ],
    ids=["cut", "layers", "shared tensors"],
)
def test_predict_and_the_folders_readme_give_the_tested_predictions(tmp_path, overrides):
    study, images, tested = exported(tmp_path, *overrides, shape=(24, 32), deep=True)
    found = pd.read_csv(
        io.StringIO(predict(tmp_path / "copy", tmp_path / "images").csv), index_col=0
    )
    np.testing.assert_allclose(found.loc[study.cohort.test.image].iloc[:, :2], tested, atol=1e-4)
    readme, names = (tmp_path / "copy" / "README.md").read_text(), {}
    exec(re.search(r"```python(.*)```", readme, re.DOTALL)[1], names)
    model = names["load"](tmp_path / "copy")
    inputs = torch.stack([names["prepare"](model, image) for image in images])
    np.testing.assert_allclose(model(inputs).softmax(1).detach(), tested, atol=1e-4)


def test_predict_prints_what_it_can_and_names_the_rest(tmp_path, capsys):
    exported(tmp_path, deep=True)
    images, index = tmp_path / "images", pydicom.Dataset()
    index.file_meta = pydicom.FileMetaDataset()
    index.file_meta.MediaStorageSOPClassUID = pydicom.uid.MediaStorageDirectoryStorage
    index.file_meta.MediaStorageSOPInstanceUID = "1.2"
    index.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    index.save_as(images / "DICOMDIR", enforce_file_format=True)
    command = ["predict", str(tmp_path / "copy"), str(images)]
    assert main(command) == 0
    whole, said = capsys.readouterr()
    assert len(whole.splitlines()) == 65 and "not images: DICOMDIR" in said

    (images / "cut.png").write_bytes((images / "scan000.png").read_bytes()[:90])
    save_noise(images / "eight.png")
    assert main(command) == 1
    rest, said = capsys.readouterr()
    assert [row.split(",")[0] for row in rest.splitlines()] == [
        row.split(",")[0] for row in whole.splitlines()
    ]
    assert "'cut.png' cannot be read" in said and "'eight.png' cannot be read: it is 8-bit" in said
