"""Connects to MLflow, also under `mlflow run`."""

from __future__ import annotations

import errno
import logging
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from suite.system import offline
from suite.system.redact import holds_password, secrets_in
from suite.values.errors import InputError
from suite.values.notices import Notice, notice
from suite.values.options import Options

if TYPE_CHECKING:
    from mlflow import MlflowClient

_LOGGERS = ("mlflow", "alembic", "urllib3")
_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # by default one call to a dead server blocks for four minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').absolute()}"


def database_file(uri: str) -> Path | None:
    """Return the file of an SQLite URI, without options such as ?timeout=30, or None for any other URI."""
    if not uri.startswith(("sqlite:///", "sqlite+pysqlite:///")):
        return None
    from sqlalchemy import make_url

    address = make_url(uri)
    name = address.database or ""
    return Path(name.removeprefix("file:") if "uri" in address.query else name).absolute()


def local_places() -> list[str]:
    """List the database, if it is a file, and the folder that artifacts go to by default."""
    return [str(place) for place in (database_file(tracking_uri()), "mlruns") if place]


def is_empty(uri: str) -> bool:
    """Tell whether connecting would create the database, which a command that only reads must not do."""
    file = database_file(uri)
    return file is not None and not file.exists()


def check_writable() -> None:
    """Refuse at once a database that cannot be written, which MLflow would keep trying to open for minutes."""
    file = database_file(tracking_uri())
    if file is None:
        return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
        if file.exists() and not os.access(file, os.W_OK):  # opening it would drop this process's locks on it
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise InputError(
            f"Cannot write MLflow's database {file}: {error.strerror}. "
            "Run this in a folder that you can write to, or set MLFLOW_TRACKING_URI."
        ) from None


def connect(uri: str) -> MlflowClient:
    os.environ |= _missing_settings()
    from mlflow import MlflowClient

    for name in _LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    return MlflowClient(uri)


@contextmanager
def apart_from_training() -> Iterator[None]:
    """Keep our MLflow settings from the user's logger, and our runs from their experiment, inside their process."""
    levels = {name: logging.getLogger(name).level for name in _LOGGERS}
    with offline.variables({**_missing_settings(), "MLFLOW_EXPERIMENT_ID": None, "MLFLOW_RUN_ID": None}):
        try:
            yield
        finally:
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)


def _missing_settings() -> dict[str, str]:
    return offline.missing_switches() | {name: value for name, value in _SETTINGS.items() if name not in os.environ}


def adopt() -> None:
    """Under `mlflow run`, work in the caller's folder and end when that launcher does.

    The launcher runs us in the project's folder, for a git URL a temporary one, where the user's relative paths mean
    nothing. And when it is killed it leaves us running.
    """
    launcher = _find_launcher() if "MLFLOW_RUN_ID" in os.environ else None
    if launcher:
        os.chdir(launcher.cwd())
        threading.Thread(target=_end_with, args=(launcher,), daemon=True).start()


def _find_launcher() -> psutil.Process | None:
    try:
        for ancestor in psutil.Process().parents()[:3]:
            words = [os.path.basename(word) for word in ancestor.cmdline()]
            if ("mlflow", "run") in zip(words, words[1:], strict=False):
                return ancestor
    except psutil.Error:
        pass
    return None


def _end_with(launcher: psutil.Process) -> None:
    try:
        while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    except psutil.NoSuchProcess:
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def logged_secrets(options: Options) -> list[Notice]:
    """Warn of secrets among the parameters, which `mlflow run` has logged before this process starts."""
    given = {name: getattr(options, name) for name in ("study_storage", "data", "step", "recipe", "val_recipe")}
    exposed = [name for name, text in given.items() if isinstance(text, str) and holds_password(text)]
    exposed += ["script"] if secrets_in(options.script) else []
    return [notice("secret-logged", option=name) for name in exposed if "MLFLOW_RUN_ID" in os.environ]
