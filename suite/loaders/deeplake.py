"""Deep Lake 4: a columnar dataset, read at random through DataLoader."""

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Dataset

from suite import offline
from suite.data.manifest import Record
from suite.loaders.base import Loader
from suite.loaders.image_feed import ImageFeed
from suite.tasks.batch import Batch

offline.refuse_web_requests(from_python=False)  # importing it contacts Sentry, and there is no switch

import deeplake  # noqa: E402


class DeepLakeLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        dataset = deeplake.create(str(folder))
        dataset.add_column("id", deeplake.types.Int64())
        dataset.add_column("data", deeplake.types.Bytes())  # an Image column would encode the pixels again
        dataset.add_column("target", deeplake.types.Int64())
        waiting = iter(records)
        while chunk := list(islice(waiting, 512)):
            dataset.append(dict(zip(Record._fields, map(list, zip(*chunk, strict=True)), strict=True)))
        dataset.commit()

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        return DataLoader(_Rows(feed), batch_sampler=feed.sampler, collate_fn=feed.collate, **feed.dataloader_options())


class _Rows(Dataset):
    """Like `dataset.pytorch()`, but a batch is one request, not one for each sample and column."""

    def __init__(self, feed: ImageFeed) -> None:
        self.feed = feed
        self._opened: tuple[int, Any] | None = None

    def __getitems__(self, ids: list[int]) -> list[Any]:
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), deeplake.open_read_only(str(self.feed.folder))
        rows = self._opened[1][ids]
        return list(map(self.feed.sample, rows["id"], rows["data"], rows["target"]))
