"""Hugging Face Datasets: a memory-mapped Arrow table, read a batch at a time through DataLoader."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from suite.data.manifest import Record
from suite.loading.datamodule import Loader
from suite.loading.image_feed import ImageFeed
from suite.system import offline
from suite.tasks.batch import Batch

with offline.without_telemetry():
    import datasets
    from datasets.arrow_writer import ArrowWriter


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
        # From S3 it is downloaded whole and then mapped, as `load_from_disk` does.
        dataset = datasets.Dataset.from_file(str(feed.location.local("data.arrow")))
        if feed.labels:
            with feed.filtering():
                dataset = dataset.select([row for row, target in enumerate(dataset["target"][:]) if feed.wants(target)])
        dataset.set_transform(partial(_transform, feed))
        collate = partial(_collate, feed)
        return DataLoader(dataset, batch_sampler=feed.view_sampler(), collate_fn=collate, **feed.dataloader_options())


def _transform(feed: ImageFeed, rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {"sample": list(map(feed.sample, rows["id"], rows["data"], rows["target"]))}


def _collate(feed: ImageFeed, rows: list[dict[str, Any]]) -> Batch:
    return feed.collate([row["sample"] for row in rows])
