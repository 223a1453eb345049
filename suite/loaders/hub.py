"""Hub 2, Deep Lake's forerunner: chunked tensors through `Dataset.pytorch`."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite import offline
from suite.data.manifest import Record
from suite.errors import UnsupportedError
from suite.loaders.base import Loader
from suite.loaders.image_feed import ImageFeed
from suite.tasks.batch import Batch
from suite.tasks.recipes import SIZE

offline.refuse_web_requests(from_python=True)  # it reports usage, and looks up its version on import

import hub  # noqa: E402


class HubLoader(Loader):
    def write(self, records: Iterable[Record], folder: Path) -> None:
        with hub.empty(str(folder), verbose=False) as dataset:
            bare = {"create_id_tensor": False, "create_shape_tensor": False, "create_sample_info_tensor": False}
            data = dataset.create_tensor("data", dtype="uint8", **bare)  # an image tensor would encode some again
            keys = dataset.create_tensor("key", dtype="int64", **bare)
            for record in records:
                data.append(np.frombuffer(record.data, np.uint8))
                keys.append(np.array([record.id, record.target]))

    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        if feed.world > 1:
            raise UnsupportedError("hub gives ranks unequal shares, so DDP would lose samples. Use another library.")
        return hub.load(str(feed.folder), read_only=True, verbose=False).pytorch(
            transform=partial(_sample, feed),
            collate_fn=partial(_collate, feed),
            batch_size=feed.batch_size,
            num_workers=feed.workers,
            shuffle=feed.shuffle,
            buffer_size=int(self.settings.get("buffer_mb", 0)),
            pin_memory=feed.pin_memory,
            use_progress_bar=False,
            return_index=False,
        )

    def held_back(self) -> int:
        sample_bytes = 3 * SIZE**2 * (4 if self.settings.get("normalize") == "sample" else 1)
        return (int(self.settings.get("buffer_mb", 0)) << 20) // sample_bytes


def _sample(feed: ImageFeed, row: Any) -> tuple[np.ndarray, np.ndarray]:
    id, target = row["key"]
    # Hub moves samples between processes one by one, which is far slower for tensors than for arrays.
    return np.asarray(feed.sample(id, row["data"].tobytes(), target)[0]), np.array([target, id])


def _collate(feed: ImageFeed, rows: list[tuple[np.ndarray, np.ndarray]]) -> Batch:
    keys = np.stack([key for _, key in rows])
    return Batch(torch.from_numpy(np.stack([image for image, _ in rows])), keys[:, 0], keys[:, 1])
