"""A study's budget, and how much of it is left."""

import math
import time
from dataclasses import dataclass

_CLOSING_SECONDS = 2.0  # for the diagnosis and the report


@dataclass(frozen=True)
class Clock:
    budget: float | None
    started: float  # on the monotonic clock

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def remaining(self) -> float:
        return (self.budget or math.inf) - self.elapsed() - _CLOSING_SECONDS

    @property
    def window_seconds(self) -> float:
        """The least that a trial is timed for."""
        return min(3.0, max(0.5, (self.budget or 360) / 180))
