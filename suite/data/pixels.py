"""`storage=decoded`: every image decoded once, into one file that workers and ranks map and share."""

import os
from pathlib import Path

import numpy as np

from suite.data import images
from suite.data.manifest import Manifest
from suite.system import progress
from suite.system.forks import in_processes


def write(manifest: Manifest, folder: Path, max_side: int) -> None:
    """The manifest has each image's size, so every core can write to its own place in the file."""
    sizes = zip(manifest.widths.tolist(), manifest.heights.tolist(), strict=True)
    shapes = np.array([(*images.shrunk(*size, max_side)[::-1], 3) for size in sizes])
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
