"""Talks to MLflow from one background thread, so that a slow or dead server holds up no study."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from suite.system.redact import redact
from suite.tracking import client, history
from suite.tracking.journal import Journal
from suite.tracking.uploader import Uploader
from suite.values.result import Result
from suite.values.spec import Json, digest
from suite.values.trial import Trial

_BETWEEN_TRIALS = 2.0  # a server that takes longer is waiting on its network, which costs a trial nothing
_AT_THE_END = 4.0


class Recorder:
    def __init__(self, journal: Journal, trials: list[Trial]) -> None:
        """Uploads whatever is appended to `trials`."""
        self.uri = client.tracking_uri()
        self.error: str | None = None
        self._journal, self._trials = journal, trials
        self._is_remote = self.uri.startswith(("http", "postgres", "mysql", "mssql", "databricks"))
        self._client: Any = None
        self._uploader: Uploader | None = None
        self._tasks: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        journal.update(tracking=digest(self.uri), pending=True, status=None)
        threading.Thread(target=self._work, daemon=True).start()  # a pool would be joined at exit
        self._imported = self._submit(lambda: client.connect(self.uri) if self._is_remote else None)
        self._latest = self._submit(self._sync)

    def ready(self) -> None:
        """Importing MLflow and creating its database must be over before anything is timed."""
        wait([self._imported])
        self._wait(self._latest, _AT_THE_END)

    def sync(self) -> None:
        if self._latest.done():  # otherwise the server is behind, and will catch up in its own time
            self._latest = self._submit(self._sync)
            self._wait(self._latest, 0 if self.error else _BETWEEN_TRIALS)

    def flush(self) -> None:
        self._latest = self._submit(self._sync)
        self._wait(self._latest, _AT_THE_END)

    def earlier_result(self, tags: Json) -> Result | None:
        if self._uploader is None:
            return None
        found = self._submit(lambda: next(history.results(self._client, tags), None))
        self._wait(found, _BETWEEN_TRIALS)
        return found.result() if found.done() else None

    def close(self, status: str) -> None:
        """What has not reached MLflow by then stays pending, and the next command uploads it."""
        self._journal.update(status=status)
        self._wait(self._submit(lambda: self._sync().close(status)), 2 * _AT_THE_END)

    def _sync(self) -> Uploader:
        if self._uploader is None:
            self._client = client.connect(self.uri)
            self._uploader = Uploader(self._client, self._journal)
            upload_pending(self._client, self.uri, but=self._journal)
        for trial in self._trials:
            if not trial.run_id:
                self._uploader.upload(trial)
        self.error = None
        return self._uploader

    def _wait(self, task: Future[Any], seconds: float) -> None:
        wait([task], seconds if self._is_remote else None)

    def _submit(self, task: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put((task, future))
        return future

    def _work(self) -> None:
        while True:
            task, future = self._tasks.get()
            try:
                future.set_result(task())
            except Exception as error:  # whatever MLflow raises, the journal has the results
                self.error = redact(f"{type(error).__name__}: {error}")[:300]
                future.set_result(None)


def upload_pending(connection: Any, uri: str, but: Journal | None = None) -> None:
    """Complete the ended studies that were meant for this server and did not reach it."""
    from mlflow.exceptions import MlflowException

    for journal in Journal.all():
        header = journal.header
        mine = but is not None and journal.folder == but.folder
        if mine or not (header["pending"] and header.get("status") and header.get("tracking") == digest(uri)):
            continue
        try:
            uploader = Uploader(connection, journal)
        except MlflowException:  # its run was deleted; the journal stays
            continue
        for trial in journal.trials():
            if not trial.run_id:
                uploader.upload(trial)
        uploader.close(header["status"])
