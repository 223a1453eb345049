"""Counts the samples that the user's loader delivers, and can end its epoch, from outside its class."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import DataLoader

from suite.loading.epoch_end import Ending, EpochEnd
from suite.loading.user import facts
from suite.loading.user.feed import Portable


class Tap:
    """Only the loader's iterators see it. A wrapper or a subclass around them does not, so it may batch anew."""

    def __init__(self, loader: DataLoader) -> None:
        self.end = EpochEnd()
        self.samples = self.batches = 0  # delivered so far
        self._loader, self._start = loader, loader._get_iterator
        self._is_batched = loader.batch_sampler is not None
        self._counts_in_workers = facts.is_stream(loader) and self._is_batched  # each may end with a short batch
        self._sizes: deque[int] = deque()  # issued, and not yet delivered
        vars(loader)["_get_iterator"] = self._get_iterator
        for name in facts.held_iterators(loader):
            vars(loader)[name] = DataLoader.__iter__(loader)

    def _get_iterator(self) -> Iterator[Any]:
        state, name = vars(self._loader), "batch_sampler" if self._is_batched else "sampler"
        theirs = {name: state[name], "collate_fn": state["collate_fn"]}
        state[name] = _Noting(Ending(state[name], self.end), self._sizes, self._is_batched)
        if self._counts_in_workers:
            state["collate_fn"] = _Counting(state["collate_fn"])
        try:
            iterator = self._start()
        finally:
            state.update(theirs)
        if not hasattr(iterator, "_next_data"):  # another library's
            return map(self._count, iterator)
        next_data = iterator._next_data
        iterator._next_data = lambda: self._count(next_data())
        return iterator

    def _count(self, batch: Any) -> Any:
        size = self._sizes.popleft() if self._sizes else 0
        if self._counts_in_workers:
            size, batch = batch
        self.samples += size
        self.batches += 1
        return batch


class _Noting:
    def __init__(self, sampler: Iterable[Any], sizes: deque[int], is_batched: bool) -> None:
        self._sampler, self._sizes, self._is_batched = sampler, sizes, is_batched

    def __iter__(self) -> Iterator[Any]:
        self._sizes.clear()
        return map(self._note, self._sampler)

    def _note(self, keys: Any) -> Any:
        self._sizes.append(len(keys) if self._is_batched else 1)
        return keys


class _Counting(Portable):
    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self.collate = collate

    def __call__(self, samples: list[Any]) -> tuple[int, Any]:
        return len(samples), self.collate(samples)
