"""Defines what a Trainer, Fabric or a plain loop iterates for image files, whichever library is behind it."""

import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch.utils.data import DataLoader, Dataset, DistributedSampler, Sampler, default_collate

from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch
from suite.system import internals
from suite.system.files import in_threads


class Epochs(DataLoader):
    """Each iteration is one more epoch of finished batches; `sampler.set_epoch` says which.

    It is also a true DataLoader over the source files. Lightning rebuilds loaders around a sampler of its own, as for
    `overfit_batches`. No library can follow that, so such a copy reads as any DataLoader does.
    """

    feed: ImageFeed
    native: Iterable[Batch]
    _own_sampler: Sampler[int] | None = None

    @classmethod
    def over(cls, feed: ImageFeed, native: Iterable[Batch]) -> "Epochs":
        dataset = FinishedSamples(feed)
        shares = DistributedSampler(dataset, feed.world, feed.rank, feed.shuffle, feed.seed)
        # Lightning leaves a DistributedSampler alone. Ours claims to be one only if it has taken a rank's share.
        sampler = shares if feed.world > 1 else _WholeOrder(shares)
        epochs = cls(dataset, feed.batch_size, sampler=sampler, num_workers=feed.workers, collate_fn=dataset.collate)
        epochs.feed, epochs.native, epochs._own_sampler = feed, native, sampler
        # Were the workers' queues garbage too, the collector would close them first, and wait 5 s for each worker.
        weakref.finalize(epochs, _stop_workers, feed, native, os.getpid()).atexit = False
        return epochs

    def __iter__(self) -> Iterator[Any]:
        if self.sampler is not self._own_sampler:
            return super().__iter__()
        # A generator starts nothing until it is asked, and the Trainer sets the epoch only after calling this.
        return ((batch.inputs, batch.targets) for batch in self.with_ids())

    def with_ids(self) -> Iterator[Batch]:
        feed, epoch = self.feed, self.sampler.epoch
        self.sampler.set_epoch(epoch + 1)
        feed.begin_epoch(epoch)
        batches = feed.arrange(self.native)
        if feed.decoding.decoder == "nvjpeg":  # decoding holds up the thread that asks for it
            finished = in_threads(self._finish, batches, threads=1, ahead=feed.prefetch)
        else:
            finished = map(self._finish, batches)
        for batch, ready in finished:
            if ready:
                current = torch.cuda.current_stream(feed.device)
                current.wait_event(ready)
                apply_to_collection(batch, torch.Tensor, _keep_for, current)
            yield batch

    def stop_workers(self) -> None:
        """Ends the workers, as a Trainer does for a plain DataLoader."""
        _stop_workers(self.feed, self.native, os.getpid())

    def _finish(self, batch: Batch) -> tuple[Batch, "torch.cuda.Event | None"]:
        """Finishes a batch. On a GPU that overlaps the step on a side stream, and the event marks its end."""
        feed = self.feed
        # What the user's recipe makes may hide tensors, which we could not keep alive for another stream.
        if feed.device.type != "cuda" or feed.recipe.is_opaque or getattr(batch.inputs, "is_cuda", False):
            return feed.finish(batch), None
        with torch.cuda.stream(self._side_stream):
            return feed.finish(batch), self._side_stream.record_event()

    @cached_property
    def _side_stream(self) -> torch.cuda.Stream:
        """Each split has its own: nvJPEG needs it idle, while the other split's thread may be running ahead."""
        return torch.cuda.Stream(self.feed.device)


def _stop_workers(feed: ImageFeed, native: Iterable[Batch], owner: int) -> None:
    if owner != os.getpid():  # a forked worker is collecting its copy
        return
    if feed.ahead:
        feed.ahead.stop()
    if isinstance(native, DataLoader):
        internals.set_persistent_iterator(native, None)
    elif hasattr(native, "stop_workers"):
        native.stop_workers()


def _keep_for(tensor: torch.Tensor, stream: torch.cuda.Stream) -> None:
    if tensor.is_cuda:
        tensor.record_stream(stream)


class _WholeOrder(Sampler[int]):
    def __init__(self, order: DistributedSampler) -> None:
        self._order, self.epoch = order, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = self._order.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        return iter(self._order)

    def __len__(self) -> int:
        return len(self._order)


class FinishedSamples(Dataset):
    """Gives each image and its target as a step receives them, on the CPU."""

    def __init__(self, feed: ImageFeed) -> None:
        self._feed, self.classes = feed, feed.manifest.classes

    def __len__(self) -> int:
        return len(self._feed.ids)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        feed = self._feed
        sample = feed.dataset[int(feed.ids[index])]
        finished = feed.task.finish(feed.collate([sample]), torch.device("cpu"))
        return sample[0] if feed.recipe.is_opaque else finished.inputs[0], finished.targets[0]

    def collate(self, samples: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
        images, targets = map(list, zip(*samples, strict=True))
        stacks = isinstance(targets[0], torch.Tensor)
        return self._feed.task.collate_images(images), default_collate(targets) if stacks else targets
