"""The suite's side of a borrowed script."""

import fcntl
import os
import pickle
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from typing import IO, Any

import psutil

from suite.runner import environments, interpreters, supplies
from suite.runner.borrowing import keeper, snapshot
from suite.runner.borrowing.ledger import Ledger
from suite.system import cache, interrupts, processes, protection, redact
from suite.system.originals import Originals, State
from suite.values import units
from suite.values.errors import InputError, JobError

Say = Callable[..., None]  # takes a text and, for a warning, a style

_NOT_INHERITED = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")  # a script that logs would end the launcher's run
_NOTICE = (
    "Files that the script changes are put back afterwards. "
    "What it does outside this machine, such as an upload or a message, cannot be undone."
)


@dataclass(frozen=True)
class Running:
    pid: int
    poll: Callable[[], int | None]  # gives the exit status, once it has ended by itself


@contextmanager
def borrowed(command: list[str], say: Say, spared: Iterable[str | Path | None] = ()) -> Iterator["Script"]:
    """For a whole study. Inside, trials run under the script's Python, and what they write is put back too.

    `spared` are the files that the suite itself writes meanwhile.
    """
    redact.learn(command)
    launch = interpreters.launch(command)
    environments.check_usable(launch.python)
    recover(say)
    say(launch.describe())
    script = Script(launch, say, [str(path) for path in spared if path])
    # The command of a study that is resumed has lost its secrets.
    variables = {name: value for name, value in launch.variables.items() if redact.MASK not in value}
    try:
        with environments.of_script(launch.python, variables | script.marker):
            yield script
    finally:
        with interrupts.held():
            script.close()


class Script:
    def __init__(self, launch: interpreters.Launch, say: Say, spared: list[str]) -> None:
        self.launch, self._say, self._has_run = launch, say, False
        words = [*(f"{name}={value}" for name, value in launch.variables.items()), *launch.command]
        self.can_run = not redact.has_lost_secrets(words)
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        self._folder = cache.folder("borrowed") / name
        self.marker = {protection.FOLDER_VARIABLE: str(self._folder)}
        self._folder.mkdir(mode=0o700)
        self._lock = _locked(self._folder, wait=True)
        originals = Originals(self._folder)
        originals.copies.mkdir()
        originals.notes.mkdir()
        printed_to = [file.path for file in psutil.Process().open_files() if file.fd in (1, 2)]
        scope = snapshot.Scope(
            snapshot.places_named_by([*launch.command[1:], *launch.variables.values()]),
            [os.path.realpath(path) for path in (str(cache.root()), *spared, *printed_to)],
        )
        Ledger(self._folder, cache.root() / cache.KEPT / name, scope).save()
        self._connection, theirs = Pipe()
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "suite.runner.borrowing", str(theirs.fileno()), self._folder],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=supplies.with_our_code(os.environ),
            pass_fds=[theirs.fileno(), self._lock.fileno()],
            start_new_session=True,
        )
        theirs.close()

    @contextmanager
    def run(
        self, output: Path, first_on_path: Iterable[str | Path] = (), variables: Mapping[str, str] | None = None
    ) -> Iterator[Running]:
        """Starts the script. On leaving, all of its processes are killed, and the files that it changed put back.

        What it prints goes to `output`, in a scratch folder of the caller's.
        """
        if not self.can_run:
            raise InputError("The secrets in the script's command were not stored. Give the command again, after --.")
        if not self._has_run:
            self._say(_NOTICE)
        without_a_copy, is_whole = self._ask("prepare")
        if not self._has_run:
            self._say_limits(without_a_copy, is_whole)
        self._has_run = True
        environment = self.launch.environment(first_on_path) | self.marker | dict(variables or {})
        environment |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
        environment[protection.SCRATCH_VARIABLE] = str(output.parent)
        for name in _NOT_INHERITED:
            environment.pop(name, None)
        try:
            pid = self._ask("start", keeper.Start(self.launch.command, environment, str(output)))
        except OSError as error:
            raise InputError(f"Cannot run {self.launch.command[0]}: {error.strerror}.") from None
        try:
            yield Running(pid, lambda: self._ask("poll"))
        finally:
            self._ask("stop")
        self._follow_its_python()

    def discard(self, folders: Iterable[str]) -> None:
        """Says that what the script's start-up has made in these folders is logs, which need not stay."""
        self._ask("discard", [os.path.realpath(folder) for folder in folders])

    def close(self) -> None:
        try:
            _tell(self._ask("finish"), self._say)
        except JobError:  # the keeper was killed, or has finished by itself
            pass
        finally:
            self._connection.close()
            self._keeper.wait()
            self._lock.close()
            recover(self._say)

    def _ask(self, method: str, *arguments: Any) -> Any:
        try:
            self._connection.send((method, arguments))
            answered, value = self._connection.recv()
            while answered != method:  # Ctrl-C has cut an earlier question short
                answered, value = self._connection.recv()
        except (EOFError, OSError):
            raise JobError("failed", "The process that looks after the script was ended.") from None
        if isinstance(value, OSError):
            raise value
        return value

    def _say_limits(self, without_a_copy: int, is_whole: bool) -> None:
        if without_a_copy:
            self._say(
                f"No copy was made beforehand of {units.counted(without_a_copy, 'file')}: the limit is "
                f"{units.size(snapshot.COPIED_BYTES)} in {snapshot.COPIED_FILES:,} files. If native code or another "
                "program changes one, it is named, but cannot be put back."
            )
        if not is_whole:
            self._say(f"Only {snapshot.COMPARED_PATHS:,} paths are compared afterwards, the shallowest first.")

    def _follow_its_python(self) -> None:
        """A shell script, or a launcher such as `uv run`, picks one that its command does not show."""
        mark = self._folder / protection.TRAINING_MARK
        python = mark.read_text() if mark.exists() else ""
        if python and environments.switch_to(python):
            self._say(f"The script has trained under {python}, so the trials run under that.")


def recover(say: Say) -> None:
    """Finishes the work of each keeper that was killed together with its suite, or by a power cut."""
    for folder in sorted((cache.root() / "borrowed").glob("*")):
        with suppress(BlockingIOError, FileNotFoundError), _locked(folder, wait=False):
            try:
                ledger = Ledger.load(folder)
            except (pickle.UnpicklingError, EOFError):
                say(f"The record of an earlier study is damaged. Its copies of your files are in {folder}.", "yellow")
                continue
            processes.end(partial(keeper.marked, ledger))
            # What has changed since then is the user's own work.
            last_alive = State.of(str(folder / keeper.HEARTBEAT)).modified_ns
            ledger.settle(until_ns=last_alive + int(2 * keeper.HEARTBEAT_SECONDS * 1e9))
            if sentences := keeper.close(ledger, dict(os.environ)):
                say(f"The study of {folder.name} was killed before it had put your files back.", "yellow")
                _tell(sentences, say)


def _locked(folder: Path, wait: bool) -> IO[str]:
    """The keeper inherits the lock, so it is held for as long as either process lives."""
    lock = open(folder / "lock", "a")  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        lock.close()
        raise
    return lock


def _tell(sentences: list[tuple[str, bool]], say: Say) -> None:
    for text, is_a_warning in sentences:
        say(text, *(["yellow"] if is_a_warning else []))
