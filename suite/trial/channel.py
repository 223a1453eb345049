"""Holds a job's end of its connection to the suite."""

import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn

from suite.trial import messages
from suite.trial.messages import Event

_connection: Connection


def use(connection: Connection) -> None:
    global _connection
    _connection = connection


def send(event: Event) -> None:
    _connection.send(event)


def fork(work: Callable[[], object]) -> int:
    """Run `work` in another process of this job. If it raises, the job has failed."""
    pid = os.fork()
    if pid == 0:
        _work_and_wait(work)
    return pid


def _work_and_wait(work: Callable[[], object]) -> NoReturn:
    try:
        work()
    except BaseException as error:
        traceback.print_exc()
        send(messages.describe(error))
    finally:
        while True:
            signal.pause()  # the guardian in `host/server.py` frees our shared memory, and kills us
