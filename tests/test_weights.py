"""Pretrained weights are loaded whole, or refused."""

import hashlib
import os
from unittest.mock import Mock

import pytest
import timm
import torch
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import save_file, save_model
from timm.models._hub import save_for_hf

from easyfirst import Stage
from easyfirst.errors import ModelError, UserError
from easyfirst.model import build
from easyfirst.report.methods import paragraph
from easyfirst.report.provenance import as_finished
from easyfirst.settings import Model
from easyfirst.settings.studyfile import load_settings, settings_text
from easyfirst.store.keys import identify
from tiny import easyfirst, make_study_file, reopen, trained


def from_file(folder, state, name="resnet10t", suffix=".safetensors", **keys):
    file = folder / f"weights{suffix}"
    (save_file if suffix == ".safetensors" else torch.save)(state, file)
    return build(Model(name=name, pretrained=file, size=32, **keys), 3, 2)


@pytest.fixture(scope="module")
def state():
    return timm.create_model("resnet10t").state_dict()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: {f"backbone.{k}": v for k, v in s.items()}, r"70 of its 70 .*conv1\.0\.weight"),
        (
            lambda s: {k: v for k, v in s.items() if k != "bn1.running_var"},
            "1 of its 70.*running_var",
        ),
        (lambda s: s | {"layer1.0.conv1.weight": torch.ones(3)}, "1 of its 70"),
        (
            lambda s: s | {"extra.gamma": torch.ones(3)},
            r"1 in the weights have no place.*extra\.gamma",
        ),
        (lambda s: s | {"bn1.bias": torch.full([64], torch.nan)}, "not finite"),
    ],
)
def test_a_tensor_that_stays_unloaded_is_an_error(tmp_path, state, spoil, message):
    with pytest.raises(ModelError, match=message):
        from_file(tmp_path, spoil(state))


@pytest.mark.parametrize("suffix", [".safetensors", ".bin"])
@pytest.mark.parametrize("head", [{}, {"fc.weight": torch.ones(7, 512), "fc.bias": torch.ones(7)}])
def test_the_head_may_be_absent_or_another(tmp_path, state, suffix, head):
    body = {name: value for name, value in state.items() if not name.startswith("fc.")}
    found = from_file(tmp_path, body | head, suffix=suffix).state_dict()
    assert all(torch.equal(found[name], value) for name, value in body.items())


def test_a_torch_file_is_read_as_weights_only(tmp_path, state):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ModelError, match="never run"):
        from_file(tmp_path, state | {"code": Code()}, suffix=".bin")
    assert not (tmp_path / "ran").exists()


def test_layer_scales_need_their_argument(tmp_path):
    state = timm.create_model("vit_tiny_patch16_224", depth=1, init_values=0.3).state_dict()
    with pytest.raises(ModelError, match=r"ls1\.gamma.*model\.arguments"):
        from_file(tmp_path, state, "vit_tiny_patch16_224", arguments={"depth": 1})
    arguments = {"depth": "1", "init_values": "1e-5"}
    model = from_file(tmp_path, state, "vit_tiny_patch16_224", arguments=arguments)
    assert model.blocks[0].ls1.gamma[0].item() == pytest.approx(0.3)


def test_a_shared_tensor_saved_once_is_loaded(tmp_path):
    source = timm.create_model("coat_lite_tiny", img_size=32)
    save_model(source, tmp_path / "w.safetensors")
    model = build(
        Model(name="coat_lite_tiny", pretrained=tmp_path / "w.safetensors", size=32), 3, 2
    )
    assert torch.equal(model.cpe1.proj.weight, source.cpe1.proj.weight)


def test_stages_puts_the_head_on_the_first_ones(tmp_path, state):
    whole, images = timm.create_model("resnet10t").eval(), torch.randn(2, 3, 32, 32)
    whole.load_state_dict(state)
    cut = from_file(tmp_path, state, stages=3)
    third = whole.forward_intermediates(images, [3], intermediates_only=True)[0]
    torch.testing.assert_close(cut(images), cut.fc(third.mean((2, 3))))
    assert not list(cut.layer4.parameters())
    with pytest.raises(ModelError, match="only ResNets"):
        build(Model(name="test_vit", stages=2), 3, 2)


def test_a_local_folder_is_pretrained_known_by_content_and_named_without_its_path(tmp_path):
    source = timm.create_model("resnet10t")
    save_for_hf(source, tmp_path / "encoders" / "mine", safe_serialization=False)
    file = make_study_file(tmp_path, model={"name": "local-dir:encoders/mine", "size": 16})
    study = reopen(file, "training.epochs=1")
    assert torch.equal(build(study.settings.model, 3, 2).conv1[0].weight, source.conv1[0].weight)
    study.train("vanilla", [Stage(study.cohort.train)])
    weights = tmp_path / "encoders" / "mine" / "pytorch_model.bin"
    sha = hashlib.sha256(weights.read_bytes()).hexdigest()
    assert as_finished(study).arm("vanilla").pretrained_weights == [sha]
    written = settings_text(study.settings, study.out)
    assert sha[:12] in paragraph(study)
    assert (
        str(tmp_path)
        not in f"{paragraph(study)}{as_finished(study).facts.as_file()}{study.origin}{written}"
    )
    (study.out / "again.yaml").write_text(written)
    assert load_settings(study.out / "again.yaml").model == study.settings.model
    before = identify(study.settings.model)
    save_for_hf(timm.create_model("resnet10t"), weights.parent, safe_serialization=False)
    assert identify(study.settings.model) != before


def test_a_gated_model_says_how_to_log_in(monkeypatch):
    def refuse(*_, **__):
        raise GatedRepoError("401", response=Mock(headers={}))

    monkeypatch.setattr("timm.models._hub.hf_hub_download", refuse)
    with pytest.raises(ModelError, match=r"gated.*hf auth login"):
        build(Model(name="hf-hub:someone/gated"), 3, 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("{name: 'transformers:a/b'}", "frozen: true"),
        ("{arguments: {num_classes: 3}}", "the study decides"),
        ("{name: test_vit, arguments: {mlp_layer: os.system}}", "not among Mlp"),
        ("{name: test_vit, arguments: {deepth: 1}}", "deepth"),
        ("{name: timm/resnet18.a1_in1k}", "hf-hub:timm/resnet18"),
    ],
)
def test_slips_in_a_model_are_named(study_file, keys, message):
    with pytest.raises(UserError, match=message):
        build(load_settings(study_file, [f"model={keys}"]).model, 3, 2)


@pytest.mark.slow
def test_an_offline_node_fails_on_the_teacher_before_any_training(tmp_path):
    notebooks = ["02_agreement_curriculum", "04_confidence_proxies"]
    file = make_study_file(tmp_path, notebooks=notebooks, proxies={})
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    said = easyfirst("run", file, "--out", tmp_path / "out", expect=1, env=offline).stderr
    assert "Device: CPU" in said or torch.cuda.is_available()
    assert "`proxies.teacher`" in said and "local .safetensors" in said and "teacher: null" in said
    assert not trained(tmp_path / "out")


def test_a_folder_in_the_other_librarys_format_says_so(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "dinov2"}')
    with pytest.raises(ModelError, match="name it transformers:"):
        build(Model(name=f"local-dir:{tmp_path}"), 3, 2)
