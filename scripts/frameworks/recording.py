"""What the frameworks' scripts share: their options, a small model, and a record of their epochs and losses."""

import argparse
import json
import time

import torch
from torch import nn


def arguments(workers: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=workers)
    parser.add_argument("--own-cure", action="store_true", help="the framework's own way to load faster")
    return parser.parse_args()


def small_classifier(classes: int) -> nn.Module:
    convolutions = [nn.Conv2d(3, 8, 8, stride=8), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU()]
    return nn.Sequential(*convolutions, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, classes))


class Record:
    def __init__(self) -> None:
        self.losses: list[float] = []
        self._starts: list[float] = []

    def begin_epoch(self) -> None:
        self._starts.append(time.perf_counter())

    def step(self, loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        self.losses.append(loss.item())

    def report(self) -> None:
        ends = [*self._starts[1:], time.perf_counter()]
        epochs = [end - start for start, end in zip(self._starts, ends, strict=True)]
        print("\n" + json.dumps({"epochs": epochs, "losses": self.losses}))
