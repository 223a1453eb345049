"""What the three training scripts share. Their data and their steps wait, so their speed is alike on any machine."""

import argparse
import json
import os
import time

import torch

TOKENS, LENGTH = 50, 8

_forks: list[float] = []  # the first is where the script's start ends, and its loader's begins
os.register_at_fork(before=lambda: _forks.append(time.monotonic()))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--samples", type=int, default=1280)
    parser.add_argument("--read", type=float, default=0.005, help="seconds for a sample")
    parser.add_argument("--step", type=float, default=0.02, help="seconds for a batch")
    return parser.parse_args()


class Texts(torch.utils.data.Dataset):
    def __init__(self, size: int, seconds: float) -> None:
        self.tokens = torch.randint(TOKENS, (size, LENGTH), generator=torch.Generator().manual_seed(size))
        self.seconds = seconds

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        time.sleep(self.seconds)
        return {"input_ids": self.tokens[index], "labels": self.tokens[index, 0] % 2}


class Classifier(torch.nn.Module):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.EmbeddingBag(TOKENS, 16), torch.nn.Dropout(), torch.nn.Linear(16, 2))
        self.seconds = seconds
        self.losses: list[float] = []

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        time.sleep(self.seconds if self.training else self.seconds / 3)
        loss = torch.nn.functional.cross_entropy(self.layers(input_ids), labels)
        self.losses.append(loss.item())
        return {"loss": loss}


def report(model: Classifier, started: float) -> None:
    seconds = time.perf_counter() - started
    print("\n" + json.dumps({"seconds": seconds, "first_fork": min(_forks, default=None), "losses": model.losses}))
