"""Enters the script where a DataLoader is made or iterated, and stops the script where it stands.

What follows an epoch may save or upload a model that has hardly been trained. Files are put back, uploads are not.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader, get_worker_info

from suite.user_loader import origins

Start = Callable[[], Iterator[object]]  # makes the loader's own iterator
_WITHOUT_SUPER = ("torchdata.",)  # its subclass of DataLoader calls neither DataLoader's constructor nor its __iter__


def watch_loaders(
    begin: Callable[[DataLoader, Start], Iterator[object]], made: Callable[[DataLoader], None] = lambda loader: None
) -> None:
    """Calls `begin` in place of DataLoader.__iter__, by when Lightning and Accelerate have rebuilt their loaders."""

    def patch(kind: Any) -> None:
        construct, iterate = kind.__init__, kind.__iter__

        @wraps(construct)
        def init(loader: DataLoader, *arguments: object, **keywords: object) -> None:
            construct(loader, *arguments, **keywords)
            origins.note(loader)
            made(loader)

        @wraps(iterate)
        def iterator(loader: DataLoader) -> Iterator[object]:
            return iterate(loader) if get_worker_info() else begin(loader, lambda: iterate(loader))

        kind.__init__, kind.__iter__ = init, iterator

    def subclassed(kind: Any, **keywords: object) -> None:
        super(DataLoader, kind).__init_subclass__(**keywords)
        if kind.__module__.startswith(_WITHOUT_SUPER) and "__iter__" in vars(kind):
            patch(kind)

    patch(DataLoader)
    DataLoader.__init_subclass__ = classmethod(subclassed)


def call_before(owner: object, name: str, hook: Callable[[], None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def hooked(*arguments: object, **keywords: object) -> object:
        hook()
        return original(*arguments, **keywords)

    setattr(owner, name, hooked)


class Pass:
    """A script iterates this in place of its loader's own iterator."""

    def __init__(self, inner: Any, next_batch: Callable[["Pass"], object]) -> None:
        self.inner, self._next_batch = inner, next_batch

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> object:
        return self._next_batch(self)

    def __len__(self) -> int:
        return len(self.inner)

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "inner"), name)

    def __reduce__(self) -> tuple[object, ...]:
        """A loader may keep one running from epoch to epoch. A trial replaces it, if it finds one of PyTorch's."""
        return iter, (DataLoader([]),)


_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_CHANGES_FILES = ("os.mkdir", "os.remove", "os.rename", "os.truncate", "shutil.rmtree")


def is_first_rank() -> bool:
    return not has_ranks() or torch.distributed.get_rank() == 0


def has_ranks() -> bool:
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


class Stopper:
    def __init__(self, write_report: Callable[[], None]) -> None:
        self._write_report, self._pid = write_report, os.getpid()
        self._ours = threading.local()
        self._stopping = threading.Lock()
        self._is_armed = False

    @contextmanager
    def working(self) -> Iterator[None]:
        """What this thread does meanwhile is a loader's work or ours, and not the script's."""
        before, self._ours.is_working = self.is_working, True
        try:
            yield
        finally:
            self._ours.is_working = before

    @property
    def is_working(self) -> bool:
        return getattr(self._ours, "is_working", False)

    def stop(self) -> NoReturn:
        if self._stopping.acquire(blocking=False) and is_first_rank():
            with self.working():
                self._write_report()
        while True:
            signal.pause()  # the suite ends us, before any `finally` of the script's can save

    def stop_at_any_effect(self) -> None:
        """From now on, stops the script before it writes a file, starts a program or sends anything."""
        if self._is_armed:
            return
        self._is_armed, self._pid = True, os.getpid()
        sys.addaudithook(lambda event, arguments: self._before_effect() if _is_effect(event, arguments) else None)
        # These write from native code, which raises no audit event.
        call_before(torch, "save", self._before_effect)
        if safetensors := sys.modules.get("safetensors.torch"):
            call_before(safetensors, "serialize_file", self._before_effect)

    def _before_effect(self) -> None:
        if os.getpid() == self._pid and not self.is_working:
            self.stop()


def _is_effect(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "open":
        path, _, flags = arguments
        writes = flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND  # a line of a log harms nothing
        return bool(writes) and not isinstance(path, int) and path != os.devnull
    if event == "socket.connect":
        return isinstance(arguments[1], tuple)  # workers hand over their batches through sockets that are files
    return event in (*_STARTS_A_PROGRAM, *_CHANGES_FILES, "http.client.send", "socket.sendto")
