"""The timing loop. A step iterates it as it would a loader, and it ends when the window is complete."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch

from suite.data import remote
from suite.loading.datamodule import Loader
from suite.system import processes
from suite.system.machine import allowed_cores
from suite.tasks import step_names
from suite.trial import channel
from suite.trial.delivery import Delivery
from suite.trial.messages import Alive
from suite.trial.rate import Mark, Timeline
from suite.values.errors import InputError

_HEARTBEAT_SECONDS = 0.5


class Stopwatch:
    after_epoch: Callable[[float], None] | None = None  # runs off the clock

    def __init__(self, delivery: Delivery) -> None:
        """Builds the library's loader, and times that."""
        spec, group, loader = delivery.spec, delivery.group, delivery.loader
        self._delivery, self._spec, self._group = delivery, spec, group
        self._is_remote = delivery.reads_remotely
        # The machine's counters would take a model's gradients for data.
        self._counts_bytes = self._is_remote and (group.process.world == 1 or spec.workload.step == "none")
        self._received = remote.received_bytes() if self._counts_bytes else 0
        started = time.perf_counter()
        self.epochs = delivery.start()
        self.construction = time.perf_counter() - started
        self.feed = self.epochs.feed
        self.timeline = self._new_timeline(loader)
        self.fetched: list[int] = []  # bytes, in each completed epoch
        self.stopped_early = False
        self.completed_epochs = 0
        self._origin = self._paused_cpu = self._last_beat = 0.0
        self._mark_index: int | None = None
        self._may_take_long = bool(spec.epochs or step_names.model(spec.workload.step))

    def _new_timeline(self, loader: Loader) -> Timeline:
        feed, skip = self.feed, self._is_remote or self._spec.epochs > 0
        if loader.library.shares_batches:  # it may have filled its queue before the clock started
            return Timeline(lead=feed.prefetch + 2, round=1, skips_first_cycle=skip)
        together = int(min(max(1, feed.workers), feed.steps or math.inf))
        return Timeline(max(2, together), together, feed.workers * feed.prefetch, loader.held_back(), skip)

    def __iter__(self) -> Iterator[Any]:
        self._group.wait()
        self._origin = time.perf_counter()
        if self._spec.epochs:
            self.timeline.marks.append(self._reading())
        while True:
            with self._off_the_clock():
                self._delivery.before_epoch()
            if (yield from self._epoch(self.completed_epochs)):
                return

    def _epoch(self, epoch: int) -> Any:
        """Yields one epoch's batches. Returns True once the measurement is over."""
        line = self.timeline
        marked, index, asked = False, 0, self._now()
        self._running = self.epochs.with_ids()  # kept, so that leaving it does not wait for its workers
        for index, batch in enumerate(self._running, 1):
            arrived = self._now()
            self._delivery.observe(epoch, batch)
            yield self.feed.for_step(batch)
            consumed = self._now()
            line.epochs.append(epoch)
            line.sizes.append(batch.size)
            line.waits.append(arrived - asked)
            line.steps.append(consumed - arrived)
            line.times.append(consumed)
            asked = consumed
            if self._may_take_long and consumed > self._last_beat + _HEARTBEAT_SECONDS:
                self._last_beat = consumed
                channel.send(Alive())
            if self._mark_index is None and len(line.times) == line.lead and not self._spec.epochs:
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
        self._end_epoch()
        if self._spec.epochs:
            return self.completed_epochs == self._spec.epochs
        return self._mark_index is not None and not marked and self._mark()

    def _end_epoch(self) -> None:
        self.completed_epochs += 1
        if self._counts_bytes:
            self.fetched.append(remote.received_bytes() - self._received)
        if self.after_epoch:
            self.timeline.marks.append(self._reading())
            with self._off_the_clock():
                self.after_epoch(self.construction + self.timeline.times[-1])
        self._received = remote.received_bytes() if self._counts_bytes else 0

    @property
    def first_epoch_seconds(self) -> float | None:
        """Construction included: that is when some libraries download."""
        if not self.completed_epochs:
            return None
        return self.construction + self.timeline.times[self.timeline.epochs.count(0) - 1]

    def stop_loader(self) -> None:
        self._running.close()  # type: ignore[attr-defined]

    def _now(self) -> float:
        if self.feed.device.type == "cuda":
            torch.cuda.synchronize(self.feed.device)
        return time.perf_counter() - self._origin

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        paused, cpu = time.perf_counter(), processes.cpu_seconds(self._group.leader)
        yield
        self._paused_cpu += processes.cpu_seconds(self._group.leader) - cpu
        self._origin += time.perf_counter() - paused

    def _reading(self) -> Mark:
        own, times = processes.cpu_seconds(self._group.leader), self.timeline.times
        cores = psutil.cpu_times(percpu=True)
        idle = sum(
            cores[core].idle + getattr(cores[core], "iowait", 0) for core in allowed_cores() if core < len(cores)
        )
        busy = time.perf_counter() * len(allowed_cores()) - idle
        return Mark(len(times), times[-1] if times else 0.0, own - self._paused_cpu, busy - own)

    def _mark(self) -> bool:
        self.timeline.marks.append(self._reading())
        return all(self._group.gather(self.timeline.is_complete(self._spec.min_seconds)))

    def _is_hopeless(self) -> bool:
        line = self.timeline
        if not self._spec.give_up_below or line.times[-1] - line.marks[0].time < 0.4:
            return False
        if line.skips_first_cycle or self._group.process.world > 1:
            return False  # a first epoch from S3 says little of the next, and a rank cannot stop alone
        if (len(line.times) - line.marks[0].batch) % line.round or not (steady := line.steady_rate()):
            return False
        rate, rounds = steady
        return rate * (1 + 1 / rounds) < self._spec.give_up_below  # up to a round may be done but not delivered
