"""Holds the suite's end of the connection to one forked job."""

import math
import multiprocessing
import os
import signal
import socket
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, TypeVar

from suite.runner import environments
from suite.system import processes, progress, references
from suite.system.redact import redact
from suite.trial import messages
from suite.values.errors import JobError

T = TypeVar("T")
_TICK = 0.18  # seconds between calls to `watch`, which leaves traces above 5 Hz
_FIRST_TICK, _TICK_GROWTH = 0.05, 1.2  # quicker as the work begins, so that half a second's trace is a curve too
LOG_BYTES = 50_000
SLOW_REMEDY = "Use a longer --trial-timeout, or a smaller --batch-size."

_SIGNALS = {
    signal.SIGKILL: " (the kernel does this when memory runs out)",
    signal.SIGBUS: " (usually a full /dev/shm: raise it, as with docker run --shm-size)",
}


class Job(Generic[T]):
    def __init__(self, address: Path, request: messages.Request[T], log: Path) -> None:
        self.log = log
        self.pid: int | None = None
        self.prepared = self.waits_for_turns = False
        self.gpus: list[str] = []
        self._delivered: tuple[int, float] | None = None  # how many batches, and when
        self.ranks: dict[int, int] = {}  # each one's process, where there are several
        self._socket = socket.socket(socket.AF_UNIX)
        self._connection = Connection(os.dup(self._socket.fileno()))
        try:
            self._socket.connect(str(address))
            self._connection.send(messages.Order(request, str(log), _user_path(), _chosen_start_method()))
            self._connection.send(references.with_secrets)
        except OSError as error:
            self.release()
            raise JobError("failed", f"the process that starts trials is gone ({error})") from None

    def result(self, timeout: float) -> T:
        """Wait for the job's value."""
        self.keep_time(timeout, time.perf_counter)
        answer = self.follow(math.inf, lambda job: None)
        assert answer
        return answer.value

    def keep_time(self, timeout: float, now: Callable[[], float]) -> None:
        """Start the timeout on this clock. Progress, such as a conversion's, restarts it."""
        self._timeout, self._now = timeout, now
        self._deadline, self._tick, self._pause = now() + timeout, now(), _TICK

    def follow(self, seconds: float, watch: Callable[["Job[T]"], None]) -> messages.Answer | None:
        """Handle events, and call `watch` a few times a second, until the time is up or the job answers or waits."""
        until = self._now() + seconds
        while self._now() < until:
            event = self._next_event(min(until, self._tick) - self._now())
            if isinstance(event, messages.Answer):
                return event
            if event:
                self._handle(event)
            if isinstance(event, messages.WaitsForTurns):
                return None
            if self._now() >= self._tick:
                self._tick, self._pause = self._now() + self._pause, min(_TICK, self._pause * _TICK_GROWTH)
                watch(self)
                if self._now() > self._deadline:
                    raise JobError("timeout", f"no result in {self._timeout:g} s{self._why_late(self._timeout)}")
        return None

    def output(self) -> str:
        return redact(self.log.read_bytes()[-LOG_BYTES:].decode(errors="replace")) if self.log.exists() else ""

    def _handle(self, event: messages.Event) -> None:
        if not isinstance(event, messages.Delivered):
            self._deadline = self._now() + self._timeout
        match event:
            case messages.Delivered(batches):
                self._delivered = batches, self._now()
            case messages.WaitsForTurns():
                self.waits_for_turns = True
            case messages.Started(pid):
                self.pid = pid
            case messages.RanksStarted(pids):
                self.ranks = pids
            case messages.Prepared(gpus):
                self.prepared, self.gpus = True, gpus
                self._tick, self._pause = self._now(), _FIRST_TICK
            case messages.Progress(label, done, total):
                progress.report(label, done, total)
            case messages.Failed(kind, message):
                raise JobError(kind, redact(message))
            case messages.Exited(code):
                raise JobError("failed", _death(code))

    def close(self) -> None:
        """End the job, and wait until all its processes are gone: each holds the other end of the connection open."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(5)
            while self._socket.recv(65536):
                pass
        self.release()

    def release(self) -> None:
        """End the job without waiting for it."""
        self._connection.close()
        self._socket.close()

    def _next_event(self, wait: float) -> messages.Event | None:
        try:
            return self._connection.recv() if self._connection.poll(max(wait, 0.001)) else None
        except (EOFError, OSError):
            raise JobError("failed", "the process that starts trials ended") from None

    def _why_late(self, timeout: float) -> str:
        if self._delivered is None or self._now() - self._delivered[1] > timeout / 2:
            return self._where_stuck()
        return f"; it is slow, not stuck: {self._delivered[0]} batches came. {SLOW_REMEDY}"

    def _where_stuck(self) -> str:
        if self.pid is None:
            return ""
        before = self.log.stat().st_size
        for member in reversed(processes.tree(self.pid)[:9]):  # in turn, or their dumps would interleave
            with suppress(OSError):
                os.kill(member, signal.SIGUSR1)
            time.sleep(0.05)
        place = messages.where_stuck(self.log.read_bytes()[before:].decode(errors="replace"))
        return f"; stuck in {place}" if place else ""


def _death(code: int) -> str:
    if code >= 0:
        return f"the process exited with status {code}"
    return f"killed by {signal.Signals(-code).name}{_SIGNALS.get(signal.Signals(-code), '')}"


def _chosen_start_method() -> str | None:
    method = multiprocessing.get_start_method(allow_none=True)
    return None if method == multiprocessing.get_all_start_methods()[0] else method


def _user_path() -> list[str]:
    """List the folders in which this process finds the user's modules. The job's environment has its own packages."""
    if not environments.current().is_ours:  # a script's loader brings its own path
        return [os.getcwd()]
    installed = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    return [os.path.abspath(folder) for folder in [*sys.path, ""] if not folder.startswith(installed)]
