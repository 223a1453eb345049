"""Divides a script's reading into passes, whether each has a new iterator or one iterator lasts for all of them."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import Any

from torch.utils.data import DataLoader

from suite.script.inside import hooks
from suite.system import internals

NextBatch = Callable[["Iteration"], object]


class EndOfPass(StopIteration):
    """Raising this for a batch ends the pass early, even under a subclass that counts its batches itself."""


class PassListener(hooks.Listener, ABC):
    def __init__(self) -> None:
        self._latest: weakref.WeakValueDictionary[int, Iteration] = weakref.WeakValueDictionary()  # by its loader's id

    @abstractmethod
    def begin(self, running: "Iteration") -> NextBatch:
        """Begins a pass, which includes calling `running.start`. Returns what gives each of its batches."""

    def iterator(self, loader: DataLoader, make: hooks.Make) -> Iterator[object]:
        running = self._latest[id(loader)] = Iteration(loader, make, self.begin)
        running.begin_if_asked_for()
        return running

    def iterate(self, loader: DataLoader, own: hooks.Make) -> Iterator[object]:
        if not _iterates_by_itself(loader):
            return own()
        if id(loader) in self._latest:
            self._latest[id(loader)].end_pass()
        batches = own()
        return _until_ended(batches) if isinstance(batches, Generator) else batches


class Iteration(internals.LoaderIterator):
    """The script gets this in place of its loader's own iterator."""

    def __init__(self, loader: DataLoader, make: hooks.Make, begin: Callable[["Iteration"], NextBatch]) -> None:
        self.loader, self._make, self._begin = loader, make, begin
        self.inner: Any = None  # the loader's own, once it has started
        self._next_batch: NextBatch | None = None
        self._is_reset = False

    def start(self) -> None:
        """Makes the loader's own iterator ready for a pass. One that lasts just goes on."""
        if self.inner is None:
            self.inner = self._make()
        elif self._is_reset:
            internals.restart(self.inner, self.loader)
        self._is_reset = False

    def abandon(self) -> None:
        """Has the next `start` begin at the first batch. Workers end now, unless they persist."""
        if self.loader.persistent_workers:
            self._is_reset = True
        else:
            self.inner = None

    def begin_if_asked_for(self) -> None:
        """A subclass may make its iterator long before it is iterated, so then the first use begins the pass."""
        if not _iterates_by_itself(self.loader):
            self._running()

    def end_pass(self) -> None:
        self._next_batch = None

    def _running(self) -> NextBatch:
        self._next_batch = self._next_batch or self._begin(self)
        return self._next_batch

    def restart(self, loader: DataLoader) -> None:
        self._is_reset = True
        self.end_pass()
        self.begin_if_asked_for()

    def next_batch(self) -> object:
        return self._running()(self)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.loader)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if self.inner is None or self._is_reset:
            self._running()
        return getattr(self.inner, name)

    def __reduce__(self) -> tuple[object, ...]:
        """A loader may keep one running from epoch to epoch. A trial replaces it, if it finds one of PyTorch's."""
        return iter, (DataLoader([]),)


def _iterates_by_itself(loader: DataLoader) -> bool:
    return type(loader).__iter__ is not DataLoader.__iter__


def _until_ended(batches: Iterator[object]) -> Iterator[object]:
    try:
        yield from batches
    except RuntimeError as error:  # which Python makes of a StopIteration inside a generator
        if not isinstance(error.__cause__, EndOfPass):
            raise
