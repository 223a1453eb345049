"""MosaicML Streaming: MDS shards, with the library's own deterministic shuffle."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from suite.data.manifest import Record
from suite.loading.datamodule import Loader
from suite.loading.image_feed import ImageFeed
from suite.loading.knobs import SHARD_MB
from suite.system import offline
from suite.tasks.batch import Batch

offline.disable_telemetry()

from streaming import MDSWriter, StreamingDataset  # noqa: E402


class MosaicLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        columns = {"id": "int", "data": "bytes", "target": "str" if self.source.targets.is_text else "int"}
        with MDSWriter(out=str(folder), columns=columns, size_limit=SHARD_MB.of(self.settings) << 20) as writer:
            for record in records:
                writer.write(record._asdict())

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        location = feed.location
        dataset = _Samples(
            remote=location.url if location.is_remote else None,
            local=str(location.downloads) if location.is_remote else location.url,
            predownload=int(self.settings.get("predownload", 8)) * feed.batch_size,
            batch_size=feed.batch_size,
            shuffle=feed.shuffle,
            shuffle_seed=feed.seed,
            shuffle_algo=self.settings["shuffle_algo"],
            num_canonical_nodes=1,  # more would pad the epoch with repeats
        )
        dataset.feed = feed
        return DataLoader(dataset, batch_size=feed.batch_size, collate_fn=feed.collate, **feed.dataloader_options())


class _Samples(StreamingDataset):
    feed: ImageFeed

    def __getitem__(self, index: int) -> Any:
        row = super().__getitem__(index)
        return self.feed.sample(row["id"], row["data"], row["target"])
