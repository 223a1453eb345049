"""Keeps the time of a trial that takes turns with others. Its clock stands still while the suite holds it stopped."""

import mmap
import time
from collections.abc import Callable
from pathlib import Path

_BYTES = 8  # of a float


class OwnTime:
    """The suite and the trial each open the same file, which holds the seconds of all pauses so far."""

    def __init__(self, file: str | Path) -> None:
        with open(file, "a+b") as shared:
            shared.truncate(_BYTES)
            self._paused = memoryview(mmap.mmap(shared.fileno(), _BYTES)).cast("d")

    def now(self) -> float:
        while True:
            paused = self._paused[0]
            seconds = time.perf_counter()
            if self._paused[0] == paused:  # otherwise a pause fell between the two readings
                return seconds - paused

    def leave_out(self, seconds: float) -> None:
        """Add a pause, before the trial is continued."""
        self._paused[0] += seconds


def clock(file: str) -> Callable[[], float]:
    """Return the clock that this file describes, or the ordinary one if there is none."""
    return OwnTime(file).now if file else time.perf_counter
