"""The finish line: whatever a library delivers becomes normalised float32 NCHW on the device."""

import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device

from suite.tasks import draws, transforms
from suite.tasks.device import BatchTransform, Images
from suite.tasks.recipes import Recipe

_CACHE_BYTES = 600_000  # each piece is converted, scaled and shifted while it is in the core's cache


class Finisher:
    def __init__(self, recipe: Recipe, cpus: int = 1, pins: bool = False) -> None:
        self._recipe, self._cpus, self._pins = recipe, cpus, pins
        mean, std = (np.array(values).reshape(-1, 1, 1) for values in (recipe.mean, recipe.std))
        self._scale, self._shift = (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)
        self._spare: list[np.ndarray] = []
        self._on_device: dict[torch.device, tuple[torch.Tensor, torch.Tensor]] = {}
        self._transforms: dict[torch.device, BatchTransform] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spare": [], "_on_device": {}, "_transforms": {}}

    def __call__(self, inputs: Any, device: torch.device) -> Any:
        if self._recipe.is_opaque:
            return move_data_to_device(inputs, device)
        if isinstance(inputs, list):
            inputs = self.transform_on(device)(Images.of(_decoded(inputs, device)))
        inputs = inputs.to(device, non_blocking=device.type == "cuda")
        if inputs.dtype == torch.uint8:
            inputs = self._normalize_on_cpu(inputs) if device.type == "cpu" else self._normalize(inputs)
        if self._recipe.cutout:
            _cut_out(inputs, self._recipe.cutout)
        return inputs

    def transform_on(self, device: torch.device) -> BatchTransform:
        if device not in self._transforms:
            self._transforms[device] = BatchTransform(self._recipe, device)
        return self._transforms[device]

    def _normalize(self, batch: torch.Tensor) -> torch.Tensor:
        if batch.device not in self._on_device:
            scale, shift = (torch.from_numpy(values).to(batch.device) for values in (self._scale, self._shift))
            self._on_device[batch.device] = scale, shift
        scale, shift = self._on_device[batch.device]
        return torch.addcmul(shift, batch.contiguous(), scale)

    def _normalize_on_cpu(self, batch: torch.Tensor) -> torch.Tensor:
        """In NumPy, because PyTorch's threads would spin on the cores that the workers need."""
        # PyTorch reuses pinned memory itself, once every copy from it has ended.
        result = (
            torch.empty(batch.shape, pin_memory=True) if self._pins else torch.from_numpy(self._buffer(batch.shape))
        )
        source, target = batch.numpy(), result.numpy()
        step = max(1, _CACHE_BYTES // target[0].nbytes)

        def convert(start: int) -> None:
            piece = target[start : start + step]
            np.copyto(piece, source[start : start + step])
            piece *= self._scale
            piece += self._shift

        pool = _helpers(os.getpid(), self._cpus)
        for _ in (pool.map if pool else map)(convert, range(0, len(source), step)):
            pass
        return result

    def _buffer(self, shape: tuple[int, ...]) -> np.ndarray:
        """Memory for one batch. Fresh pages are slow to touch, so it is used again once the consumer lets go."""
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
def _helpers(pid: int, cpus: int) -> ThreadPoolExecutor | None:
    """One thread keeps up with about four workers. Keyed by process, as threads do not survive a fork."""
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
        return transforms.decode_jpeg(encoded, device)
    except RuntimeError:
        if len(encoded) == 1:
            return [transforms.reference_pixels(encoded[0].numpy().tobytes()).to(device)]
    return _decode_all(encoded[: len(encoded) // 2], device) + _decode_all(encoded[len(encoded) // 2 :], device)


def _cut_out(batch: torch.Tensor, side: int) -> None:
    (height, width), rng = batch.shape[2:], draws.generator()
    for image in batch.numpy() if batch.device.type == "cpu" else batch:
        top, left = rng.randint(0, max(0, height - side)), rng.randint(0, max(0, width - side))
        image[:, top : top + side, left : left + side] = 0
