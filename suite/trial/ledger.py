"""Adds up the time spent in each stage of a pipeline."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from suite.values.stages import Cost, Stages


class Ledger:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.wall: dict[str, float] = defaultdict(float)
        self.cpu: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self.wall[name] += time.perf_counter() - wall
        self.cpu[name] += time.process_time() - cpu

    def per_sample(self, samples: int) -> Stages:
        return {name: Cost(self.wall[name] / samples, self.cpu[name] / samples) for name in self.wall}
