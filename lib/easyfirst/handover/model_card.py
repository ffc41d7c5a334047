"""The exported model's README: how to use it with easyfirst, and without."""

from typing import Any

from easyfirst.analysis import estimates, performance
from easyfirst.data.cohort import Cohort
from easyfirst.data.images.limits import WITH_CT
from easyfirst.data.summary import headline, size_in_words, who_read
from easyfirst.errors import capital, in_a_sentence
from easyfirst.files import escape_markdown
from easyfirst.report.caveats import caveats
from easyfirst.study import Study

OPENING = """# A model from easyfirst

    easyfirst predict THIS_FOLDER {inputs}

`config.json` names the classes, the run that this model came from, and its `threshold`. Of two
classes, that is the least probability that is positive. Of more, divide each class's probability by
its number there, and take the highest. With none, take the likeliest class. For `expected grade`,
number the classes from 0, and round the mean of those numbers under the probabilities.
"""
AVERAGE = """
Its probabilities are the mean of those of the models in {members}, and its threshold is the mean
of theirs. Export one with `--fold` to get a model that loads without easyfirst.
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
    WITH_CT: "\nAny DICOM radiograph or CT with a window of its own was first given that.\n",
    "radiographs": "\nAny DICOM radiograph with a window of its own was first given that.\n",
}
WINDOW = """    values = (np.asarray(image, np.float32) - {low!r}) * (255 / {width!r})
    image = Image.fromarray(np.rint(values.clip(0, 255)).astype(np.uint8))
"""
CROP = """    side = max(1, round(min(image.size) * {crop!r}))
    left, top = ((length - side) // 2 for length in image.size)
    image = image.crop((left, top, left + side, top + side))
"""


def _text(words: str) -> str:
    return escape_markdown(" ".join(words.split()))


def _data(study: Study, cohort: Cohort) -> str:
    inside, folds = cohort.inside, study.settings.folds
    trained = f"It was trained on {len(cohort.train):,} of them"
    trained = (
        f"Each of its {folds} folds trained on about {len(cohort.train):,} of them"
        if folds > 1
        else trained
    )
    said = [cohort.data.about, f"The study had {headline(cohort)}", f"{trained}.", who_read(cohort)]
    if cohort.source_size and cohort.features is None:
        said.append(
            f"The source images were {size_in_words(cohort.source_size)}, before any crop or"
            " scaling. Give it images that were cut in the same way."
        )
    classes = []
    for at, name in enumerate(cohort.classes):
        meaning = f"images whose label was {in_a_sentence(cohort.merged.get(name, [name]), 'or')}"
        role = "the positive class: " if len(cohort.classes) == 2 and at else ""
        count = (inside.label == name).sum()
        classes.append(f"- **{_text(name)}**: {role}{_text(meaning)} ({count:,} in the study)")
    return (
        f"\n## Training data\n\n{_text(' '.join(said))}\n\n## Classes\n\n"
        + "\n".join(classes)
        + "\n"
    )


def _performance(study: Study, arm: str, is_average: bool) -> str:
    table = performance.table(study, [arm])
    names = [capital(each.words) for each in performance.reported(study.results.metric)]
    lines = [f"| Images | {' | '.join(names)} |", "|---|" + "---|" * len(names)]
    for split, own in table.groupby("split", sort=False):
        cells = [estimates.in_percent(*each) for each in own[["value", "low", "high"]].to_numpy()]
        lines.append(f"| {' | '.join([str(split).capitalize(), *map(str, cells)])} |")
    whose = "all the seeds' models, of which this is one"
    if study.settings.folds > 1:
        whose = "the folds' own models, each on images that it never saw, over all the seeds"
        whose += ". Their average has not itself been tested" if is_average else ""
    said = (
        f"The method is {study.results.title(arm)}. The figures are out of 100, with 95% intervals,"
        f" and are those of {whose}. {study.settings.note}"
    )
    return f"\n## Performance\n\n{_text(said)}\n\n" + "\n".join(lines) + "\n"


def _caveats(study: Study, arm: str) -> str:
    notes = "".join(f"- {_text(note.replace('`', ''))}\n" for note in caveats(study, arm))
    return f"\n## Caveats\n\n{notes}" if notes else ""


def model_card(study: Study, cohort: Cohort, arm: str, config: dict[str, Any]) -> str:
    how, has_images = config["easyfirst"]["preparation"], config.get("head") != "of embeddings"
    opening = OPENING.format(inputs="IMAGES" if has_images else "EMBEDDINGS")
    opening += _data(study, cohort) + _performance(study, arm, "members" in config)
    opening += _caveats(study, arm)
    if "members" in config:
        return opening + AVERAGE.format(members=in_a_sentence(config["members"]))
    if "head" in config:
        return opening + HEAD.format(features=ENCODER if has_images else "the study's embeddings")
    low, high = how["window"] or (0, 0)
    steps = WINDOW.format(low=low, width=high - low) if how["window"] else ""
    steps += CROP.format(crop=how["crop"]) if how["crop"] else ""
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
        units=", with the values that the study's 16-bit or DICOM files had"
        if how["window"]
        else "",
        steps=steps.rstrip("\n"),
        mode="L" if how["channels"] == 1 else "RGB",
        size=how["size"],
    )
