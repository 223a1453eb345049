"""Starts the hosts that jobs are forked from: one for each environment, and under it one for each library."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

from suite.catalog.library import Library
from suite.runner import environments, interpreters
from suite.runner.job import Job
from suite.system import processes
from suite.system.machine import gpu_handles
from suite.system.redact import redact
from suite.trial.messages import Request, ServeLibrary, ServeObject
from suite.values.errors import JobError

T = TypeVar("T")
# As `-P -m`, which Python 3.10 lacks: a file in the user's folder must not hide a package that we import.
_HOST = "import sys; sys.path[:] = filter(None, sys.path); from suite.host import server; server.main()"
_IMPORT_SECONDS = 600  # PyTorch from a cold network disk can take minutes
# User code that starts a run would end the study's; libraries would take torchrun's ranks for a trial's.
_NOT_INHERITED = ("MLFLOW_RUN_ID", "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID")


class _Root(NamedTuple):
    address: Path
    process: psutil.Process
    lifeline: Connection  # the other end of its stdin: it ends when we do


class Hosts:
    def __init__(self) -> None:
        # A socket's path is limited to about 100 bytes, so this cannot be in the cache.
        self._folder = Path(tempfile.mkdtemp(prefix="suite-", dir="/tmp" if len(tempfile.gettempdir()) > 60 else None))
        self._numbers = count()
        self._roots: dict[str, _Root] = {}
        self._children: list[subprocess.Popen[bytes]] = []
        self._libraries: dict[str, tuple[Path, Job[None]]] = {}
        self._object: tuple[Path, Job[bool]] | None = None

    def preload(self, python: str | None = None) -> Path:
        """Start importing PyTorch now. Jobs queue on the socket until that is done."""
        python = python or environments.current().python
        if python not in self._roots or not processes.is_alive(self._roots[python].process.pid):
            self._roots[python] = self._start_root(python)
        return self._roots[python].address

    def _start_root(self, python: str) -> _Root:
        address, current = self.new_path("socket"), environments.current()
        environment = interpreters.with_our_code(os.environ | current.variables) | {"PYTHONUNBUFFERED": "1"}
        for name in _NOT_INHERITED:
            environment.pop(name, None)
        stdin, lifeline = Pipe(duplex=False)
        with stdin, socket.socket(socket.AF_UNIX) as listener, open(self._folder / "hosts.log", "ab") as log:
            listener.bind(str(address))
            listener.listen()
            command, descriptors = [python, "-c", _HOST], [stdin.fileno(), log.fileno(), listener.fileno()]
            if current.start_host:
                pid = current.start_host(command, environment, descriptors, self._folder)
            else:
                self._children.append(processes.start(command, environment, descriptors))
                pid = self._children[-1].pid
        return _Root(address, psutil.Process(pid), lifeline)

    def build_once(self, reference: str, timeout: float) -> bool:
        """From now on, fork jobs from a host that holds the user's object, if that is safe."""
        address = self.new_path("socket")
        job = Job(self.preload(), ServeObject(str(address), reference), self._folder / "hosts.log")
        try:
            if job.result(timeout):
                self._object = address, job
        finally:
            if self._object is None:
                job.close()
        return self._object is not None

    def start(self, request: Request[T], library: Library | None = None) -> Job[T]:
        try:
            return Job(self._address(library), request, self.new_path("log"))
        except JobError:
            if library is None or library.name not in self._libraries:
                raise
            self._libraries.pop(library.name)[1].release()  # its host was killed: start another
            return Job(self._address(library), request, self.new_path("log"))

    def output(self) -> str:
        """Return what the hosts printed, which explains one that could not start."""
        return redact((self._folder / "hosts.log").read_text(errors="replace"))

    def close(self) -> None:
        for _, job in self._libraries.values():
            job.release()
        if self._object:
            self._object[1].release()
        for root in self._roots.values():
            with root.lifeline, suppress(psutil.NoSuchProcess):
                root.process.kill()
        for child in self._children:
            child.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _address(self, library: Library | None) -> Path:
        root = self.preload(environments.python_for(library) if library else None)
        if self._object and (library is None or not library.isolated):
            root = self._object[0]
        # A plug-in is imported by each trial: it may hold state, threads or CUDA.
        if library is None or not library.requirement or (library.starts_cuda and gpu_handles()):
            return root
        if library.name not in self._libraries:
            address = self.new_path("socket")
            job = Job(root, ServeLibrary(str(address), library.adapter.partition(":")[0]), self._folder / "hosts.log")
            try:
                job.result(_IMPORT_SECONDS)
            except JobError as error:
                job.close()
                remedy = f"Run `suite install --repair {library.name}`."
                raise JobError(
                    "unsupported", f"{library.name} cannot be imported ({error.message}). {remedy}"
                ) from None
            self._libraries[library.name] = address, job
        return self._libraries[library.name][0]

    def new_path(self, kind: str) -> Path:
        return self._folder / f"{next(self._numbers)}.{kind}"
