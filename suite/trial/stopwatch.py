"""The timing loop. A step iterates it as it would a loader, and it ends when the window is complete."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import torch

from suite import processes
from suite.errors import InputError
from suite.loaders.epochs import Epochs
from suite.machine import allowed_cores
from suite.spec import TrialSpec
from suite.tasks.batch import Batch
from suite.trial.rate import Mark, Timeline


class Stopwatch:
    def __init__(
        self,
        epochs: Epochs,
        spec: TrialSpec,
        timeline: Timeline,
        observe: Callable[[int, Batch], None],
        before_epoch: Callable[[], None] | None = None,
    ) -> None:
        self._epochs, self._spec, self.timeline = epochs, spec, timeline
        self._observe, self._before_epoch = observe, before_epoch
        self._origin = 0.0
        self._mark_index: int | None = None
        self.stopped_early = False
        self.completed_epochs = 0

    def __iter__(self) -> Iterator[Any]:
        self._origin = time.perf_counter()
        while True:
            if self._before_epoch:
                paused = time.perf_counter()
                self._before_epoch()
                self._origin += time.perf_counter() - paused
            if (yield from self._epoch(self.completed_epochs)):
                return

    def _epoch(self, epoch: int) -> Any:
        """Yields one epoch's batches. Returns True once the measurement is over."""
        line, feed = self.timeline, self._epochs.feed
        marked, index, asked = False, 0, self._now()
        self._running = self._epochs.with_ids()  # kept, so that leaving it does not wait for its workers
        for index, batch in enumerate(self._running, 1):
            arrived = self._now()
            self._observe(epoch, batch)
            yield feed.for_step(batch)
            consumed = self._now()
            line.epochs.append(epoch)
            line.sizes.append(batch.size)
            line.waits.append(arrived - asked)
            line.steps.append(consumed - arrived)
            line.times.append(consumed)
            asked = consumed
            if self._mark_index is None and len(line.times) == line.lead:
                self._mark_index = index
            if index == self._mark_index:
                marked = True
                if self._mark():
                    return True
            elif len(line.marks) == 1 and marked and self._is_hopeless():
                self.stopped_early = True
                line.marks.append(self._reading())
                return True
        if not index:
            raise InputError("The loader delivered no batch. Check that the dataset has at least one batch of samples.")
        self.completed_epochs += 1
        return self._mark_index is not None and not marked and self._mark()

    def stop_loader(self) -> None:
        self._running.close()  # type: ignore[attr-defined]

    def _now(self) -> float:
        if self._epochs.feed.device.type == "cuda":
            torch.cuda.synchronize(self._epochs.feed.device)
        return time.perf_counter() - self._origin

    def _reading(self) -> Mark:
        own = processes.cpu_seconds(os.getpid())
        cores = psutil.cpu_times(percpu=True)
        idle = sum(
            cores[core].idle + getattr(cores[core], "iowait", 0) for core in allowed_cores() if core < len(cores)
        )
        busy = time.perf_counter() * len(allowed_cores()) - idle
        return Mark(len(self.timeline.times), self.timeline.times[-1], own, busy - own)

    def _mark(self) -> bool:
        self.timeline.marks.append(self._reading())
        return self.timeline.is_complete(self._spec.min_seconds)

    def _is_hopeless(self) -> bool:
        line = self.timeline
        if not self._spec.give_up_below or line.times[-1] - line.marks[0].time < 0.4:
            return False
        if (len(line.times) - line.marks[0].batch) % line.round or not (steady := line.steady_rate()):
            return False
        rate, rounds = steady
        return rate * (1 + 1 / rounds) < self._spec.give_up_below  # up to a round may be done but not delivered
