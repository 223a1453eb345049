"""What a Trainer or a plain loop iterates, whichever library is behind it."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from lightning_utilities import apply_to_collection

from suite.loading.feed import Feed
from suite.tasks.batch import Batch


class Epochs:
    """Each iteration is one more epoch of finished batches."""

    def __init__(self, feed: Feed, native: Iterable[Batch], first_epoch: int = 0) -> None:
        self.feed, self.native = feed, native
        self._next_epoch = first_epoch
        self._stream = torch.cuda.Stream(feed.device) if feed.device.type == "cuda" else None

    def __len__(self) -> int:
        steps = self.feed.steps
        if steps is None:
            raise TypeError("a stream has no length")
        return steps

    def __iter__(self) -> Iterator[Any]:
        # A generator starts nothing until it is asked: the Trainer calls this twice and drops the first.
        for batch in self.with_ids():
            yield self.feed.for_step(batch)

    def with_ids(self) -> Iterator[Batch]:
        self.feed.epoch = self._next_epoch
        self._next_epoch += 1
        for batch in self.feed.arrange(self.native):
            yield self._finish(batch)

    def stop_workers(self) -> None:
        """As a Trainer does for a plain DataLoader. Left to the garbage collector, each takes 5 s to end."""
        if isinstance(self.native, torch.utils.data.DataLoader):
            self.native._iterator = None

    def _finish(self, batch: Batch) -> Batch:
        if self._stream is None or getattr(batch.inputs, "is_cuda", False):
            return self.feed.finish(batch)
        # On a stream of its own, the copy overlaps the previous step's kernels.
        current = torch.cuda.current_stream(self.feed.device)
        with torch.cuda.stream(self._stream):
            batch = self.feed.finish(batch)
        current.wait_stream(self._stream)
        apply_to_collection(batch, torch.Tensor, lambda tensor: tensor.is_cuda and tensor.record_stream(current))
        return batch
