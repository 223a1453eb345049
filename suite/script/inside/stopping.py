"""Stops the script where it stands.

What follows an epoch may save or upload a model that has hardly been trained. Files are put back, uploads are not.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from suite.script.inside.hooks import call_before, is_first_rank

_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_CHANGES_FILES = ("os.mkdir", "os.remove", "os.rename", "os.truncate", "shutil.rmtree")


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
