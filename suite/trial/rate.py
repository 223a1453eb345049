"""From arrival times to the rate of a later epoch of the whole dataset.

The window runs from a mark early in one epoch to the same mark in a later one. It leaves out what
happens only once, holds each restart once, and starts and ends with the buffers in the same state.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

MIN_ROUNDS = 4  # fewer, and workers that run ahead of their turn distort the steady rate


class Mark(NamedTuple):
    batch: int  # how many had been consumed
    time: float
    cpu: float
    other_cpu: float


@dataclass
class Timeline:
    lead: int  # batches before the buffers are in steady state
    round: int  # batches that arrive together, one from each worker
    held_back: int = 0  # samples that a buffer releases at once when an epoch ends
    epochs: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)  # when each batch had been consumed
    marks: list[Mark] = field(default_factory=list)

    def window(self) -> tuple[Mark, Mark]:
        # With cycles to spare, leave out the first: it touches each page and code path for the first time.
        return self.marks[1 if len(self.marks) > 3 else 0], self.marks[-1]

    def steady_rate(self) -> tuple[float, int] | None:
        """Samples/s over whole rounds inside the running epoch, and how many rounds that is."""
        start = self.marks[0].batch
        rounds = (len(self.times) - start) // self.round
        if rounds < MIN_ROUNDS:
            return None
        stop = start + rounds * self.round
        return sum(self.sizes[start:stop]) / (self.times[stop - 1] - self.times[start - 1]), rounds

    def predict(self, population: float) -> float:
        """Samples/s in an epoch of `population` samples: the restart is paid once, however long the epoch."""
        first, last = self.window()
        cycles = self.epochs[last.batch - 1] - self.epochs[first.batch - 1]
        samples, seconds = sum(self.sizes[first.batch : last.batch]), last.time - first.time
        if cycles < 1 or population <= samples / cycles:
            return samples / seconds
        restart = self._restart_seconds(seconds / cycles, samples / cycles)
        return 1 / ((seconds - restart * cycles) / samples + restart / population)

    def _restart_seconds(self, cycle_seconds: float, cycle_samples: float) -> float:
        """What a cycle takes beyond its samples at the steady rate; 0 if that rate cannot be told."""
        marks = self.marks[self.marks.index(self.window()[0]) :]
        epochs, steady_samples, steady_seconds, gaps = np.array(self.epochs), 0, 0.0, []
        for mark, following in zip(marks, marks[1:], strict=False):
            end = int(np.searchsorted(epochs, epochs[mark.batch - 1], side="right"))
            draining = self.round + self.held_back // self.sizes[mark.batch - 1]
            rounds = (end - draining - mark.batch) // self.round
            if rounds < MIN_ROUNDS:
                return 0.0
            stop = mark.batch + rounds * self.round
            steady_samples += sum(self.sizes[mark.batch : stop])
            steady_seconds += self.times[stop - 1] - mark.time
            gaps.append(following.time - self.times[stop - 1])
        excess = cycle_seconds - cycle_samples * steady_seconds / steady_samples
        return float(np.clip(excess, 0, np.mean(gaps)))
