"""A study's budget, and how much of it is left."""

import math
import time
from dataclasses import dataclass, field

_CLOSING_SECONDS = 2.0  # for the diagnosis and the report
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.5, 3.0
USUAL_BUDGET = 180.0  # at which a trial is timed for a second
_UNHURRIED_BUDGET = 360.0  # stands in for that of a `bench` without one


@dataclass
class Clock:
    budget: float | None
    started: float  # on the monotonic clock
    window_seconds: float = field(init=False)  # the least that a trial is timed for

    def __post_init__(self) -> None:
        self.set_window((self.budget or _UNHURRIED_BUDGET) / USUAL_BUDGET)

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def remaining(self) -> float:
        return (self.budget or math.inf) - self.elapsed() - _CLOSING_SECONDS

    def set_window(self, seconds: float) -> None:
        self.window_seconds = min(_LONGEST_WINDOW, max(_SHORTEST_WINDOW, seconds))

    def end_after(self, seconds: float) -> None:
        """Leaves this much for trials, from now."""
        self.budget = self.elapsed() + seconds + _CLOSING_SECONDS
