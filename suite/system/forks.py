"""Protects the file positions that a fork shares with its parent, and spreads work over forked processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psutil

from suite.system.machine import usable_cpus

T = TypeVar("T")
R = TypeVar("R")
_LEAST_ITEMS = 4  # for each worker
_function: Callable[[Any], Any]  # in a worker


def read_positions() -> dict[int, int]:
    """Return the position of each file that is open for reading. A fork that reads one moves it for its parent too."""
    files = psutil.Process().open_files()
    return {file.fd: file.position for file in files if getattr(file, "mode", "") in ("r", "r+")}


def restore(positions: dict[int, int]) -> None:
    for descriptor, position in positions.items():
        with suppress(OSError):
            os.lseek(descriptor, position, os.SEEK_SET)


@contextmanager
def keeping_read_positions() -> Iterator[None]:
    positions = read_positions()
    try:
        yield
    finally:
        restore(positions)


def in_processes(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Map in order, on all cores. Beyond a few threads, Pillow's Python parts would queue for the interpreter."""
    workers = min(usable_cpus(), len(items) // _LEAST_ITEMS)
    if workers < 2 or multiprocessing.current_process().daemon:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (function,))
    try:
        yield from pool.map(_call, items, chunksize=max(1, len(items) // (64 * workers)))
    finally:
        pool.shutdown(cancel_futures=True)


def _call(item: object) -> Any:
    return _function(item)


def _start_worker(function: Callable[[Any], Any]) -> None:
    """Set up a worker, which ends with its parent. It inherits `function` by the fork, so that may be a closure."""
    global _function
    _function = function

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()
