"""TorchData nodes: whole batches mapped in threads or processes."""

from collections.abc import Iterable
from typing import Any

from torchdata import nodes

from suite.loading.datamodule import Loader
from suite.loading.knobs import IN_ORDER, METHOD
from suite.tasks.batch import Batch


class TorchDataLoader(Loader):
    def read(self, feed: Any) -> Iterable[Batch]:
        node = nodes.ParallelMapper(
            nodes.IterableWrapper(feed.sampler),
            feed.load,
            num_workers=feed.workers,
            method=METHOD.of(self.settings),
            in_order=IN_ORDER.of(self.settings),
        )
        if feed.pin_memory:
            node = nodes.PinMemory(node)
        return nodes.Loader(node)
