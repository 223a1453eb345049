"""Carries a batch from a library to the training step, and evens out the sizes of batches."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

Inputs: TypeAlias = torch.Tensor | list[torch.Tensor]  # a list: images of unequal size, or JPEGs for the GPU
# NumPy arrays as they leave the workers, and tensors once finished. Boxes have one entry for each image.
BatchTargets: TypeAlias = np.ndarray | list[np.ndarray] | torch.Tensor | list[dict[str, torch.Tensor]]


class Batch(NamedTuple):
    """Small fields are arrays: a tensor would cross from a worker as a file descriptor, which is slower."""

    inputs: Inputs
    targets: BatchTargets
    ids: np.ndarray  # for the audit; the training step never sees them

    @property
    def size(self) -> int:
        return len(self.ids)

    def part(self, start: int, stop: int | None = None) -> "Batch":
        return Batch(self.inputs[start:stop], self.targets[start:stop], self.ids[start:stop])


def unchanged(batch: Batch) -> Batch:
    """Collate for a dataset that yields batches. DataLoader's own function would make tensors of the arrays."""
    return batch


def join(batches: Sequence[Batch]) -> Batch:
    inputs, targets, ids = zip(*batches, strict=True)
    return Batch(_concatenate(inputs), _concatenate(targets), np.concatenate(ids))


def _concatenate(columns: Sequence[torch.Tensor | np.ndarray | list]) -> torch.Tensor | np.ndarray | list:
    if isinstance(columns[0], torch.Tensor):
        return torch.cat(list(columns))
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else list(chain(*columns))


def full_batches(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Merge the short batch that each worker of a streaming library ends with, so that `len()` is true."""
    held: Batch | None = None
    for batch in batches:
        if batch.size == size:
            yield batch
            continue
        held = join([held, batch] if held else [batch])  # a copy, as some libraries reuse their buffers
        while held.size >= size:
            yield held.part(0, size)
            held = held.part(size)
    if held and held.size:
        yield held


def exactly(batches: Iterable[Batch], samples: int) -> Iterator[Batch]:
    """Cut or pad to `samples`: DDP hangs unless all ranks take the same number of steps."""
    padding = None
    for batch in batches:
        padding = padding or join([batch])
        if samples > 0:
            yield batch.part(0, samples)
        samples -= batch.size
    while samples > 0 and padding:
        yield join([padding.part(0, samples)])
        samples -= padding.size
