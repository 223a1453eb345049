"""Hugging Face Datasets: a memory-mapped Arrow table, read a batch at a time, or the user's own Parquet, streamed."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from suite.catalog.knobs import SHUFFLE_BUFFER
from suite.images.datamodule import Loader
from suite.images.dataset.manifest import Record
from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch
from suite.system import offline

with offline.without_telemetry():
    import datasets
    from datasets.arrow_writer import ArrowWriter
    from datasets.iterable_dataset import BufferShuffledExamplesIterable, ExamplesIterable


class HuggingFaceLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        types = {"id": "int64", "data": "binary", "target": "string" if self.source.targets.is_text else "int64"}
        features = datasets.Features({name: datasets.Value(type) for name, type in types.items()})
        with open(folder / "data.arrow", "wb") as file:
            writer = ArrowWriter(stream=file, features=features, writer_batch_size=100)  # their size for images
            for record in records:
                writer.write(record._asdict())
            writer.finalize(close_stream=False)

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        if feed.location.holds == "source":
            return feed.stream_loader(_Parquet(feed))
        # From S3 it is downloaded whole and then mapped, as `load_from_disk` does.
        dataset = datasets.Dataset.from_file(str(feed.location.local("data.arrow")))
        if feed.labels:
            with feed.filtering():
                dataset = dataset.select([row for row, target in enumerate(dataset["target"][:]) if feed.wants(target)])
        dataset.set_transform(partial(_transform, feed))
        collate = partial(_collate, feed)
        return DataLoader(dataset, batch_sampler=feed.view_sampler(), collate_fn=collate, **feed.dataloader_options())


class _Parquet(IterableDataset):
    """Runs the library's shuffle buffer over row groups. Its own reader could not say which row a sample is."""

    def __init__(self, feed: ImageFeed) -> None:
        self.feed = feed

    def __iter__(self) -> Iterator[Batch]:
        feed = self.feed
        buffer, rng = SHUFFLE_BUFFER.of(feed.settings) if feed.shuffle else 1, np.random.default_rng(feed.worker_seed())
        rows = BufferShuffledExamplesIterable(ExamplesIterable(self._rows, {}), buffer, rng)
        samples = (feed.sample(id, row["data"], feed.manifest.targets.encoded(id)) for id, row in rows)
        while batch := list(islice(samples, feed.batch_size)):
            yield feed.collate(batch)

    def _rows(self) -> Iterator[tuple[int, dict[str, bytes]]]:
        manifest = self.feed.manifest
        assert manifest.packing
        for ids in self.feed.packed_parts():
            for id, data in zip(ids.tolist(), manifest.packing.read(manifest.places[ids]), strict=True):
                yield id, {"data": data}


def _transform(feed: ImageFeed, rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {"sample": list(map(feed.sample, rows["id"], rows["data"], rows["target"]))}


def _collate(feed: ImageFeed, rows: list[dict[str, Any]]) -> Batch:
    return feed.collate([row["sample"] for row in rows])
