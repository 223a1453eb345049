"""Logs what `suite run` does to the script's own MLflow run, if it has one, through the script's own MLflow."""

import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from suite.script.inside import trainers
from suite.values.spec import Settings

_SECONDS_AT_THE_END = 2.0  # for which a slow server may hold up the script's exit

Call = Callable[[Any, str], object]  # takes a client and a run id


class TheirRun:
    """A thread makes the calls and ignores their errors, so that a server can neither slow the script nor fail it."""

    def __init__(self) -> None:
        self.settings: Settings = {}
        self._run_id: str | None = None
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._senders: list[threading.Thread] = []

    def find(self) -> None:
        """Looks for the run that is active in this thread. A sweep may have a new one for each training."""
        with suppress(Exception):
            address, run_id = _active_run()
            if run_id is None or run_id == self._run_id:
                return
            self._calls.put(None)
            self._run_id, self._calls = run_id, queue.SimpleQueue()
            self._senders.append(threading.Thread(target=_send, args=(address, run_id, self._calls), daemon=True))
            self._senders[-1].start()
            for name, value in self.settings.items():
                self._calls.put(partial(_log_setting, name, value))

    def log_epoch(self, epoch: int, share: float) -> None:
        if self._run_id:
            self._calls.put(lambda client, run_id: client.log_metric(run_id, "loader/waiting_share", share, step=epoch))

    def finish(self) -> None:
        self._calls.put(None)
        if self._senders:
            self._senders[-1].join(_SECONDS_AT_THE_END)


def _active_run() -> tuple[str | None, str | None]:
    """Returns the run's tracking address and its id."""
    mlflow = sys.modules.get("mlflow")
    if mlflow is None:
        return None, None
    if run := mlflow.active_run():
        return mlflow.get_tracking_uri(), run.info.run_id
    for logger in getattr(trainers.running().trainer, "loggers", ()):  # Lightning's keeps its run to itself
        if hasattr(type(logger), "run_id") and isinstance(logger.experiment, mlflow.MlflowClient):
            return logger.experiment.tracking_uri, logger.run_id
    return None, None


def _log_setting(name: str, value: object, client: Any, run_id: str) -> None:
    client.log_param(run_id, f"loader/{name}", value)


def _send(address: str | None, run_id: str, calls: "queue.SimpleQueue[Call | None]") -> None:
    with suppress(Exception):
        client = sys.modules["mlflow"].MlflowClient(address)
        for call in iter(calls.get, None):
            with suppress(Exception):  # a run that is resumed refuses other values for its settings
                call(client, run_id)
