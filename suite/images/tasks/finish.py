"""Turns whatever a library delivers into normalised float32 NCHW on the device."""

import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device

from suite.catalog.recipes import Recipe
from suite.images.tasks.batch import Inputs
from suite.system import draws
from suite.transforms import decoders, pixels
from suite.transforms.device import BatchTransform, Images

_CACHE_BYTES = 600_000  # each piece is converted, scaled and shifted while it is in the core's cache


class Finisher:
    """This takes a batch of images from wherever the workers left off to what the training step receives."""

    def __init__(self, recipe: Recipe, cpus: int = 1, pins: bool = False) -> None:
        self._recipe, self._cpus, self._pins = recipe, cpus, pins
        self._normalization = pixels.normalization(recipe)
        self._spare: list[np.ndarray] = []
        self._transforms: dict[torch.device, BatchTransform] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_spare": [], "_transforms": {}}

    def __call__(self, inputs: Inputs, device: torch.device) -> Inputs:
        if self._recipe.is_opaque:
            return move_data_to_device(inputs, device)
        batch = self.transform_on(device)(Images.of(_decoded(inputs, device))) if isinstance(inputs, list) else inputs
        batch = batch.to(device, non_blocking=device.type == "cuda")
        if batch.dtype == torch.uint8:
            on_cpu = device.type == "cpu"
            batch = self._normalize_on_cpu(batch) if on_cpu else self.transform_on(device).normalize(batch)
        if self._recipe.cutout:
            _cut_out(batch, self._recipe.cutout)
        return batch

    def transform_on(self, device: torch.device) -> BatchTransform:
        if device not in self._transforms:
            self._transforms[device] = BatchTransform(self._recipe, device)
        return self._transforms[device]

    def _normalize_on_cpu(self, batch: torch.Tensor) -> torch.Tensor:
        if self._pins:  # PyTorch reuses pinned memory itself, once every copy from it has ended
            result = torch.empty(batch.shape, pin_memory=True)
        else:
            result = torch.from_numpy(self._buffer(batch.shape))
        source, target = batch.numpy(), result.numpy()
        step = max(1, _CACHE_BYTES // target[0].nbytes)

        def convert(start: int) -> None:
            pixels.to_floats(source[start : start + step], self._normalization, into=target[start : start + step])

        pool = _thread_pool(os.getpid(), self._cpus)
        for _ in (pool.map if pool else map)(convert, range(0, len(source), step)):
            pass
        return result

    def _buffer(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return memory for one batch. Fresh pages are slow to touch, so it is reused once no view of it is left."""
        memory = self._spare.pop() if self._spare else None
        if memory is None or memory.shape[1:] != shape[1:] or len(memory) < shape[0]:
            memory = np.empty(shape, np.float32)
        view = memory[: shape[0]]
        weakref.finalize(view, self._keep, memory)
        return view

    def _keep(self, memory: np.ndarray) -> None:
        if len(self._spare) < 2:
            self._spare.append(memory)


@cache
def _thread_pool(pid: int, cpus: int) -> ThreadPoolExecutor | None:
    """One thread keeps up with about four workers. The pool is keyed by process, as threads do not survive a fork."""
    threads = cpus // 4
    return ThreadPoolExecutor(threads) if threads > 1 else None


def _decoded(batch: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    """A flat tensor is a JPEG. The workers have decoded any other kind of file."""
    decoded = iter(_decode_all([image for image in batch if image.dim() == 1], device))
    return [next(decoded) if image.dim() == 1 else image.to(device) for image in batch]


def _decode_all(encoded: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    """nvJPEG fails a whole batch for one file that it cannot take. Halving finds that file, for Pillow to decode."""
    if not encoded:
        return []
    if device.type == "cuda":
        # torchvision allocates on this stream but writes on its own, maybe over images that we have yet to read.
        torch.cuda.current_stream(device).synchronize()
    try:
        return decoders.decode_jpeg(encoded, device)
    except RuntimeError:
        if len(encoded) == 1:
            return [decoders.reference_pixels(encoded[0].numpy().tobytes()).to(device)]
    return _decode_all(encoded[: len(encoded) // 2], device) + _decode_all(encoded[len(encoded) // 2 :], device)


def _cut_out(batch: torch.Tensor, side: int) -> None:
    (height, width), rng = batch.shape[2:], draws.generator()
    for image in batch.numpy() if batch.device.type == "cpu" else batch:
        top, left = rng.randint(0, max(0, height - side)), rng.randint(0, max(0, width - side))
        image[:, top : top + side, left : left + side] = 0
