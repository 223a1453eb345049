"""This process starts a script and its trials, hears of their writes, ends them, and undoes what they changed.

It has a session of its own, so neither Ctrl-C nor `kill -9` of the suite reaches it. When its connection to the suite
closes, for whatever reason, it finishes its work.
"""

import ctypes
import os
import platform
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.reduction import recv_handle
from pathlib import Path

from suite.script.files import seccomp, undo
from suite.script.files.changes import Changes
from suite.script.files.record import LOG, Entry, Record, State
from suite.system import cache, processes, study_folder

HEARTBEAT_SECONDS = 1.0
_TICK_SECONDS = 0.05
_CLEAN_UP_SECONDS = 0.5  # for the trials' own clean-up, which also clears shared memory, to act first
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class Supervisor:
    """The suite calls the public methods by name, over the connection."""

    def __init__(self, connection: Connection, folder: Path) -> None:
        self._connection, self._record = connection, Record(folder)
        self._changes: Changes | None = None
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._listeners: dict[Connection, tuple[int, list[str]]] = {}  # each with the places that are exempt
        self._exempt: dict[int, list[str]] = {}  # those very lists, by the process that was started
        self._written: dict[int, int] = {}  # by other programs, when the last undoing ended
        self._accepts_writes = False
        self._refusal: OSError | None = None

    def watch(self, accepts_writes: bool) -> str | None:
        """Tries the filter on a process. Gives the reason if it does not work, and then runs everything without."""
        self._accepts_writes = accepts_writes
        if sys.platform != "linux" or platform.machine() not in seccomp.MACHINES:
            return "that needs Linux on x86-64 or ARM64"
        try:
            self._changes = Changes(self._record)
            with open(os.devnull, "r+") as null:
                probe = self._start(["/bin/sh", "-c", ": >/dev/null"], {}, [null.fileno()] * 2, [])
            ((calls, (listener, _)),) = self._listeners.items()
            if problem := (call := calls.recv()).problem:
                raise OSError(0, f"we may not read its calls: {problem}")
            seccomp.resume(listener, call.id)
            self._children[probe].wait()
        except OSError as error:
            self._changes = None
            self._listeners.clear()
            processes.end(_descendants)
            return error.strerror
        return None

    def start(self, command: list[str], environment: dict[str, str], count: int, exempt: list[str]) -> int:
        """Starts a process on the `count` descriptors that follow on the connection, as `processes.start` does."""
        descriptors = [recv_handle(self._connection) for _ in range(count)]
        try:
            if self._refusal:
                raise self._refusal
            return self._start(command, environment, descriptors, exempt)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def exempt(self, pid: int, places: list[str]) -> None:
        """Changes where a process that was started here, and all that it has started, may write unwatched."""
        self._exempt[pid][:] = places

    def poll(self, pid: int) -> int | None:
        if self._refusal:
            raise self._refusal
        return self._children[pid].returncode

    def undo(self, spared: list[int], logs: list[str] | None) -> None:
        """Ends every process but the trees of `spared`, and undoes the changes so far."""

        def doomed() -> list[int]:
            return list(set(_descendants()).difference(*map(processes.tree, spared)))

        if (processes.freeze(doomed) or logs is not None) and self._changes:
            self._changes.update()
            (self._record.folder / study_folder.TRAINING_MARK).touch()  # a file that is still open is no download
        processes.end(doomed)
        if self._changes:
            self._changes.end_all()
            ours = [os.getppid(), *_descendants()]  # the suite has MLflow's database open, and waits
            undo.undo(self._record, lambda: processes.files_in_use(ours, self._written), logs)
            self._written = processes.bytes_written()
            self._changes.update()
            for path in processes.files_being_written(_descendants()) & self._changes.opened:  # by a trials' Dataset
                self._record.begin(path, "copy")

    def finish(self) -> tuple[list[tuple[str, bool]], OSError | None]:
        self.undo([], None)
        return undo.conclude(self._record), self._refusal

    def serve(self) -> None:
        """Answers the suite and the script's calls, until the study's folder is gone."""
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a daemon of the script's then stays below us
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):  # a scheduler sends one to a job's every process
            signal.signal(number, lambda number, frame: signals.append(number))
        with suppress(EOFError, ConnectionError):
            while self._record.folder.exists() and not signals:
                self._step()
        if self._record.folder.exists():
            time.sleep(_CLEAN_UP_SECONDS if _descendants() else 0)
            sentences, _ = self.finish()
            with suppress(OSError):
                print("".join(f"{text}\n" for text, _ in sentences), end="", file=sys.stderr)

    def _step(self) -> None:
        events = [self._changes.events] if self._changes else []
        ready = wait([self._connection, *self._listeners, *events], _TICK_SECONDS)
        if time.time() > (self._record.folder / LOG).stat().st_mtime + HEARTBEAT_SECONDS:
            os.utime(self._record.folder / LOG)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._children:
                    self._children[ended[0]].returncode = os.waitstatus_to_exitcode(ended[1])
        if self._changes:
            self._changes.update()
            for calls in [calls for calls in self._listeners if calls in ready]:
                self._answer(calls, self._changes)
        if self._connection in ready:
            method, arguments = self._connection.recv()
            try:
                answer = getattr(self, method)(*arguments)
            except OSError as error:
                answer = error
            self._connection.send((method, answer))

    def _answer(self, calls: Connection, changes: Changes) -> None:
        listener, exempt = self._listeners[calls]
        try:
            call = calls.recv()
        except EOFError:
            return os.close(self._listeners.pop(calls)[0])
        try:
            work = changes.begin(call, exempt)
        except OSError as error:
            work = None
            if not seccomp.is_waiting(listener, call.id):
                return None
            if not self._accepts_writes:
                self._refusal = error
                processes.end(_descendants)
            elif error.filename:
                self._record.save(Entry(error.filename, State(), State(), outcome="failed"))
        if not seccomp.resume(listener, call.id) and work:
            changes.end(work)
        return None

    def _start(self, command: list[str], environment: dict[str, str], descriptors: list[int], exempt: list[str]) -> int:
        ours, theirs = socket.socketpair()

        def in_the_child() -> None:
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if self._changes:
                try:
                    socket.send_fds(theirs, [b"filtered"], [seccomp.install()])
                except OSError as error:
                    theirs.send(str(error.strerror).encode())
                    os._exit(1)

        with ours, theirs:
            child = processes.start(command, environment, descriptors, in_the_child)
            self._children[child.pid], self._exempt[child.pid] = child, exempt
            if self._changes:
                message, listeners, _, _ = socket.recv_fds(ours, 1000, 1, socket.MSG_CMSG_CLOEXEC)
                if not listeners:
                    raise OSError(0, f"the kernel refuses a seccomp filter: {message.decode()}")
                calls, sender = Pipe(duplex=False)
                self._listeners[calls] = listeners[0], exempt
                calls_folder = str(cache.root() / "calls")  # which gets a file for each sample
                threading.Thread(target=seccomp.forward, args=(listeners[0], sender, calls_folder), daemon=True).start()
        return child.pid


def _descendants() -> list[int]:
    return processes.tree(os.getpid())[1:]


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        seccomp.LIBC.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    Supervisor(Connection(int(sys.argv[1])), Path(sys.argv[2])).serve()
