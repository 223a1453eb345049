"""With `reuse_buffers`, workers write each image straight into a ring of shared, pinned batches.

DataLoader makes new shared memory for every batch. Its pages are zeroed and faulted in by the worker, faulted in
again by the consumer, and then copied once more to be pinned.

`system/batch_memory.py` saves only the first of these, but lets the user keep a batch of any shape. Here a slot is
overwritten soon after the next batch is asked for, which is safe because only the finisher ever sees it.
"""

import os
import tempfile
import weakref
from collections import deque
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from suite.loading.feed import PerEpoch
from suite.loading.image_feed import ImageFeed
from suite.system import internals
from suite.system.machine import SHARED_MEMORY
from suite.tasks.batch import Batch, unchanged

_SPARE = 3  # batches beyond those that the workers may have in hand


class ReusedBuffers:
    def __init__(self, feed: ImageFeed) -> None:
        manifest = feed.manifest
        image = feed.recipe.shape or (int(manifest.heights[0]), int(manifest.widths[0]))
        shape = (feed.workers * feed.prefetch + _SPARE, feed.batch_size, 3, *image)
        self._file = tempfile.TemporaryFile(dir=SHARED_MEMORY)  # noqa: SIM115
        os.posix_fallocate(self._file.fileno(), 0, int(np.prod(shape)))  # an error now, not a SIGBUS later
        self._slots = torch.from_numpy(np.memmap(self._file, np.uint8, "r+", shape=shape))
        self._device, self._feed = feed.device, feed
        if feed.pin_memory:
            _pin(self._slots, self)
        self._free: deque[tuple[int, torch.cuda.Event | None]] = deque()  # after the event, the GPU has read the slot
        self._running: Iterator[Batch] | None = None
        filling = _Filling(feed, f"/proc/{os.getpid()}/fd/{self._file.fileno()}", shape)
        options = feed.dataloader_options() | {"pin_memory": False}
        self.loader = DataLoader(filling, None, sampler=PerEpoch(self._tasks), collate_fn=unchanged, **options)

    def __iter__(self) -> Iterator[Batch]:
        if self._running is not None and not self.loader.persistent_workers:
            internals.shut_down(self._running)  # those of an epoch that was left may still be writing
        self._running = iter(self.loader)
        for slot, targets, ids in self._running:
            yield Batch(self._slots[slot, : len(ids)], targets, ids)
            self._free.append((slot, self._event()))

    def stop_workers(self) -> None:
        if self._running is not None:
            internals.shut_down(self._running)
        self._running = None
        internals.set_persistent_iterator(self.loader, None)

    def _tasks(self) -> Iterator[tuple[int, list[int]]]:
        read = self._event()
        self._free = deque((slot, read) for slot in range(len(self._slots)))
        for ids in self._feed.sampler:
            slot, read = self._free.popleft()
            if read:
                read.synchronize()
            yield slot, ids

    def _event(self) -> torch.cuda.Event | None:
        """The step's stream waits for each copy, so it is past every batch that was handed over by now."""
        return torch.cuda.current_stream(self._device).record_event() if self._device.type == "cuda" else None


def _pin(slots: torch.Tensor, owner: object) -> None:
    cuda = torch.cuda.cudart()
    torch.cuda.check_error(cuda.cudaHostRegister(slots.data_ptr(), slots.nbytes, 0))
    weakref.finalize(owner, lambda: cuda.cudaHostUnregister(slots.data_ptr())).atexit = False


class _Filling(Dataset):
    def __init__(self, feed: ImageFeed, file: str, shape: tuple[int, ...]) -> None:
        self._feed, self._file, self._shape = feed, file, shape

    @cached_property
    def _slots(self) -> torch.Tensor:
        """Each worker maps the file itself: a fork does not inherit a mapping that CUDA has pinned."""
        return torch.from_numpy(np.memmap(self._file, np.uint8, "r+", shape=self._shape))

    def __getitem__(self, task: tuple[int, list[int]]) -> Batch:
        slot, ids = task
        targets = []
        for place, (image, target, _) in zip(self._slots[slot], self._feed.dataset.each(ids), strict=False):
            place.copy_(image)
            targets.append(target)
        return Batch(slot, self._feed.task.collate_targets(targets), np.array(ids))
