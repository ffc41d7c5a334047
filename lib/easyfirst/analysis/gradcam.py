"""Grad-CAM maps, and the test images worth drawing them for."""

import numpy as np
import pandas as pd

from easyfirst.errors import UserError, uninterrupted
from easyfirst.evaluation.metrics import decide
from easyfirst.study import Study

with uninterrupted():
    import torch
    from timm.layers import SelectAdaptivePool2d
    from torch import nn

SMALLEST_MAP = 4  # a map of one or two pixels a side says nothing of where


class NoFeatureMapError(UserError):
    pass


def changed_cases(study: Study, arm: str, against: str, seed: int) -> pd.DataFrame:
    """Test images that `arm` mended or broke, by how much the label's probability moved."""
    study.results.shared_test(arm, against)
    test = study.cohort_behind(arm).test
    ours, theirs = (study.results.chosen(name)[seed] for name in (arm, against))
    right, was_right = (decide(each.test, each.threshold) == test.target for each in (ours, theirs))
    change = np.abs(ours.test - theirs.test)[np.arange(len(test)), test.target]
    cases = test.assign(outcome=np.where(right, "mended", "broken"), change=change)
    return cases[right != was_right].sort_values("change", ascending=False)


def target_layer(model: nn.Module, images: torch.Tensor) -> nn.Module:
    """The deepest of timm's feature stages that is still at least four pixels across."""
    pooled = any(isinstance(module, SelectAdaptivePool2d) for module in model.modules())
    attends = any("Attention" in type(module).__name__ for module in model.modules())
    info = getattr(model, "feature_info", None)
    stages = (
        [stage for stage in info if isinstance(stage, dict)]
        if pooled and not attends and info
        else []
    )
    fine = [stage for stage in stages if images.shape[-1] / stage["reduction"] >= SMALLEST_MAP]
    if not fine:
        raise NoFeatureMapError(
            "Grad-CAM is drawn only for convolutional networks with a feature map of"
            f" {SMALLEST_MAP} pixels a side or more, and this model has none."
        )
    return model.get_submodule(fine[-1]["module"])


def grad_cam(model: nn.Module, images: torch.Tensor, classes: list[int]) -> np.ndarray:
    """For each image a map (H, W) of the evidence for its class, scaled to a peak of 1."""
    seen: list[torch.Tensor] = []

    def keep(_layer: nn.Module, _inputs: object, output: torch.Tensor) -> torch.Tensor:
        seen.append(output)
        return output.clone()  # the next layer may work in place

    with target_layer(model, images).register_forward_hook(keep), torch.enable_grad():
        logits = model.eval()(images.detach().requires_grad_())[range(len(images)), classes]
        (gradients,) = torch.autograd.grad(logits.sum(), seen[-1])
    importance = gradients.mean(dim=(2, 3), keepdim=True)
    coarse = (importance * seen[-1].detach()).sum(dim=1, keepdim=True).relu()
    maps = nn.functional.interpolate(coarse, images.shape[2:], mode="bilinear")[:, 0]
    return (maps / maps.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)).cpu().numpy()


def maps_by_stage(study: Study, arm: str, seed: int, cases: pd.DataFrame) -> np.ndarray | str:
    """Maps (stages, cases, H, W) from each stage's held-out model, or why there are none."""
    if cases.empty:
        return "The two arms classed every test image alike, so there is nothing to draw."
    images = torch.cat([batch for _, batch in study.trainer(arm).inputs(cases.index.to_numpy())])
    stages = range(1, len(study.results.runs(arm)[seed].keys) + 1)
    models = (study.models(arm, seed, stage)[0] for stage in stages)
    try:
        return np.stack([grad_cam(model, images, cases.target.tolist()) for model in models])
    except NoFeatureMapError as error:
        return str(error)
