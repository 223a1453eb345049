"""Watches the script's DataLoaders until one has fed some training steps, and validation some more. Then stops it."""

import atexit
import copy
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch.utils.data import DataLoader

from suite.script.inside import hooks, steps, terms, trainers
from suite.script.inside.handover import Handover
from suite.script.inside.iteration import EndOfPass, Iteration, NextBatch, PassListener
from suite.script.inside.messages import Instructions
from suite.script.inside.steps import Interval
from suite.script.inside.stopping import Stopper
from suite.script.inside.watched import Watched
from suite.system import study_folder
from suite.user_loader import origins

_WITHOUT_BACKWARD = 10.0  # seconds for which a shuffling loader must run to count as training without a backward pass
# A script will hardly begin to read a loader after that many backward passes, or after that long and a few of them.
_WITHOUT_A_LOADER, _SECONDS_WITHOUT_A_LOADER, _FEWEST_WITHOUT_A_LOADER = 200, 5.0, 10
_MOST_INTERVALS = 2048  # of one loader; no script draws more batches together
_VALIDATION_BATCHES = 8  # to time
_REPLAY_SECONDS = 0.001  # for each batch, so that a thread with an endless queue does not fill the memory


@dataclass
class _Step:
    """This is a step that has begun, with the clocks' readings at its start."""

    watched: Watched
    iterator: object  # kept, as its end would wait for the workers that are paused
    batches: int
    wall: float
    cpu: float
    backward_passes: int = 0


class _Watcher(PassListener):
    def __init__(self, instructions: Instructions) -> None:
        super().__init__()
        self._wanted, self._pid = instructions.loader, os.getpid()
        self._wants_others = instructions.wants_others
        self._all: list[Watched] = []
        self._handover = Handover(instructions.report, self._all)
        self._stopper = Stopper(lambda: self._handover.write(self._taken, is_stopped=True))
        self._taken: Watched | None = None  # once its step has been timed
        self._step: _Step | None = None
        self._last_read: Watched | None = None
        self._asked_at = 0.0
        self._backward_passes = self._most_backward_passes = 0
        self._unfed_passes, self._unfed_since = 0, 0.0  # backward ones, less the batches that were drawn for them
        self._prefetched_step: _Step | None = None
        self._prefetched_batches = 0  # that backward passes have accounted for

    def made(self, loader: DataLoader) -> None:
        if not self._stopper.is_working:
            terms.note(loader)
            self._all.append(Watched(loader))
            self._pid = os.getpid()

    def begin(self, running: Iteration) -> NextBatch:
        if self._stopper.is_working:  # a loader inside a Dataset
            running.start()
            return lambda running: next(running.inner)
        loader = running.loader
        if all(watched.loader is not loader for watched in self._all):  # a copy
            self.made(loader)
        watched = next(watched for watched in self._all if watched.loader is loader)
        self._end_step()
        if watched.is_broken_off and not watched.is_exhausted and not self._taken:
            watched.has_ended = True
        self._take_if_timed(watched)
        if watched is self._taken:  # the next epoch
            self._stopper.stop()
        self._note_place_in_the_epoch(watched)
        watched.begin_pass(trainers.running(), origins.running_line())
        earlier = set(multiprocessing.active_children())
        with self._stopper.working():
            running.start()
        if started := set(multiprocessing.active_children()) - earlier:  # persistent workers start only once
            watched.workers = [worker.pid for worker in started if worker.pid]
        return partial(self._next_batch, watched)

    def _note_place_in_the_epoch(self, watched: Watched) -> None:
        if self._taken:
            watched.follows_the_epoch = True
        elif training := next((other for other in self._all if other.trains and other is not watched), None):
            watched.began_after.append(len(training.intervals))

    def _next_batch(self, watched: Watched, running: Iteration) -> object:
        """The script wants its next batch, so the step on the last one is over."""
        watched.first_asked, watched.thread = watched.first_asked or time.monotonic(), threading.get_ident()
        self._end_step()
        self._take_if_timed(watched)
        if self._taken and self._ends_early(watched):
            raise EndOfPass
        try:
            batch = self._read(watched, running)
        except StopIteration:
            watched.has_ended = True
            self._take_if_timed(watched)
            if not watched.trains:  # it may have drawn the whole epoch before its first step
                self._begin_step(watched, running, batches=0)
            raise
        watched.drawn += 1
        self._unfed_passes = min(0, self._unfed_passes) - 1
        watched.waits.append(time.perf_counter() - self._asked_at)
        self._begin_step(watched, running, batches=1)
        return batch

    def _read(self, watched: Watched, running: Iteration) -> object:
        with self._stopper.working(), watched.reading():
            if not watched.needs_replay:
                return next(running.inner)
            if not watched.replayed:
                watched.replayed.append(next(running.inner))
        if watched.is_prefetched:
            time.sleep(_REPLAY_SECONDS)
        return copy.copy(watched.replayed[0])

    def _take_if_timed(self, asking: Watched) -> None:
        if self._taken or not hooks.is_first_rank():  # the first needs the others for its last step
            return
        for watched in filter(self._is_training, self._all):
            if watched.is_exhausted or (
                watched is asking and steps.has_enough(watched.intervals, sum(watched.waits[1:]))
            ):
                self._take(watched)
                return

    def _take(self, training: Watched) -> None:
        """Stops the script, unless the end of its epoch may show a validation that has not been seen yet."""
        self._taken = training
        others = self._handover.others(training)
        may_validate = training.loop.will_validate or any(not other.began_after for other in others)
        is_alone = not (hooks.has_ranks() or training.is_prefetched)
        if (
            not (self._wants_others and may_validate and is_alone and training.trains)
            or training.has_new_iterator_for_each_step
        ):
            self._stopper.stop()
        self._report_so_far()
        self._stopper.stop_at_any_effect()
        # It may still hold an update's batches, and one that was read ahead.
        self._most_backward_passes = (
            self._backward_passes + 2 * steps.updates(training.intervals)[-1].backward_passes + 2
        )

    def _ends_early(self, watched: Watched) -> bool:
        if watched is self._taken:
            return watched.loop.end_epoch()
        if not watched.follows_the_epoch or watched.drawn < _VALIDATION_BATCHES:
            return False
        self._report_so_far()  # the script may not survive a validation without an end
        return True

    def _report_so_far(self) -> None:
        with self._stopper.working():
            self._handover.write(self._taken, is_stopped=False)

    def backward(self) -> None:
        if self._stopper.is_working:
            return
        self._backward_passes += 1
        if self._backward_passes == 1:
            with self._stopper.working():
                study_folder.mark_training()
        if self._taken:
            if self._backward_passes > self._most_backward_passes:
                self._stopper.stop()
        elif self._trains_without_a_loader():
            self._stopper.stop()
        elif self._last_read is None:
            return
        elif self._last_read.thread != threading.get_ident():
            self._time_behind_a_thread(self._last_read)
        elif self._step:
            self._step.backward_passes += 1
            self._step.watched.backward_passes += 1

    def _trains_without_a_loader(self) -> bool:
        """Counts this backward pass among those that no batch accounts for, and tells whether those are too many."""
        read = [watched for watched in self._all if watched.first_asked]
        self._unfed_passes += 1
        if self._unfed_passes <= 1 or not all(watched.is_exhausted for watched in read):
            self._unfed_passes, self._unfed_since = min(1, self._unfed_passes), time.monotonic()
            return False
        is_long = time.monotonic() > self._unfed_since + _SECONDS_WITHOUT_A_LOADER
        if not (is_long and self._unfed_passes > _FEWEST_WITHOUT_A_LOADER):
            return not read and self._unfed_passes > _WITHOUT_A_LOADER
        self._handover.read_ahead = read[-1].key.describe() if read else None
        return True

    def _time_behind_a_thread(self, watched: Watched) -> None:
        """Times a step from one backward pass to the next, since a prefetching thread draws at its own pace."""
        if self._prefetched_step is None:
            watched.is_prefetched, self._prefetched_batches = True, watched.drawn
            watched.intervals.clear()
        else:
            batches = min(1, max(0, watched.drawn - self._prefetched_batches))
            self._prefetched_batches += batches
            watched.intervals.append(_interval(self._prefetched_step)._replace(asynchronous=0.0, batches=batches))
        watched.backward_passes += 1
        self._take_if_timed(watched)
        self._prefetched_step = _Step(watched, None, 1, time.perf_counter(), time.process_time(), backward_passes=1)

    def exits(self) -> None:
        if os.getpid() != self._pid:
            return
        has_failed = hasattr(sys, "last_value")  # whatever it did before it raised
        self._end_step()
        if not (self._taken or has_failed):
            iterated = [watched for watched in self._all if watched.intervals and self._may_be_taken(watched)]
            self._taken = max(iterated, key=_likelihood_of_training, default=None)
        if self._taken:
            self._stopper.stop()
        if self._all:
            self._report_so_far()

    def _begin_step(self, watched: Watched, running: Iteration, batches: int) -> None:
        if self._may_be_taken(watched):
            self._last_read = watched
        if watched.is_prefetched or len(watched.intervals) >= _MOST_INTERVALS:
            return
        if watched.trains or len(watched.intervals) < steps.ENOUGH_BATCHES:
            _signal_workers(watched, signal.SIGSTOP)  # the step is timed alone: a study adds the workers back
        self._step = _Step(watched, running.inner, batches, time.perf_counter(), time.process_time())

    def _end_step(self) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        if not step.watched.is_prefetched and (step.batches or step.backward_passes):
            step.watched.intervals.append(_interval(step))
        self._asked_at = time.perf_counter()
        _signal_workers(step.watched, signal.SIGCONT)

    def _may_be_taken(self, watched: Watched) -> bool:
        if self._wanted is None:
            return not watched.validates
        number = self._all.index(watched) + 1
        lines = (watched.key.built_at, origins.origin_of(watched.loader).rebuilt_at)
        return self._wanted == str(number) or any(f"/{line}".endswith(f"/{self._wanted}") for line in lines)

    def _is_training(self, watched: Watched) -> bool:
        if not (watched.intervals and self._may_be_taken(watched)):
            return False
        runs_on = watched.passes > 1 or watched.seconds_since_first_asked() > _WITHOUT_BACKWARD
        return watched.trains or self._wanted is not None or (watched.key.shuffles is True and runs_on)


def install(instructions: Instructions) -> None:
    watcher = _Watcher(instructions)
    hooks.listen(watcher)
    hooks.call_before(torch.autograd, "backward", watcher.backward)
    atexit.register(watcher.exits)


def _interval(step: _Step) -> Interval:
    """Measures a step that ends now."""
    cpu, host_done = time.process_time() - step.cpu, time.perf_counter()  # waiting for the GPU spins a CPU
    if not torch.cuda.is_initialized():
        return Interval(host_done - step.wall, cpu, 0.0, step.backward_passes, step.batches)
    torch.cuda.synchronize()
    device_done = time.perf_counter()
    return Interval(device_done - step.wall, cpu, device_done - host_done, step.backward_passes, step.batches)


def _likelihood_of_training(watched: Watched) -> tuple[bool, bool, int]:
    return watched.trains, bool(watched.key.shuffles), len(watched.intervals)


def _signal_workers(watched: Watched, number: int) -> None:
    for worker in multiprocessing.active_children():
        if worker.pid and worker.pid in watched.workers:
            with suppress(ProcessLookupError):
                os.kill(worker.pid, number)
