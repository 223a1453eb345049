"""Squirrel: MessagePack shards through its iterstream, inside DataLoader workers."""

import gzip
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, starmap
from pathlib import Path
from typing import Any

from squirrel.driver import MessagepackDriver
from squirrel.iterstream import IterableSource
from squirrel.serialization import MessagepackSerializer
from torch.utils.data import IterableDataset

from suite.catalog.knobs import KEEP_DOWNLOADS, SHARD_SIZE, SHUFFLE_BUFFER
from suite.images.datamodule import Loader
from suite.images.dataset.manifest import Record
from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch


class SquirrelLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        for shard, members in groupby(records, lambda record: record.id // SHARD_SIZE.of(self.settings)):
            # Squirrel insists on gzip, which gains nothing on images: level 0 only wraps them.
            with gzip.open(folder / f"{shard}.gz", "wb", compresslevel=0) as file:
                for record in members:
                    file.write(MessagepackSerializer.serialize(tuple(record)))

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        return feed.stream_loader(_Shards(feed))


class _Shards(IterableDataset):
    def __init__(self, feed: ImageFeed) -> None:
        self.feed = feed

    def __iter__(self) -> Iterator[Batch]:
        feed = self.feed
        # Its own shuffling of keys is unseeded in each worker, and so repeats and loses shards.
        parts = feed.shard_parts(SHARD_SIZE.of(feed.settings))
        buffer = SHUFFLE_BUFFER.of(feed.settings) if feed.shuffle else 1
        return iter(
            IterableSource(chain.from_iterable(starmap(self._rows, parts)))
            .shuffle(buffer, initial=buffer, seed=feed.worker_seed())
            .map(lambda row: feed.sample(*row))
            .batched(feed.batch_size, feed.collate, drop_last_if_not_full=False)
        )

    def _rows(self, shard: int, ids: range) -> Iterable[Any]:
        location, folder = self.feed.location, self.feed.location.url
        if location.is_remote and KEEP_DOWNLOADS.of(self.feed.settings):
            # fsspec's own cache is written in place, so workers that share a shard would read half of it.
            folder = str(location.local(f"{shard}.gz").parent)
        rows = MessagepackDriver(folder).get_iter(keys_iterable=[str(shard)], max_workers=1)
        return rows.filter(lambda row: row[0] in ids and self.feed.wants(row[2]))
