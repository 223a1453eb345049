"""The connection to MLflow."""

import errno
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from suite.system import offline
from suite.values.errors import InputError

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
    """None unless it is SQLite's. Options such as ?timeout=30 are no part of the file's name."""
    if not uri.startswith(("sqlite:///", "sqlite+pysqlite:///")):
        return None
    from sqlalchemy import make_url

    address = make_url(uri)
    name = address.database or ""
    return Path(name.removeprefix("file:") if "uri" in address.query else name).absolute()


def local_places() -> list[str]:
    """Lists the database, if it is a file, and the folder that artifacts go to by default."""
    return [str(place) for place in (database_file(tracking_uri()), "mlruns") if place]


def is_empty(uri: str) -> bool:
    """Whether connecting would create the database, which a command that only reads must not."""
    file = database_file(uri)
    return file is not None and not file.exists()


def check_writable() -> None:
    """MLflow would try again for minutes to open a database that it cannot write."""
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


def connect(uri: str) -> Any:
    os.environ |= _missing_settings()
    from mlflow import MlflowClient

    for name in _LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    return MlflowClient(uri)


@contextmanager
def apart_from_training() -> Iterator[None]:
    """In the user's process: our settings must not reach their logger, nor our runs their experiment."""
    levels = {name: logging.getLogger(name).level for name in _LOGGERS}
    with offline.variables({**_missing_settings(), "MLFLOW_EXPERIMENT_ID": None, "MLFLOW_RUN_ID": None}):
        try:
            yield
        finally:
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)


def _missing_settings() -> dict[str, str]:
    return offline.missing_switches() | {name: value for name, value in _SETTINGS.items() if name not in os.environ}
