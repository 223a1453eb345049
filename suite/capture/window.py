"""The pace of a pass over a loader, from the times at which the script asked for its batches."""

from dataclasses import dataclass, field

from suite.tasks import steps
from suite.values.script import Pace

_FEWEST_CYCLES = 2  # the first one holds the start, and gives no pace
_USUAL_CYCLES = 4
_PATIENCE = 2  # times its length, after which fewer cycles will do
_LEAST_SHARE = 1 / 3  # of a pass that is too short for whole cycles


@dataclass
class Window:
    workers: int
    draws: int  # that the script makes together
    batches: int  # in a whole pass; 0 if that is not known
    seconds: float  # that it is to last
    asked: list[float] = field(default_factory=list)  # for each batch, in seconds since the pass began
    waits: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._cycle = steps.batches_in_a_cycle(self.workers, self.draws)

    @property
    def consumed(self) -> int:
        """To ask for a batch is to have finished with the one before."""
        return max(0, len(self.asked) - 1)

    @property
    def is_full(self) -> bool:
        cycles, rest = divmod(self.consumed, self._cycle)
        if rest or cycles < _FEWEST_CYCLES:
            return False
        return self.asked[-1] >= (self.seconds if cycles >= _USUAL_CYCLES else _PATIENCE * self.seconds)

    def pace(self) -> Pace | None:
        """None where too little has been seen."""
        first, last = self._cycle, self.consumed - self.consumed % self._cycle
        if last < _FEWEST_CYCLES * self._cycle:
            return self._pace_of_a_short_pass()
        batch = (self.asked[last] - self.asked[first]) / (last - first)
        start = max(0.0, self.asked[last] - last * batch)
        return Pace(start + self._idling_in_the_last_round(first, last), batch)

    def _idling_in_the_last_round(self, first: int, last: int) -> float:
        """A round that only some workers take part in is waited for as long as a full one."""
        if self.workers < 2 or self.draws > 1:
            return 0.0
        idle_workers = -self.batches % self.workers
        return idle_workers * sum(self.waits[first:last]) / (last - first)

    def _pace_of_a_short_pass(self) -> Pace | None:
        consumed = self.consumed - self.consumed % self.draws
        if not (self.batches and consumed) or consumed < _LEAST_SHARE * self.batches:
            return None
        start = self.asked[0] + self.waits[0] if self.workers else 0.0
        return Pace(start, (self.asked[consumed] - start) / consumed)
