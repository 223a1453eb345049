"""PyTorch's DataLoader, over the source files, their decoded pixels, or the user's Dataset."""

from collections.abc import Iterable
from typing import Any

from torch.utils.data import DataLoader

from suite.loading.datamodule import Loader
from suite.tasks.batch import Batch


class TorchLoader(Loader):
    def read(self, feed: Any) -> Iterable[Batch]:
        if feed.sampler is None:
            batching = {"batch_size": feed.batch_size, "drop_last": feed.drop_last}
        else:
            batching = {"batch_sampler": feed.sampler}
        return DataLoader(feed.dataset, collate_fn=feed.collate, **batching, **feed.dataloader_options())
