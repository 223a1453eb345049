"""Sends the progress of long loops to whoever owns the terminal."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[str, int, int], None]

_listeners: list[Listener] = []


@contextmanager
def sent_to(listener: Listener) -> Iterator[None]:
    """Report (label, done, total) to `listener` instead of drawing a bar."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def report(label: str, done: int, total: int) -> None:
    if _listeners:
        _listeners[-1](label, done, total)


def track(items: Iterable[T], label: str, total: int, quiet_for: float = 0) -> Iterator[T]:
    """Yield the items and report the progress. A loop that ends within `quiet_for` seconds shows nothing."""
    if not _listeners:
        from tqdm.auto import tqdm

        yield from tqdm(items, desc=label, total=total, delay=1)
        return
    due = shown_from = time.monotonic() + quiet_for
    for done, item in enumerate(items):
        if time.monotonic() >= due:
            report(label, done, total)
            due = time.monotonic() + 0.2
        yield item
    if due > shown_from:
        report(label, total, total)
