"""Adds up the time spent in each stage of a pipeline."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from suite.system import processes
from suite.values.stages import Cost, Stages


class StageTimer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.wall: dict[str, float] = defaultdict(float)
        self.cpu: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        queued = processes.seconds_without_a_cpu()
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.await_device()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        # Waiting for a CPU that another program holds is no cost of the stage, and would pass for a slow read.
        self.wall[name] += max(min(wall, cpu), wall - (processes.seconds_without_a_cpu() - queued))
        self.cpu[name] += cpu

    def await_device(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def per_sample(self, samples: int) -> Stages:
        return {name: Cost(self.wall[name] / samples, self.cpu[name] / samples) for name in self.wall}
