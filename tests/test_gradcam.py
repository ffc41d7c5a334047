import pytest
import timm
import torch

from easyfirst.analysis.gradcam import NoFeatureMapError, grad_cam, target_layer


def test_on_the_last_layer_it_is_the_class_activation_map():
    """Before global pooling and a linear head, the gradient weights are the head's own."""
    torch.manual_seed(0)
    model, images = (
        timm.create_model("resnet10t", num_classes=3).eval(),
        torch.randn(2, 3, 128, 128),
    )
    model.fc.weight.data += 0.01
    features = model.forward_features(images)
    coarse = torch.einsum("nchw,nc->nhw", features, model.fc.weight[[2, 0]]).relu()
    expected = torch.nn.functional.interpolate(coarse[:, None], 128, mode="bilinear")[:, 0].detach()
    expected /= expected.amax(dim=(1, 2), keepdim=True)
    torch.testing.assert_close(
        torch.tensor(grad_cam(model, images, [2, 0])), expected, atol=1e-4, rtol=0
    )


def test_small_images_use_an_earlier_layer():
    model = timm.create_model("resnet10t")
    assert target_layer(model, torch.zeros(1, 3, 32, 32)) is model.layer2


@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext", "mobilenetv3_small_050"])
def test_other_convolutional_networks_give_maps(name):
    maps = grad_cam(timm.create_model(name, num_classes=2), torch.randn(2, 3, 64, 64), [0, 1])
    assert maps.shape == (2, 64, 64) and maps.min() >= 0


def test_a_transformer_is_refused_clearly():
    with pytest.raises(NoFeatureMapError, match="convolutional"):
        grad_cam(timm.create_model("test_vit"), torch.zeros(1, 3, 160, 160), [0])
