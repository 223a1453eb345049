"""The steady rate, from whole rounds inside one long epoch, and apart from it the cost of one restart."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from suite.trial.timing.rate import MIN_ROUNDS, Estimate, Timeline

_UNSETTLED = 0.15  # a round this far from the median is still catching up or warming up
_PATIENCE = 3  # times the least window, after which fewer rounds will do
_NEGLIGIBLE_RESTART = 0.01  # of an epoch
_NEVER_WAITS = 0.05  # of the window


def is_long_enough(line: Timeline, min_seconds: float) -> bool:
    """At the end of a round of the first epoch."""
    rounds, seconds = (len(line.times) - line.lead) // line.round, line.times[-1] - line.times[line.lead - 1]
    return seconds >= min_seconds and (rounds >= MIN_ROUNDS or seconds >= max(1.0, _PATIENCE * min_seconds))


@dataclass(frozen=True)
class Window:
    """Whole rounds: it begins and ends as the same worker delivers."""

    line: Timeline
    start: int
    stop: int

    @classmethod
    def ending_now(cls, line: Timeline) -> "Window":
        """Workers run ahead of a slow first round, and the next rounds then take less time than they cost."""
        ends = range(line.lead, len(line.times) + 1, line.round)
        seconds = [line.times[stop - 1] - line.times[start - 1] for start, stop in pairwise(ends)]
        usual, skipped = np.median(seconds[len(seconds) // 3 :]), 0
        while skipped < len(seconds) // 2 and abs(seconds[skipped] / usual - 1) > _UNSETTLED:
            skipped += 1
        return cls(line, ends[skipped], ends[-1])

    @property
    def pace(self) -> float:
        return self._seconds(self.start, self.stop) / max(1, sum(self.line.sizes[self.start : self.stop]))

    @property
    def step_sets_the_pace(self) -> bool:
        return sum(self.line.waits[self.start : self.stop]) < _NEVER_WAITS * self._seconds(self.start, self.stop)

    def restart_matters(self, population: float) -> bool:
        """It costs at most the first start, and a last round in which most workers idle."""
        most = self._beyond_the_pace(0, self.start) + self._seconds(self.stop - self.line.round, self.stop)
        return most > _NEGLIGIBLE_RESTART * population * self.pace

    def without_restart(self) -> Estimate:
        return Estimate(self.start, self.stop, self.pace, 0.0)

    def with_first_start(self) -> Estimate:
        """Where no restart was seen, the first start stands in for one."""
        return Estimate(self.start, self.stop, self.pace, self._beyond_the_pace(0, self.start))

    def with_restart(self) -> Estimate:
        """The timeline has gone on through the epoch's end, to where the next one has settled."""
        return Estimate(self.start, self.stop, self.pace, self._beyond_the_pace(self.stop, len(self.line.times)))

    def _beyond_the_pace(self, start: int, stop: int) -> float:
        return max(0.0, self._seconds(start, stop) - self.pace * sum(self.line.sizes[start:stop]))

    def _seconds(self, start: int, stop: int) -> float:
        return self.line.times[stop - 1] - (self.line.times[start - 1] if start else 0.0)
