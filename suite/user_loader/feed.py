"""The feed through which a library other than `torch` serves the user's DataLoader."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from torch.utils.data import DataLoader

from suite.images.feed import Feed, PerEpoch
from suite.images.tasks.batch import Batch
from suite.system import internals
from suite.trial.process import TrainingProcess
from suite.user_loader import inspection
from suite.user_loader.samples import StandIn, WorkerStart, fetch
from suite.values.spec import Settings


class UserFeed(Feed):
    """A sample's id is its position in the sampler's epoch."""

    def __init__(self, loader: DataLoader, settings: Settings) -> None:
        device = torch.device("cuda" if loader.pin_memory and torch.cuda.is_available() else "cpu")
        super().__init__(settings, TrainingProcess(device), seed=0, shuffle=False)  # its sampler shards and shuffles
        self._batched, self.drop_last = loader.batch_sampler is not None, loader.drop_last
        self.collate = _Collate(loader.collate_fn, self._batched)  # type: ignore[assignment]
        self.worker_init = WorkerStart(loader.worker_init_fn)
        if inspection.is_stream(loader):
            self.dataset, self.sampler = loader.dataset, None
        else:
            self.dataset, self.sampler = _Numbered(loader.dataset, self._batched), PerEpoch(self._numbered_batches)
        self.keys: Iterator[Any] = iter(())  # of the running epoch

    def _numbered_batches(self) -> Iterator[list[tuple[int, Any]]]:
        position = 0
        for keys in self.keys:
            numbered = list(enumerate(keys if self._batched else [keys], position))
            position += len(numbered)
            yield numbered

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"keys": None}


class Portable:
    """Reaches a spawned worker even if it holds lambdas, or classes of a notebook."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


class Around(Portable, StandIn):
    """Reads the user's Dataset as their DataLoader would."""

    def __init__(self, inner: Any, batched: bool) -> None:
        super().__init__(inner)
        self.batched = batched

    def fetch(self, keys: Sequence[Any]) -> Any:
        internals.show_to_worker(self.inner)
        return fetch(self.inner, keys) if self.batched else [self.inner[key] for key in keys]


class _Fetched(NamedTuple):
    """What `__getitems__` gave, which may be a finished batch that only the user's collate function understands."""

    ids: Sequence[int]
    samples: Any


class _Numbered(Around):
    def __getitems__(self, numbered: Sequence[tuple[int, Any]]) -> _Fetched:
        positions, keys = zip(*numbered, strict=True)
        return _Fetched(positions, self.fetch(keys))


class _Collate(Portable):
    def __init__(self, collate: Callable[[Any], Any], batched: bool) -> None:
        self.collate, self.batched = collate, batched

    def __call__(self, fetched: Any) -> Batch:
        ids, samples = fetched if isinstance(fetched, _Fetched) else (range(len(fetched)), fetched)  # of a stream
        return Batch(self.collate(samples if self.batched else samples[0]), None, np.array(ids))
