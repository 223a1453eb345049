"""The feed through which a library other than `torch` serves the user's DataLoader."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from suite.loading.feed import Feed, PerEpoch
from suite.loading.process import TrainingProcess
from suite.loading.user import facts
from suite.tasks.batch import Batch
from suite.values.spec import Settings


class UserFeed(Feed):
    """A sample's id is its position in the sampler's epoch."""

    def __init__(self, loader: DataLoader, settings: Settings) -> None:
        device = torch.device("cuda" if loader.pin_memory and torch.cuda.is_available() else "cpu")
        super().__init__(settings, TrainingProcess(device), seed=0, shuffle=False)  # its sampler shards and shuffles
        batched = loader.batch_sampler is not None
        self.drop_last = loader.drop_last
        self.collate = _Collate(loader.collate_fn, batched)  # type: ignore[assignment]
        if loader.worker_init_fn:
            self.worker_init = WorkerInit(loader.worker_init_fn)
        if facts.is_stream(loader):
            self.dataset, self.sampler = loader.dataset, None
        else:
            self.dataset, self.sampler = _Numbered(loader.dataset, batched), PerEpoch(self._numbered_batches)
        self._batched, self._generator_of_user, self._keys = batched, loader.generator, loader._index_sampler
        self._running: Iterator[Any] = iter(())

    def begin_epoch(self, epoch: int) -> None:
        """Draws from the user's generator as DataLoader does, and in their thread, so that the order is the same."""
        keys = iter(self._keys)
        self.begin(epoch, int(torch.empty((), dtype=torch.int64).random_(generator=self._generator_of_user)))
        self._running = chain(list(islice(keys, 1)), keys)

    def _numbered_batches(self) -> Iterator[list[tuple[int, Any]]]:
        position = 0
        for keys in self._running:
            numbered = list(enumerate(keys if self._batched else [keys], position))
            position += len(numbered)
            yield numbered

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | dict.fromkeys(["_running", "_keys", "_generator_of_user"])


class Portable:
    """Reaches a spawned worker even if it holds lambdas, or classes of a notebook."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


class Around(Portable, Dataset):
    """A dataset of ours around the user's."""

    def __init__(self, inner: Any, batched: bool) -> None:
        self.inner, self.batched = inner, batched

    def fetch(self, keys: Sequence[Any]) -> Any:
        """As DataLoader would."""
        _expose(self.inner)
        together = getattr(self.inner, "__getitems__", None) if self.batched else None
        return together(list(keys)) if together else [self.inner[key] for key in keys]


class WorkerInit(Portable):
    """The user's `worker_init_fn`, in a worker that was given a dataset of ours."""

    def __init__(self, init: Callable[[int], None], theirs: Any = None) -> None:
        self.init, self.theirs = init, theirs

    def __call__(self, worker_id: int) -> None:
        worker = get_worker_info()
        if worker and isinstance(worker.dataset, Around):
            _expose(worker.dataset.inner)
        elif self.theirs is not None:
            _expose(self.theirs)
        self.init(worker_id)


def _expose(dataset: Any) -> None:
    """The user's code expects `get_worker_info().dataset` to be its own, not our wrapper."""
    worker = get_worker_info()
    if worker and worker.dataset is not dataset:
        object.__setattr__(worker, "dataset", dataset)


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
