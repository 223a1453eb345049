"""NVIDIA DALI: one pipeline for all epochs, which reads the files and decodes only the crop, on the CPU or the GPU."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types

from suite.catalog.knobs import DECODE_ON, HW_DECODER_LOAD
from suite.catalog.recipes import CROP_AREA, CROP_ASPECT, EVAL_RESIZE, MEAN, SIZE, STD
from suite.images.datamodule import Loader
from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch
from suite.system import cache, progress
from suite.transforms import reference


class DaliLoader(Loader):
    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        feed.run_ahead()  # its own file reader could neither follow `set_epoch` nor leave an epoch half read
        return _Batches(feed)


class _Batches:
    def __init__(self, feed: ImageFeed) -> None:
        self._feed, self._files = feed, _files(feed)

    def __iter__(self) -> Iterator[Batch]:
        feed, asked = self._feed, deque[list[int]]()

        def paths() -> Iterator[list[np.ndarray]]:
            for ids in feed.sampler:
                asked.append(ids)
                yield [np.frombuffer(self._files[id].encode(), np.uint8) for id in ids]

        pipeline = pipeline_def(partial(_graph, feed, paths()))(
            batch_size=feed.batch_size,
            num_threads=feed.workers,
            device_id=feed.device.index if feed.device.type == "cuda" else None,
            prefetch_queue_depth=feed.prefetch,
            seed=feed.worker_seed(),
            exec_dynamic=True,  # hands its outputs over for good, so they need no copy
        )
        pipeline.schedule_run()
        while True:
            pixels, mirrored = (output.as_tensor() for output in pipeline.outputs())
            pipeline.schedule_run()  # now: `run` would leave a place in its queue empty for the length of the step
            ids = asked.popleft()
            targets = self._targets(ids, np.array(mirrored).reshape(-1))
            yield Batch(torch.from_dlpack(pixels), targets, np.array(ids))

    def _targets(self, ids: list[int], mirrored: np.ndarray) -> Any:
        task, targets = self._feed.task, self._feed.manifest.targets
        moved = [task.target_after(targets.encoded(id), bool(flip)) for id, flip in zip(ids, mirrored, strict=True)]
        return task.collate_targets(moved)


def _graph(feed: ImageFeed, paths: Iterator[list[np.ndarray]]) -> tuple[Any, ...]:
    recipe, on_gpu = feed.recipe, feed.device.type == "cuda"
    encoded = fn.io.file.read(fn.external_source(paths, dtype=types.UINT8))
    mixed = on_gpu and DECODE_ON.of(feed.settings) == "gpu"
    decoding: dict[str, Any] = {
        "device": "mixed" if mixed else "cpu",
        "output_type": types.RGB,
        "adjust_orientation": False,
    }
    if mixed:
        decoding["hw_decoder_load"] = HW_DECODER_LOAD.of(feed.settings)
    if recipe.crop == "random":
        image = fn.decoders.image_random_crop(
            encoded, random_area=CROP_AREA, random_aspect_ratio=CROP_ASPECT, **decoding
        )
        image = fn.resize(image, size=(SIZE, SIZE))
    else:
        image = fn.decoders.image(encoded, **decoding)
        image = fn.resize(image, resize_shorter=EVAL_RESIZE) if recipe.crop else image
        image = fn.resize(image, size=(recipe.resize, recipe.resize)) if recipe.resize else image
    finishing: dict[str, Any] = {"dtype": types.UINT8}
    if feed.decoding.as_float:
        finishing = {"mean": [255 * mean for mean in MEAN], "std": [255 * std for std in STD], "dtype": types.FLOAT}
    if recipe.crop == "center":
        finishing["crop"] = (SIZE, SIZE)
    mirror = fn.random.coin_flip(probability=recipe.flip)
    image = fn.crop_mirror_normalize(image.gpu() if on_gpu else image, mirror=mirror, output_layout="CHW", **finishing)
    return image, mirror


def _files(feed: ImageFeed) -> list[str]:
    """Lists the source files, with lossless copies of the few that DALI would refuse or read unlike Pillow."""
    manifest = feed.manifest
    files = [feed.file(id) for id in range(len(manifest))]
    odd = [id for id, file in enumerate(files) if not (manifest.plain[id] and file.isprintable())]

    def copy(folder: Path) -> None:
        for id in progress.track(odd, "Copying unusual images for dali", len(odd)):
            (folder / f"{id}.png").write_bytes(reference.as_png(manifest[id].data))

    if odd:
        copies = cache.entry("converted", "dali", [manifest.fingerprint, odd], copy, about=manifest.root)
        for id in odd:
            files[id] = str(copies / f"{id}.png")
    return files
