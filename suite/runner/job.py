"""The suite's end of the connection to one forked job."""

import json
import multiprocessing
import os
import signal
import socket
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from suite import processes, progress
from suite.errors import JobError
from suite.redact import redact
from suite.spec import Json
from suite.trial import failures

TICK = 0.18  # seconds between calls to `watch`, which leaves traces above 5 Hz

_SIGNALS = {
    signal.SIGKILL: " (the kernel does this when memory runs out)",
    signal.SIGBUS: " (usually a full /dev/shm: raise it, as with docker run --shm-size)",
}


class Job:
    def __init__(self, address: Path, call: str, arguments: Json, log: Path) -> None:
        self.log = log
        self.pid: int | None = None
        self.prepared = False
        self.ranks: dict[str, int] = {}  # each one's process, where there are several
        self._buffer = b""
        self._socket = socket.socket(socket.AF_UNIX)
        request = {"call": call, "arguments": arguments, "log": str(log), "path": _user_path()}
        request["start_method"] = multiprocessing.get_start_method(allow_none=True) or _default_start_method()
        try:
            self._socket.connect(str(address))
            self._socket.sendall(json.dumps(request).encode() + b"\n")
        except OSError as error:
            self._socket.close()
            raise JobError("failed", f"the process that starts trials is gone ({error})") from None

    def result(self, timeout: float, watch: Callable[["Job"], None] = lambda job: None) -> Any:
        """Wait for the job's value. Progress, such as a conversion's, restarts the timeout."""
        deadline = time.monotonic() + timeout
        tick = time.monotonic()
        while True:
            event = self._next_event(tick - time.monotonic())
            if event and event["event"] == "result":
                return event["value"]
            if event:
                deadline = time.monotonic() + timeout
                self._handle(event.pop("event"), event)
            if time.monotonic() >= tick:
                tick = time.monotonic() + TICK
                watch(self)
                if time.monotonic() > deadline:
                    raise JobError("timeout", f"no result in {timeout:g} s{self._where_stuck()}")

    def _handle(self, kind: str, event: Json) -> None:
        match kind:
            case "started":
                self.pid = event["pid"]
            case "ranks":
                self.ranks = event["pids"]
            case "prepared":
                self.prepared = True
            case "progress":
                progress.report(**event)
            case "error":
                raise JobError(event["kind"], redact(event["message"]))
            case "exit":
                raise JobError("failed", _death(event["code"]))

    def close(self) -> None:
        """Returns once every process of the job is gone: each holds the other end open."""
        with suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(5)
            while self._socket.recv(65536):
                pass

    def release(self) -> None:
        """End the job without waiting for it."""
        self._socket.close()

    def _next_event(self, wait: float) -> Json | None:
        while b"\n" not in self._buffer:
            self._socket.settimeout(max(wait, 0.001))
            try:
                received = self._socket.recv(1 << 20)
            except TimeoutError:
                return None
            except OSError:
                received = b""
            if not received:
                raise JobError("failed", "the process that starts trials ended")
            self._buffer += received
        line, _, self._buffer = self._buffer.partition(b"\n")
        return json.loads(line)

    def _where_stuck(self) -> str:
        if self.pid is None:
            return ""
        before = self.log.stat().st_size
        for member in reversed(processes.tree(self.pid)[:9]):  # in turn, or their dumps would interleave
            with suppress(OSError):
                os.kill(member, signal.SIGUSR1)
            time.sleep(0.05)
        place = failures.where_stuck(self.log.read_bytes()[before:].decode(errors="replace"))
        return f"; stuck in {place}" if place else ""


def _death(code: int) -> str:
    if code >= 0:
        return f"the process exited with status {code}"
    return f"killed by {signal.Signals(-code).name}{_SIGNALS.get(signal.Signals(-code), '')}"


def _default_start_method() -> str:
    return multiprocessing.get_all_start_methods()[0]


def _user_path() -> list[str]:
    """Where this process finds the user's modules. Its packages are left to the job's own environment."""
    installed = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    return [os.path.abspath(folder) for folder in [*sys.path, ""] if not folder.startswith(installed)]
