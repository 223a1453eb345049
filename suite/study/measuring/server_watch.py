"""Notices a lost S3 server in seconds. The libraries themselves retry for minutes, or hang."""

import threading

from suite.data import remote
from suite.values.errors import InputError, JobError

_INTERVAL = 1.5
_STRIKES = 2


class ServerWatch:
    """Watches for the length of a `with` block. Without a URL it does nothing."""

    def __init__(self, url: str | None) -> None:
        self._url, self._ended = url, threading.Event()
        self.problem: str | None = None

    def __enter__(self) -> "ServerWatch":
        if self._url:
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()

    def raise_if_lost(self) -> None:
        if self.problem:
            raise JobError("failed", self.problem)

    def probe(self) -> str | None:
        try:
            if self._url:
                remote.probe(self._url)
        except InputError as error:
            return str(error)
        return None

    def _watch(self) -> None:
        strikes = 0
        while not self._ended.wait(_INTERVAL):
            problem = self.probe()
            strikes = strikes + 1 if problem else 0
            if strikes >= _STRIKES:
                self.problem = problem
                return
