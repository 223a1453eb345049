"""Forks the script, so that its trials start from its very state: every setting that it has made inside a library.

The fork waits until the suite sends it what a new host would get, and then is that host.
"""

import contextvars
import gc
import multiprocessing
import os
import re
import signal
import socket
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

import psutil
import torch

from suite.script.inside import hooks
from suite.system import study_folder

_HOST = "suite.host.server"  # by name, as for any host: importing it takes seconds, and only the fork needs it
_WRITTEN_MAPPING = re.compile(r"\S+ .w.s \S+ \S+ \S+ +/(?!dev/)(?!.*\(deleted\)$)")


def fork_host() -> int | None:
    """Returns the fork's process id, or None if trials could not run in one."""
    if not _survives_a_fork():
        return None
    forked: list[int] = []
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        with study_folder.host_address(study_folder.current()) as address:
            listener.bind(address)
        listener.listen()
        # OpenMP's pool belongs to the thread that has used it. A fork of that thread would wait for the pool for ever.
        thread = threading.Thread(target=contextvars.copy_context().run, args=(_fork, listener, forked))
        thread.start()
        thread.join()
    return forked[0] if forked else None


def _survives_a_fork() -> bool:
    """CUDA, a group of ranks, a connection and a thread with work to do cannot be shared with a fork."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon or torch.cuda.is_available():
        return False
    is_in_a_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    at_work = [thread for thread in threading.enumerate() if not thread.daemon]
    return not (is_in_a_group or len(at_work) > 1 or psutil.Process().net_connections() or _maps_a_file_to_write())


def _maps_a_file_to_write() -> bool:
    """A trial could change such a file with no call that the supervisor sees."""
    with open("/proc/self/maps", errors="replace") as maps:
        return any(map(_WRITTEN_MAPPING.match, maps))


def _let_go_of_files() -> None:
    """Opens each of the script's files anew, only to read. So its locks are released, and its logs get no more."""
    for file in psutil.Process().open_files():
        is_read = file.flags & os.O_ACCMODE != os.O_WRONLY
        with open(file.path if is_read else os.devnull, "rb" if is_read else "wb", buffering=0) as ours:
            ours.seek(file.position)
            os.dup2(ours.fileno(), file.fd)


def _fork(listener: socket.socket, forked: list[int]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about the other threads
        pid = os.fork()
    if pid:
        return forked.append(pid)
    try:
        _become_the_host(listener)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _become_the_host(listener: socket.socket) -> NoReturn:
    gc.freeze()  # nothing of the script's may be finalised here
    os.setsid()
    hooks.remove_all()
    _let_go_of_files()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)  # the script's handler may save a checkpoint
    with listener, Connection(listener.accept()[0].detach()) as connection:
        connection.send("ready")
        environment = connection.recv()
        lifeline, log, jobs = (recv_handle(connection) for _ in range(3))
    for ours, standard in ((lifeline, 0), (log, 1), (log, 2)):
        os.dup2(ours, standard)
    sys.stdin, sys.stdout, sys.stderr = (open(own, mode, 1, closefd=False) for own, mode in enumerate("rww"))  # noqa: SIM115
    os.environ.clear()
    os.environ.update(environment)  # the script's own variables come with its loader
    sys.argv = [*sys.argv, str(jobs)]
    import_module(_HOST).main()
    raise AssertionError("a host never returns")
