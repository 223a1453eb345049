"""SPDL: an asynchronous pipeline of threads, around decoders that release the GIL."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from spdl.pipeline import PipelineBuilder

from suite.catalog.knobs import IN_ORDER
from suite.images.datamodule import Loader
from suite.images.feed import PerEpoch
from suite.images.tasks.batch import Batch


class SpdlLoader(Loader):
    def read(self, feed: Any) -> Iterable[Batch]:
        return PerEpoch(partial(self._epoch, feed))

    def _epoch(self, feed: Any) -> Iterator[Batch]:
        order = "input" if IN_ORDER.of(self.settings) else "completion"
        pipeline = (
            PipelineBuilder()
            .add_source(feed.sampler)
            .pipe(partial(_load, feed), concurrency=feed.workers, output_order=order)
            .add_sink(feed.prefetch)
            .build(num_threads=feed.workers)
        )
        with pipeline.auto_stop():
            for batch in pipeline:
                if isinstance(batch, Exception):
                    raise batch
                yield batch


def _load(feed: Any, keys: list[Any]) -> Batch | Exception:
    try:
        return feed.load(keys)
    except Exception as error:  # SPDL would log it and drop the batch
        return error
