"""`storage=device`: all the decoded pixels in the GPU's memory, and each batch made there by one kernel."""

from collections.abc import Iterator

import numpy as np
import torch

from suite.data.pixels import PixelFile
from suite.loading.image_feed import ImageFeed
from suite.tasks.batch import Batch
from suite.tasks.device import Images
from suite.values import units
from suite.values.errors import UnsupportedError


class DeviceBatches:
    def __init__(self, feed: ImageFeed) -> None:
        self._feed, self._file = feed, PixelFile(feed.folder)
        try:
            self._pixels = torch.from_numpy(self._file.pixels).to(feed.device)
        except torch.OutOfMemoryError:
            size = units.size(self._file.pixels.nbytes)
            raise UnsupportedError(f"storage=device needs {size} on the GPU. Use storage=decoded.") from None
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
