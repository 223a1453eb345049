"""Writes and reads our own converted formats, `storage=decoded` and `storage=shrunk`."""

import io
import math
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from suite.images.dataset.manifest import Manifest
from suite.system import progress
from suite.system.forks import in_processes
from suite.transforms import reference

WORTH_IT = 0.75  # of the sides: an image that would stay larger than this keeps its own bytes
_QUALITY = 92


def write_decoded(manifest: Manifest, folder: Path, max_side: int) -> None:
    """Decode every image. The manifest has their sizes, so each core can write to its own place in the file."""
    sizes = zip(manifest.widths.tolist(), manifest.heights.tolist(), strict=True)
    stored_sizes = (reference.shrunk(width, height, max_side) for width, height in sizes)
    shapes = np.array([(height, width, 3) for width, height in stored_sizes])
    np.save(folder / "shapes.npy", shapes)
    offsets = _offsets(shapes).tolist()

    def write_image(id: int) -> None:
        left, offset = memoryview(reference.decode(manifest.data(id), max_side).tobytes()), offsets[id]
        while left:  # a full disk first cuts a write short, and raises only on the next
            written = os.pwrite(file.fileno(), left, offset)
            left, offset = left[written:], offset + written

    with open(folder / "pixels.bin", "wb") as file:
        for _ in progress.track(in_processes(write_image, range(len(manifest))), "Decoding images", len(manifest)):
            pass


def _offsets(shapes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], shapes.prod(axis=1).cumsum()])


class PixelFile:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.shapes = np.load(folder / "shapes.npy")
        self.offsets = _offsets(self.shapes)
        self.pixels = np.asarray(np.memmap(folder / "pixels.bin", mode="r"))

    def __reduce__(self) -> tuple[type["PixelFile"], tuple[Path]]:
        return PixelFile, (self._folder,)  # a spawned worker maps the file; it gets no copy

    def __getitem__(self, index: int) -> np.ndarray:
        return self.pixels[self.offsets[index] : self.offsets[index + 1]].reshape(self.shapes[index])


def write_shrunk(manifest: Manifest, folder: Path, scale_for: Callable[[int, int], float]) -> None:
    def write_image(id: int) -> None:
        width, height, data = int(manifest.widths[id]), int(manifest.heights[id]), manifest.data(id)
        scale = scale_for(width, height)
        if scale < WORTH_IT:
            size = (math.ceil(width * scale), math.ceil(height * scale))
            shrunk = reference.decode(data, at_least=size).resize(size, Image.Resampling.BICUBIC)
            shrunk.save(encoded := io.BytesIO(), "JPEG", quality=_QUALITY)
            data = encoded.getvalue()
        (folder / str(id)).write_bytes(data)

    for _ in progress.track(in_processes(write_image, range(len(manifest))), "Shrinking images", len(manifest)):
        pass
