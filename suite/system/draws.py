"""Keeps the random draws of built-in recipes apart from those of the training process."""

import random
from typing import cast

from torch.utils.data import get_worker_info

_outside_workers = random.Random()


def generator() -> random.Random:
    """In a worker, return Python's global generator, which DataLoader has seeded."""
    return cast(random.Random, random) if get_worker_info() else _outside_workers


def seed(value: int) -> None:
    _outside_workers.seed(value)
