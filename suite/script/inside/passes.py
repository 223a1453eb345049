"""Records a pass over a script's loader in a trial's timeline, and derives its pace with a trial's estimator."""

import time
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

from suite.catalog import steps
from suite.trial.rate import Timeline, Window
from suite.values.script import Pace

_FEWEST_CYCLES = 2  # the first one holds the start, and gives no pace
_USUAL_CYCLES = 4
_PATIENCE = 2  # times the wanted seconds, after which fewer cycles will do
_LEAST_SHARE = 1 / 3  # of a pass that is too short for whole cycles


class TimedPass:
    """This times one pass from the moment that it is made. It counts batches where a trial counts samples."""

    def __init__(
        self,
        workers: int,
        draws: int,
        batches: int,
        seconds: float,
        clock: Callable[[], float] = time.perf_counter,
        runs_on: bool = False,
    ) -> None:
        """The script draws `draws` batches together, and `batches` in a whole pass, or 0 if that is not known.

        An iterator that `runs_on` from pass to pass starts only once, so its start is no part of a later one.
        """
        self.batches, self._runs_on = batches, runs_on
        self._workers, self._draws, self._seconds, self._clock = workers, draws, seconds, clock
        cycle = steps.batches_in_a_cycle(workers, draws)
        self._line = Timeline(lead=cycle, round=cycle)
        self._arrived: float | None = None  # of the batch that the script is working on
        self.start_the_clock()

    def start_the_clock(self) -> None:
        self._began = self._clock()

    def leave_out(self, seconds: float) -> None:
        self._began += seconds

    def note_arrival(self) -> None:
        self._arrived = self._clock() - self._began

    def note_asking(self) -> None:
        """Records the last batch as consumed, since the script asks for the next."""
        if self._arrived is not None:
            self._line.add(epoch=0, size=1, arrived=self._arrived, consumed=self._clock() - self._began)
            self._arrived = None

    @property
    def consumed(self) -> int:
        return len(self._line.times)

    @property
    def is_long_enough(self) -> bool:
        cycles, rest = divmod(self.consumed, self._line.round)
        if rest or cycles < _FEWEST_CYCLES:
            return False
        return self._line.times[-1] >= (self._seconds if cycles >= _USUAL_CYCLES else _PATIENCE * self._seconds)

    def pace(self) -> Pace | None:
        """Returns the pace of a whole pass, or None if too little of it has been seen."""
        pace = self._pace_with_its_start()
        return replace(pace, start=0.0) if pace and self._runs_on else pace

    def _pace_with_its_start(self) -> Pace | None:
        if self.consumed < _FEWEST_CYCLES * self._line.round:
            return self._pace_of_a_short_pass()
        # The pass begins after the warm-up, so every whole cycle but the first counts.
        stop = self.consumed - self.consumed % self._line.round
        estimate = Window(self._line, self._line.lead, stop).with_first_start()
        wait = fmean(self._line.waits[estimate.start : estimate.stop])
        return Pace(estimate.restart + self._idling_in_the_last_round(wait), estimate.pace, estimate.pace - wait)

    def _idling_in_the_last_round(self, wait: float) -> float:
        """A round that only some workers take part in is waited for as long as a full one."""
        if self._workers < 2 or self._draws > 1:
            return 0.0
        idle_workers = -self.batches % self._workers
        return idle_workers * wait

    def _pace_of_a_short_pass(self) -> Pace | None:
        consumed = self.consumed - self.consumed % self._draws
        if not (self.batches and consumed) or consumed < _LEAST_SHARE * self.batches:
            return None
        start = self._line.waits[0] if self._workers else 0.0
        return Pace(start, (self._line.times[consumed - 1] - start) / consumed, fmean(self._line.steps[:consumed]))
