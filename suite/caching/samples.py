"""The samples of a Dataset, with the fixed part of each one kept."""

import gc
import os
import socket
import threading
import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from filelock import FileLock
from torch.utils.data import IterableDataset, Subset, get_worker_info

from suite.caching import batches, calls, fingerprints
from suite.caching.chance import Generators
from suite.caching.express import Express
from suite.caching.interpreter import ApplySteps, Interpreter
from suite.caching.keeper import Keeper
from suite.caching.lessons import Objection
from suite.caching.store import Store, default_room
from suite.system import cache
from suite.tasks.compose import run_steps
from suite.values.errors import UnsupportedError

_SLOTS_PER_SAMPLE = 4  # a sample may have several stretches, and a hash table needs free slots
_SPARE_SLOTS = 4096
_ASSUMED_LENGTH = 1 << 18  # of a Dataset that does not tell
# While nothing has been worth keeping, only some samples are looked at.
_FIRST_LOOKS, _LOOK_EVERY = 32, 16
# The shares of the store that may be stale before it is emptied: when it is full, and otherwise.
_STALE_WHEN_FULL, _STALE_AT_MOST = 0.25, 0.6


class CachedSamples:
    def __init__(self, dataset: Any, apply_steps: ApplySteps = run_steps, room: int | None = None) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise UnsupportedError("cache=true needs an indexed Dataset, and this one is a stream")
        self.dataset = dataset
        self._apply_steps = apply_steps
        self._room = default_room() if room is None else room
        self._length = _ASSUMED_LENGTH
        with suppress(TypeError, NotImplementedError):
            self._length = len(dataset)
        self._owner = uuid.uuid4().bytes  # the same in our workers, and another in each rank
        self._job: str | None = None
        self._has_warned = False
        self._epochs_begun = 0
        self._open(None)

    def _open(self, address: str | None) -> None:
        self._store = Store.at(address) if address else None
        if self._store is None:
            with suppress(OSError):  # the disk is full already
                slots = _SLOTS_PER_SAMPLE * self._length + _SPARE_SLOTS
                self._store = Store.create(cache.folder("objects"), slots, self._room)
        self._generators: Generators | None = None
        self._keeper: Keeper | None = None
        self._express: Express | None = None
        self._whole_batches: Objection | None = None
        self._process = 0

    def __getstate__(self) -> dict[str, Any]:
        shared = ("dataset", "_apply_steps", "_room", "_length", "_owner", "_job", "_has_warned", "_epochs_begun")
        return {name: vars(self)[name] for name in shared} | {"address": self._store and self._store.address}

    def __setstate__(self, state: dict[str, Any]) -> None:
        address = state.pop("address")
        vars(self).update(state)
        self._open(address)

    @property
    def bytes_kept(self) -> int:
        return self._store.header().used if self._store else 0

    @property
    def objections(self) -> list[Objection]:
        """To the steps that are not kept, in the order in which they were found."""
        keeper = self._keeper_here()
        found = [keeper.lessons.difference, *keeper.lessons.not_fixed.values()] if keeper else []
        return [self._located(objection) for objection in [*found, self._whole_batches] if objection]

    def _located(self, objection: Objection) -> Objection:
        """Where the Dataset's `__getitem__` could only be run whole, the step at fault is our own call of it."""
        code = getattr(type(self.dataset).__getitem__, "__code__", None)
        if code and objection.file == calls.__file__:
            return Objection(code.co_filename, code.co_firstlineno, objection.reason)
        return objection

    def begin_epoch(self) -> None:
        """In the training process, before an iterator's workers start."""
        self._join_the_other_ranks()
        if self._store is None:
            return
        self._generators = self._generators or Generators()  # here, so that not every worker searches for them
        calls.compile_ahead(self.dataset)
        self._epochs_begun += 1
        with self._store.editing() as header:
            header.epoch += 1
        if header.stale_bytes > header.used * (_STALE_WHEN_FULL if header.is_full else _STALE_AT_MOST):
            self._store.clear()
        self._warn_of_a_difference()

    def __getitem__(self, key: Any) -> Any:
        return self._read(self.dataset, [key])[0]

    def __getitems__(self, keys: Sequence[Any]) -> Any:
        dataset = self.dataset
        while getattr(type(dataset), "__getitems__", None) is Subset.__getitems__:
            dataset, keys = dataset.dataset, [dataset.indices[key] for key in keys]
        together = getattr(dataset, "__getitems__", None)
        if together and not batches.is_sample_by_sample(dataset):
            if code := getattr(together, "__code__", None):
                self._whole_batches = Objection(code.co_filename, code.co_firstlineno, "reads a whole batch at once")
            return together(keys)
        return self._read(dataset, keys)

    def _read(self, dataset: Any, keys: Sequence[Any]) -> list[Any]:
        keeper = self._keeper_here()
        # Another thread's draws would pass for ours, so only one thread at a time uses the cache.
        if keeper is None or not self._turn.acquire(blocking=False):
            return [dataset[key] for key in keys]
        was_stopped = keeper.lessons.difference
        try:
            if self._express is None or self._express.dataset is not dataset:
                self._express = Express(keeper, dataset, self._apply_steps)
            if self._express.applies(keys) and not was_stopped:
                samples = self._express.read(keys)
            else:
                samples = [self._read_one(keeper, dataset, key) for key in keys]
        finally:
            self._turn.release()
        if keeper.lessons.difference and not was_stopped:  # even in a worker, as there may be no next epoch
            self._warn_of_a_difference()
        return samples

    def _read_one(self, keeper: Keeper, dataset: Any, key: Any) -> Any:
        self._reads += 1
        is_worth_a_look = self._reads <= _FIRST_LOOKS or self._reads % _LOOK_EVERY == 0
        if keeper.lessons.difference or not (keeper.lessons.worthwhile or is_worth_a_look):
            return dataset[key]
        return Interpreter(keeper, self._apply_steps).read(dataset, key)

    def _keeper_here(self) -> Keeper | None:
        """A forked worker starts afresh: its initialiser may have changed the Dataset."""
        if self._process != os.getpid():
            if self._generators and get_worker_info():
                gc.freeze()  # our records would bring on a full collection, which copies every inherited page
            self._keeper = Keeper(self._store, self._owner, self._generators) if self._store else None
            self._process, self._turn, self._reads = os.getpid(), threading.Lock(), 0
            self._express = None
        if self._keeper:
            self._keeper.catch_up(self._epochs_begun)
        return self._keeper

    def _warn_of_a_difference(self) -> None:
        keeper = self._keeper_here()
        if keeper and keeper.lessons.difference and not self._has_warned:
            self._has_warned = True
            keeper.store.clear()
            file, line, _ = keeper.lessons.difference
            warnings.warn(
                f"dataloader-suite has stopped caching: a sample that was computed again (around {file}:{line}) "
                "differs from the one that it kept. Its file may have changed, or the code draws in a way that cannot "
                "be seen. Samples come from the Dataset from now on, but earlier ones may have been out of date. "
                "Set cache=false for this Dataset.",
                stacklevel=2,
            )

    def _join_the_other_ranks(self) -> None:
        """The first rank of a job on this machine leaves the address of its store for the others."""
        job = _job()
        if job is None or job == self._job or self._store is None:
            return
        self._job = job
        identity = socket.gethostname(), job, type(self.dataset).__qualname__, self._length
        pointer = cache.folder("objects") / f"samples-{fingerprints.digest_of(repr(identity).encode()).hex()}"
        with suppress(OSError), FileLock(f"{pointer}.lock"):
            theirs = Store.at(pointer.read_text()) if pointer.exists() else None
            if theirs:
                self._store, self._process = theirs, 0
            else:
                pointer.write_text(self._store.address)


def _job() -> str | None:
    """What the ranks of one job have in common. Lightning starts them only once `fit` is called."""
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if not is_distributed and os.environ.get("WORLD_SIZE", "1") == "1":
        return None
    return os.environ.get("MASTER_PORT") or f"children of {os.getppid()}"
