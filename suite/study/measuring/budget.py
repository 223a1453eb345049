"""A study's budget: how much of it is left, and what it had no room for."""

import math
import time
from dataclasses import dataclass, field

from suite.values import units
from suite.values.notices import Notice, notice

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


@dataclass(frozen=True)
class Shortfall:
    untried: list[str] = field(default_factory=list)  # libraries, and changes of kind
    only_screened: list[str] = field(default_factory=list)  # libraries
    enough_seconds: float = 0.0  # a budget with room for them

    def with_one_budget(self, settling_seconds: float | None) -> tuple[float | None, list[Notice]]:
        """The budget that would settle the verdict, if it needs one, and the warnings. All name the same figure."""
        missing = {"budget-too-short": self.untried, "only-sampled": self.only_screened}
        if not any(missing.values()):
            return settling_seconds, []
        seconds = max(self.enough_seconds, settling_seconds or 0)
        budget = units.whole_minutes(seconds)
        warnings = [notice(code, libraries=", ".join(names), budget=budget) for code, names in missing.items() if names]
        return seconds if settling_seconds else None, warnings
