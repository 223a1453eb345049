"""`storage=decoded`: every image decoded once, into one file that workers and ranks map and share."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from suite.data import files, images
from suite.data.manifest import Record
from suite.system.machine import usable_cpus


def write(records: Iterable[Record], folder: Path, max_side: int) -> None:
    def decode(record: Record) -> np.ndarray:
        return np.asarray(images.decode(record.data, max_side))

    shapes = []
    with open(folder / "pixels.bin", "wb") as file:
        for pixels in files.in_threads(decode, records, usable_cpus()):
            file.write(pixels.data)
            shapes.append(pixels.shape)
    np.save(folder / "shapes.npy", np.array(shapes))


class PixelFile:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shapes = np.load(folder / "shapes.npy")
        self._offsets = np.concatenate([[0], self._shapes.prod(axis=1).cumsum()])
        self._pixels = np.asarray(np.memmap(folder / "pixels.bin", mode="r"))

    def __reduce__(self) -> tuple[type["PixelFile"], tuple[Path]]:
        return PixelFile, (self._folder,)  # a spawned worker maps the file; it gets no copy

    def __getitem__(self, index: int) -> np.ndarray:
        return self._pixels[self._offsets[index] : self._offsets[index + 1]].reshape(self._shapes[index])
