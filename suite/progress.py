"""Progress of long loops, shown by whoever owns the terminal."""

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


def track(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    if not _listeners:
        from tqdm.auto import tqdm

        yield from tqdm(items, desc=label, total=total, delay=1)
        return
    reported = 0.0
    for done, item in enumerate(items):
        if time.monotonic() - reported > 0.2:
            report(label, done, total)
            reported = time.monotonic()
        yield item
    report(label, total, total)
