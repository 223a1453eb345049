"""`storage=device`: all the decoded pixels in the GPU's memory, and each batch made there by one kernel."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch

from suite.data.pixels import PixelFile
from suite.loading.image_feed import ImageFeed
from suite.tasks.batch import Batch
from suite.tasks.device import Images
from suite.values import units
from suite.values.errors import UnsupportedError
from suite.values.machine import room_for_pixels


class DeviceBatches:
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
