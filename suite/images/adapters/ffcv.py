"""FFCV: one paged file, and a pipeline that Numba compiles."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ffcv
import numpy as np
from ffcv.fields import IntField, RGBImageField, decoders
from ffcv.fields.rgb_image import IMAGE_MODES
from ffcv.transforms import RandomHorizontalFlip, ToDevice, ToTensor, ToTorchImage
from PIL import Image

from suite.catalog.knobs import DECODED, MAX_SIDE, STORAGE
from suite.catalog.recipes import CROP_AREA, CROP_ASPECT, EVAL_RESIZE, SIZE
from suite.images.datamodule import Loader
from suite.images.dataset.manifest import Manifest, Record
from suite.images.feed import ImageFeed, PerEpoch
from suite.images.tasks.batch import Batch
from suite.system.machine import allowed_cores, usable_cpus
from suite.transforms import reference
from suite.values.errors import UnsupportedError

_SMALLEST_SIDE = 8  # FFCV rounds the crop of a smaller image to nothing, and aborts: those are stored enlarged


class FfcvLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        source = self.source  # its writer takes an indexed dataset
        rows = _Rows(source, STORAGE.of(self.settings) == DECODED, MAX_SIDE.of(self.settings))
        enlarged = np.where(np.minimum(source.widths, source.heights) < _SMALLEST_SIDE, _SMALLEST_SIDE**2, 1)
        largest = int(max(3 * (source.widths * source.heights * enlarged).max(), source.sizes.max()))
        fields = {"image": _SourceBytesField(), "target": IntField(), "id": IntField()}
        page_size = max(8 << 20, 1 << (largest + 4096).bit_length())  # a sample must fit in a page
        ffcv.DatasetWriter(str(folder / "data.beton"), fields, page_size, usable_cpus()).from_indexed_dataset(rows)

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        if feed.workers > len(allowed_cores()):
            raise UnsupportedError(f"ffcv takes at most one worker for each of the {len(allowed_cores())} cores")
        steps = [_decoder(feed), *([RandomHorizontalFlip()] if feed.recipe.flip else []), ToTensor()]
        steps += [ToDevice(feed.device, non_blocking=True)] if feed.device.type == "cuda" else []
        loader = ffcv.Loader(
            str(feed.folder / "data.beton"),
            batch_size=feed.batch_size,
            num_workers=feed.workers,
            batches_ahead=feed.prefetch,
            seed=feed.seed,
            drop_last=False,
            custom_fields={"image": _SourceBytesField},
            pipelines={
                "image": [*steps, ToTorchImage()],
                "target": [decoders.IntDecoder()],
                "id": [decoders.IntDecoder()],
            },
        )
        return PerEpoch(partial(_epoch, loader, feed))


def _epoch(loader: Any, feed: ImageFeed) -> Iterator[Batch]:
    loader.next_traversal_order = feed.order  # its own would shard by the global rank
    iterator = iter(loader)
    try:
        # Its buffers are reused. The finish line copies the images out of them.
        for pixels, targets, ids in iterator:
            yield Batch(pixels, targets.reshape(-1).copy(), ids.reshape(-1).copy())
    finally:
        iterator.terminate_event.set()


def _decoder(feed: ImageFeed) -> Any:
    if feed.recipe.crop == "random":
        return decoders.RandomResizedCropRGBImageDecoder((SIZE, SIZE), CROP_AREA, CROP_ASPECT)
    if feed.recipe.crop == "center":
        return decoders.CenterCropRGBImageDecoder((SIZE, SIZE), SIZE / EVAL_RESIZE)
    return decoders.SimpleRGBImageDecoder()


class _Rows:
    def __init__(self, source: Manifest, decoded: bool, max_side: int) -> None:
        self._source, self._decoded, self._max_side = source, decoded, max_side

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, id: int) -> tuple[Any, Any, int]:
        source, (_, data, target) = self._source, self._source[id]
        tiny = min(source.widths[id], source.heights[id]) < _SMALLEST_SIDE
        if self._decoded or tiny or not (source.plain[id] and data.startswith(b"\xff\xd8")):
            image = reference.decode(data, self._max_side)
            if tiny:
                image = image.resize(
                    (image.width * _SMALLEST_SIDE, image.height * _SMALLEST_SIDE), Image.Resampling.BILINEAR
                )
            return ("raw", np.asarray(image), None), target, id
        return ("jpg", np.frombuffer(data, np.uint8), (source.heights[id], source.widths[id])), target, id


class _SourceBytesField(RGBImageField):
    """Stores a JPEG as it is. FFCV's own field would decode it and encode it again, with loss."""

    def encode(self, destination: Any, image: tuple[str, np.ndarray, Any], malloc: Any) -> None:
        mode, content, shape = image
        destination["mode"] = IMAGE_MODES[mode]
        destination["height"], destination["width"] = shape or content.shape[:2]
        destination["data_ptr"], storage = malloc(content.nbytes)
        storage[:] = content.reshape(-1)
