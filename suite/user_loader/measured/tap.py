"""Counts the samples that the user's loader delivers, and can end its epoch, from outside its class."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader

from suite.system import internals
from suite.trial.delivery import Ending, EpochEnd
from suite.user_loader import inspection, rebuilding, wrappers
from suite.user_loader.aliases import BatchKeys, Collate, KeySampler, UserBatch
from suite.user_loader.feed import CloudPickled


class Tap:
    """Counts the samples where they leave a loader's iterators, as a wrapper or a subclass may batch them anew."""

    def __init__(self, loader: DataLoader) -> None:
        self.end = EpochEnd()
        self.samples = self.batches = 0  # delivered so far
        self.choose: Callable[[BatchKeys], BatchKeys] | None = None  # replaces the keys that the sampler issues
        self.sizes: deque[int] = deque()  # issued, and not yet delivered
        self._start = internals.starter(loader)
        self._is_batched = loader.batch_sampler is not None
        self._counts_in_workers = inspection.is_stream(loader) and self._is_batched  # each may end with a short batch
        self._untaken: deque[int] = deque()  # delivered, perhaps only to a wrapper
        self._is_read_ahead = False
        vars(loader).update(rebuilding.unwatched(loader))
        internals.set_starter(loader, self._start_tapped)
        internals.renew_held_iterators(loader)

    def begin_epoch(self) -> None:
        self._untaken.clear()

    def take(self) -> int:
        """Returns the number of samples in the batch that has just left whatever wraps the loader."""
        # A thread that prefetches may have read further. Any other wrapper may have joined several batches.
        count = min(1, len(self._untaken)) if self._is_read_ahead else len(self._untaken)
        return sum(self._untaken.popleft() for _ in range(count))

    def note(self, keys: BatchKeys) -> BatchKeys:
        keys = self.choose(keys) if self.choose else keys
        self.sizes.append(len(keys) if self._is_batched else 1)
        return keys

    def _start_tapped(self, loader: DataLoader) -> Iterator[UserBatch]:
        state, name = vars(loader), "batch_sampler" if self._is_batched else "sampler"
        tapped: dict[str, object] = {name: _TappedKeys(state[name], self)}
        if self._counts_in_workers:
            tapped["collate_fn"] = _Counting(state["collate_fn"])
        with wrappers.swapped(loader, tapped):
            iterator = self._start(loader)
        if not internals.is_iterator(iterator):  # another library's
            return map(self._count, iterator)
        internals.pass_batches_through(iterator, self._count)
        return iterator

    def _count(self, batch: Any) -> UserBatch:
        size = self.sizes.popleft() if self.sizes else 0
        if self._counts_in_workers:
            size, batch = batch
        self._is_read_ahead = threading.current_thread() is not threading.main_thread()
        self._untaken.append(size)
        self.samples += size
        self.batches += 1
        return batch


class _TappedKeys(inspection.ObservedKeys):
    def __init__(self, observed: KeySampler, tap: Tap) -> None:
        self.observed, self._tap = observed, tap

    def __iter__(self) -> Iterator[BatchKeys]:
        self._tap.sizes.clear()
        return map(self._tap.note, Ending(self.observed, self._tap.end))


class _Counting(CloudPickled):
    def __init__(self, collate: Collate) -> None:
        self.collate = collate

    def __call__(self, samples: list[object]) -> tuple[int, UserBatch]:
        return len(samples), self.collate(samples)


class KeyPool:
    """Repeats the keys of the few samples that a trial has had time to cache, so that it runs as a later epoch."""

    def __init__(self, loader: DataLoader, samples: int, share: float = 1.0) -> None:
        """The pool takes the first `samples` that the sampler issues, and then replaces this `share` of the others."""
        self._by_batch = inspection.fixes_batch_size(loader)  # its collate function may count on whole batches
        self._size = max(2, samples // inspection.batch_size(loader)) if self._by_batch else samples
        self._share, self._asked = share, 0
        self._pool: list[BatchKeys] = []
        self.batches_to_fill = self._size if self._by_batch else -(-samples // inspection.batch_size(loader))
        self.is_filling = True

    def __call__(self, keys: BatchKeys) -> BatchKeys:
        return self._replaced(keys) if self._by_batch else list(map(self._replaced, keys))

    def _replaced(self, key: BatchKeys) -> BatchKeys:
        if self.is_filling and len(self._pool) < self._size:
            self._pool.append(key)
            return key
        self._asked += 1
        turn = self._asked if self.is_filling else int(self._asked * self._share)
        is_due = self.is_filling or turn > int((self._asked - 1) * self._share)
        return self._pool[turn % len(self._pool)] if is_due else key
