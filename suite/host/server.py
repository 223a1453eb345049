"""Runs a host: a process that has paid for the imports once, and forks a fresh process for each job.

A job arrives as an `Order` on a new connection, and its events go back the same way. Between the host and the job
stands a guardian: when the connection closes, for whatever reason, it ends all that the job started. So nothing
outlives the suite, even after `kill -9`.
"""

import faulthandler
import gc
import multiprocessing
import os
import select
import signal
import socket
import sys
import threading
import warnings
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from suite.system import offline, processes, progress, references, stored_objects
from suite.system.machine import SHARED_MEMORY
from suite.trial import channel
from suite.trial.messages import Answer, Exited, Order, Progress, ServeLibrary, ServeObject, Started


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


def _become_host(address: str, answer: bool | None) -> NoReturn:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    channel.send(Answer(answer))
    serve(listener)


def _guard(accepted: socket.socket) -> None:
    """Run one job in a child process, and kill all that it started once the suite closes the connection."""
    connection = Connection(accepted.detach())
    channel.use(connection)
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    order: Order = connection.recv()
    references.with_secrets |= connection.recv()
    shared_before = set(SHARED_MEMORY.glob("*"))
    pid = channel.fork(lambda: _run(order))
    threading.Thread(target=_report_exit, args=(pid,), daemon=True).start()
    with suppress(OSError):
        connection.poll(None)  # until the suite closes its end
    members = processes.tree(pid)
    leftovers = _shared_files(members, set(SHARED_MEMORY.glob("*")) - shared_before)
    if isinstance(order.request, (ServeLibrary, ServeObject)):
        # A host's children may be other jobs' guardians, which clean up after their own.
        members = []
    for member in [-pid, pid, *members]:
        with suppress(OSError):
            os.kill(member, signal.SIGKILL)
    for file in leftovers:
        with suppress(OSError):
            file.unlink()


def _report_exit(pid: int) -> None:
    _, status = os.waitpid(pid, 0)
    with suppress(OSError):
        channel.send(Exited(os.waitstatus_to_exitcode(status)))


def _shared_files(members: list[int], new: set[Path]) -> list[Path]:
    """List the new files in shared memory that these processes have mapped or named after themselves."""
    maps = ""
    for member in members if new else []:
        with suppress(OSError):
            maps += Path(f"/proc/{member}/maps").read_text(errors="replace")
    prefixes = tuple(f"torch_{member}_" for member in members)
    return [file for file in new if f"{file}\n" in maps or file.name.startswith(prefixes)]


def _run(order: Order) -> None:
    from suite.host import jobs
    from suite.user_loader.measured import building

    os.setpgid(0, 0)
    log = os.open(order.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # how the runner asks where a hung trial is stuck
    sys.path += [folder for folder in order.path if folder not in sys.path]
    if order.start_method and not multiprocessing.get_start_method(allow_none=True):
        multiprocessing.set_start_method(order.start_method)
    channel.send(Started(os.getpid()))
    match order.request:
        case ServeLibrary(address, module):
            import_module(module)
            _become_host(address, None)
        case ServeObject(address, reference):
            if building.keep_for_forks(reference):
                _become_host(address, True)
            return channel.send(Answer(False))
    building.after_fork()
    with progress.sent_to(lambda *state: channel.send(Progress(*state))):
        return channel.send(Answer(jobs.answer(order.request)))


def main() -> NoReturn:
    offline.disable_telemetry()
    gc.disable()  # collecting in the middle of these imports takes a fifth of their time
    import_module("suite.host.jobs")
    gc.enable()
    gc.collect()
    listener = socket.socket(fileno=int(sys.argv.pop()))  # the user's code may parse what is left
    sys.dont_write_bytecode = True  # into their folders
    stored_objects.adopt_surroundings()
    serve(listener)
