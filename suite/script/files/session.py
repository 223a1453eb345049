"""Starts a script's supervisor, and talks to it from the suite's process."""

import fcntl
import os
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any, NamedTuple

from suite.runner import environments, interpreters
from suite.script.files import supervisor, undo
from suite.script.files.record import LOG, Record, State
from suite.system import cache, offline, processes, redact, study_folder
from suite.values.errors import InputError, JobError

Say = Callable[[str, str | None], None]  # takes a text and a style
_FOLDERS = "scripts"
_FORK_SECONDS = 5.0
_NOT_INHERITED = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")  # a script that logs would end the launcher's run


@dataclass(frozen=True)
class Running:
    poll: Callable[[], int | None]  # gives the exit status, once it has ended by itself
    logs: list[str] = field(default_factory=list)  # places in which a new file is no data; the caller adds them


class _Fork(NamedTuple):
    pid: int
    script: int  # the process that the supervisor started, whose filter the fork has
    connection: Connection


@contextmanager
def supervised(
    command: list[str], say: Say, accepts_writes: bool = False, store: str | None = None
) -> Iterator["Script"]:
    """Supervises a script. Meanwhile trials run under its Python, and their writes outside `store` are undone too."""
    redact.learn(command)
    launch = interpreters.launch(command)
    environments.check_usable(launch.python)
    if flag := launch.flag_that_shuts_us_out():
        raise InputError(f"Under python {flag}, the suite cannot load its code into the script. Leave that flag out.")
    recover(say)
    say(launch.describe(), None)
    script = Script(launch, say, accepts_writes, store)
    # The command of a study that is resumed has lost its secrets.
    variables = {name: value for name, value in launch.variables.items() if redact.MASK not in value}
    try:
        script.watch()
        with environments.of_script(launch.python, variables | script.variables, script.start_host):
            yield script
    finally:
        with processes.held():
            script.close()


class Script:
    def __init__(self, launch: interpreters.Launch, say: Say, accepts_writes: bool, store: str | None) -> None:
        self.launch, self.accepts_writes, self._say, self._store = launch, accepts_writes, say, store
        self.folder = cache.folder(_FOLDERS).resolve() / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        self.folder.mkdir(mode=0o700)
        self.variables = {study_folder.VARIABLE: str(self.folder), "PYTHONDONTWRITEBYTECODE": "1"}
        if not accepts_writes:
            self.variables |= offline.tracker_switches(os.environ | launch.variables, self.folder)
        self._hosts: list[int] = []
        self._pid = 0  # of the script's latest run
        self._fork: _Fork | None = None
        self._lock = open(self.folder / "lock", "a")  # noqa: SIM115
        fcntl.flock(self._lock, fcntl.LOCK_EX)  # the supervisor inherits it, so it is held while either of us lives
        self._connection, theirs = Pipe()
        with theirs:
            self.supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", supervisor.__name__, str(theirs.fileno()), self.folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=interpreters.with_our_code(os.environ),
                pass_fds=[theirs.fileno(), self._lock.fileno()],
                start_new_session=True,
            )

    def watch(self) -> None:
        problem = self._ask("watch", self.accepts_writes)
        if problem is None:
            self._say("Files that the script changes are put back afterwards. An upload or a message cannot be.", None)
        elif self.accepts_writes:
            self._say(f"The script's writes cannot be watched here ({problem}), so none is put back.", "yellow")
        else:
            raise InputError(
                f"The script's writes cannot be watched here ({problem}), so a checkpoint that it overwrites would be "
                "lost. Point its output at a scratch folder, and add --accept writes."
            )

    def keep_fork(self, pid: int) -> None:
        """Spares the fork of the running script that waits to be a host. It ends when its connection does."""
        with suppress(OSError, EOFError), socket.socket(socket.AF_UNIX) as ours:
            with study_folder.host_address(self.folder) as address:
                ours.connect(address)
            connection = Connection(ours.detach())
            if connection.poll(_FORK_SECONDS) and connection.recv():  # it has let go of the script's files
                self._fork = _Fork(pid, self._pid, connection)
                self._hosts.append(pid)

    def start_host(self, command: list[str], environment: dict[str, str], descriptors: list[int], scratch: Path) -> int:
        if (fork := self._fork) and command[0] == environments.current().python:
            self._fork = None
            self._ask("exempt", fork.script, self._exempt(scratch, self._store))
            with suppress(OSError), fork.connection:  # if it has died, a new process will do
                fork.connection.send(environment)
                for descriptor in descriptors:
                    send_handle(fork.connection, descriptor, fork.pid)
                return fork.pid
        self._hosts.append(self._start(command, environment, descriptors, scratch, self._store))
        return self._hosts[-1]

    @contextmanager
    def run(self, first_on_path: Iterable[Path] = (), variables: Mapping[str, str] = {}) -> Iterator[Running]:
        """Starts the script. On leaving, all of its processes are killed, and the files that it changed put back."""
        assignments = [f"{name}={value}" for name, value in self.launch.variables.items()]
        if redact.has_lost_secrets([*assignments, *self.launch.command]):
            raise InputError("The secrets in the script's command were not stored. Give the command again, after --.")
        environment = {**self.launch.environment(first_on_path), **self.variables, **variables, "PYTHONUNBUFFERED": "1"}
        for name in _NOT_INHERITED:
            environment.pop(name, None)
        self._ask("undo", self._hosts, None)
        with open(os.devnull) as nothing, open(self.folder / "output", "wb") as output:
            self._pid = self._start(self.launch.command, environment, [nothing.fileno(), output.fileno()])
        running = Running(partial(self._ask, "poll", self._pid))
        try:
            yield running
        finally:
            self._ask("undo", self._hosts, [os.path.realpath(place) for place in running.logs])
        redact.known.update(study_folder.secrets(self.folder))
        # A shell script, or a launcher such as `uv run`, picks a Python that its command does not show.
        mark = self.folder / study_folder.TRAINING_MARK
        if (python := mark.exists() and mark.read_text()) and environments.switch_to(python):
            self._say(f"The script has trained under {python}, so the trials run under that.", None)

    def output(self) -> str:
        return redact.redact((self.folder / "output").read_text(errors="replace"))

    def close(self) -> None:
        sentences, refusal = [], None
        if self._fork:
            self._fork.connection.close()
        with self._lock, self._connection, suppress(JobError):  # it was killed, or has finished by itself
            sentences, refusal = self._ask("finish")
        self.supervisor.wait()
        _tell(sentences, self._say)
        recover(self._say)
        if refusal:  # the true cause of whatever else is being raised
            raise InputError(
                f"The script was ended before a write that could not be undone: {refusal.strerror}"
                + (f", so {refusal.filename} cannot be kept in {cache.root()}. " if refusal.filename else ". ")
                + "Open such a file read-only, point SUITE_CACHE_DIR at a disk with room, or add --accept writes."
            ) from None

    def _start(self, command: list[str], environment: dict[str, str], descriptors: list[int], *ours: object) -> int:
        exempt = self._exempt(*ours)
        try:
            return self._ask("start", command, environment, len(descriptors), exempt, descriptors=descriptors)
        except OSError as error:
            raise InputError(f"Cannot run {command[0]}: {error.strerror}.") from None

    def _exempt(self, *ours: object) -> list[str]:
        return [os.path.realpath(str(place)) for place in (cache.root(), *ours) if place]

    def _ask(self, method: str, *arguments: object, descriptors: Iterable[int] = ()) -> Any:
        try:
            self._connection.send((method, arguments))
            for descriptor in descriptors:
                send_handle(self._connection, descriptor, self.supervisor.pid)
            answered, value = self._connection.recv()
            while answered != method:  # Ctrl-C has cut an earlier question short
                answered, value = self._connection.recv()
        except (EOFError, OSError):
            raise JobError("failed", "The process that supervises the script was ended.") from None
        if isinstance(value, OSError):
            raise value
        return value


def recover(say: Say) -> None:
    """Finishes the work of each supervisor that was killed."""
    for log in sorted((cache.root() / _FOLDERS).resolve().glob(f"*/{LOG}")):
        with suppress(BlockingIOError, FileNotFoundError), open(log.with_name("lock"), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            last_alive_ns = log.stat().st_mtime_ns + 2e9 * supervisor.HEARTBEAT_SECONDS
            were_open = processes.end(partial(processes.marked, study_folder.VARIABLE, str(log.parent)))
            record = Record(log.parent)
            for entry in record.entries.values():
                if entry.is_busy:
                    entry.is_output = True
                    entry.is_shared |= entry.path not in were_open and State.of(entry.path).changed_ns > last_alive_ns
            undo.undo(record, partial(processes.files_in_use, [os.getpid()], {}))
            if sentences := undo.conclude(record):
                say(f"The study of {log.parent.name} was killed before it had put your files back.", "yellow")
                _tell(sentences, say)


def _tell(sentences: list[tuple[str, bool]], say: Say) -> None:
    for text, is_a_warning in sentences:
        say(text, "yellow" if is_a_warning else None)
