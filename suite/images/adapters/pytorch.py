"""PyTorch's DataLoader reads the source files or their decoded pixels, into reused buffers or from the GPU's memory.

`reuse_buffers` exists because DataLoader makes new shared memory for every batch. Its pages are zeroed and faulted in
by the worker, faulted in again by the consumer, and then copied once more to be pinned.

`system/batch_memory.py` saves only the first of these, but lets the user keep a batch of any shape. Here a slot is
overwritten soon after the next batch is asked for, which is safe because only the finisher ever sees it.
"""

import os
import tempfile
import warnings
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from suite.catalog.knobs import DEVICE, REUSE_BUFFERS, STORAGE
from suite.images.datamodule import Loader, plain_loader
from suite.images.dataset.formats import PixelFile
from suite.images.feed import ImageFeed, PerEpoch
from suite.images.tasks.batch import Batch, unchanged
from suite.system import internals
from suite.system.machine import SHARED_MEMORY
from suite.transforms.device import Images
from suite.values import units
from suite.values.errors import UnsupportedError
from suite.values.machine import room_for_pixels

_SPARE = 3  # batches beyond those that the workers may have in hand


class ReusedBuffers:
    """Has the workers write each image straight into a ring of shared, pinned batches."""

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

    def _event(self) -> "torch.cuda.Event | None":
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


class DeviceBatches:
    """Keeps all the decoded pixels in the GPU's memory, and cuts each batch out of them there."""

    def __init__(self, feed: ImageFeed) -> None:
        self._feed, self._file = feed, PixelFile(feed.folder)
        self._pixels = _uploaded(self._file.pixels, feed.device)
        widths = self._file.shapes[:, 1]
        strides = [3 * widths, np.full_like(widths, 3), np.ones_like(widths)]
        self._places = np.column_stack([self._pixels.data_ptr() + self._file.offsets[:-1], *strides])
        self._transform = feed.task.finish_images.transform_on(feed.device)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._batch, map(np.array, self._feed.sampler))

    def _batch(self, ids: np.ndarray) -> Batch:
        heights, widths, _ = self._file.shapes[ids].T
        images = Images(self._places[ids], widths, heights, lambda index: self._image(ids[index]))
        return Batch(self._transform(images), self._feed.manifest.targets.labels[ids], ids)

    def _image(self, id: int) -> torch.Tensor:
        start, stop = self._file.offsets[id : id + 2]
        return self._pixels[start:stop].view(*self._file.shapes[id]).permute(2, 0, 1)


def _uploaded(pixels: np.ndarray, device: torch.device) -> torch.Tensor:
    """The step has not run yet, so all that we can tell is whether the pixels leave it a fair share."""
    if device.type != "cuda":
        return torch.from_numpy(pixels).to(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    needs = f"storage=device needs {units.size(pixels.nbytes)} of the {units.size(free)} that are free on {device}"
    try:
        uploaded = torch.from_numpy(pixels).to(device)
    except torch.OutOfMemoryError:
        raise UnsupportedError(f"{needs}. Use storage=decoded.") from None
    if pixels.nbytes > room_for_pixels(free):
        warnings.warn(f"{needs}, which leaves the step little. If it runs out, use storage=decoded.", stacklevel=2)
    return uploaded


class TorchLoader(Loader):
    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        if STORAGE.of(self.settings) == DEVICE:
            return DeviceBatches(feed)
        if REUSE_BUFFERS.of(self.settings):
            return ReusedBuffers(feed)
        return plain_loader(feed)
