"""Hugging Face Datasets: a memory-mapped Arrow table, read a batch at a time through DataLoader."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from suite import offline
from suite.data.manifest import Record
from suite.loaders.base import Loader
from suite.loaders.image_feed import ImageFeed
from suite.tasks.batch import Batch

offline.disable_telemetry()

import datasets  # noqa: E402
from datasets.arrow_writer import ArrowWriter  # noqa: E402


class HuggingFaceLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        integer = datasets.Value("int64")
        features = datasets.Features({"id": integer, "data": datasets.Value("binary"), "target": integer})
        with open(folder / "data.arrow", "wb") as file:
            writer = ArrowWriter(stream=file, features=features, writer_batch_size=100)  # their size for images
            for record in records:
                writer.write(record._asdict())
            writer.finalize(close_stream=False)

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        dataset = datasets.Dataset.from_file(str(feed.folder / "data.arrow"))
        dataset.set_transform(partial(_transform, feed))
        collate = partial(_collate, feed)
        return DataLoader(dataset, batch_sampler=feed.sampler, collate_fn=collate, **feed.dataloader_options())


def _transform(feed: ImageFeed, rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {"sample": list(map(feed.sample, rows["id"], rows["data"], rows["target"]))}


def _collate(feed: ImageFeed, rows: list[dict[str, Any]]) -> Batch:
    return feed.collate([row["sample"] for row in rows])
