"""What other formats, libraries and services really do."""

import io
import json
import os
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import tifffile
import timm
import torch
import transformers
from jupyter_client.manager import start_new_kernel
from pydicom import Dataset
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

from dicom_files import dicom
from easyfirst.data.images.decode import decode
from easyfirst.data.recipes.download import download
from easyfirst.errors import ModelError, UserError
from easyfirst.files import file_hash
from easyfirst.model import build
from easyfirst.settings import Model
from easyfirst.store.code import CodeDigest
from easyfirst.store.pretrained import weights_hash
from easyfirst.sweep import slurm
from easyfirst.training.encoder import Encoder
from tiny import make_study_file, reopen, simulate

RAMP = np.linspace(0, 4095, 256).round().astype(np.uint16).reshape(16, 16)


def decoded(file, own_windows="none"):
    file.save_as(content := io.BytesIO(), enforce_file_format=True)
    return decode(content.getvalue(), own_windows)[..., 0]


def item(**attributes):
    (found := Dataset()).update(attributes)
    return found


@pytest.mark.parametrize(("declared", "used"), [(16, 12), (16, 16), (8, 8)])
def test_a_voi_table_spans_black_to_white(declared, used):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, declared])
    entries = np.linspace(0, 2**used - 1, 4096).round().astype("<u2")
    table.add_new("LUTData", "OW", entries.tobytes())
    found = decoded(dicom(RAMP, VOILUTSequence=[table]), "all")
    np.testing.assert_allclose(found, RAMP / 4095 * 255, atol=1)


@pytest.mark.parametrize("where", ["Shared", "PerFrame", "an empty slope"])
def test_a_rescale_is_found_wherever_it_is(where):
    attributes = {"RescaleSlope": None, "RescaleIntercept": -1024}
    if where != "an empty slope":
        rescale = item(RescaleSlope=1, RescaleIntercept=-1024)
        groups = [item(PixelValueTransformationSequence=[rescale])]
        attributes = {f"{where}FunctionalGroupsSequence": groups}
    assert (decoded(dicom(RAMP, **attributes)) == RAMP - 1024.0).all()


def test_inverse_applies_under_a_shared_window():
    assert (decoded(dicom(RAMP, PresentationLUTShape="INVERSE")) == 4095 - RAMP).all()


def test_a_second_channel_is_dropped_only_if_it_is_alpha():
    def saved(kind):
        content, options = io.BytesIO(), {"photometric": "minisblack", "extrasamples": [kind]}
        tifffile.imwrite(content, np.dstack([RAMP, RAMP.T]), planarconfig="contig", **options)
        return content.getvalue()

    assert (decode(saved("unassalpha"))[..., 0] == RAMP).all()
    with pytest.raises(ValueError, match="2 channels"):
        decode(saved("unspecified"))


def test_a_carriage_return_in_a_workbook_makes_no_other_answer(tmp_path):
    table = simulate(tmp_path)
    table.assign(doctor_1=table.doctor_1 + "_x000D_").to_excel(tmp_path / "t.xlsx")
    cohort = reopen(make_study_file(tmp_path, table, {"table": "t.xlsx"})).cohort
    assert list(cohort.counts) == ["benign", "malignant"]


def test_label_studios_last_answer_is_its_newest(tmp_path):
    old = simulate(tmp_path)[["image", "label"]].assign(annotator=1, created_at="2025")
    new = old.assign(label=old.label.to_numpy()[::-1], created_at="2026")
    table = pd.concat([old, new], ignore_index=True).rename_axis("annotation_id").reset_index()
    data = {"votes": None, "group": None, "split": None, "annotator": "annotator", "vote": "label"}
    cohort = reopen(make_study_file(tmp_path, table[::-1], data | {"repeats": "last"})).cohort
    assert cohort.table.label.tolist() == new.label.tolist()


@pytest.fixture
def server(monkeypatch):
    """It answers every request with `server.answer`: a status and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers = own.answer
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

        do_HEAD = do_GET

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as own:
        own.url = f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, daemon=True).start()
        yield own
        own.shutdown()


def test_an_error_page_does_not_stay_in_the_cache(server, own_cache):
    server.answer = (200, {})
    with pytest.raises(UserError, match=r"not a zip file.*`data\.source`"):
        download(f"{server.url}/data.zip", None, "data.zip", "it from its makers")
    assert not list(own_cache.glob("*.zip"))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((403, {}), "permission to read gated"),
        ((404, {"X-Error-Code": "RepoNotFound"}), "spelling"),
    ],
)
def test_the_hubs_refusal_is_not_taken_for_no_network(server, monkeypatch, answer, message):
    server.answer = answer
    address = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
    with pytest.raises(ModelError, match=message):
        build(Model(name="hf-hub:nobody/nothing"), 3, 2)


def test_the_hash_is_of_the_file_that_timm_loads(tmp_path):
    model = timm.create_model("resnet10t")
    save_for_hf(model, tmp_path, safe_serialization=False)
    other = {name: torch.zeros_like(value) for name, value in model.state_dict().items()}
    save_file(other, tmp_path / "finetuned.safetensors")
    network = Model(name=f"local-dir:{tmp_path}", size=32)
    built = build(network, 3, 2)
    assert built.conv1[0].weight.any()
    assert weights_hash(network, built) == file_hash(tmp_path / "pytorch_model.bin")


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
SMALL |= {"intermediate_size": 16, "image_size": 64}
CONVNEXT = {"hidden_sizes": [4, 4, 8, 16], "depths": [1] * 4}
CONFIGS = {"siglip_vision_model": SMALL, "clip_vision_model": SMALL, "beit": SMALL}
CONFIGS |= {"convnext": CONVNEXT, "dinov3_convnext": CONVNEXT, "vit_mae": SMALL}


@pytest.mark.parametrize("kind", CONFIGS)
def test_each_kind_of_encoder_builds_and_pools_as_documented(tmp_path, kind):
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
    )
    model.save_pretrained(tmp_path)
    processor = {"image_processor_type": "ViTImageProcessor", "do_normalize": False}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    squares = torch.randint(256, (2, 3, 64, 64))

    def encoded(**keys):
        network = Model(name=f"transformers:{tmp_path}", frozen=True, size=64, **keys)
        return Encoder.make(network)(squares)

    assert encoded().shape == (2, 16) and encoded().equal(encoded())
    if kind != "vit_mae":
        expected = model.eval()(squares / 255).pooler_output
        torch.testing.assert_close(encoded(), expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(ModelError, match="is timm's"):
        encoded(arguments={"pretrained_cfg_overlay": {"mean": [0, 0, 0]}})


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [
        (17, 17),
        ("17:30", 17),
        ("2:05:00", 125),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("1-0:30:9", 1470),
    ],
)
def test_slurms_time_limits(limit, minutes):
    assert slurm.minutes_in(limit) == minutes


def test_squeue_sees_every_partition_ignores_the_users_filters_and_may_fail_once(monkeypatch):
    calls = []

    def squeue(command, env=os.environ, **_):
        calls.append(command)
        is_whole = "--all" in command and "SQUEUE_STATES" not in env
        return subprocess.CompletedProcess(command, len(calls) == 1, "7_0" * is_whole, "busy")

    monkeypatch.setenv("SQUEUE_STATES", "PD")
    monkeypatch.setattr(slurm.subprocess, "run", squeue)
    monkeypatch.setattr(slurm.time, "sleep", lambda seconds: None)
    assert slurm.still_queued("name", {"7_0": [0], "7_1": [1]}) == {"7_0": [0]}


IMPATIENT = """
import signal, sys

class Impatient:
    def find_spec(self, name, *_):
        if name in stop_at:
            stop_at.remove(name)
            signal.raise_signal(signal.SIGINT)

stop_at = {"pandas._libs.tslibs.timedeltas"}
sys.meta_path.insert(0, Impatient())
"""


@pytest.mark.slow
def test_stop_during_our_imports_leaves_a_kernel_that_works():
    manager, client = start_new_kernel()
    line = "from easyfirst import Stage, Study"
    cells = [IMPATIENT, f"{line}; import time\nfor _ in range(600): time.sleep(0.1)", line]
    try:
        replies = [
            client.execute_interactive(cell, stop_on_error=False, output_hook=id)["content"]
            for cell in [*cells, "assert signal.getsignal(2) is signal.default_int_handler"]
        ]
    finally:
        manager.shutdown_kernel(now=True)
    assert [each.get("ename") for each in replies] == [None, "KeyboardInterrupt", None, None]


def test_moving_a_dataclass_keeps_its_digest():
    source = "@dataclass\nclass A:\n    x: int = 1\ndef f(): return A().x"
    digests = set()
    for blank_lines in (0, 7):
        exec("\n" * blank_lines + source, names := {"__name__": "__main__", "dataclass": dataclass})
        names["A"].__firstlineno__ = 1 + blank_lines  # as Python records it from 3.13
        digests.add(CodeDigest(names["f"]).value)
    assert len(digests) == 1
