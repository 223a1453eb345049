"""Times the script itself, as it stands or with the winners applied as `suite run` applies them, and then stops it.

Workers run ahead while the model warms up, so the training pass is begun again after that, and timed from its start.
Then the epoch is ended early, and each validation is timed likewise.
"""

import atexit
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice

import torch
from torch.utils.data import BatchSampler, DataLoader

from suite.caching import store
from suite.script.inside import applier, hooks, trainers
from suite.script.inside.iteration import EndOfPass, Iteration, NextBatch, PassListener
from suite.script.inside.messages import Instructions, Target, Timing
from suite.script.inside.passes import TimedPass
from suite.script.inside.steps import WARM_UP_PASSES
from suite.script.inside.stopping import Stopper
from suite.user_loader import inspection

_VALIDATION_SHARE = 0.5  # of the training's window
_FILLING_SHARE = 1 / 3  # the most of an epoch that is read to fill a cache


class _Revisiting:
    """This batch sampler can repeat its first batches, so that they all come from a cache as in a later epoch."""

    def __init__(self, batches: BatchSampler) -> None:
        self._batches = batches
        self._given: list[list[int]] = []
        self._revisited: list[list[int]] = []

    def revisit(self, count: int) -> None:
        self._revisited = self._given[:count]

    def __iter__(self) -> Iterator[list[int]]:
        if self._revisited:
            yield from islice(cycle(self._revisited), inspection.length(self._batches))
            return
        self._given = []
        for keys in self._batches:
            self._given.append(list(keys))
            yield keys

    def __len__(self) -> int:
        return len(self._batches)

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_batches"), name)


class _Timer(PassListener):
    def __init__(self, instructions: Instructions) -> None:
        super().__init__()
        self._instructions, self._training = instructions, instructions.targets[0]
        self._stopper = Stopper(lambda: self._report(is_stopped=True))
        self._loop = trainers.Loop()
        self._passes: dict[int, TimedPass] = {}  # by position among the targets
        self._filling: TimedPass | None = None  # of the training loader's cache
        self._revisiting: _Revisiting | None = None
        self._problem: str | None = None
        self._pid: int | None = None  # of the process that trains
        self._drawn = 0  # training batches
        self._backward_passes = self._backward_passes_at_last_draw = 0
        self._validating_since: float | None = None
        self._is_training_timed = False

    def backward(self) -> None:
        self._backward_passes += 1

    def meet(self, loader: DataLoader) -> None:
        if self._stopper.is_working or not applier.is_new(loader):
            return
        with self._stopper.working():
            if not (target := applier.target_of(loader, self._instructions)):
                return
            if target is self._training and target.settings.get("cache") and loader.batch_sampler is not None:
                self._revisiting = vars(loader)["batch_sampler"] = _Revisiting(loader.batch_sampler)
            self._problem = applier.apply(target, loader)
            if target is self._training:
                applier.limit_threads(self._instructions)
        if self._problem:
            self._stopper.stop()

    def begin(self, running: Iteration) -> NextBatch:
        if not self._stopper.is_working:
            target, loop = applier.target_of(running.loader, self._instructions), trainers.running()
            if target is self._training:
                return self._begin_training(running, loop)
            if target and target.timed_batches is not None and self._backward_passes and not loop.is_checking_sanity:
                return self._begin_validation(target, running)
        self._start(running)
        return self._read

    def _start(self, running: Iteration) -> None:
        with self._stopper.working():
            running.start()

    def _begin_training(self, running: Iteration, loop: trainers.Loop) -> NextBatch:
        if not self._instructions.new_iterator_for_each_step:
            if self._is_training_timed or 0 in self._passes:  # the next epoch
                self._stop_if_first_rank()
            self._drawn = 0
        self._loop, self._pid = loop, os.getpid()
        self._start(running)
        return self._next_training_batch

    def _next_training_batch(self, running: Iteration) -> object:
        if self._is_training_timed:
            return self._after_training(running)
        if self._validating_since and 0 in self._passes:
            self._passes[0].leave_out(time.perf_counter() - self._validating_since)
        self._validating_since = None
        begins_an_update = self._backward_passes > self._backward_passes_at_last_draw or self._training.draws == 1
        self._backward_passes_at_last_draw = self._backward_passes
        if timed := self._passes.get(0):
            timed.note_asking()
        if timed is None:
            if begins_an_update and self._drawn >= WARM_UP_PASSES + 1:  # one may have been read ahead
                self._begin_again(running)
        elif self._has_filled_the_cache(begins_an_update):
            assert self._revisiting is not None  # its truth is its length, which an endless one lacks
            self._filling = timed
            self._revisiting.revisit(self._filling.consumed)
            self._begin_again(running)
        elif timed.is_long_enough and not self._is_filling_the_cache():
            self._end_training()
            return self._after_training(running)
        try:
            batch = self._read(running, self._passes.get(0))
        except StopIteration:  # a stream, whose length was not known
            self._end_training()
            raise
        self._drawn += 1
        if self._drawn == self._training.timed_batches and not self._instructions.new_iterator_for_each_step:
            self._end_training()
        return batch

    def _is_filling_the_cache(self) -> bool:
        return not (self._revisiting is None or self._filling or self._instructions.new_iterator_for_each_step)

    def _has_filled_the_cache(self, begins_an_update: bool) -> bool:
        if not self._is_filling_the_cache():
            return False
        timed = self._passes[0]
        has_enough = timed.is_long_enough and timed.consumed >= self._training.fewest_cached
        return begins_an_update and (has_enough or 0 < _FILLING_SHARE * timed.batches <= timed.consumed)

    def _begin_again(self, running: Iteration) -> None:
        batches, seconds = self._training.timed_batches or 0, self._instructions.window_seconds
        if self._instructions.new_iterator_for_each_step:
            timed = _timed_pass(None, 1, batches, seconds)
        else:
            with self._stopper.working():
                running.abandon()  # its workers end before the clock starts
                timed = _timed_pass(running.loader, self._training.draws, batches, seconds)
                running.start()
            if running.loader.persistent_workers:  # they have finished the batches of the abandoned pass meanwhile
                timed.start_the_clock()
        self._passes[0] = timed

    def _end_training(self) -> None:
        self._is_training_timed = True
        if not self._untimed_validations():
            self._stop_if_first_rank()
        else:
            self._report_so_far()
            self._stopper.stop_at_any_effect()

    def _after_training(self, running: Iteration) -> object:
        if hooks.is_first_rank() and self._loop.end_epoch():
            raise EndOfPass
        return self._read(running)

    def _untimed_validations(self) -> list[int]:
        wanted = [
            position for position, target in enumerate(self._instructions.targets) if target.timed_batches is not None
        ]
        return [position for position in wanted if position not in (0, *self._passes)]

    def _begin_validation(self, target: Target, running: Iteration) -> NextBatch:
        self._validating_since = self._validating_since or time.perf_counter()
        seconds = _VALIDATION_SHARE * self._instructions.window_seconds
        timed = _timed_pass(running.loader, 1, target.timed_batches or 0, seconds)
        self._passes[self._instructions.targets.index(target)] = timed
        self._start(running)
        return partial(self._next_validation_batch, timed)

    def _next_validation_batch(self, timed: TimedPass, running: Iteration) -> object:
        timed.note_asking()
        if self._is_training_timed and timed.is_long_enough:
            if not self._untimed_validations():
                self._stopper.stop()
            self._report_so_far()
            raise EndOfPass
        return self._read(running, timed)

    def _read(self, running: Iteration, timed: TimedPass | None = None) -> object:
        with self._stopper.working():
            batch = next(running.inner)
        if timed:
            timed.note_arrival()
        return batch

    def _stop_if_first_rank(self) -> None:
        if hooks.is_first_rank():  # the other ranks go on, as the first needs them for its last step
            self._stopper.stop()

    def exits(self) -> None:
        if os.getpid() == self._pid and (self._is_training_timed or not hasattr(sys, "last_value")):
            self._stopper.stop()

    def _report_so_far(self) -> None:
        with self._stopper.working():
            self._report(is_stopped=False)

    def _report(self, is_stopped: bool) -> None:
        paces = {position: timed.pace() for position, timed in self._passes.items()}
        if self._is_filling_the_cache():
            paces[0] = None  # it has shown only how the cache is filled
        measured = {position: pace for position, pace in paces.items() if pace}
        first_pace = self._filling.pace() if self._filling else None
        timing = Timing(is_stopped, measured, first_pace, self._problem, expects_validation=not is_stopped)
        timing.log_folders = self._loop.log_folders()
        timing.write(self._instructions.report)


def _timed_pass(loader: DataLoader | None, draws: int, batches: int, seconds: float) -> TimedPass:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # earlier steps are no part of this pass
    if loader is None:
        return TimedPass(0, draws, batches, seconds)
    return TimedPass(loader.num_workers, draws, batches, seconds, runs_on=inspection.runs_on(loader))


def install(instructions: Instructions) -> None:
    store.rehearse()
    timer = _Timer(instructions)
    hooks.listen(timer)
    hooks.call_before(torch.autograd, "backward", timer.backward)
    atexit.register(timer.exits)
