"""One start of a borrowed script, which is ended as soon as it has reported."""

import pickle
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from suite.capture.messages import STARTUP_FOLDER, Plan, Report
from suite.report.live import Live
from suite.runner.borrowing.script import Running, Script, borrowed
from suite.system.redact import redact
from suite.tracking import client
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


@contextmanager
def borrowing(options: Options, live: Live) -> Iterator[Script]:
    databases = [client.database_file(uri) for uri in (client.tracking_uri(), options.study_storage or "")]
    with borrowed(options.script, live.say, spared=[*databases, "mlruns", options.json, options.store]) as script:
        yield script


supervising = borrowing


def run(script: Script, plan: Plan, timeout: float) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="suite-") as folder:
        file, output = Path(folder, "report.pickle"), Path(folder, "output")
        with script.run(output, [STARTUP_FOLDER], replace(plan, report=str(file)).variables()) as process:
            started = time.monotonic()
            status = _wait(process, file, started + timeout)
            report = _read(file)
        if report:
            script.discard(report.log_folders)
        lines = redact(output.read_text(errors="replace")).strip().splitlines()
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
