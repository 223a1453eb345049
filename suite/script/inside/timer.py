"""Times the script itself, as it stands or with the winners applied as `suite run` applies them, and then stops it.

Workers run ahead while the model warms up, so the training pass is begun again after that, and timed from its start.
Then the epoch is ended early, and each validation is timed likewise.
"""

import atexit
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
from torch.utils.data import DataLoader

from suite.caching import store
from suite.catalog import steps
from suite.script.inside import applier, hooks, trainers
from suite.script.inside.messages import Plan, Target, Timing
from suite.script.inside.steps import WARM_UP_PASSES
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


_VALIDATION_SHARE = 0.5  # of the training's window
_FILLING_SHARE = 1 / 3  # the most of an epoch that is read to fill a cache


class _Revisiting:
    """A batch sampler that can go round the batches which it has given, as a later epoch finds them all in a cache."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches
        self._given: list[Any] = []
        self._revisited: list[Any] = []

    def revisit(self, count: int) -> None:
        self._revisited = self._given[:count]

    def __iter__(self) -> Iterator[Any]:
        if self._revisited:
            yield from islice(cycle(self._revisited), len(self._batches))
            return
        self._given = []
        for keys in self._batches:
            self._given.append(list(keys))
            yield keys

    def __len__(self) -> int:
        return len(self._batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)


class _Stopwatch:
    """Of one loader."""

    def __init__(self, window: Window) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.window, self._began = window, time.perf_counter()

    def note_asking(self) -> None:
        self.window.asked.append(time.perf_counter() - self._began)

    def note_arrival(self) -> None:
        self.window.waits.append(time.perf_counter() - self._began - self.window.asked[-1])

    def leave_out(self, seconds: float) -> None:
        self._began += seconds


class _Timer:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._training = plan, plan.targets[0]
        self._stopper = hooks.Stopper(lambda: self._report(is_stopped=True))
        self._loop = trainers.Loop()
        self._stopwatches: dict[int, _Stopwatch] = {}  # by position among the targets
        self._filling: Window | None = None  # of the training loader's cache
        self._revisiting: _Revisiting | None = None
        self._problem: str | None = None
        self._pid: int | None = None  # of the process that trains
        self._drawn = 0  # training batches
        self._backward_passes = self._backward_passes_at_last_draw = 0
        self._validating_since: float | None = None
        self._is_training_timed = False

    def backward(self) -> None:
        self._backward_passes += 1

    def begin(self, loader: DataLoader, start: hooks.Start) -> Iterator[Any]:
        if self._stopper.is_working:
            return start()
        with self._stopper.working():
            target, loop = self._tuned_target(loader), trainers.running()
        if target is self._training:
            return self._begin_training(loader, start, loop)
        if target is None or target.timed_batches is None or loop.is_checking_sanity or not self._backward_passes:
            with self._stopper.working():
                return hooks.Pass(start(), self._read)
        return self._begin_validation(target, loader, start)

    def _tuned_target(self, loader: DataLoader) -> Target | None:
        is_new, target = applier.is_new(loader), applier.target_of(loader, self._plan)
        if target and is_new:
            if target is self._training and target.settings.get("cache") and loader.batch_sampler is not None:
                self._revisiting = vars(loader)["batch_sampler"] = _Revisiting(loader.batch_sampler)
            self._problem = applier.apply(target, loader)
            if self._problem:
                self._stopper.stop()
        return target

    def _begin_training(self, loader: DataLoader, start: hooks.Start, loop: trainers.Loop) -> Iterator[Any]:
        if not self._plan.new_iterator_for_each_step:
            if self._is_training_timed or 0 in self._stopwatches:  # the next epoch
                self._stop_if_first_rank()
            self._drawn = 0
        self._loop, self._pid = loop, os.getpid()
        with self._stopper.working():
            return hooks.Pass(start(), partial(self._next_training_batch, loader, start))

    def _next_training_batch(self, loader: DataLoader, start: hooks.Start, running: hooks.Pass) -> Any:
        if self._is_training_timed:
            return self._after_training(running)
        if self._validating_since and 0 in self._stopwatches:
            self._stopwatches[0].leave_out(time.perf_counter() - self._validating_since)
        self._validating_since = None
        begins_an_update = self._backward_passes > self._backward_passes_at_last_draw or self._training.draws == 1
        self._backward_passes_at_last_draw = self._backward_passes
        if stopwatch := self._stopwatches.get(0):
            stopwatch.note_asking()
        if stopwatch is None:
            if begins_an_update and self._drawn >= WARM_UP_PASSES + 1:  # one may have been read ahead
                self._begin_again(loader, start, running)
        elif self._has_filled_the_cache(begins_an_update):
            assert self._revisiting
            self._filling = stopwatch.window
            self._revisiting.revisit(self._filling.consumed)
            self._begin_again(loader, start, running)
        elif stopwatch.window.is_full:
            self._end_training()
            return self._after_training(running)
        try:
            batch = self._read(running, self._stopwatches.get(0))
        except StopIteration:  # a stream, whose length was not known
            self._end_training()
            raise
        self._drawn += 1
        if self._drawn == self._training.timed_batches and not self._plan.new_iterator_for_each_step:
            self._end_training()
        return batch

    def _has_filled_the_cache(self, begins_an_update: bool) -> bool:
        if self._revisiting is None or self._filling or self._plan.new_iterator_for_each_step:
            return False
        window = self._stopwatches[0].window
        return begins_an_update and (window.is_full or 0 < _FILLING_SHARE * window.batches <= window.consumed)

    def _begin_again(self, loader: DataLoader, start: hooks.Start, running: hooks.Pass) -> None:
        batches, seconds = self._training.timed_batches or 0, self._plan.window_seconds
        if self._plan.new_iterator_for_each_step:
            stopwatch = _Stopwatch(Window(0, 1, batches, seconds))
        else:
            window = Window(loader.num_workers, self._training.draws, batches, seconds)
            with self._stopper.working():
                running.inner = None  # its workers end before the clock starts
                stopwatch = _Stopwatch(window)
                running.inner = start()
            if loader.persistent_workers:  # they have finished the batches of the abandoned pass meanwhile
                stopwatch = _Stopwatch(window)
        stopwatch.note_asking()
        self._stopwatches[0] = stopwatch

    def _end_training(self) -> None:
        self._is_training_timed = True
        if not self._untimed_validations():
            self._stop_if_first_rank()
        else:
            self._report_so_far()
            self._stopper.stop_at_any_effect()

    def _after_training(self, running: hooks.Pass) -> Any:
        if hooks.is_first_rank() and self._loop.end_epoch():
            raise StopIteration
        return self._read(running)

    def _untimed_validations(self) -> list[int]:
        timed = [position for position, target in enumerate(self._plan.targets) if target.timed_batches is not None]
        return [position for position in timed if position not in (0, *self._stopwatches)]

    def _begin_validation(self, target: Target, loader: DataLoader, start: hooks.Start) -> Iterator[Any]:
        self._validating_since = self._validating_since or time.perf_counter()
        seconds = _VALIDATION_SHARE * self._plan.window_seconds
        stopwatch = _Stopwatch(Window(loader.num_workers, 1, target.timed_batches or 0, seconds))
        self._stopwatches[self._plan.targets.index(target)] = stopwatch
        with self._stopper.working():
            return hooks.Pass(start(), partial(self._next_validation_batch, stopwatch))

    def _next_validation_batch(self, stopwatch: _Stopwatch, running: hooks.Pass) -> Any:
        stopwatch.note_asking()
        if self._is_training_timed and stopwatch.window.is_full:
            if not self._untimed_validations():
                self._stopper.stop()
            self._report_so_far()
            raise StopIteration
        return self._read(running, stopwatch)

    def _read(self, running: hooks.Pass, stopwatch: _Stopwatch | None = None) -> Any:
        with self._stopper.working():
            batch = next(running.inner)
        if stopwatch:
            stopwatch.note_arrival()
        return batch

    def _stop_if_first_rank(self) -> None:
        if hooks.is_first_rank():  # which needs the others for its last step
            self._stopper.stop()

    def exits(self) -> None:
        if os.getpid() == self._pid and (self._is_training_timed or not hasattr(sys, "last_value")):
            self._stopper.stop()

    def _report_so_far(self) -> None:
        with self._stopper.working():
            self._report(is_stopped=False)

    def _report(self, is_stopped: bool) -> None:
        paces = {position: stopwatch.window.pace() for position, stopwatch in self._stopwatches.items()}
        if self._revisiting and not (self._filling or self._plan.new_iterator_for_each_step):
            paces[0] = None  # it has shown only how the cache is filled
        measured = {position: pace for position, pace in paces.items() if pace}
        first_pace = self._filling.pace() if self._filling else None
        timing = Timing(is_stopped, measured, first_pace, self._problem, expects_validation=not is_stopped)
        timing.log_folders = self._loop.log_folders()
        timing.write(self._plan.report)


def install(plan: Plan) -> None:
    store.rehearse()
    timer = _Timer(plan)
    hooks.watch_loaders(timer.begin)
    hooks.call_before(torch.autograd, "backward", timer.backward)
    atexit.register(timer.exits)
