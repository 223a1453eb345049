"""Watches the script's DataLoaders until one has fed some training steps, and then stops it where it stands."""

import atexit
import copy
import inspect
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from suite.capture import handover, report, saving
from suite.capture.seen import MOST_STEPS, Seen
from suite.trial import origins
from suite.values.stages import Cost

_WITHOUT_BACKWARD = 10.0  # seconds for which a shuffling loader must run to count as training without a backward pass
_WITHOUT_A_LOADER = 200  # backward passes after which a script will hardly begin to read one


class _Step(NamedTuple):
    """One that is running."""

    seen: Seen
    iterator: Any
    wall: float
    cpu: float


class _Watcher:
    def __init__(self) -> None:
        self.seen: list[Seen] = []
        self.patches = ExitStack()
        self._pid, self._wanted = os.getpid(), os.environ.get(report.LOADER_VARIABLE)
        self._step: _Step | None = None
        self._last_read: Seen | None = None
        self._reading: set[int] = set()  # the threads that are inside a loader
        self._finishing_thread: int | None = None
        self._backward_passes = 0

    def made(self, loader: DataLoader) -> None:
        self.seen.append(Seen(loader))
        self._pid = os.getpid()

    def starts(self, iterator: Any, loader: DataLoader, *rest: Any) -> None:
        if all(own.loader is not loader for own in self.seen):  # a copy
            self.made(loader)
        iterator._suite_seen = next(own for own in self.seen if own.loader is loader)

    def next_batch(self, iterator: Any, read: Callable[[Any], Any]) -> Any:
        """The script wants its next batch, so the step on the last one is over."""
        seen = iterator._suite_seen
        if iterator._num_yielded == 0 and not seen.replayed:
            seen.epochs += 1
        seen.first_asked, seen.trainer = seen.first_asked or time.monotonic(), seen.trainer or _running_trainer()
        seen.thread = threading.get_ident()
        self._end_step(counts=self._step is not None and self._step.seen is seen)
        if seen.is_filling_a_queue:
            seen.steps.clear()
        has_enough = seen.steps and (seen.has_enough_steps or seen.epochs > 1)
        if self._is_training(seen) and has_enough and _is_first_rank():  # which needs the others for its last step
            self._finish(seen)
        if seen.needs_replay and not seen.replayed:
            seen.replayed.append(self._read(seen, iterator, read))
        batch = copy.copy(seen.replayed[0]) if seen.replayed else self._read(seen, iterator, read)
        self._begin_step(seen, iterator)
        return batch

    def _read(self, seen: Seen, iterator: Any, read: Callable[[Any], Any]) -> Any:
        self._reading.add(seen.thread)
        try:
            return read(iterator)
        except StopIteration:
            if seen.trains and seen.steps and not seen.is_prefetched:  # a checkpoint comes next
                self._finish(seen)
            raise
        finally:
            self._reading.discard(seen.thread)

    def backward(self, *arguments: Any) -> None:
        self._backward_passes += 1
        if self._backward_passes == 1 and (safetensors := sys.modules.get("safetensors.torch")):
            _call_before(safetensors, "serialize_file", self.saves)
        if self._backward_passes > _WITHOUT_A_LOADER and not any(seen.first_asked for seen in self.seen):
            self._finish(None)
        seen = self._last_read
        if seen is None:
            return
        is_prefetched = seen.thread != threading.get_ident()
        if self._step or is_prefetched:
            seen.is_prefetched = is_prefetched
            seen.backward_passes += 1

    def saves(self, *arguments: Any) -> None:
        thread = threading.get_ident()
        if os.getpid() != self._pid or thread in (*self._reading, self._finishing_thread):
            return  # a Dataset may cache its samples in such files, and we write one ourselves
        if self._backward_passes:
            self._finish(self._likeliest())
        if any(seen.shuffles for seen in self.seen) and (likeliest := self._likeliest()):
            self._finish(likeliest)

    def changes_a_checkpoint(self) -> None:
        if any(seen.trains for seen in self.seen):  # before that, it may be downloading weights
            self.saves()

    def exits(self) -> None:
        if os.getpid() != self._pid:
            return
        has_failed = hasattr(sys, "last_value")  # whatever it did before it raised
        if not has_failed and (likeliest := self._likeliest()):
            self._finish(likeliest)
        if self.seen:
            handover.write(self.seen, None, is_stopped=False)

    def _likeliest(self) -> Seen | None:
        """Of those that it has iterated."""
        self._end_step(counts=bool(self._step and not self._step.seen.steps))
        iterated = [seen for seen in self.seen if seen.steps and self._may_be(seen)]
        return max(iterated, key=lambda seen: (seen.trains, seen.shuffles, len(seen.steps)), default=None)

    def _begin_step(self, seen: Seen, iterator: Any) -> None:
        if not self._may_be(seen):
            return
        self._last_read = seen
        if len(seen.steps) <= MOST_STEPS or seen.is_prefetched:
            _signal_workers(iterator, signal.SIGSTOP)  # the step is timed alone: a study adds the workers back
            self._step = _Step(seen, iterator, time.perf_counter(), time.process_time())

    def _end_step(self, counts: bool) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        if counts:
            step.seen.steps.append(Cost(time.perf_counter() - step.wall, time.process_time() - step.cpu))
        _signal_workers(step.iterator, signal.SIGCONT)

    def _may_be(self, seen: Seen) -> bool:
        if self._wanted is None:
            return not (seen.trainer and not seen.trainer.training)
        number = self.seen.index(seen) + 1
        return self._wanted == str(number) or f"/{origins.of(seen.loader)}".endswith(f"/{self._wanted}")

    def _is_training(self, seen: Seen) -> bool:
        runs_on = seen.epochs > 1 or time.monotonic() - seen.first_asked > _WITHOUT_BACKWARD
        return self._may_be(seen) and (seen.trains or self._wanted is not None or (seen.shuffles and runs_on))

    def _finish(self, seen: Seen | None) -> NoReturn:
        if self._finishing_thread is None:
            self._finishing_thread = threading.get_ident()
            self.patches.close()
            if _is_first_rank():
                handover.write(self.seen, seen, is_stopped=True)
        while True:
            signal.pause()  # the suite ends us, before any `finally` of the script's can save


def install() -> None:
    watcher, read = _Watcher(), _BaseDataLoaderIter.__next__
    watcher.patches.enter_context(origins.noting(watcher.made))
    _BaseDataLoaderIter.__next__ = lambda iterator: watcher.next_batch(iterator, read)
    _call_before(_BaseDataLoaderIter, "__init__", watcher.starts)
    _call_before(torch.autograd, "backward", watcher.backward)
    _call_before(torch, "save", watcher.saves)
    saving.watch(watcher.changes_a_checkpoint)
    atexit.register(watcher.exits)


def _call_before(owner: Any, name: str, hook: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def hooked(*arguments: Any, **keywords: Any) -> Any:
        hook(*arguments)
        return original(*arguments, **keywords)

    setattr(owner, name, hooked)


def _is_first_rank() -> bool:
    return not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0


def _running_trainer() -> Any:
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        owner = frame.f_locals.get("self") if frame.f_code.co_name == "_run" else None
        if hasattr(owner, "fit_loop"):
            return owner
    return None


def _signal_workers(iterator: Any, number: int) -> None:
    for worker in getattr(iterator, "_workers", []):
        if worker.is_alive():
            os.kill(worker.pid, number)
