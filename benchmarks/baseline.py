"""What a researcher would write from DeepSlide's recipe. It uses nothing of easyfirst.

Usage: baseline.py STUDY.yaml LOADER_WORKERS. Prints the mean test AUC at the last epoch.
"""

import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import yaml
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms


class Files(Dataset):
    def __init__(self, rows, data, transform):
        self.paths = [Path(data["images"]) / name for name in rows.image]
        self.labels = (rows.label == data["positive"]).astype(int).tolist()
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, at):
        return self.transform(Image.open(self.paths[at])), self.labels[at]


def quarter_turn(image):
    return image.rotate(random.choice([0, 90, 180, 270]))


def main(study, workers):
    data, training, device = (
        study["data"],
        study["training"],
        "cuda" if torch.cuda.is_available() else "cpu",
    )
    table = pd.read_csv(data["table"])
    train, test = table[table.split == "train"], table[table.split == "test"]
    resize, to_tensor = transforms.Resize(study["model"]["size"]), transforms.ToTensor()
    plain = Files(train, data, transforms.Compose([resize, to_tensor]))
    pixels = torch.stack([plain[at][0] for at in range(min(500, len(plain)))])
    normalise = transforms.Normalize(pixels.mean((0, 2, 3)), pixels.std((0, 2, 3)))
    augment = [
        transforms.ColorJitter(0.5, 0.5, 0.5, 0.2),
        transforms.RandomHorizontalFlip(),
        transforms.RandomVerticalFlip(),
        quarter_turn,
    ]

    def loader(rows, steps):
        files = Files(rows, data, transforms.Compose([resize, *steps, to_tensor, normalise]))
        return DataLoader(files, training["batch_size"], shuffle=bool(steps), num_workers=workers)

    channels = [round(count * study["model"]["width"]) for count in (64, 128, 256, 512)]
    train_loader, test_loader, aucs = loader(train, augment), loader(test, []), []
    for seed in range(study["seeds"]):
        torch.manual_seed(seed)
        random.seed(seed)
        model = timm.create_model(
            "resnet18", in_chans=pixels.shape[1], num_classes=2, channels=channels
        ).to(device)
        optimiser = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-4)
        decay = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.91)
        for _ in range(training["epochs"]):
            model.train()
            for images, labels in train_loader:
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(
                    model(images.to(device)), labels.to(device)
                ).backward()
                optimiser.step()
            decay.step()
            model.eval()
            with torch.no_grad():
                scores = [model(images.to(device)).softmax(1)[:, 1] for images, _ in test_loader]
            auc = roc_auc_score(test_loader.dataset.labels, torch.cat(scores).cpu())
        aucs.append(auc)
    print(np.mean(aucs))


if __name__ == "__main__":
    main(yaml.safe_load(Path(sys.argv[1]).read_text()), int(sys.argv[2]))
