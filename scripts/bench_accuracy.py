"""A small model on CIFAR-10, trained through the user's stock DataLoader and through each faster pipeline.

The images are enlarged six times, so that decoding at a smaller scale and the shrunk copy both have an effect.
"""

import argparse
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn
from torchvision import datasets, transforms

import suite
from suite.catalog.recipes import MEAN, STD
from suite.system import cache

import harness

BATCH, SIDE = 64, 192
CLOSING = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
RECIPE = transforms.Compose([transforms.RandomResizedCrop(32, (0.5, 1)), transforms.RandomHorizontalFlip(), *CLOSING])
FAST = {"decoder": "turbojpeg", "normalize": "batch", "reuse_buffers": True}
PIPELINES = {
    "downscaled": FAST | {"downscale": True, "run_ahead": True},
    "shrunk": FAST | {"storage": "shrunk"},
    "batch decoder": {"decoder": "nvjpeg", "normalize": "batch"},
    "device": {"storage": "device"},
}


def enlarged() -> Path:
    source = Path(harness.cifar()).parent

    def build(folder: Path) -> None:
        for file in source.glob("*/*/*.jpg"):
            copy = folder / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            Image.open(file).resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(copy, quality=92)

    return cache.entry("generated", "cifar-enlarged", SIDE, build)


def loader(name: str, root: Path, device: str) -> Iterable[Any]:
    if name == "stock":
        dataset = datasets.ImageFolder(root / "train", RECIPE)
        return torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, num_workers=1)
    settings = {"batch_size": BATCH, "num_workers": 1} | PIPELINES[name]
    return suite.datamodule(root / "train", recipe=RECIPE, **settings).batches(device)


def accuracy(batches: Any, test: list[torch.Tensor], epochs: int, device: str) -> float:
    blocks = [
        [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
        for before, after in ((3, 16), (16, 32), (32, 64))
    ]
    model = nn.Sequential(*sum(blocks, []), nn.Flatten(), nn.Linear(1024, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=epochs * len(batches))
    for _ in range(epochs):
        for inputs, targets in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs.to(device)), targets.to(device)).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        return float((model.eval()(test[0].to(device)).argmax(1).cpu() == test[1]).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipelines", nargs="*", default=["stock", *PIPELINES])
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=4)
    arguments, root, device = parser.parse_args(), enlarged(), "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_num_threads(1)
    test_set = datasets.ImageFolder(root / "test", transforms.Compose([transforms.Resize(32), *CLOSING]))
    test = torch.utils.data.default_collate(list(test_set))
    for name in arguments.pipelines:
        accuracies = []
        for seed in range(arguments.seeds):
            torch.manual_seed(seed)
            accuracies.append(accuracy(loader(name, root, device), test, arguments.epochs, device))
        print(
            f"{name:14} {statistics.mean(accuracies):.1%}, standard deviation {statistics.stdev(accuracies):.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
