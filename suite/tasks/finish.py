"""The finish line: whatever a library delivers becomes normalised float32 NCHW on the device."""

import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from torchvision.io import ImageReadMode, decode_jpeg

from suite.tasks import draws, transforms
from suite.tasks.recipes import MEAN, STD, Recipe

_SCALE = (1 / (255 * np.array(STD))).astype(np.float32).reshape(3, 1, 1)
_SHIFT = (-np.array(MEAN) / np.array(STD)).astype(np.float32).reshape(3, 1, 1)
_CACHE_BYTES = 600_000  # each piece is converted, scaled and shifted while it is in the core's cache


class Finisher:
    def __init__(self, recipe: Recipe, cpus: int = 1) -> None:
        self._recipe, self._cpus = recipe, cpus
        self._spare: list[np.ndarray] = []

    def __call__(self, inputs: Any, device: torch.device) -> Any:
        if self._recipe.custom:
            return move_data_to_device(inputs, device)
        if isinstance(inputs, list):
            inputs = self._decode(inputs, device)
        inputs = inputs.to(device, non_blocking=device.type == "cuda")
        if inputs.dtype == torch.uint8:
            inputs = self._normalize_on_cpu(inputs) if device.type == "cpu" else _normalize(inputs)
        if self._recipe.cutout:
            _cut_out(inputs, self._recipe.cutout)
        return inputs

    def _decode(self, encoded: list[bytes], device: torch.device) -> torch.Tensor:
        """nvJPEG takes a whole batch, in the process that owns the GPU."""
        try:
            decoded = decode_jpeg([transforms.as_tensor(data) for data in encoded], ImageReadMode.RGB, device)
        except RuntimeError:  # one of them is no JPEG that it can read
            decoded = [transforms.reference_pixels(data).to(device) for data in encoded]
        transform = transforms.TensorTransform(self._recipe, as_float=False, turbo=False)
        return torch.stack([transform.augment(transform.crop(image)) for image in decoded])

    def _normalize_on_cpu(self, batch: torch.Tensor) -> torch.Tensor:
        """In NumPy, because PyTorch's threads would spin on the cores that the workers need."""
        source, target = batch.numpy(), self._buffer(tuple(batch.shape))
        step = max(1, _CACHE_BYTES // target[0].nbytes)

        def convert(start: int) -> None:
            piece = target[start : start + step]
            np.copyto(piece, source[start : start + step])
            piece *= _SCALE
            piece += _SHIFT

        pool = _helpers(os.getpid(), self._cpus)
        for _ in (pool.map if pool else map)(convert, range(0, len(source), step)):
            pass
        return torch.from_numpy(target)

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


@cache
def _constants(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(_SCALE).to(device), torch.from_numpy(_SHIFT).to(device)


def _normalize(batch: torch.Tensor) -> torch.Tensor:
    scale, shift = _constants(batch.device)
    return batch.to(torch.float32, memory_format=torch.contiguous_format).mul_(scale).add_(shift)


def _cut_out(batch: torch.Tensor, side: int) -> None:
    (height, width), rng = batch.shape[2:], draws.generator()
    for image in batch.numpy() if batch.device.type == "cpu" else batch:
        top, left = rng.randint(0, max(0, height - side)), rng.randint(0, max(0, width - side))
        image[:, top : top + side, left : left + side] = 0
