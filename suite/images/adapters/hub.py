"""Hub 2, Deep Lake's forerunner: chunked tensors through `Dataset.pytorch`."""

import json
import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.catalog.knobs import KEEP_DOWNLOADS
from suite.catalog.recipes import SIZE
from suite.images.datamodule import Loader
from suite.images.dataset.manifest import Record
from suite.images.feed import ImageFeed, decoding_of
from suite.images.tasks.batch import Batch
from suite.system import offline, remote

offline.refuse_web_requests(from_python=True)  # it reports usage, and looks up its version on import

import hub  # noqa: E402


class HubLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        with hub.empty(str(folder), verbose=False) as dataset:
            bare = {"create_id_tensor": False, "create_shape_tensor": False, "create_sample_info_tensor": False}
            data = dataset.create_tensor("data", dtype="uint8", **bare)  # an image tensor would encode some again
            keys = dataset.create_tensor("key", dtype="uint8", **bare)
            for record in records:
                data.append(np.frombuffer(record.data, np.uint8))
                keys.append(np.frombuffer(json.dumps([record.id, record.target]).encode(), np.uint8))

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        credentials = None
        if feed.location.is_remote:
            offline.allow_host(remote.host())
            credentials = remote.credentials()
            hub.util.storage.LOCAL_CACHE_PREFIX = str(feed.location.downloads)  # otherwise the home folder
        dataset = hub.load(feed.location.url, read_only=True, creds=credentials, verbose=False)
        if feed.labels:
            with feed.filtering():  # `filter` would build a view for each row
                keys = dataset.key.numpy(aslist=True)
                rows = [row for row, key in enumerate(keys) if feed.wants(json.loads(key.tobytes())[1])]
                dataset = dataset[rows]
                dataset.index.values[0].value = rows  # it keeps a tuple, which its own shuffle fails on
        return dataset.pytorch(
            transform=partial(_sample, feed),
            collate_fn=partial(_collate, feed),
            batch_size=feed.batch_size,
            num_workers=feed.workers,
            shuffle=feed.shuffle,
            buffer_size=int(self.settings.get("buffer_mb", 0)),
            pin_memory=feed.pin_memory,
            use_local_cache=feed.location.is_remote and KEEP_DOWNLOADS.of(self.settings),
            use_progress_bar=False,
            return_index=False,
        )

    def held_back(self) -> int:
        value_bytes = 4 if decoding_of(self.settings).as_float else 1
        sample_bytes = 3 * math.prod(self._images.recipe.shape or (SIZE, SIZE)) * value_bytes
        return (int(self.settings.get("buffer_mb", 0)) << 20) // sample_bytes


def _sample(feed: ImageFeed, row: Any) -> tuple[np.ndarray, ...]:
    id, target = json.loads(np.asarray(row["key"]).tobytes())
    # Hub moves samples between processes one by one. As tensors, each would hold a file open while it is buffered.
    return tuple(map(np.asarray, feed.sample(id, row["data"].tobytes(), target)))


def _collate(feed: ImageFeed, rows: list[tuple[np.ndarray, ...]]) -> Batch:
    return feed.collate([(torch.as_tensor(image), target, int(id)) for image, target, id in rows])
