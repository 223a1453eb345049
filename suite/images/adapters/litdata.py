"""LitData: binary chunks, streamed by its own dataset and loader."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from suite.catalog.knobs import SHARD_MB
from suite.images.datamodule import Loader
from suite.images.dataset.manifest import Record
from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch
from suite.system import offline, remote

with offline.without_telemetry():
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import downloader
    from litdata.streaming.writer import BinaryWriter


class LitDataLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        # The writer behind `optimize`, which would spawn processes that each import PyTorch again.
        writer = BinaryWriter(str(folder), chunk_bytes=SHARD_MB.of(self.settings) << 20)
        for record in records:
            writer.add_item(record.id, tuple(record))  # a dict would be stored as Arrow, and read a chunk at a time
        writer.done()
        writer._merge_no_wait()  # under DDP, `merge` waits for the other ranks to write too

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        fetching = {}
        if feed.location.is_remote:
            downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = remote.endpoint().startswith("http:")  # has no option
            fetching = {
                "cache_dir": str(feed.location.downloads),
                "max_pre_download": self.settings.get("chunks_ahead", 2),
            }
        dataset = _Samples(
            feed.location.url,
            shuffle=feed.shuffle,
            seed=feed.seed,
            drop_last=False,
            transform=partial(_sample, feed),
            **fetching,
        )
        dataset.feed, ranks = feed, dataset.distributed_env
        if ranks.world_size != feed.world:  # it counts tensor-parallel processes too
            ranks.num_nodes = 1
        ranks.global_rank, ranks.world_size = feed.rank, feed.world
        options = feed.dataloader_options()
        return StreamingDataLoader(dataset, batch_size=feed.batch_size, collate_fn=feed.collate, **options)


class _Samples(StreamingDataset):
    feed: ImageFeed

    def __iter__(self) -> Any:
        self.current_epoch = self.feed.epoch + 1  # a persistent worker counts only the epochs that it finished
        return super().__iter__()

    def set_batch_size(self, batch_size: int) -> None:
        # It would deal out whole batches, and the last rank's surplus would be lost in evening out the steps.
        self.batch_size = batch_size if self.feed.world == 1 else 1


def _sample(feed: ImageFeed, row: Record) -> Any:
    id, data, target = row
    return feed.sample(id, bytes(data), target)
