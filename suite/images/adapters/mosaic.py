"""MosaicML Streaming: MDS shards, with the library's own deterministic shuffle."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from suite.catalog.knobs import SHARD_MB
from suite.images.datamodule import Loader
from suite.images.dataset.manifest import Record
from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch
from suite.system import offline
from suite.trial.process import global_rank_and_world

with offline.without_telemetry():
    from streaming import MDSWriter, StreamingDataset
    from streaming.base.world import World


class MosaicLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        columns = {"id": "int", "data": "bytes", "target": "str" if self.source.targets.is_text else "int"}
        with MDSWriter(out=str(folder), columns=columns, size_limit=SHARD_MB.of(self.settings) << 20) as writer:
            for record in records:
                writer.write(record._asdict())

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        (rank, world), local = global_rank_and_world(), feed.process.local
        # It learns its place from these alone, and Lightning's own launcher does not set them all.
        place = {"RANK": rank, "WORLD_SIZE": world, "LOCAL_RANK": rank % local, "LOCAL_WORLD_SIZE": local}
        with offline.variables({name: str(value) for name, value in place.items()}):
            dataset = self._open(feed)
        if feed.world != world:  # tensor-parallel processes take the same samples
            dataset._parallel_rank_world = World(1, feed.world, 1, feed.rank)
        dataset.feed = feed
        return DataLoader(dataset, batch_size=feed.batch_size, collate_fn=feed.collate, **feed.dataloader_options())

    def _open(self, feed: ImageFeed) -> "_Samples":
        location = feed.location
        return _Samples(
            remote=location.url if location.is_remote else None,
            local=str(location.downloads) if location.is_remote else location.url,
            predownload=int(self.settings.get("predownload", 8)) * feed.batch_size,
            batch_size=feed.batch_size,
            shuffle=feed.shuffle,
            shuffle_seed=feed.seed,
            shuffle_algo=self.settings["shuffle_algo"],
            num_canonical_nodes=1,  # more would pad the epoch with repeats
        )


class _Samples(StreamingDataset):
    feed: ImageFeed

    def _resume(self, world: World, epoch: int) -> tuple[int, int]:
        """Gives the epoch to read, and where in it to start."""
        return super()._resume(world, self.feed.epoch)

    def __getitem__(self, index: int) -> Any:
        row = super().__getitem__(index)
        return self.feed.sample(row["id"], row["data"], row["target"])
