"""Finds out which of the training processes this is, and which seed it follows."""

import os
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import distributed

from suite.system import draws
from suite.system.machine import usable_cpus


@dataclass(frozen=True)
class TrainingProcess:
    device: torch.device
    rank: int = 0  # among those that take different data: tensor-parallel processes share one
    world: int = 1
    local: int = 1  # processes on this machine
    pins: bool = False  # it takes batches on the host, and will move them to a GPU itself

    @classmethod
    def find(cls, trainer: Any = None, device: str | torch.device = "cpu") -> "TrainingProcess":
        if trainer is not None:
            shards = trainer.distributed_sampler_kwargs or {}
            rank, world = shards.get("rank", 0), shards.get("num_replicas", 1)
            return cls(trainer.strategy.root_device, rank, world, trainer.num_devices)
        rank, world = global_rank_and_world()
        local = os.environ.get("LOCAL_WORLD_SIZE") or min(world, torch.cuda.device_count() or world)
        return cls(_numbered(torch.device(device)), rank, world, int(local))

    @property
    def cpus(self) -> int:
        return max(1, usable_cpus() // self.local)

    def seed(self, otherwise: int) -> int:
        """Return the seed of `seed_everything` or, in a process that is alone, of `torch.manual_seed`."""
        if "PL_GLOBAL_SEED" in os.environ:
            return int(os.environ["PL_GLOBAL_SEED"])
        # Ranks often seed PyTorch apart, and must agree on the order. Unseeded, it has 64 random bits.
        if self.world == 1 and torch.initial_seed() < 2**32:
            return torch.initial_seed()
        return otherwise


def _numbered(device: torch.device) -> torch.device:
    """Give a bare "cuda" its index. It means each thread's current GPU, which in a new thread is always the first."""
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def global_rank_and_world() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "TORCHELASTIC_RUN_ID" in os.environ:  # under torchrun, before the group is made
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def seed_process(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    draws.seed(seed)
