"""The samples of a Dataset, fetched while its pure calls are answered from the store."""

import os
import pickle
import random
import sys
import time
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import xxhash
from torch.utils.data import IterableDataset, Subset

from suite.caching import catalog, hooks, keys, results
from suite.caching.call import Call, RunSteps
from suite.caching.hooks import Hook
from suite.caching.lookup import Lookup
from suite.caching.recurrence import Recurrence, Visit
from suite.caching.store import Store
from suite.transforms import compose
from suite.values.errors import UnsupportedError

_RESTORING_SECONDS, _RESTORED_BYTES_PER_SECOND = 50e-6, 5e9
_LEAST_GAIN = 1.5  # of a call's time over that of hashing its inputs and restoring its result
# A site is passed over while hashing has lost more than this, and each call that is passed over makes up for a little.
_MOST_LOSS, _MOST_CREDIT, _FORGIVEN = 0.005, 0.05, 2e-6  # seconds


class CachedSamples:
    """A *site* is a remembered function together with the line of the user's code from which it is called."""

    def __init__(
        self, dataset: Any, store: Store, run_steps: RunSteps = compose.run_steps, keep: Sequence[str] = ()
    ) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise UnsupportedError("cache=true needs an indexed Dataset, and this one is a stream")
        self.dataset, self.store, self._run_steps = dataset, store, run_steps
        self._lookup, self._recurrence = Lookup(dataset, keep), Recurrence(_length(dataset))
        self._seconds_saved: dict[int, float] = defaultdict(float)  # by site, in this process
        weakref.finalize(self, _drop, os.getpid(), self.store, [self._owner(_site(name)) for name in keep])

    def begin_epoch(self) -> None:
        self._lookup.prepare()

    def __getitem__(self, index: Any) -> Any:
        with hooks.installed(self._lookup.places()):
            return self._read([index], lambda: self.dataset[index])

    def __getitems__(self, indices: Sequence[Any]) -> Any:
        dataset = self.dataset
        while type(dataset) is Subset:
            dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
        if together := getattr(dataset, "__getitems__", None):
            with hooks.installed(self._lookup.places()):
                return self._read(indices, partial(together, indices))
        samples: list[Any] = []
        while len(samples) < len(indices):
            with hooks.installed(self._lookup.places()):
                for index in indices[len(samples) :]:
                    samples.append(self._read([index], partial(dataset.__getitem__, index)))
                    if not self._lookup.is_current:  # that sample has imported a library
                        break
        return samples

    def _read(self, indices: Sequence[Any], read: Callable[[], Any]) -> Any:
        _keep_freed_memory()
        visit = self._recurrence.visit(indices)
        samples = hooks.run(read, partial(self._answer, visit))
        for site in self._recurrence.conclude(visit) if visit else ():
            self.store.drop(self._owner(site))
        return samples

    def _answer(self, visit: Visit | None, hook: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        entry = hook.entry
        if entry.unless and any(_is_given(hook.argument(name, args, kwargs)) for name in entry.unless):
            return hook.real(*args, **kwargs)
        call = Call(hook.real, entry.file, partial(self._remember, visit, hook), self._run_steps)
        return entry.through(call, *args, **kwargs)

    def _remember(self, visit: Visit | None, hook: Hook, inputs: object, compute: Callable[[], Any]) -> Any:
        name = hook.entry.name
        site = _site(name) if name in self._lookup.keep else _site(name, _users_line())
        if self._seconds_saved[site] < -_MOST_LOSS or not (visit or self._recurrence.recurs(site)):
            self._credit(site, _FORGIVEN)
            return compute()
        started = time.thread_time()  # without the wait for a file, which the call itself would have had
        inputs = hook.version, str(torch.get_default_dtype()), torch.is_autocast_enabled("cpu"), inputs
        key = keys.digest(inputs)
        stored = self.store.get(key, results.unpack) if key else None
        if key:
            self._recurrence.note(visit, site, key, is_stored=stored is not None)
        if stored is not None:
            result, seconds = stored
            self._credit(site, seconds - (time.thread_time() - started))
            return result
        hashing = time.thread_time() - started
        self._credit(site, -hashing)
        if not key or not self._recurrence.recurs(site):
            return compute()

        is_vouched_for = name not in catalog.NAMES
        draws, started = is_vouched_for and _state_of_generators(), time.perf_counter()
        result = hooks.run(compute, None)  # the calls inside this one need no entries of their own
        seconds = time.perf_counter() - started
        if is_vouched_for and _state_of_generators() != draws:
            warnings.warn(f"dataloader-suite: {name} draws at random, so it is not remembered.", stacklevel=1)
            return result
        pieces = None if self.store.is_paused or not _pays(seconds, hashing, []) else results.pack((result, seconds))
        if pieces and _pays(seconds, hashing, pieces) and _is_pure(key, inputs, result):
            self.store.put(key, self._owner(site), pieces)
            self._credit(site, seconds)
        return result

    def _credit(self, site: int, seconds: float) -> None:
        self._seconds_saved[site] = min(_MOST_CREDIT, self._seconds_saved[site] + seconds)

    def _owner(self, site: int) -> bytes:
        return xxhash.xxh3_64_digest(self._lookup.run, site)


@cache
def _keep_freed_memory() -> None:
    """With the decoding gone, half of a sample's time can go to pages that glibc hands back and asks for again.

    It stops doing so for up to twice the largest block that it has seen freed, if that was under 32 MB.
    """
    np.empty(31 << 20, np.uint8)


def _pays(seconds: float, hashing: float, pieces: list[Any]) -> bool:
    restoring = _RESTORING_SECONDS + sum(map(len, pieces)) / _RESTORED_BYTES_PER_SECOND
    return seconds > _LEAST_GAIN * (hashing + restoring)


def _is_pure(key: bytes, inputs: object, result: Any) -> bool:
    """Inputs that differ afterwards were changed by the call, or a file was rewritten while it was read."""
    return keys.digest(inputs) == key and not results.shares_memory(result, inputs)


def _is_given(argument: Any) -> bool:
    return bool(argument) if isinstance(argument, (int, float)) else argument is not None


def _site(name: str, line: str = "") -> int:
    return xxhash.xxh3_64_intdigest(os.fsencode(name + line))


def _users_line() -> str:
    frame: Any = sys._getframe(2)
    while frame and not hooks.is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def _state_of_generators() -> object:
    numpys = np.random.get_state(legacy=False)
    return random.getstate(), pickle.dumps(numpys), torch.default_generator.get_state().numpy().tobytes()


def _length(dataset: Any) -> int | None:
    with suppress(TypeError, NotImplementedError):
        return len(dataset)
    return None


def _drop(process: int, store: Store, owners: list[bytes]) -> None:
    for owner in owners if os.getpid() == process else ():  # a forked worker has a copy of the finalizer
        store.drop(owner)
