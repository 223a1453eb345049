"""Measures what shows only inside a worker: its cores, its threads, and the memory that it comes to copy."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, Dataset

from suite.system import forks, internals, thread_pools
from suite.user_loader.profiling.reader import Reader

_WORKERS = 2  # enough to tell a core for each from one core for all
_PATIENCE_SECONDS = 5
_WINDOW_SECONDS = 0.06
_BUSY = 0.1  # other threads count from this share of the reading thread's CPU time
_IDLE_SECONDS, _MOST_IDLE_CHECKS = 0.02, 25  # OpenBLAS and OpenMP spin for up to 0.2 s after their last task
_LONG, _LOOKED_AT = 1000, 200  # of a long collection, the size is estimated from some items
_DEEPEST = 8


class WorkerState(NamedTuple):
    shared_cores: int | None = None  # how many, if all workers are held to the same ones
    thread_pools: tuple[str, ...] = ()


def look_inside(reader: Reader) -> WorkerState:
    """Forks real workers, so that fork hooks and the worker initialiser act as they do in training."""
    probes = DataLoader(
        _Probe(reader),
        batch_size=None,
        collate_fn=tuple,
        num_workers=_WORKERS,
        multiprocessing_context="fork",
        timeout=_PATIENCE_SECONDS,
    )
    with suppress(RuntimeError), forks.keeping_read_positions():  # a worker died or hung, as the baseline will report
        (cores, pools), (other_cores, _) = probes
        are_held = cores == other_cores and 0 < len(cores) < (os.cpu_count() or 1)
        return WorkerState(len(cores) if are_held else None, pools)
    return WorkerState()


def look_here(reader: Reader) -> WorkerState:
    """Looks at this process, which has been set up as a worker."""
    _read_one(reader)
    return WorkerState(None, tuple(_busy_pools(partial(_read_one, reader))))


def _read_one(reader: Reader) -> None:
    reader.batch(reader.keys(1))


class _Probe(Dataset):
    """Item n of this Dataset is what worker n finds."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __len__(self) -> int:
        return _WORKERS

    def __getitem__(self, worker_id: int) -> tuple[set[int], tuple[str, ...]]:
        loader, pools = self._reader.loader, []
        internals.show_to_worker(loader.dataset)
        with suppress(Exception):  # an error in their code is for the baseline's trial to report
            if loader.worker_init_fn:
                loader.worker_init_fn(worker_id)
            _read_one(self._reader)  # a runtime may set the affinity on its first use
            if worker_id == 0:
                pools = _busy_pools(partial(_read_one, self._reader))
        return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(), tuple(pools)


def _busy_pools(work: Callable[[], object]) -> list[str]:
    """Limits one kind of pool after another, for good, and names those whose limit quietens other threads.

    Threads that no limit reaches, such as the user's own, are not blamed on a pool.
    """
    pools, load = [], _load_of_other_threads(work)
    for pool in thread_pools.POOLS:
        if load < _BUSY:
            break
        thread_pools.limit_to_one(pool)
        remaining = _load_of_other_threads(work)
        if remaining < _BUSY:
            pools.append(pool)
        load = remaining
    return pools


def keep_to_one_thread() -> None:
    for pool in thread_pools.POOLS:
        thread_pools.limit_to_one(pool)
    _await_idle_threads()


def _load_of_other_threads(work: Callable[[], object]) -> float:
    """Returns the CPU time of the other threads while `work` runs, as a multiple of this thread's."""
    _await_idle_threads()
    others, this = _cpu_of_other_threads(), time.thread_time()
    deadline = time.perf_counter() + _WINDOW_SECONDS
    work()
    while time.perf_counter() < deadline:
        work()
    this = max(time.thread_time() - this, _WINDOW_SECONDS / 10)  # beside a thread that only waits, any would look busy
    return (_cpu_of_other_threads() - others) / this


def _await_idle_threads() -> None:
    for _ in range(_MOST_IDLE_CHECKS):
        before = _cpu_of_other_threads()
        time.sleep(_IDLE_SECONDS)
        if _cpu_of_other_threads() - before < _IDLE_SECONDS / 100:
            return


def _cpu_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


def copied_bytes(dataset: object) -> int:
    """Estimates the bytes of Python objects in a Dataset's long collections, which each worker comes to copy."""
    return round(_in_long_collections(dataset, _DEEPEST, {}))


def _in_long_collections(thing: object, depth: int, seen: dict[int, object]) -> float:
    if not depth or id(thing) in seen:
        return 0
    seen[id(thing)] = thing  # kept, or a temporary's id would come again
    count, parts = _parts(thing)
    if count < _LONG:
        return sum(_in_long_collections(part, depth - 1, seen) for part in parts)
    counted: set[int] = set()  # an object that many share counts once
    return count * sum(_size(part, 3, counted) for part in parts) / len(parts)


def _size(thing: object, depth: int, counted: set[int]) -> float:
    if id(thing) in counted:
        return 0
    counted.add(id(thing))
    # Only the page with its header is written to.
    shallow_size = min(sys.getsizeof(thing), 4096)
    count, parts = _parts(thing) if depth else (0, [])
    return shallow_size + (count * sum(_size(part, depth - 1, counted) for part in parts) / len(parts) if parts else 0)


def _parts(thing: Any) -> tuple[int, list[object]]:
    """Returns how many objects a thing holds, and all or some of them."""
    if isinstance(thing, np.ndarray):
        thing = thing.ravel() if thing.dtype == object else ()
    elif isinstance(thing, dict):
        flat = [part for pair in islice(thing.items(), _LONG // 2) for part in pair]
        return 2 * len(thing), flat
    elif type(thing) not in (list, tuple):
        thing = _attributes(thing)
    return len(thing), list(thing[:: 1 if len(thing) < _LONG else len(thing) // _LOOKED_AT])


def _attributes(thing: Any) -> list[object]:
    if isinstance(thing, (type, ModuleType)):
        return []
    if type(thing).__module__.startswith("pandas") and hasattr(thing, "dtypes"):
        columns = [column for _, column in thing.items()] if thing.ndim == 2 else [thing]
        return [column.to_numpy() for column in columns if column.dtype == object]
    return list(getattr(thing, "__dict__", {}).values())
