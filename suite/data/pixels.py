"""Writes and reads the format of `storage=decoded`, one file of all pixels that workers and ranks map and share."""

import os
from pathlib import Path

import numpy as np

from suite.data import images
from suite.data.manifest import Manifest
from suite.system import progress
from suite.system.forks import in_processes


def write(manifest: Manifest, folder: Path, max_side: int) -> None:
    """Decode every image. The manifest has their sizes, so each core can write to its own place in the file."""
    sizes = zip(manifest.widths.tolist(), manifest.heights.tolist(), strict=True)
    stored_sizes = (images.shrunk(width, height, max_side) for width, height in sizes)
    shapes = np.array([(height, width, 3) for width, height in stored_sizes])
    np.save(folder / "shapes.npy", shapes)
    offsets = _offsets(shapes).tolist()

    def write_image(id: int) -> None:
        left, offset = memoryview(images.decode(manifest.data(id), max_side).tobytes()), offsets[id]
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
