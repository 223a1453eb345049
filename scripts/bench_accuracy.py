"""A small model on CIFAR-10, trained through the tuned winner and through a stock DataLoader."""

import argparse
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import datasets, transforms

import suite
from suite.tasks.recipes import MEAN, STD

import harness

BATCH = 64
PLAIN = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]


def stock(root: Path) -> Iterable[Any]:
    cutout = transforms.RandomErasing(p=1, scale=(1 / 16, 1 / 16), ratio=(1, 1))
    recipe = transforms.Compose([transforms.RandomHorizontalFlip(), *PLAIN, cutout])
    return torch.utils.data.DataLoader(datasets.ImageFolder(root / "train", recipe), BATCH, shuffle=True, num_workers=2)


def accuracy(loader: Callable[[], Iterable[Any]], test: list[Any], seed: int, epochs: int) -> float:
    torch.manual_seed(seed)
    blocks = [
        [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
        for before, after in ((3, 16), (16, 32), (32, 64))
    ]
    model, batches = nn.Sequential(*sum(blocks, []), nn.Flatten(), nn.Linear(1024, 10)), loader()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=epochs * len(batches))
    for _ in range(epochs):
        for inputs, targets in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        return float((model.eval()(test[0]).argmax(1) == test[1]).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=6)
    arguments, root = parser.parse_args(), Path(harness.cifar()).parent
    result = harness.suite("tune", "--data", str(root), "--recipe", "paper", "--batch-size", str(BATCH))
    print(result["verdict"], flush=True)
    test = torch.utils.data.default_collate(list(datasets.ImageFolder(root / "test", transforms.Compose(PLAIN))))
    torch.set_num_threads(1)
    loaders = {"stock": lambda seed: stock(root), "winner": lambda seed: suite.load(result, seed=seed).batches()}
    for name, build in loaders.items():
        own = [accuracy(partial(build, seed), test, seed, arguments.epochs) for seed in range(arguments.seeds)]
        print(f"{name:7} {statistics.mean(own):.1%}, standard deviation {statistics.stdev(own):.1%}", flush=True)


if __name__ == "__main__":
    main()
