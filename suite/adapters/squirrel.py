"""Squirrel: MessagePack shards through its iterstream, inside DataLoader workers."""

import gzip
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from squirrel.driver import MessagepackDriver
from squirrel.serialization import MessagepackSerializer
from torch.utils.data import DataLoader, IterableDataset

from suite.data.manifest import Record
from suite.loading.datamodule import Loader
from suite.loading.image_feed import ImageFeed
from suite.loading.knobs import KEEP_DOWNLOADS, SHARD_SIZE, SHUFFLE_BUFFER
from suite.tasks.batch import Batch, unchanged


class SquirrelLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        for shard, members in groupby(records, lambda record: record.id // SHARD_SIZE.of(self.settings)):
            # Squirrel insists on gzip, which gains nothing on images: level 0 only wraps them.
            with gzip.open(folder / f"{shard}.gz", "wb", compresslevel=0) as file:
                for record in members:
                    file.write(MessagepackSerializer.serialize(tuple(record)))

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        return DataLoader(_Shards(feed), batch_size=None, collate_fn=unchanged, **feed.dataloader_options())


class _Shards(IterableDataset):
    def __init__(self, feed: ImageFeed) -> None:
        self.feed = feed

    def __iter__(self) -> Iterator[Batch]:
        feed, shard_size = self.feed, SHARD_SIZE.of(self.feed.settings)
        # Its own shuffling of keys is unseeded in each worker, and so repeats and loses shards.
        parts = feed.shard_parts(shard_size)
        buffer = SHUFFLE_BUFFER.of(feed.settings) if feed.shuffle else 1
        if not parts:
            return iter(())
        location = feed.location
        keys: Iterable[str] = map(str, parts)
        kept = location.is_remote and KEEP_DOWNLOADS.of(feed.settings)
        if kept:  # fsspec's own cache is written in place, so workers that share a shard would read half of it
            keys = (location.local(f"{shard}.gz").stem for shard in parts)
        return iter(
            MessagepackDriver(str(location.downloads) if kept else location.url)
            .get_iter(keys_iterable=keys, max_workers=1)
            .filter(lambda row: row[0] in parts[row[0] // shard_size] and feed.wants(row[2]))
            .shuffle(buffer, initial=buffer, seed=feed.worker_seed())
            .map(lambda row: feed.sample(*row))
            .batched(feed.batch_size, feed.collate, drop_last_if_not_full=False)
        )
