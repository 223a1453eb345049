"""The process that starts a borrowed script, ends all of its processes, and puts the user's files back.

It has a session of its own, so neither Ctrl-C nor `kill -9` of the suite reaches it or the script. When its connection
to the suite closes, for whatever reason, it finishes its work.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from suite.runner.borrowing import changes
from suite.runner.borrowing.ledger import Ledger
from suite.system import processes, protection

HEARTBEAT = "alive"
HEARTBEAT_SECONDS = 1.0
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_GUARDIANS_SECONDS = 0.5  # for those of the trials, which also clear shared memory, to act first
_MLFLOW_SECONDS = 60


@dataclass(frozen=True)
class Start:
    command: list[str]
    environment: dict[str, str]
    output: str


class Keeper:
    """The suite calls these methods by name, over the connection. It ends all that is below its process."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._script: subprocess.Popen[bytes] | None = None
        self._environment = dict(os.environ)

    def prepare(self) -> tuple[int, bool]:
        """For a run. Gives the number of files without a copy, and whether all can be compared."""
        self._ledger.settle()
        self._ledger.set_outputs_aside()
        return self._ledger.begin(is_running=True), self._ledger.before.is_whole

    def start(self, order: Start) -> int:
        self._environment = order.environment
        with open(order.output, "wb") as output:
            self._script = subprocess.Popen(
                order.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=order.environment,
                start_new_session=True,
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        return self._script.pid

    def poll(self) -> int | None:
        return self._script.poll() if self._script else None

    def stop(self) -> None:
        self._end_run()
        self._ledger.begin(is_running=False)

    def discard(self, folders: list[str]) -> None:
        self._ledger.discard(folders)

    def finish(self) -> list[tuple[str, bool]]:
        were_open = processes.end(lambda: _descendants() + marked(self._ledger))
        self._ledger.settle(were_open)
        return close(self._ledger, self._environment)

    def _end_run(self) -> None:
        were_open = processes.end(lambda: _descendants() + self._session())
        if self._script:
            self._script.wait()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        self._script = None
        self._ledger.settle(were_open)

    def _session(self) -> list[int]:
        """The script's, for systems on which orphans do not come to us. Once it is reaped, its id may be another's."""
        if self._script is None or self._script.returncode is not None:
            return []
        return processes.in_session(self._script.pid)


def close(ledger: Ledger, environment: dict[str, str]) -> list[tuple[str, bool]]:
    """Once it is settled. Gives what the user must be told, and whether each is a warning."""
    warnings = [(text, True) for text in _end_mlflow_runs(ledger, environment)]
    ledger.set_outputs_aside()
    sentences = changes.told(ledger.changes, ledger.kept) + warnings
    shutil.rmtree(ledger.folder)
    return sentences


def _descendants() -> list[int]:
    """A keeper starts nothing but the script."""
    return processes.tree(os.getpid())[1:]


def marked(ledger: Ledger) -> list[int]:
    """Those that have inherited this study's own mark: from the script, or from a trial of its Dataset."""
    return processes.marked(protection.FOLDER_VARIABLE, str(ledger.folder))


def _end_mlflow_runs(ledger: Ledger, environment: dict[str, str]) -> list[str]:
    """With the script's own MLflow, whose database may have another schema than ours. Gives a line for each failure."""
    file = ledger.folder / protection.MLFLOW_RUNS
    runs = defaultdict(set)
    for python, folder, uri, run_id in map(json.loads, file.read_text().splitlines() if file.exists() else []):
        runs[python, folder, uri].add(run_id)
    environment = {name: value for name, value in environment.items() if name != protection.FOLDER_VARIABLE}
    failures = []
    for (python, folder, uri), ids in runs.items():
        program = Path(protection.__file__).parents[1] / "tracking" / "script_runs.py"
        try:
            subprocess.run(
                [python, "-c", program.read_text()],
                input=json.dumps([folder, uri, sorted(ids)]).encode(),
                cwd=ledger.folder,
                env=environment | {"PYTHONPATH": ""},
                timeout=_MLFLOW_SECONDS,
                capture_output=True,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            failures.append(f"The script's MLflow run {', '.join(sorted(ids))} could not be ended. Delete it there.")
    return failures


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def serve(connection: Connection, folder: Path) -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a daemon of the script's then stays below us
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):  # a scheduler sends one to every process of a job
        signal.signal(number, lambda number, frame: signals.append(number))
    keeper = Keeper(Ledger.load(folder))
    with suppress(EOFError, OSError):
        while not signals:
            (folder / HEARTBEAT).touch()
            if connection.poll(HEARTBEAT_SECONDS):
                method, arguments = connection.recv()
                if method == "finish":
                    connection.send((method, keeper.finish()))
                    return
                connection.send((method, _answer(getattr(keeper, method), arguments)))
    if folder.exists():
        processes.freeze(_descendants)
        time.sleep(_GUARDIANS_SECONDS)
        sentences = keeper.finish()
        with suppress(OSError):
            print("".join(f"{text}\n" for text, _ in sentences), end="", file=sys.stderr)


def _answer(method: Any, arguments: tuple[Any, ...]) -> Any:
    try:
        return method(*arguments)
    except OSError as error:
        return error
