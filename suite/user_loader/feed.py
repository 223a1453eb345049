"""Lets a library other than `torch` read the user's Dataset, with their sampler and their collate function."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cloudpickle
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from suite.images.feed import Feed, PerEpoch
from suite.images.tasks.batch import Batch
from suite.system import internals
from suite.trial.process import TrainingProcess
from suite.user_loader import inspection
from suite.user_loader.aliases import BatchKeys, Collate, Key, Samples
from suite.user_loader.samples import DatasetProxy, WorkerStart, fetch
from suite.values.spec import Settings


class UserFeed(Feed):
    """Feeds the user's loader to a library. A sample's id is its position in the sampler's epoch."""

    def __init__(self, loader: DataLoader, settings: Settings) -> None:
        device = torch.device("cuda" if loader.pin_memory and torch.cuda.is_available() else "cpu")
        super().__init__(settings, TrainingProcess(device), seed=0, shuffle=False)  # its sampler shards and shuffles
        self._batched, self.drop_last = loader.batch_sampler is not None, loader.drop_last
        self.collate = _BatchMaker(loader.collate_fn, self._batched)  # type: ignore[assignment]
        self.worker_init = WorkerStart(loader.worker_init_fn)
        if inspection.is_stream(loader):
            self.dataset, self.sampler = loader.dataset, None
        else:
            self.dataset, self.sampler = _Numbered(loader.dataset, self._batched), PerEpoch(self._numbered_batches)
        self.keys: Iterator[BatchKeys] = iter(())  # of the running epoch

    def _numbered_batches(self) -> Iterator[list[tuple[int, Key]]]:
        position = 0
        for keys in self.keys:
            numbered = list(enumerate(keys if self._batched else [keys], position))
            position += len(numbered)
            yield numbered

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"keys": None}


class CloudPickled:
    """An instance reaches a spawned worker even if it holds lambdas, or classes of a notebook."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


class DatasetReader(CloudPickled, DatasetProxy):
    """Reads the user's Dataset as their DataLoader would."""

    def __init__(self, inner: Dataset, batched: bool) -> None:
        super().__init__(inner)
        self.batched = batched

    def fetch(self, keys: Sequence[Key]) -> Samples:
        internals.show_to_worker(self.inner)
        return fetch(self.inner, keys) if self.batched else [self.inner[key] for key in keys]


class _Fetched(NamedTuple):
    """This holds what `__getitems__` gave, which only the user's collate function may understand."""

    ids: Sequence[int]
    samples: Samples


class _Numbered(DatasetReader):
    def __getitems__(self, numbered: Sequence[tuple[int, Key]]) -> _Fetched:
        positions, keys = zip(*numbered, strict=True)
        return _Fetched(positions, self.fetch(keys))


class _BatchMaker(CloudPickled):
    def __init__(self, collate: Collate, batched: bool) -> None:
        self.collate, self.batched = collate, batched

    def __call__(self, fetched: _Fetched | list[object]) -> Batch:
        ids, samples = fetched if isinstance(fetched, _Fetched) else (range(len(fetched)), fetched)  # of a stream
        return Batch(self.collate(samples if self.batched else samples[0]), None, np.array(ids))
