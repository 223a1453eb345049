"""TorchData nodes: whole batches mapped in threads or processes."""

from collections.abc import Iterable
from typing import Any

from torchdata import nodes

from suite.loaders.base import Loader
from suite.tasks.batch import Batch


class TorchDataLoader(Loader):
    def read(self, feed: Any) -> Iterable[Batch]:
        node = nodes.ParallelMapper(
            nodes.IterableWrapper(feed.sampler),
            feed.load,
            num_workers=feed.workers,
            method=self.settings.get("method", "thread"),
            in_order=self.settings.get("in_order", True),
        )
        if feed.pin_memory:
            node = nodes.PinMemory(node)
        return nodes.Loader(node)
