"""The GPU benchmark: ResNet-18 at 224 px and batch 16, on simulated tiles at MHIST's size."""

import argparse
import os
import tempfile
from pathlib import Path

import torch

import race
from easyfirst import Study
from easyfirst.stage import batches
from simulated_tiles import MHIST_IMAGES, write_tiles


def main(folder, images, epochs, seeds):
    print(
        torch.cuda.get_device_name()
        if torch.cuda.is_available()
        else "No GPU: this only tries the script"
    )
    training = {"epochs": epochs, "batch_size": 16}
    model = {"width": 1, "size": 224}
    file = race.write_study(
        folder, write_tiles(folder, images), model=model, training=training, seeds=seeds
    )
    slow = race.baseline(file)
    timings = {}
    for setting in ("cuda_graphs=false", "lanes=1", f"lanes={seeds}"):
        os.environ["EASYFIRST_CACHE"] = str(folder / setting / "cache")  # so that each decodes
        options = ["--set", f"hardware.{setting}", "--workers", "1"]
        _, timings[setting] = race.ours(file, folder / setting / "out", slow, *options)

    steps = epochs * len(batches(len(Study(file).cohort.train), 16))
    needed = 20 * race.table_3_steps(file, "training.epochs=50")[2]
    for setting, stages in timings.items():
        rate = steps * len(stages) / sum(stages)
        # Short stages spend a larger share on the test pass, so the real sweep takes longer.
        print(
            f"{setting}: {rate:.0f} steps/s,"
            f" so Table 3 for 20 seeds takes at least {needed / rate / 3600:.1f} h"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"--images": MHIST_IMAGES, "--epochs": 6, "--seeds": 4}.items():
        parser.add_argument(option, type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
