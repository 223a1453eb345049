"""NVIDIA DALI: its own file reader and native operators, decoding only the crop, on the CPU or the GPU."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

from suite.data import images
from suite.loading.datamodule import Loader
from suite.loading.image_feed import ImageFeed
from suite.loading.knobs import DECODE_ON
from suite.system import cache, progress
from suite.tasks.batch import Batch
from suite.tasks.recipes import CROP_AREA, CROP_ASPECT, EVAL_RESIZE, MEAN, SIZE, STD


class DaliLoader(Loader):
    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        return _Epochs(feed)


class _Epochs:
    def __init__(self, feed: ImageFeed) -> None:
        self._feed, self._files = feed, _files(feed)
        self._idle: DALIGenericIterator | None = self._start()
        self._idle_at = feed.epoch

    def __iter__(self) -> Iterator[Batch]:
        # DALI cannot rewind, so an epoch that was left half read takes its pipeline with it.
        if self._idle_at != self._feed.epoch:
            self._idle = None
        iterator, self._idle, self._idle_at = self._idle or self._start(), None, self._feed.epoch + 1
        for (outputs,) in iterator:
            ids = outputs["ids"].numpy().reshape(-1).copy()
            yield Batch(outputs["images"], self._targets(ids, outputs["mirrored"].reshape(-1).tolist()), ids)
        self._idle = iterator

    def _targets(self, ids: np.ndarray, mirrored: list[int]) -> Any:
        task, targets = self._feed.task, self._feed.manifest.targets
        moved = [task.target_after(targets.encoded(id), bool(flip)) for id, flip in zip(ids, mirrored, strict=True)]
        return task.collate_targets(moved)

    def _start(self) -> DALIGenericIterator:
        feed = self._feed
        # DALI's own reshuffling ignores the seed, so the list that it starts from carries ours.
        ids = np.random.default_rng([feed.seed, feed.epoch]).permutation(feed.ids) if feed.shuffle else feed.ids
        on_gpu = feed.device.type == "cuda"
        pipeline = pipeline_def(partial(_graph, feed, [self._files[id] for id in ids], ids.tolist()))(
            batch_size=feed.batch_size,
            num_threads=feed.workers,
            device_id=(feed.device.index or 0) if on_gpu else None,
            prefetch_queue_depth=feed.prefetch,
            seed=feed.worker_seed(),
        )
        return DALIGenericIterator(
            pipeline,
            ["images", "ids", "mirrored"],
            reader_name="reader",
            last_batch_policy=LastBatchPolicy.PARTIAL,
            auto_reset=True,
        )


def _graph(feed: ImageFeed, files: list[str], ids: list[int]) -> tuple[Any, ...]:
    recipe, on_gpu = feed.recipe, feed.device.type == "cuda"
    encoded, labels = fn.readers.file(
        files=files,
        labels=ids,
        shuffle_after_epoch=feed.shuffle,
        stick_to_shard=not feed.shuffle,
        shard_id=feed.rank,
        num_shards=feed.world,
        pad_last_batch=True,
        name="reader",
    )
    mixed = on_gpu and DECODE_ON.of(feed.settings) == "gpu"
    decoding = {"device": "mixed" if mixed else "cpu", "output_type": types.RGB, "adjust_orientation": False}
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
    mirror = fn.random.coin_flip(probability=0.5 * recipe.flip)
    image = fn.crop_mirror_normalize(image.gpu() if on_gpu else image, mirror=mirror, output_layout="CHW", **finishing)
    return image, labels, mirror


def _files(feed: ImageFeed) -> list[str]:
    """The source files, and lossless copies of the few that DALI would refuse or read otherwise than Pillow."""
    manifest = feed.manifest
    files = [feed.file(id) for id in range(len(manifest))]
    odd = [id for id, file in enumerate(files) if not (manifest.plain[id] and file.isprintable())]

    def copy(folder: Path) -> None:
        for id in progress.track(odd, "Copying unusual images for dali", len(odd)):
            (folder / f"{id}.png").write_bytes(images.as_png(manifest[id].data))

    if odd:
        copies = cache.entry("converted", "dali", [manifest.fingerprint, odd], copy, about=manifest.root)
        for id in odd:
            files[id] = str(copies / f"{id}.png")
    return files
