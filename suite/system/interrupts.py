"""Lets work that must not be cut short come to its end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PATIENCE = 3  # times, after which the user means it; `mlflow run` sends two for one Ctrl-C


@contextmanager
def held() -> Iterator[list[int]]:
    """Gives the signals that have come meanwhile."""
    came: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # no other gets any
        yield came
        return

    def note(number: int, frame: object) -> None:
        came.append(number)
        if len(came) > _PATIENCE:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, note) for number in _SIGNALS}
    try:
        yield came
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
