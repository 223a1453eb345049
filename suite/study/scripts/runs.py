"""One start of a script, which is ended as soon as it has reported."""

import pickle
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from suite.capture.messages import STARTUP_FOLDER, Plan, Report
from suite.report.live import Live
from suite.script.session import Running, Script, supervised
from suite.tracking import client
from suite.values.conditions import WRITES
from suite.values.options import Options

_SHOWN_LINES = 15
_POLLING_SECONDS = 0.05
_SECONDS_FOR_VALIDATION = 30.0  # to begin, after a report that expects it


@dataclass(frozen=True)
class Outcome:
    report: Report | None
    status: int | None  # if it ended by itself
    started: float  # on the monotonic clock
    last_output: str


def supervising(options: Options, live: Live) -> AbstractContextManager[Script]:
    return supervised(options.script, live.say, WRITES in options.accept, options.store)


def run(script: Script, plan: Plan, timeout: float) -> Outcome:
    file = script.folder / "report.pickle"
    file.unlink(missing_ok=True)
    with script.run([STARTUP_FOLDER], replace(plan, report=str(file)).variables()) as process:
        # If the script makes our MLflow store, its run must be gone before ours are added.
        process.logs.extend(client.local_places())
        started = time.monotonic()
        status = _wait(process, file, started + timeout)
        report = _read(file)
        process.logs.extend(report.log_folders if report else [])
    lines = script.output().strip().splitlines()
    return Outcome(report, status, started, "\n".join(lines[-_SHOWN_LINES:]) or "(nothing)")


def _wait(process: Running, file: Path, deadline: float) -> int | None:
    while (status := process.poll()) is None and time.monotonic() < deadline:
        report = _read(file)
        if report and report.is_stopped:
            break
        if report and report.expects_validation and time.time() > file.stat().st_mtime + _SECONDS_FOR_VALIDATION:
            break
        time.sleep(_POLLING_SECONDS)
    return status


def _read(file: Path) -> Report | None:
    return pickle.loads(file.read_bytes()) if file.exists() else None
