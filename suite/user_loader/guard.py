"""Keeps a loader right that had no workers and now reads ahead.

The training process may begin to change its Dataset at any time, as a replay buffer or a curriculum does. Workers
would never see that. So each batch is delivered only if nothing has changed. Otherwise the loader goes back to reading
in the training process, beginning with the batches that the workers had been asked for.
"""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from torch.utils.data import DataLoader

from suite.system import internals
from suite.user_loader import inspection, rebuilding, wrappers
from suite.user_loader.aliases import BatchKeys, KeySampler, UserBatch
from suite.user_loader.state import Snapshot

_THOROUGH_SHARE = 0.02  # of the time, that reading large arrays and lists may take
_NEGLIGIBLE_SECONDS = 0.0005

GoBack = Callable[[DataLoader, str], None]  # gives a loader its own settings again, for this reason


class ChangeWatch:
    """Tells when the state of some objects has changed."""

    def __init__(self, **roots: object) -> None:
        self.snapshot = Snapshot(**roots)
        self._next_thorough = 0.0

    def change(self) -> str | None:
        """Returns the name of something that has changed since the last call."""
        started = time.perf_counter()
        thoroughly = started >= self._next_thorough
        is_suspect = self.snapshot.may_have_changed(thoroughly)
        if thoroughly and (seconds := time.perf_counter() - started) > _NEGLIGIBLE_SECONDS:
            self._next_thorough = started + seconds / _THOROUGH_SHARE
        if not is_suspect:
            return None
        earlier = self.snapshot
        try:
            self.snapshot = earlier.again()
        except RuntimeError:
            return "a container in your Dataset"  # which another thread is changing just now
        changes = earlier.changes_in(self.snapshot)
        return changes[0].name if changes else earlier.replaced_file_in(self.snapshot)


class ScriptChanges:
    """Tells what the training process changes between two batches of one pass over a loader."""

    def __init__(self, loader: DataLoader) -> None:
        self.data = ChangeWatch(dataset=loader.dataset, collate_fn=loader.collate_fn)
        self._sampler = ChangeWatch(**inspection.own_samplers(loader))

    def in_the_sampler(self) -> str | None:
        """Names a change in the sampler. Drawing changes it too, so call this both before and after a draw."""
        return self._sampler.change()


@dataclass(frozen=True)
class Guard:
    """A guard starts each iterator of a loader, and watches it."""

    start: internals.Starter
    go_back: GoBack
    follows_the_sampler: bool  # a stream does not, nor a library that shuffles in its own way

    def __call__(self, loader: DataLoader) -> Iterator[UserBatch]:
        return _GuardedIterator(loader, self)


class _IssuedKeys(inspection.ObservedKeys):
    """Remembers the keys of the batches that have been asked for and not yet delivered."""

    def __init__(self, observed: KeySampler) -> None:
        self.observed = observed
        self.pending: deque[BatchKeys] = deque()
        self._running: Iterator[BatchKeys] = iter(())
        self._lock = threading.Lock()  # a library may draw from a thread of its own

    def __iter__(self) -> Iterator[BatchKeys]:
        self._running = iter(self.observed)
        self.pending.clear()
        return self._issue()

    def _issue(self) -> Iterator[BatchKeys]:
        while True:
            with self._lock:
                drawn = list(islice(self._running, 1))
                self.pending += drawn
            if not drawn:
                return
            yield drawn[0]

    def __len__(self) -> int:
        return len(self.observed)  # type: ignore[arg-type]

    def take_over(self) -> Iterator[BatchKeys]:
        """Stops issuing keys, and returns those that have not been issued."""
        with self._lock:
            rest, self._running = self._running, iter(())
        return rest


class _GuardedIterator(internals.LoaderIterator):
    def __init__(self, loader: DataLoader, guard: Guard) -> None:
        self._loader, self._guard = weakref.ref(loader), guard  # a persistent iterator is held by its loader
        own = rebuilding.unwatched(loader)
        self._own = wrappers.shallow_copy(loader)
        vars(self._own).update(own | dict.fromkeys(internals.held_iterators(loader)))  # or an old one would live on
        internals.set_persistent_iterator(self._own, None)
        self._keys = _IssuedKeys(internals.index_sampler(self._own))
        self._changes: ScriptChanges | None = ScriptChanges(loader)  # before a worker can move a file
        name = "sampler" if loader.batch_sampler is None else "batch_sampler"
        with wrappers.swapped(loader, own | {name: self._keys}):
            self._inner = guard.start(loader)
        self._begin_pass()

    def _begin_pass(self) -> None:
        self._batches, self._delivered = self._inner, 0
        if self._changes:
            self._changes.in_the_sampler()

    def restart(self, loader: DataLoader) -> None:
        internals.restart(self._inner, loader)
        self._changes = ScriptChanges(loader)  # with persistent workers, the user has vouched for what lies between
        self._begin_pass()

    def next_batch(self) -> UserBatch:
        changes = self._changes
        if changes is None:
            return next(self._batches)
        in_the_sampler = changes.in_the_sampler()
        try:
            batch = next(self._batches)
        except StopIteration:
            raise
        except Exception:  # a worker may fail just because its copy is stale
            if not (reason := _reason(changes, in_the_sampler)):
                self._note_delivery(changes)  # the script may catch the error and go on to the next batch
                raise
            return self._read_here(reason, changes, fetched=[])
        if reason := _reason(changes, in_the_sampler):
            return self._read_here(reason, changes, fetched=[batch])
        self._note_delivery(changes)
        return batch

    def _note_delivery(self, changes: ScriptChanges) -> None:
        changes.in_the_sampler()  # which forgets what our own drawing has changed
        self._delivered += 1
        if self._keys.pending:
            self._keys.pending.popleft()

    def _read_here(self, reason: str, changes: ScriptChanges, fetched: list[UserBatch]) -> UserBatch:
        """Goes back to reading in this process, and returns the next batch.

        `fetched` holds that batch as the workers made it, unless they failed.
        """
        if (loader := self._loader()) is not None:
            self._guard.go_back(loader, reason)
        own, self._changes = self._own, None
        if self._guard.follows_the_sampler or not self._delivered:
            rest = self._keys.take_over()
            if getattr(own, "in_order", True) or not self._delivered:
                self._end_workers(changes)
                self._batches = _in_this_process(own, chain(list(self._keys.pending), rest))
            else:  # which batches have come is not known, so those under way still come from the workers
                self._batches = chain(fetched, self._inner, _in_this_process(own, rest))
        elif inspection.length(own.dataset) is None:  # this pass may never end
            self._end_workers(changes)
            self._batches = islice(_in_this_process(own, iter(self._keys.observed)), self._delivered, None)
        else:  # only the workers know where they are, so they finish this pass
            self._batches = chain(fetched, self._inner)
        return next(self._batches)

    def _end_workers(self, changes: ScriptChanges) -> None:
        internals.end(self._inner)
        changes.data.snapshot.restore_file_positions()

    def __len__(self) -> int:
        return len(self._keys)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)


def _reason(changes: ScriptChanges, in_the_sampler: str | None) -> str | None:
    if file := changes.data.snapshot.moved_file():
        return f"{file} was opened before the workers started, and they would share its position"
    if name := in_the_sampler or changes.data.change():
        return f"{name} has changed between two batches, which workers would not see in time"
    return None


def _in_this_process(loader: DataLoader, keys: Iterator[BatchKeys]) -> Iterator[UserBatch]:
    fetch = internals.fetcher(loader)
    # Not a generator, which an error in one batch would end. At the end of a stream, `fetch` raises StopIteration.
    return map(lambda batch_keys: internals.pinned_as_asked(fetch(batch_keys), loader), keys)  # noqa: C417
