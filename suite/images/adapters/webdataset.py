"""WebDataset: tar shards read in sequence, mixed in a buffer, and batched inside the workers."""

import random
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby, starmap
from pathlib import Path
from typing import Any

import numpy as np
import webdataset as wds
from torch.utils.data import IterableDataset

from suite.catalog.knobs import KEEP_DOWNLOADS, SHARD_SIZE, SHUFFLE_BUFFER
from suite.images.datamodule import Loader
from suite.images.dataset.manifest import Record
from suite.images.dataset.packings import BLOCK, START
from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch
from suite.system.files import opened


class WebDatasetLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        for shard, members in groupby(records, lambda record: record.id // SHARD_SIZE.of(self.settings)):
            # Given a name, TarWriter would take it for a URL.
            with open(folder / f"{shard}.tar", "wb") as file, wds.TarWriter(file, encoder=False, mtime=0) as tar:
                for id, data, target in members:
                    tar.write({"__key__": str(id), "image": data, "cls": str(target).encode()})

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        return feed.stream_loader(_Shards(feed))


class _Shards(IterableDataset):
    def __init__(self, feed: ImageFeed) -> None:
        self.feed = feed

    def __iter__(self) -> Iterator[Batch]:
        feed = self.feed
        if feed.location.holds == "source":
            samples: Iterator[Iterator[dict[str, Any]]] = map(self._in_place, feed.packed_parts())
        else:
            samples = starmap(self._samples, feed.shard_parts(SHARD_SIZE.of(feed.settings)))
        buffer = SHUFFLE_BUFFER.of(feed.settings) if feed.shuffle else 1
        return iter(
            wds.DataPipeline(
                lambda: chain.from_iterable(samples),
                wds.select(lambda row: feed.wants(row["cls"])),
                wds.shuffle(buffer, initial=buffer, rng=random.Random(feed.worker_seed())),
                lambda rows: (feed.sample(int(row["__key__"]), row["image"], row["cls"]) for row in rows),
                wds.batched(feed.batch_size, collation_fn=feed.collate),
            )
        )

    def _in_place(self, ids: np.ndarray) -> Iterator[dict[str, Any]]:
        """Reads from the user's own shard. The manifest knows where each image starts, and has its label."""
        manifest = self.feed.manifest
        assert manifest.packing
        file = manifest.packing.file(manifest.places[ids[0], BLOCK])
        with opened(file) as stream:
            stream.seek(manifest.places[ids[0], START])
            members = wds.tariterators.tar_file_expander([{"url": file, "stream": stream}])
            for id in ids.tolist():
                image = next(member for member in members if f"{file}#{member['fname']}" == manifest.path(id))
                yield {"__key__": id, "image": image["data"], "cls": manifest.targets.encoded(id)}

    def _samples(self, shard: int, ids: range) -> Iterator[dict[str, Any]]:
        # Opened here: it has no handler for s3://, and would misread a path with braces, '#' or '::'.
        location, name = self.feed.location, f"{shard}.tar"
        kept = KEEP_DOWNLOADS.of(self.feed.settings)
        with closing(open(location.local(name), "rb") if kept else location.open(name)) as stream:
            files = wds.tariterators.tar_file_expander([{"url": str(shard), "stream": stream}])
            for row in wds.tariterators.group_by_keys(files):
                if int(row["__key__"]) >= ids.stop:
                    return
                if int(row["__key__"]) >= ids.start:
                    yield row
