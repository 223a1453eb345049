"""Derives a rate from the times at which batches arrived, in a trial or in a script's own pass.

A `Window` takes the pace from whole rounds inside one epoch, and the restart apart from that.

Where an epoch is short or cannot be ended early, `Timeline.estimate` spans a mark early in one epoch to the same mark
in a later one. That leaves out what happens only once, holds each restart once, and starts and ends with the buffers
in the same state.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

BUFFERS_PER_EPOCH = 8
_LONG_CYCLE = 8.0  # seconds, against which the warm-up no longer counts
MIN_ROUNDS = 4  # fewer, and workers that run ahead of their turn distort the steady rate
_UNSETTLED = 0.15  # a round this far from the median is still catching up or warming up
_PATIENCE = 3  # times the least window, after which fewer rounds will do
_NEVER_WAITS = 0.05  # of the window


class Mark(NamedTuple):
    batch: int  # how many had been consumed
    time: float
    cpu: float
    other_cpu: float


class Estimate(NamedTuple):
    start: int  # this and `stop`: the window, in batches
    stop: int
    pace: float  # seconds for a sample, inside an epoch
    restart: float  # seconds
    least_epoch: float = 0.0  # samples, if whole epochs of that many were seen

    def rate(self, population: float) -> float:
        """Predicts the samples/s of an epoch of `population` samples, which pays for one restart."""
        return 1 / (self.pace + self.restart / max(population, self.least_epoch))


@dataclass
class Timeline:
    lead: int  # batches before the buffers are in steady state
    round: int  # batches that arrive together, one from each worker
    buffered: int = 0  # batches that can be ready ahead of the consumer
    held_back: int = 0  # samples that a buffer releases at once when an epoch ends
    skips_first_cycle: bool = False
    epochs: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)  # when each batch had been consumed
    marks: list[Mark] = field(default_factory=list)

    def window(self) -> tuple[Mark, Mark]:
        # The first cycle touches each page and code path for the first time: leave it out if we can, or must.
        if len(self.marks) > 3 or (len(self.marks) == 3 and self._first_mark_misleads()):
            return self.marks[1], self.marks[-1]
        return self.marks[0], self.marks[-1]

    def is_complete(self, min_seconds: float) -> bool:
        if len(self.marks) < 2 or self.marks[-1].time - self.marks[0].time < min_seconds:
            return False
        return len(self.marks) > 2 or not self._first_mark_misleads()

    def add(self, epoch: int, size: int, arrived: float, consumed: float) -> None:
        self.epochs.append(epoch)
        self.sizes.append(size)
        self.waits.append(arrived - (self.times[-1] if self.times else 0.0))
        self.steps.append(consumed - arrived)
        self.times.append(consumed)

    def retime(self, stamps: list[float]) -> None:
        """Replaces the times by a GPU's own. `stamps` has each batch's arrival, then when it had been consumed."""
        batches = list(zip(self.epochs, self.sizes, stamps[::2], stamps[1::2], strict=True))
        self.epochs, self.sizes, self.waits, self.steps, self.times = [], [], [], [], []
        for batch in batches:
            self.add(*batch)
        self.marks = [mark._replace(time=self.times[mark.batch - 1]) if mark.batch else mark for mark in self.marks]

    def _first_mark_misleads(self) -> bool:
        """While the consumer warms up, workers run ahead, and that work would be credited to the window.

        It matters when the buffers hold much of an epoch, unless the step sets the pace anyway.
        """
        if self.skips_first_cycle:
            return True
        first, second = self.marks[:2]
        if second.time - first.time > _LONG_CYCLE:
            return False
        waited = sum(self.waits[first.batch : second.batch]) > 0.1 * (second.time - first.time)
        return waited and self.buffered * BUFFERS_PER_EPOCH > second.batch - first.batch

    def steady_rate(self) -> tuple[float, int] | None:
        """Returns the samples/s over whole rounds inside the running epoch, and how many rounds that is."""
        start = self.marks[0].batch
        rounds = (len(self.times) - start) // self.round
        if rounds < MIN_ROUNDS:
            return None
        stop = start + rounds * self.round
        return sum(self.sizes[start:stop]) / (self.times[stop - 1] - self.times[start - 1]), rounds

    def rates_of_parts(self, seconds: float, count: int) -> list[float]:
        """Returns the samples/s in each of `count` equal parts of the first `seconds` after the window opened.

        Workers deliver in bursts, so the samples of a round of them are spread evenly over its time.
        """
        ends = np.arange(self.marks[0].batch, self.marks[-1].batch, self.round)
        ends = np.append(ends, self.marks[-1].batch) - 1
        times, samples = np.array(self.times)[ends], np.cumsum(self.sizes)[ends]
        edges = np.linspace(times[0], min(times[0] + seconds, times[-1]), count + 1)
        return (np.diff(np.interp(edges, times, samples)) / np.diff(edges)).tolist()

    def estimate(self) -> Estimate:
        first, last = self.window()
        cycles = self.epochs[last.batch - 1] - self.epochs[first.batch - 1]
        samples, seconds = sum(self.sizes[first.batch : last.batch]), last.time - first.time
        whole_epochs = not self.marks[0].batch  # they were run as they are, not to predict another
        if whole_epochs or cycles < 1:
            return Estimate(first.batch, last.batch, seconds / samples, 0.0)
        restart = self._restart_seconds(seconds / cycles, samples / cycles)
        return Estimate(first.batch, last.batch, (seconds - restart * cycles) / samples, restart, samples / cycles)

    def _restart_seconds(self, cycle_seconds: float, cycle_samples: float) -> float:
        """Returns what a cycle takes beyond its samples at the steady rate, or 0 if that rate cannot be told."""
        marks = self.marks[self.marks.index(self.window()[0]) :]
        epochs, paces, gaps = np.array(self.epochs), [], []
        head_start, paced = 0.0, 0
        for mark, following in pairwise(marks):
            end = int(np.searchsorted(epochs, epochs[mark.batch - 1], side="right"))
            draining = self.round + self.held_back // self.sizes[mark.batch - 1]
            starts = range(mark.batch, end - draining - self.round + 1, self.round)
            if len(starts) < MIN_ROUNDS:
                return 0.0
            for start in starts:
                stop = start + self.round
                paces.append((self.times[stop - 1] - self.times[start - 1]) / sum(self.sizes[start:stop]))
            gaps.append(following.time - self.times[stop - 1])
            # While the consumer collects the first round, the workers are already making the next ones.
            opening = int(np.searchsorted(epochs, epochs[mark.batch - 1]))
            head_start += sum(self.waits[opening + 1 : opening + self.round])
            paced += sum(self.sizes[mark.batch : stop])
        # A negative restart is cut off below, so noise alone would flatter: count only what stands out of it.
        pace = np.mean(paces) + max(head_start / paced, np.std(paces, ddof=1) / np.sqrt(len(paces)))
        return float(np.clip(cycle_seconds - cycle_samples * pace, 0, np.mean(gaps)))


def is_long_enough(line: Timeline, min_seconds: float) -> bool:
    """Tells, at the end of a round of the first epoch, whether the window may close."""
    rounds, seconds = (len(line.times) - line.lead) // line.round, line.times[-1] - line.times[line.lead - 1]
    return seconds >= min_seconds and (rounds >= MIN_ROUNDS or seconds >= max(1.0, _PATIENCE * min_seconds))


@dataclass(frozen=True)
class Window:
    """This spans whole rounds of one epoch, so it begins and ends as the same worker delivers."""

    line: Timeline
    start: int
    stop: int

    @classmethod
    def ending_now(cls, line: Timeline) -> "Window":
        """Takes the rounds so far, except the first ones in which the consumer caught up with the workers."""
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

    def restart_matters(self, population: float, negligible: float) -> bool:
        """Tells whether a restart could show. It costs at most the first start, and one last round."""
        most = self._beyond_the_pace(0, self.start) + self._seconds(self.stop - self.line.round, self.stop)
        return most > negligible * population * self.pace

    def without_restart(self) -> Estimate:
        return Estimate(self.start, self.stop, self.pace, 0.0)

    def with_first_start(self) -> Estimate:
        """Where no restart was seen, the first start stands in for one."""
        return Estimate(self.start, self.stop, self.pace, self._beyond_the_pace(0, self.start))

    def with_restart(self) -> Estimate:
        """Takes the restart from the rest of the timeline, which runs on to where the next epoch has settled."""
        return Estimate(self.start, self.stop, self.pace, self._beyond_the_pace(self.stop, len(self.line.times)))

    def _beyond_the_pace(self, start: int, stop: int) -> float:
        return max(0.0, self._seconds(start, stop) - self.pace * sum(self.line.sizes[start:stop]))

    def _seconds(self, start: int, stop: int) -> float:
        return self.line.times[stop - 1] - (self.line.times[start - 1] if start else 0.0)
