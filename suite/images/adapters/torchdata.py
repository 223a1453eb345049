"""TorchData nodes: whole batches mapped in threads or processes."""

import atexit
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from torchdata import nodes

from suite.catalog.knobs import IN_ORDER, METHOD
from suite.images.datamodule import Loader
from suite.images.tasks.batch import Batch

_LONGEST_BATCH = 30  # seconds that the exit waits
_mappers: weakref.WeakSet[Any] = weakref.WeakSet()


class TorchDataLoader(Loader):
    def read(self, feed: Any) -> Iterable[Batch]:
        node = nodes.ParallelMapper(
            nodes.IterableWrapper(feed.sampler),
            feed.load,
            num_workers=feed.workers,
            method=METHOD.of(self.settings),
            in_order=IN_ORDER.of(self.settings),
        )
        if feed.workers:
            _mappers.add(node)
        if feed.pin_memory:
            node = nodes.PinMemory(node)
        return nodes.Loader(node)


@atexit.register
def _end_threads() -> None:
    """Ends TorchData's threads. They are daemons, and one that is inside PyTorch at the exit aborts the process."""
    for mapper in _mappers:
        if running := getattr(mapper._it, "_it", None):
            running._shutdown()
    for thread in threading.enumerate():
        if thread.name.endswith("(_apply_udf)"):
            thread.join(_LONGEST_BATCH)
