"""The exported model's README: how to use it with easyfirst, and without."""

from typing import Any

OPENING = """# A model from easyfirst

    easyfirst predict THIS_FOLDER {inputs}

`config.json` names the classes, the threshold, and the run that this model came from.
"""
HEAD = """
It is a head on {features}. `model.safetensors` has the
features' `mean` and `sd`, which standardise them; any `hidden` layer, which a ReLU follows; and the
`output` layer, which gives the logits.
"""
ENCODER = "the frozen encoder in `encoder/`, whose `config.json` has its normalisation and pooling"
TIMM = """
## Without easyfirst

timm's own transform has the size, crop and normalisation. It cannot apply a window or pad with
black, and it scales before it crops, so this gives the tested pixels more exactly:

```python
import json

import numpy as np
import timm
import torch
from PIL import Image, ImageOps


def load(folder):
    with open(f"{{folder}}/config.json", encoding="utf-8") as file:
        config = json.load(file)
    arguments = config["model_args"]{layers}
    return timm.create_model(f"local-dir:{{folder}}", pretrained=True, **arguments).eval()


def prepare(model, image):
    \"""From an upright PIL image{units}.\"""
{steps}
    image = ImageOps.pad(image.convert("{mode}"), ({size}, {size}), Image.Resampling.BILINEAR)
    mean, sd = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    return (torch.tensor(np.atleast_3d(image)).permute(2, 0, 1) / 255 - mean) / sd
```
"""
OWN_WINDOWS = {
    "all": "\nA 16-bit or DICOM image was first given its own window, else its own range.\n",
    "radiographs": "\nAny DICOM radiograph with a window of its own was first given that.\n",
}
WINDOW = """    values = (np.asarray(image, np.float32) - {low!r}) * (255 / {width!r})
    image = Image.fromarray(np.rint(values.clip(0, 255)).astype(np.uint8))
"""
CROP = """    side = max(1, round(min(image.size) * {crop!r}))
    left, top = ((length - side) // 2 for length in image.size)
    image = image.crop((left, top, left + side, top + side))
"""


def model_card(config: dict[str, Any]) -> str:
    how, has_images = config["easyfirst"]["preparation"], config.get("head") != "of embeddings"
    opening = OPENING.format(inputs="IMAGES" if has_images else "EMBEDDINGS")
    if "head" in config:
        return opening + HEAD.format(features=ENCODER if has_images else "the study's embeddings")
    low, high = how["window"] or (0, 0)
    steps = WINDOW.format(low=low, width=high - low) * bool(how["window"])
    steps += CROP.format(crop=how["crop"]) * bool(how["crop"])
    classes = {
        key: name.rpartition(".")[2]
        for key, name in config["model_args"].items()
        if key.endswith("_layer") and isinstance(name, str) and not name.islower()
    }
    layers = "".join(
        f"\n    arguments[{key!r}] = {'timm.layers' if key == 'mlp_layer' else 'torch.nn'}.{name}"
        for key, name in classes.items()
    )
    opening += OWN_WINDOWS.get(how["own_windows"], "")
    return opening + TIMM.format(
        layers=layers,
        units=", with the values that the study's 16-bit or DICOM files had" * bool(how["window"]),
        steps=steps.rstrip("\n"),
        mode="L" if how["channels"] == 1 else "RGB",
        size=how["size"],
    )
