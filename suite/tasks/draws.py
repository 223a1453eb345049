"""The random draws of our own transforms, kept apart from those of the training process."""

import random
from typing import Any

from torch.utils.data import get_worker_info

_outside_workers = random.Random()


def generator() -> Any:
    """DataLoader has seeded Python's own in each of its workers."""
    return random if get_worker_info() else _outside_workers


def seed(value: int) -> None:
    _outside_workers.seed(value)
