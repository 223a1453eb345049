"""Watches the script's DataLoaders until one has fed some training steps, and then stops it where it stands."""

import atexit
import inspect
import os
import pickle
import signal
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import torch
from torch.utils.data import DataLoader, SequentialSampler
from torch.utils.data.dataloader import _BaseDataLoaderIter

from suite.capture import new_files, report
from suite.system import references
from suite.trial import origins
from suite.values.errors import InputError
from suite.values.stages import Cost

_WARM_UP, _MOST_STEPS = 3, 40
_ENOUGH_SECONDS = 3.0
_WITHOUT_BACKWARD = 10.0  # seconds for which a shuffling loader must run to count as training without a backward pass


@dataclass
class _Seen:
    loader: DataLoader
    steps: list[Cost] = field(default_factory=list)
    first_asked: float = 0.0
    epochs: int = 0
    trains: bool = False
    trainer: Any = None

    @property
    def shuffles(self) -> bool:
        return not isinstance(getattr(self.loader.batch_sampler, "sampler", self.loader.sampler), SequentialSampler)

    @property
    def timed(self) -> list[Cost]:
        return self.steps[min(_WARM_UP, len(self.steps) - 1) :]

    def describe(self) -> str:
        size = ""
        with suppress(TypeError):
            size = f" of {len(self.loader.dataset):,} samples"
        return f"{origins.of(self.loader) or 'in a library'} ({type(self.loader.dataset).__name__}{size})"


class _Watcher:
    def __init__(self) -> None:
        self.seen: list[_Seen] = []
        self._pid, self._wanted = os.getpid(), os.environ.get(report.LOADER_VARIABLE)
        self._stepping: tuple[_Seen, Any, float, float] | None = None  # with its iterator, and since when
        self.patches = ExitStack()

    def made(self, loader: DataLoader) -> None:
        self.seen.append(_Seen(loader))
        self._pid = os.getpid()

    def record_of(self, loader: DataLoader) -> _Seen:
        if all(own.loader is not loader for own in self.seen):  # a copy
            self.made(loader)
        return next(own for own in self.seen if own.loader is loader)

    def asks(self, seen: _Seen) -> None:
        """The script wants its next batch, so the step on the last one is over."""
        seen.first_asked, seen.trainer = seen.first_asked or time.monotonic(), seen.trainer or _running_trainer()
        self._end_step(counts=self._stepping is not None and self._stepping[0] is seen)
        enough = len(seen.steps) >= _MOST_STEPS or sum(cost.wall for cost in seen.steps[1:]) > _ENOUGH_SECONDS
        if self._is_training(seen) and seen.steps and (enough or seen.epochs > 1):
            self.finish(seen)

    def got(self, seen: _Seen, iterator: Any) -> None:
        if self._may_be(seen) and len(seen.steps) <= _MOST_STEPS:
            _signal_workers(iterator, signal.SIGSTOP)  # the step is timed alone: a study adds the workers back
            self._stepping = seen, iterator, time.perf_counter(), time.process_time()

    def backward(self) -> None:
        if self._stepping:
            self._stepping[0].trains = True

    def ends(self) -> None:
        """The script is about to save, or to exit: take the likeliest loader now, if it has iterated any."""
        if os.getpid() != self._pid:
            return
        self._end_step(counts=bool(self._stepping and not self._stepping[0].steps))
        if iterated := [seen for seen in self.seen if seen.steps and self._may_be(seen)]:
            self.finish(max(iterated, key=lambda seen: (seen.trains, seen.shuffles, len(seen.steps))))

    def exits(self) -> None:
        if not hasattr(sys, "last_value"):  # a script that raised has failed, whatever it did before
            self.ends()
        if self.seen and os.getpid() == self._pid:
            _write(report.Report([seen.describe() for seen in self.seen]))

    def _end_step(self, counts: bool) -> None:
        if self._stepping is None:
            return
        seen, iterator, wall, cpu = self._stepping
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        if counts:
            seen.steps.append(Cost(time.perf_counter() - wall, time.process_time() - cpu))
        _signal_workers(iterator, signal.SIGCONT)
        self._stepping = None

    def _may_be(self, seen: _Seen) -> bool:
        if self._wanted is None:
            return not (seen.trainer and not seen.trainer.training)
        number = next(number for number, own in enumerate(self.seen, 1) if own is seen)
        return self._wanted == str(number) or f"/{origins.of(seen.loader)}".endswith(f"/{self._wanted}")

    def _is_training(self, seen: _Seen) -> bool:
        runs_on = seen.epochs > 1 or time.monotonic() - seen.first_asked > _WITHOUT_BACKWARD
        return self._may_be(seen) and (seen.trains or self._wanted is not None or (seen.shuffles and runs_on))

    def finish(self, seen: _Seen) -> NoReturn:
        self.patches.close()
        if not (torch.distributed.is_initialized() and torch.distributed.get_rank()):
            found = report.Report([own.describe() for own in self.seen], [own is seen for own in self.seen].index(True))
            found.steps = len(seen.timed)
            found.step = Cost(
                *(sum(getattr(cost, part) for cost in seen.timed) / found.steps for part in ("wall", "cpu"))
            )
            found.log_folders = [logger.log_dir for logger in getattr(seen.trainer, "loggers", []) if logger.log_dir]
            try:
                found.reference = references.name(_Portable(_at_rest(seen)))
            except InputError as error:
                found.problem = str(error).partition("(")[2].rpartition(")")[0]
            _write(found)
        while True:
            signal.pause()  # the suite ends us, before any `finally` of the script's can save


def install() -> None:
    watcher = _Watcher()
    watcher.patches.enter_context(origins.noting(watcher.made))

    def before(owner: Any, name: str, hook: Any) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def hooked(*arguments: Any, **keywords: Any) -> Any:
            hook(*arguments)
            return original(*arguments, **keywords)

        setattr(owner, name, hooked)
        watcher.patches.callback(setattr, owner, name, original)

    def starts(iterator: Any, loader: DataLoader, *rest: Any) -> None:
        iterator._suite_seen = watcher.record_of(loader)

    def fetch(iterator: Any) -> Any:
        seen = iterator._suite_seen
        seen.epochs += 1 if iterator._num_yielded == 0 else 0
        watcher.asks(seen)
        batch = original_next(iterator)
        watcher.got(seen, iterator)
        return batch

    original_next = _BaseDataLoaderIter.__next__
    _BaseDataLoaderIter.__next__ = fetch
    before(_BaseDataLoaderIter, "__init__", starts)
    before(torch.autograd, "backward", lambda *_: watcher.backward())
    before(
        torch, "save", lambda *_: watcher.ends() if any(seen.trains or seen.shuffles for seen in watcher.seen) else None
    )
    atexit.register(watcher.exits)


class _Portable:
    """Unpickles as the loader, in a process that then finds the script's modules."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader

    def __reduce__(self) -> tuple[Any, ...]:
        folders = [os.path.abspath(folder) for folder in sys.path if os.path.isdir(folder or ".")]
        return references.unpickle_with, (folders, cloudpickle.dumps(self._loader))


def _at_rest(seen: _Seen) -> DataLoader:
    loader = object.__new__(type(seen.loader))
    for name, part in vars(seen.loader).items():
        if not name.startswith("__"):  # Lightning's notes on how it was made
            vars(loader)[name] = None if isinstance(part, _BaseDataLoaderIter) else part
    if seen.trainer:
        origins.note_lightning(loader)
        if getattr(getattr(loader.worker_init_fn, "func", None), "__name__", "") == "pl_worker_init_function":
            loader.worker_init_fn = None  # the Trainer's own, which it will add again
    return loader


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


def _write(found: report.Report) -> None:
    file = Path(os.environ[new_files.FOLDER_VARIABLE], report.FILE)
    partial = file.with_suffix(f".{os.getpid()}")
    partial.write_bytes(pickle.dumps(found))
    partial.replace(file)
