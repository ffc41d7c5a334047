"""The bundled data sets and the papers' study files."""

import hashlib
import shutil
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

from dicom_files import dicom
from easyfirst import Stage, Study
from easyfirst.analysis.readers import from_counts
from easyfirst.analysis.reference import reference_value
from easyfirst.data.images.decode import decode
from easyfirst.data.recipes import fracatlas, lidc, mitoses, run_recipe, simulated_elbow
from easyfirst.errors import UserError
from easyfirst.settings import Data, Settings
from easyfirst.settings.studyfile import find_study, load_settings
from tiny import SHARED, make_study_file, needs_shared, save_noise, simulate


def bundled(name, *overrides):
    return Study(load_settings(find_study(name), overrides), only_seeds=0)


@pytest.fixture(scope="module")
def nodules():
    return list(lidc.nodules())


@pytest.mark.slow
def test_lidc_has_the_known_counts(nodules):
    sizes = [len(nodule.readings) for nodule in nodules]
    assert (sum(sizes), len(sizes), sum(size in (3, 4) for size in sizes)) == (6859, 2651, 1378)
    cohort = Study("quick").cohort
    assert (len(cohort.table), cohort.table.target.sum()) == (869, 421)
    # At a fixed scale, the bright area is the nodule's area in mm^2.
    area = cohort.pixels.mean(axis=(1, 2, 3)) / 255 * 40**2
    assert np.median(area / (np.pi / 4 * cohort.table.reference**2)) == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_lidc_cuts_ct_crops_from_dicom(nodules, tmp_path):
    nodule = next(each for each in nodules if each.readings[0].id == 84)
    z, _, box = nodule.largest_slice()
    y, x = np.indices((512, 512)) + 0.5
    disc = np.hypot(x - box[::2].mean(), y - box[1::2].mean()) * nodule.spacing < 10
    for name, height, inside in [("a", z, 1424), ("b", z + 2.5, 0)]:  # 1424 is 400 HU
        where = {"SeriesInstanceUID": nodule.series, "ImagePositionPatient": [0, 0, height]}
        file = dicom(
            (disc * inside).astype(np.uint16), RescaleSlope=1, RescaleIntercept=-1024, **where
        )
        file.save_as(tmp_path / f"{name}.dcm", enforce_file_format=True)
    (tmp_path / "069.xml").write_text("<readings/>")
    data = run_recipe(Data(recipe="lidc", source=tmp_path))
    assert (
        pd.read_csv(data.table).patient.tolist() == ["LIDC-IDRI-0001"] and "CT crops" in data.about
    )
    crop = decode((data.images / "nodule_0084.png").read_bytes())[..., 0] / 255
    assert crop.mean() == pytest.approx(np.pi * 10**2 / 40**2, rel=0.03)
    assert np.average(np.indices((64, 64)), (1, 2), crop) == pytest.approx([31.5, 31.5], abs=0.3)


def test_the_simulated_elbows_have_their_planted_truth():
    cohort = bundled("quick-elbow", "data.sample=1865").cohort
    sizes = pd.crosstab(cohort.table.subtype, cohort.table.split == "test")
    assert {name: tuple(row) for name, row in sizes.iterrows()} == simulated_elbow.TABLE_1
    assert cohort.data.simulated and cohort.votes.shape[1] == 7
    errs = simulated_elbow.error_rate(pd.read_csv(cohort.data.table).faintness)
    assert from_counts(cohort.counts).iloc[0] == pytest.approx(
        (1 - 2 * errs * (1 - errs)).mean(), abs=0.015
    )
    assert errs.groupby(cohort.table.level).mean().is_monotonic_increasing


@pytest.mark.parametrize("prefix", ["", "images/"])
def test_mhist_as_downloaded(tmp_path, prefix):
    votes = np.arange(32) % 8
    names = [f"MHIST_{chr(97 + n // 26)}{chr(97 + n % 26)}a.png" for n in range(32)]
    columns = {
        "Image Name": names,
        "Majority Vote Label": np.where(votes > 3, "SSA", "HP"),
        "Number of Annotators who Selected SSA (Out of 7)": votes,
        "Partition": ["train"] * 24 + ["test"] * 8,
    }
    pd.DataFrame(columns).to_csv(tmp_path / "annotations.csv", index=False)
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        for seed, name in enumerate(names):
            save_noise(tmp_path / "tile.png", seed, (3, 224, 224))
            archive.write(tmp_path / "tile.png", prefix + name)
    study = bundled(
        "mhist", f"data.table={tmp_path}/annotations.csv", f"data.images={tmp_path}/images.zip"
    )
    cohort = study.cohort
    assert (
        cohort.table.level[:8].tolist() == [1, 2, 3, 4, 4, 3, 2, 1]
        and cohort.table.label[0] == "HP"
    )
    assert cohort.pixels.shape == (32, 3, 224, 224) and cohort.classes == ["HP", "SSA"]
    assert cohort.votes is None and cohort.validation.empty


def test_missing_mhist_says_how_to_get_it(tmp_path):
    with pytest.raises(UserError, match=r"bmirds\.github\.io/MHIST"):
        bundled("mhist", f"data.table={tmp_path}/annotations.csv")


@pytest.mark.slow
def test_the_elbow_study_steps_through_vgg16(tmp_path):
    table = simulate(tmp_path, 20, classes=("normal", "ulnar", "radial", "humeral", "coronoid"))
    make_study_file(tmp_path, table.rename(columns={"label": "subtype"}))
    paths = [f"data.table={tmp_path}/labels.csv", f"data.images={tmp_path}/images"]
    study = bundled("elbow", *paths, "model.pretrained=false", "model.size=32", "training.epochs=2")
    assert study.subtypes.classes == ["normal", "humeral", "radial", "ulnar"]
    study.train("vgg", [Stage(study.subtypes.train, size=4)], cohort=study.subtypes)
    (record,) = study.results.records(study.results.first("vgg"))
    assert record.test.shape == (2, 4, 4) and (record.test[0] != record.test[1]).any()


@pytest.fixture
def served_atlas(tmp_path, monkeypatch):
    """Twelve images: 0 and 1 conflict, 2 and 8 are alike, 3 is cut short, 4 is filed twice."""
    broken = [0, 1, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0]
    names = [f"IMG{number:07}.jpg" for number in range(12)]
    sites = np.eye(4, dtype=int)[[0, 0, 1, 1, 0, 0, 1, 2, 0, 3, 3, 1]]
    table = pd.DataFrame(sites, columns=fracatlas.SITES).assign(image_id=names, fractured=broken)
    with zipfile.ZipFile(tmp_path / "atlas.zip", "w") as archive:
        archive.writestr("FracAtlas/dataset.csv", table.to_csv(index=False))
        for number, name in enumerate(names):
            save_noise(tmp_path / "x.jpg", {1: 0, 8: 2}.get(number, number), (3, 64, 48))
            content = (tmp_path / "x.jpg").read_bytes()[: 900 if number == 3 else None]
            for folder in ["Fractured", "Non_fractured"][1 - broken[number] :][
                : 2 if number == 4 else 1
            ]:
                archive.writestr(f"FracAtlas/images/{folder}/{name}", content)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("EASYFIRST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fracatlas, "URL", f"http://127.0.0.1:{server.server_port}/atlas.zip")
    yield hashlib.sha256((tmp_path / "atlas.zip").read_bytes()).hexdigest()
    server.shutdown()
    server.server_close()


def test_fracatlas_downloads_with_a_checksum_and_cleans(served_atlas, monkeypatch):
    with pytest.raises(UserError, match="SHA256"):
        run_recipe(Data(recipe="fracatlas"))
    monkeypatch.setattr(fracatlas, "SHA256", served_atlas)
    table = pd.read_csv(run_recipe(Data(recipe="fracatlas")).table)
    table.index = table.image.str[3:10].astype(int)
    assert list(table.index) == [2, 5, 6, 7, 8, 9, 10, 11]
    assert list(table.subtype[:4]) == ["normal", "hand", "leg", "other"]
    assert table.group[2] == table.group[8] and table.group[9] == table.group[10] != table.group[11]


@needs_shared
def test_lidc_ct_reads_as_documented():
    files = [f"data.table={SHARED}/lidc-ct/labels.csv", f"data.images={SHARED}/lidc-ct/images"]
    cohort = bundled("lidc-ct", *files, "folds=1", "data.split=split").cohort
    assert cohort.table.level.value_counts().sort_index().tolist() == [218, 205, 142, 285]
    assert (cohort.table.group.nunique(), len(cohort.test), cohort.table.target.sum()) == (
        522,
        257,
        410,
    )
    assert reference_value(cohort) == pytest.approx(0.965, abs=5e-4)


@needs_shared
def test_the_mitoses_are_downloaded_checked_and_grouped(tmp_path, monkeypatch, own_cache):
    shutil.copytree(SHARED / "mitoses", copy := tmp_path / "served" / "repository")
    shutil.make_archive(tmp_path / "mitoses", "zip", copy.parent)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(mitoses, "URL", f"http://127.0.0.1:{server.server_port}/mitoses.zip")
        table = Study(
            Settings(data={"recipe": "mitoses"}, model={"size": 8}), tmp_path
        ).cohort.table
    facts = table.groupby("site").agg(
        {"image": "size", "target": "sum", "group": "nunique", "votes": "min"}
    )
    assert facts.to_numpy().tolist() == [[1292, 307, 99, 3], [2107, 219, 42, 5]]
    inside = table[table.split != "external"]
    assert set(inside.site) == {"AtNorM-MD"} and inside.group.value_counts()[:5].sum() == 821
    for file, fault in [("AtNorM-MD/Normal/1.png", "images"), ("amibr_train_split.csv", "rows")]:
        (copy / file).unlink()
        (copy / file).write_text("other")
        with pytest.raises(UserError, match=f"The {fault} .*differ"):
            run_recipe(Data(recipe="mitoses", source=copy))
