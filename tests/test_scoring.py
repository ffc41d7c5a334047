"""VoG on models whose gradients are known in closed form."""

import numpy as np
import pytest
import torch
from torch import nn

from easyfirst import Stage
from easyfirst.scoring import confidence, variance_of_gradients, vog


class Quadratic(nn.Module):
    """Logit k is the sum of weight[k] x^2 / 2, so its gradient is weight[k] x."""

    def __init__(self, seed):
        super().__init__()
        self.weight = nn.Parameter(
            torch.randn(3, 2, 4, 5, generator=torch.Generator().manual_seed(seed))
        )
        self.dropout = nn.Dropout(0.5)
        self.largest_batch = 0

    def forward(self, images):
        self.largest_batch = max(self.largest_batch, len(images))
        return torch.einsum("nchw,kchw->nk", self.dropout(images) ** 2 / 2, self.weight)


def linear(*channel_weights):
    model = nn.Sequential(nn.Flatten(), nn.Linear(len(channel_weights), 2, bias=False))
    model[1].weight.data = torch.tensor([channel_weights, [7.0] * len(channel_weights)])
    return model


def test_population_sd_of_the_labelled_logits_signed_channel_mean():
    models = [linear(1.0, -1.0), linear(5.0, -1.0), linear(3.0, 5.0)]  # channel means 0, 2 and 4
    scores = variance_of_gradients(models, torch.rand(2, 2, 1, 1), [0, 1])
    assert scores == pytest.approx([(8 / 3) ** 0.5, 0])


@pytest.mark.parametrize("batch_size", [1, 4, 100])
def test_gradients_that_depend_on_the_image(batch_size):
    models, images = [Quadratic(seed) for seed in range(3)], torch.randn(11, 2, 4, 5)
    labels = np.arange(11) % 3
    maps = np.array(
        [(model.weight[labels] * images).mean(dim=1).detach().numpy() for model in models]
    )
    with torch.no_grad():
        scores = variance_of_gradients(models, images, labels, batch_size)
    np.testing.assert_allclose(scores, maps.std(axis=0).mean(axis=(1, 2)), rtol=1e-5)
    assert models[0].largest_batch == min(batch_size, 11)
    assert all(model.dropout.training and model.weight.grad is None for model in models)
    assert not images.requires_grad


def test_one_checkpoint_has_no_variance_to_give():
    with pytest.raises(ValueError, match="two models"):
        variance_of_gradients([Quadratic(0)], torch.randn(1, 2, 4, 5), [0])


def test_a_studys_scores_come_from_its_checkpoints_and_are_remembered(study, monkeypatch):
    cohort = study.cohort
    study.train("vanilla", [Stage(cohort.train)])
    pixels = torch.tensor(cohort.pixels[cohort.train.index]) / 255
    images, labels = (pixels - pixels.mean()) / pixels.std(correction=0), cohort.train.target
    expected = variance_of_gradients(study.models("vanilla", 1, epochs=[1, 2, 3]), images, labels)
    np.testing.assert_allclose(vog(study, "vanilla", 1), expected, rtol=0.02)
    probabilities = study.models("vanilla", 1)[0](images).softmax(dim=1).detach().numpy()
    expected = probabilities[np.arange(len(labels)), labels]
    np.testing.assert_allclose(confidence(study, "vanilla", 1), expected, atol=1e-4)
    monkeypatch.setattr(study, "models", None)
    assert len(vog(study, "vanilla", 1)) == len(labels)
