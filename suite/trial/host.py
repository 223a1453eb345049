"""A process that has paid for the imports once, and forks a fresh process for each job.

A job arrives as one JSON line on a new connection, and its events go back as JSON lines. Between
the host and the job stands a guardian: when the connection closes, for whatever reason, it ends
all that the job started. So nothing outlives the suite, even after `kill -9`.
"""

import faulthandler
import gc
import json
import multiprocessing
import os
import select
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from suite import offline, processes, progress
from suite.machine import SHARED_MEMORY
from suite.spec import Json
from suite.trial import failures

_connection: socket.socket


def send(event: str, **fields: Any) -> None:
    _connection.sendall(json.dumps({"event": event, **fields}).encode() + b"\n")


def serve(listener: socket.socket) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        readable, _, _ = select.select([listener, sys.stdin], [], [])
        if listener not in readable:  # the suite holds the other end of stdin, and is gone
            os._exit(0)
        connection, _ = listener.accept()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about idle threads that imports have started
            forked = os.fork() == 0
        if forked:
            try:
                listener.close()
                _guard(connection)
            finally:
                os._exit(0)
        connection.close()


def serve_library(address: str, module: str) -> NoReturn:
    """A job that becomes a host itself, with one library imported."""
    import_module(module)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    send("result", value=None)
    serve(listener)


def _guard(connection: socket.socket) -> None:
    global _connection
    _connection = connection
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    job = json.loads(connection.makefile("rb").readline())
    shared_before = set(SHARED_MEMORY.glob("*"))
    pid = fork(lambda: _run(job))
    threading.Thread(target=_report_exit, args=(pid,), daemon=True).start()
    with suppress(OSError):
        connection.recv(1)
    members = processes.tree(pid)
    leftovers = _shared_files(members, set(SHARED_MEMORY.glob("*")) - shared_before)
    # A host's children are other jobs' guardians, which clean up after their own.
    for member in [-pid, pid, *([] if job["call"].endswith(":serve_library") else members)]:
        with suppress(OSError):
            os.kill(member, signal.SIGKILL)
    for file in leftovers:
        with suppress(OSError):
            file.unlink()


def _report_exit(pid: int) -> None:
    _, status = os.waitpid(pid, 0)
    with suppress(OSError):
        send("exit", code=os.waitstatus_to_exitcode(status))


def _shared_files(members: list[int], new: set[Path]) -> list[Path]:
    """The new files in shared memory that these processes have mapped or named after themselves."""
    maps = ""
    for member in members if new else []:
        with suppress(OSError):
            maps += Path(f"/proc/{member}/maps").read_text(errors="replace")
    prefixes = tuple(f"torch_{member}_" for member in members)
    return [file for file in new if f"{file}\n" in maps or file.name.startswith(prefixes)]


def fork(work: Callable[[], Any]) -> int:
    """Runs `work` in another process of this job. If it raises, the job has failed."""
    pid = os.fork()
    if pid == 0:
        _last_act(work)
    return pid


def _last_act(work: Callable[[], Any]) -> NoReturn:
    try:
        work()
    except BaseException as error:
        traceback.print_exc()
        send("error", **failures.describe(error))
    finally:
        while True:
            signal.pause()  # the guardian finds what we hold, and ends us


def _run(job: Json) -> None:
    os.setpgid(0, 0)
    log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # how the runner asks where a hung trial is stuck
    sys.path += [folder for folder in job["path"] if folder not in sys.path]
    multiprocessing.set_start_method(job["start_method"], force=True)
    send("started", pid=os.getpid())
    module, _, function = job["call"].partition(":")
    with progress.sent_to(lambda label, done, total: send("progress", label=label, done=done, total=total)):
        value = getattr(import_module(module), function)(**job["arguments"])
    send("result", value=value)


if __name__ == "__main__":
    offline.disable_telemetry()
    gc.disable()  # collecting in the middle of these imports takes a fifth of their time
    import_module("suite.trial.jobs")
    gc.enable()
    gc.collect()
    import_module("suite.trial.host").serve(socket.socket(fileno=int(sys.argv[1])))
