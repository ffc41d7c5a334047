import pytest
import timm
import torch
from captum.attr import LayerAttribution, LayerGradCam

from tiny import ROOT, defined_in, run_cells

target_layer = defined_in("07").target_layer


def grad_cam(model, images, classes):
    return defined_in("07").grad_cam(model, target_layer(model, images.shape[-1]), images, classes)


def test_on_the_last_layer_it_is_the_class_activation_map():
    """Before global pooling and a linear head, the gradient weights are the head's own."""
    torch.manual_seed(0)
    model, images = (
        timm.create_model("resnet10t", num_classes=3).eval(),
        torch.randn(2, 3, 128, 128),
    )
    model.fc.weight.data = model.fc.weight.data.abs()
    features = model.forward_features(images)
    coarse = torch.einsum("nchw,nc->nhw", features, model.fc.weight[[2, 0]]).relu()
    expected = torch.nn.functional.interpolate(coarse[:, None], 128, mode="bilinear")[:, 0].detach()
    assert expected.std(dim=(1, 2)).min() > 0
    expected /= expected.amax(dim=(1, 2), keepdim=True)
    torch.testing.assert_close(
        torch.tensor(grad_cam(model, images, [2, 0])), expected, atol=1e-4, rtol=0
    )


def test_small_images_use_an_earlier_layer():
    model = timm.create_model("resnet10t")
    assert target_layer(model, 32) is model.layer2


@pytest.mark.parametrize(
    "name", ["resnet10t", "test_efficientnet", "test_convnext", "mobilenetv3_small_050"]
)
def test_maps_are_captums_and_not_blank(name):
    torch.manual_seed(0)
    model, images = (
        timm.create_model(name, num_classes=2),
        torch.randn(3, 3, 64, 64).repeat(2, 1, 1, 1),
    )
    for _ in range(30):  # settles batch norm, without which the activations vanish
        model(images)
    classes = [0, 0, 0, 1, 1, 1]
    theirs = LayerGradCam(model.eval(), target_layer(model, 64))
    coarse = theirs.attribute(images, target=classes, relu_attributions=True)
    expected = LayerAttribution.interpolate(coarse, (64, 64), "bilinear")[:, 0].detach()
    expected /= expected.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    maps = grad_cam(model, images, classes)
    assert (maps.max(axis=(1, 2)) == 1).sum() >= 3
    torch.testing.assert_close(torch.tensor(maps), expected, atol=1e-4, rtol=0)


def test_the_notebook_maps_the_changed_cases_with_each_stages_model(study_file, shown):
    notebook = ROOT / "notebooks" / "07_grad_cam.ipynb"
    names = run_cells(notebook, study_file, study_file.parent / "out", 0)
    study, cases, maps = names["study"], names["cases"], names["maps"]
    said = [study.results.chosen(arm)[0] for arm in ("curriculum", "vanilla")]
    ours, theirs = (each.test[:, 1] >= each.threshold for each in said)
    test = study.cohort.test
    assert list(names["changed"].index) == list(test.index[ours != theirs])
    assert list(names["changed"].outcome == "mended") == list((ours == test.target)[ours != theirs])
    ((_, images),) = study.trainer("curriculum").inputs(cases.index.to_numpy())
    for stage, found in enumerate(maps, 1):
        expected = grad_cam(study.models("curriculum", 0, stage)[0], images, cases.target.tolist())
        assert (found == expected).all()
    assert maps.max() == 1 and (maps[0] != maps[-1]).any()


def test_a_transformer_has_no_layer_to_map():
    assert target_layer(timm.create_model("test_vit"), 160) is None
