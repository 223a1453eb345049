"""Measures the share of a real training's time that it waits for batches, with two readings of the clock for each."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from typing import TypeVar

from suite.values import units

T = TypeVar("T")
_SHORT_PASS = 2  # batches. A script that only looks at one, or makes an iterator for each step, has ended no epoch


@dataclass
class _Times:
    waiting: float = 0.0  # seconds
    batches: int = 0
    training: float = 0.0  # seconds of the steps that were seen whole
    steps: int = 0

    def __add__(self, other: "_Times") -> "_Times":
        return _Times(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def batch_seconds(self) -> float:
        """An epoch's last step, and one that ends in a validation, are taken to be as long as the others."""
        return self.waiting / self.batches + self.training / self.steps

    @property
    def share(self) -> float:
        return self.waiting / self.batches / self.batch_seconds


class Meter:
    def __init__(self, on_epoch: Callable[[int, float], None], clock: Callable[[], float] = time.perf_counter) -> None:
        """Calls `on_epoch` with each epoch's number and share."""
        self._on_epoch, self._clock = on_epoch, clock
        self._epochs: list[_Times] = []
        self._now, self._batches_before_the_pass = _Times(), 0
        self._step_began: float | None = None
        self._is_waiting = False
        self._is_read_ahead = False  # by another thread, whose waiting is not the step's

    def begin_pass(self, start: Callable[[], T]) -> T:
        if self._now.batches - self._batches_before_the_pass > _SHORT_PASS:
            self.end_epoch()
        self._batches_before_the_pass = self._now.batches
        return self.wait_for(start)

    def wait_for(self, work: Callable[[], T]) -> T:
        if self._is_waiting:
            return work()
        now, asked = self._now, self._clock()
        if self._step_began is not None:
            now.training += asked - self._step_began
            now.steps += 1
        self._is_waiting, self._step_began = True, None
        try:
            return work()
        finally:
            self._is_waiting = False
            now.waiting += self._clock() - asked

    def batch(self, fetch: Callable[[], T]) -> T:
        batch = self.wait_for(fetch)
        self._is_read_ahead = threading.current_thread() is not threading.main_thread()
        self._now.batches += 1
        self._step_began = self._clock()
        return batch

    def metered(self, batches: Iterator[T]) -> Iterator[T]:
        while True:
            try:
                yield self.batch(batches.__next__)
            except StopIteration:
                return

    def interrupt(self) -> None:
        """Leaves out the running step, in which the script has turned to another loader."""
        self._step_began = None

    def end_epoch(self) -> None:
        ended, self._now, self._step_began = self._now, _Times(), None
        if ended.training and not self._is_read_ahead:
            self._on_epoch(len(self._epochs), ended.share)
            self._epochs.append(ended)

    def summary(self, baseline: float | None, baselines_batch: float | None = None) -> str | None:
        """Takes the share for which the study's baseline waited, and its seconds for a batch with its step."""
        if self._is_read_ahead:
            return "a thread of the script's own reads the loader, so the wait for batches was not measured."
        if not self._epochs:
            return None
        whole, later = sum(self._epochs, _Times()), sum(self._epochs[1:], _Times())
        line = (
            f"training waited for batches {whole.share:.0%} of the time in {units.counted(len(self._epochs), 'epoch')}"
        )
        if later.steps and f"{later.share:.0%}" != f"{whole.share:.0%}":
            line += f" ({later.share:.0%} after the first)"
        line += "." if baseline is None else f", against {baseline:.0%} for the study's baseline."
        if baselines_batch:  # the share alone can mislead, as a step that has its cores back is shorter too
            ours = units.short_duration((later if later.steps else whole).batch_seconds)
            line += f" A batch with its step took {ours}, against {units.short_duration(baselines_batch)}."
        return line
