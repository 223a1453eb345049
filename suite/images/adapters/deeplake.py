"""Deep Lake 4: a columnar dataset, read at random through DataLoader."""

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from suite.images.datamodule import Loader
from suite.images.dataset.manifest import Record
from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch
from suite.system import offline, remote

offline.refuse_web_requests(from_python=False)  # importing it contacts Sentry, and there is no switch

import deeplake  # noqa: E402


class DeepLakeLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        dataset = deeplake.create(str(folder))
        dataset.add_column("id", deeplake.types.Int64())
        dataset.add_column("data", deeplake.types.Bytes())  # an Image column would encode the pixels again
        dataset.add_column("target", deeplake.types.Text() if self.source.targets.is_text else deeplake.types.Int64())
        waiting = iter(records)
        while chunk := list(islice(waiting, 512)):
            dataset.append(dict(zip(Record._fields, map(list, zip(*chunk, strict=True)), strict=True)))
        dataset.commit()

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        rows = _Rows(feed)
        return DataLoader(rows, batch_sampler=rows.sampler, collate_fn=feed.collate, **feed.dataloader_options())


class _Rows(Dataset):
    """Reads as `dataset.pytorch()` does, but with one request for a batch, not one for each sample and column."""

    def __init__(self, feed: ImageFeed) -> None:
        self.feed, self.sampler = feed, feed.sampler
        self._opened: tuple[object, Any] | None = None
        self._view: np.ndarray | None = None
        if feed.labels and not feed.manifest.targets.is_text:  # no query looks into text: the index selects those
            with feed.filtering():
                labels = ", ".join(str(int(label)) for label in feed.labels)
                view = _open(feed).query(f"SELECT id WHERE target IN ({labels})")  # its column dies with it
                self._view = np.sort(view["id"][:])
            self.sampler = feed.view_sampler()

    def __getitems__(self, keys: list[int]) -> list[Any]:
        # Deep Lake keeps the keys that it was opened with, and temporary ones expire.
        opened_for = os.getpid(), self.feed.location.file_system.credentials()
        if self._opened is None or self._opened[0] != opened_for:
            self._opened = opened_for, _open(self.feed)
        rows = self._opened[1][keys if self._view is None else self._view[keys].tolist()]
        return list(map(self.feed.sample, rows["id"], rows["data"], rows["target"]))


def _open(feed: ImageFeed) -> Any:
    if not feed.location.is_remote:
        return deeplake.open_read_only(feed.location.url)
    offline.allow_host(remote.host())
    return deeplake.open_read_only(feed.location.url, creds=remote.credentials())
