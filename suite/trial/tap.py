"""Counts the samples that the user's loader delivers, and can end its epoch, from outside its class."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch.utils.data import DataLoader

from suite.loading.epoch_end import Ending, EpochEnd
from suite.loading.user import facts, wrappers
from suite.loading.user.feed import Portable


class Tap:
    """Only the loader's iterators see it. A wrapper or a subclass around them does not, so it may batch anew."""

    def __init__(self, loader: DataLoader, pool: Sequence[int] = ()) -> None:
        """Given a `pool`, every key is replaced by one of those: the samples that a trial had time to cache."""
        self._pool = pool
        self.end = EpochEnd()
        self.samples = self.batches = 0  # delivered so far
        self._loader, self._start = loader, loader._get_iterator
        self._is_batched = loader.batch_sampler is not None
        self._counts_in_workers = facts.is_stream(loader) and self._is_batched  # each may end with a short batch
        self._sizes: deque[int] = deque()  # issued, and not yet delivered
        self._untaken: deque[int] = deque()  # delivered, perhaps only to a wrapper
        self._is_read_ahead = False
        vars(loader)["_get_iterator"] = self._get_iterator
        for name in facts.held_iterators(loader):
            vars(loader)[name] = DataLoader.__iter__(loader)

    def begin_epoch(self) -> None:
        self._untaken.clear()

    def take(self) -> int:
        """The samples of the batch that has just left whatever wraps the loader."""
        # A thread that prefetches may have read further. Any other wrapper may have joined several batches.
        count = min(1, len(self._untaken)) if self._is_read_ahead else len(self._untaken)
        return sum(self._untaken.popleft() for _ in range(count))

    def _get_iterator(self) -> Iterator[Any]:
        state, name = vars(self._loader), "batch_sampler" if self._is_batched else "sampler"
        tapped: dict[str, Any] = {
            name: _Noting(Ending(state[name], self.end), self._sizes, self._is_batched, self._pool)
        }
        if self._counts_in_workers:
            tapped["collate_fn"] = _Counting(state["collate_fn"])
        with wrappers.swapped(self._loader, tapped):
            iterator = self._start()
        if not hasattr(iterator, "_next_data"):  # another library's
            return map(self._count, iterator)
        next_data = iterator._next_data
        iterator._next_data = lambda: self._count(next_data())
        return iterator

    def _count(self, batch: Any) -> Any:
        size = self._sizes.popleft() if self._sizes else 0
        if self._counts_in_workers:
            size, batch = batch
        self._is_read_ahead = threading.current_thread() is not threading.main_thread()
        self._untaken.append(size)
        self.samples += size
        self.batches += 1
        return batch


class _Noting:
    def __init__(self, sampler: Iterable[Any], sizes: deque[int], is_batched: bool, pool: Sequence[int]) -> None:
        self._sampler, self._sizes, self._is_batched, self._pool = sampler, sizes, is_batched, pool

    def __iter__(self) -> Iterator[Any]:
        self._sizes.clear()
        return map(self._note, self._sampler)

    def _note(self, keys: Any) -> Any:
        self._sizes.append(len(keys) if self._is_batched else 1)
        return [self._pool[key % len(self._pool)] for key in keys] if self._pool else keys


class _Counting(Portable):
    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self.collate = collate

    def __call__(self, samples: list[Any]) -> tuple[int, Any]:
        return len(samples), self.collate(samples)
