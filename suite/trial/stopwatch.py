"""The stopwatch is the timing loop. A step iterates it as it would a loader, until the measurement is complete."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch

from suite.catalog import steps
from suite.system import own_time, processes, remote
from suite.system.machine import allowed_cores
from suite.trial import channel, rate
from suite.trial.delivery import Delivery
from suite.trial.messages import Alive, Delivered, WaitsForTurns
from suite.trial.ranks import Poll
from suite.trial.rate import Estimate, Mark, Timeline
from suite.values.errors import InputError

_HEARTBEAT_SECONDS = 0.5
_LEAST_SECONDS_TO_GIVE_UP = 0.4
_SETTLING_SECONDS = 0.4  # after the first batch, by when the consumer has caught up

Batches = Generator[object, None, bool]  # returns whether the measurement is over


class Clock:
    """On a GPU, each stamp also queues an event. Synchronising instead would keep loading from overlapping the step."""

    def __init__(self, device: torch.device, now: Callable[[], float] = time.perf_counter) -> None:
        self._device, self._on_gpu, self._now = device, device.type == "cuda", now
        self._events: list[tuple[torch.cuda.Event, float]] = []  # each with the seconds left out before it
        self._left_out = 0.0
        self._synchronise()
        self._origin = now()
        self.stamp()

    def now(self) -> float:
        return self._now() - self._origin - self._left_out

    def stamp(self) -> float:
        if self._on_gpu:
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(self._device))
            self._events.append((event, self._left_out))
        return self.now()

    def device_stamps(self) -> list[float]:
        """Returns when the GPU reached each stamp. It is empty on a CPU, where the stamps themselves are true."""
        self._synchronise()
        return [self._events[0][0].elapsed_time(event) / 1000 - left_out for event, left_out in self._events[1:]]

    def rewind_to(self, seconds: float) -> None:
        self._left_out += self.now() - seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._synchronise()
        seconds = self.now()
        yield
        self._synchronise()
        self.rewind_to(seconds)

    def _synchronise(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize(self._device)


class Stopwatch:
    after_epoch: Callable[[float], None] | None = None  # runs off the clock

    def __init__(self, delivery: Delivery) -> None:
        """Builds the library's loader, and times that."""
        self._delivery, self._spec, self._group = delivery, delivery.spec, delivery.group
        self._step = steps.named(self._spec.workload.step)
        self.population = (self._spec.workload.population or math.inf) / self._group.process.world
        # The machine's counters would take a model's gradients for data.
        is_quiet = self._group.process.world == 1 or not self._step.takes_time
        self._counts_bytes = delivery.reads_remotely and is_quiet
        self._received = remote.received_bytes() if self._counts_bytes else 0
        started = time.perf_counter()
        delivery.start()
        self.construction = time.perf_counter() - started
        self.timeline = self._new_timeline()
        self.fetched: list[int] = []  # bytes, in each completed epoch
        self.stopped_early = False
        self._estimate: Callable[[], Estimate] = self.timeline.estimate
        self._epochs = 0  # completed
        self._paused_cpu = self._last_beat = 0.0
        self._mark_index: int | None = None
        self._after_rounds = Poll(self._group, self._spec.min_seconds)
        self._after_epochs = Poll(self._group, self._spec.min_seconds)
        self._may_take_long = bool(self._spec.epochs or self._step.is_built_in)

    def _new_timeline(self) -> Timeline:
        candidate, skip = self._spec.candidate, self._delivery.reads_remotely or self._spec.epochs > 0
        draws = self._step.draws
        if self._delivery.library.shares_batches:  # it may have filled its queue before the clock started
            return Timeline(lead=max(candidate.prefetch + 2, draws), round=draws, skips_first_cycle=skip)
        together = math.ceil(min(max(1, candidate.workers), self.population / candidate.batch_size))
        buffered = candidate.workers * candidate.prefetch
        cycle = steps.batches_in_a_cycle(together, draws)
        return Timeline(max(2, cycle), cycle, buffered, self._delivery.held_back, skip)

    def estimate(self) -> Estimate:
        if stamps := self._clock.device_stamps():
            self.timeline.retime(stamps)
        return self._estimate()

    def __iter__(self) -> Iterator[Any]:
        self._group.wait()
        self._clock = Clock(self._group.process.device, own_time.clock(self._spec.own_time))
        if self._spec.epochs:
            self.timeline.marks.append(self._reading())
        while not (yield from self._epoch()):
            pass

    def _begin_epoch(self) -> Iterator[tuple[object, int]]:
        if self._delivery.evicts:
            with self._off_the_clock():
                self._delivery.before_epoch()
        self._running = self._delivery.epoch()  # kept, so that leaving it does not wait for its workers
        return self._running

    def _timed(self, batch: object, size: int) -> Iterator[object]:
        arrived = self._clock.stamp()
        yield batch
        consumed = self._clock.stamp()
        self.timeline.add(self._epochs, size, arrived, consumed)
        if consumed > self._last_beat + _HEARTBEAT_SECONDS:
            self._last_beat = consumed
            channel.send(Alive() if self._may_take_long else Delivered(len(self.timeline.times)))

    def _epoch(self) -> Batches:
        line, marked, index = self.timeline, False, 0
        for index, (batch, size) in enumerate(self._begin_epoch(), 1):
            yield from self._timed(batch, size)
            if self._mark_index is None and len(line.times) == line.lead and not self._spec.epochs:
                if self._spec.own_time and self._may_have_a_backlog():
                    line.lead += line.round
                else:
                    self._mark_index = index
            if index == self._mark_index:
                marked = True
                if self._mark():
                    return True
            elif marked and not self._epochs and (index - line.lead) % line.round == 0:
                self.stopped_early = self._is_hopeless()
                if self.stopped_early or self._has_steady_window():
                    line.marks.append(self._reading())
                    return self.stopped_early or (yield from self._restart())
        if not index:
            raise InputError("The loader delivered no batch. Check that the dataset has at least one batch of samples.")
        self._end_epoch()
        if self._spec.epochs:
            return self._epochs == self._spec.epochs
        return self._mark_index is not None and not marked and self._mark()

    def _may_have_a_backlog(self) -> bool:
        """Tells whether batches may still come that were made during the warm-up, and would flatter a first round."""
        line = self.timeline
        return len(line.times) <= line.buffered + line.round and line.times[-1] - line.times[0] < _SETTLING_SECONDS

    def _has_steady_window(self) -> bool:
        if not (self._delivery.can_end_epochs and self._delivery.end.issued):
            return False
        is_long_enough = rate.is_long_enough(self.timeline, self._spec.min_seconds)
        return self._after_rounds.all_are_done(is_long_enough, self._seconds_since_the_first_mark())

    def _seconds_since_the_first_mark(self) -> float:
        return self.timeline.times[-1] - self.timeline.marks[0].time

    def _restart(self) -> Batches:
        """Ends the running epoch as the real one would end, and follows the next until it has settled."""
        line, window = self.timeline, rate.Window.ending_now(self.timeline)
        self._estimate = window.with_first_start if self._delivery.restarts else window.without_restart
        matters = self._delivery.restarts and window.restart_matters(self.population, self._spec.negligible_restart)
        # All at once, as the restart is timed from here on.
        of_ranks = self._group.gather((matters, window.step_sets_the_pace, self._delivery.end.issued, window.start))
        matters, step_sets_the_pace, issued, settled = map(max, zip(*of_ranks, strict=True))
        if not matters:
            return True
        self._delivery.end.after = self._batches_to_end_with(issued)
        for drained, (batch, size) in enumerate(self._running):
            if drained > 4 * (line.buffered + 2 * line.round + 8):
                return True  # it took its keys long ago, or starts again by itself
            if step_sets_the_pace:  # then the rest of the epoch would only show that again
                self._clock.rewind_to(line.times[-1])
            else:
                yield from self._timed(batch, size)
        self._epochs += 1
        for _, (batch, size) in zip(range(1 if step_sets_the_pace else settled), self._begin_epoch(), strict=False):
            yield from self._timed(batch, size)
        self._estimate = window.with_restart
        return True

    def _batches_to_end_with(self, issued: int) -> int:
        """Finds the earliest batch count at which the last round is as full as a real epoch's."""
        together = self.timeline.round
        if self._group.process.world > 1:
            issued += together + 4  # threads may have taken more by now, and all ranks must stop alike
        real = math.ceil(self.population / self._spec.candidate.batch_size)
        return issued + (real - issued) % together

    def _end_epoch(self) -> None:
        self._epochs += 1
        if self._counts_bytes:
            self.fetched.append(remote.received_bytes() - self._received)
        if self.after_epoch:
            self.timeline.marks.append(self._reading())
            with self._off_the_clock():
                self.after_epoch(self.construction + self._clock.now())
        self._received = remote.received_bytes() if self._counts_bytes else 0

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        with self._clock.paused():
            cpu = processes.cpu_seconds(self._group.leader)
            yield
            self._paused_cpu += processes.cpu_seconds(self._group.leader) - cpu

    def _reading(self) -> Mark:
        trial_cpu, times = processes.cpu_seconds(self._group.leader), self.timeline.times
        cores = psutil.cpu_times(percpu=True)
        idle = sum(
            cores[core].idle + getattr(cores[core], "iowait", 0) for core in allowed_cores() if core < len(cores)
        )
        busy = time.perf_counter() * len(allowed_cores()) - idle
        return Mark(len(times), times[-1] if times else 0.0, trial_cpu - self._paused_cpu, busy - trial_cpu)

    def _mark(self) -> bool:
        self.timeline.marks.append(self._reading())
        if len(self.timeline.marks) == 1:  # the window opens
            if self._spec.own_time:
                channel.send(WaitsForTurns())
            return False
        is_complete = self.timeline.is_complete(self._spec.min_seconds)
        return self._after_epochs.all_are_done(is_complete, self._seconds_since_the_first_mark())

    def _is_hopeless(self) -> bool:
        line = self.timeline
        if not self._spec.give_up_below or self._seconds_since_the_first_mark() < _LEAST_SECONDS_TO_GIVE_UP:
            return False
        if line.skips_first_cycle or self._group.process.world > 1:
            return False  # a first epoch from S3 says little of the next, and a rank cannot stop alone
        if not (so_far := line.steady_rate()):
            return False
        rate, rounds = so_far
        return rate * (1 + 1 / rounds) < self._spec.give_up_below  # up to a round may be done but not delivered
