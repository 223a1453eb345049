"""Opens a study, runs a command in it, and closes it properly however that ends."""

import os
import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock, Timeout

import suite
from suite import cache, progress
from suite.data.sources import Source, open_source
from suite.errors import InputError
from suite.journal import Journal
from suite.loaders.library import Library
from suite.machine import Machine
from suite.report import html
from suite.report.live import Live
from suite.runner import environments
from suite.runner.runner import Runner
from suite.spec import Json, digest
from suite.study import commands, conclusion, roster, spaces
from suite.study import subject as subjects
from suite.study.notices import notice
from suite.study.options import Options
from suite.study.session import Session
from suite.tracking.recorder import Recorder


def run(command: str, options: Options, live: Live, started: float | None = None) -> Json:
    """The result document. After Ctrl-C it is the best so far, with `interrupted` set."""
    started = started or time.monotonic()
    journal = _resumed(options.resume, command) if options.resume else None
    if journal:
        kept = {name: value for name in ("budget", "json") if (value := getattr(options, name))}
        options = Options(**journal.header["options"] | {"json": None} | kept)
    if command == "tune" and not options.budget:
        options = replace(options, budget=commands.DEFAULT_BUDGET)
    machine = Machine.detect()
    with ExitStack() as stack:
        stack.enter_context(progress.sent_to(live.progress))
        stack.callback(live.close)
        runner = Runner(machine)
        stack.callback(runner.close)
        runner.hosts.preload()
        libraries, notices = roster.assemble(options.libraries, runner)
        spaces.check_knobs(options, libraries)
        source = open_source(options.data)
        live.opening(command, options.budget, machine, [library.name for library in libraries])
        options = replace(options, data=source.name)
        started += stack.enter_context(_sole_use_of_machine(live))
        journal = journal or _new_journal(command, options, source, machine, libraries)
        _check_unchanged(journal, source, machine)
        trials = journal.trials()
        if options.budget and trials and not kept.get("budget"):
            started -= sum(trial.seconds for trial in trials)
        recorder = Recorder(journal, trials)
        status = "FAILED"
        try:
            subject = subjects.probe(source, options, machine, runner)
            live.say("Loading PyTorch and MLflow")
            recorder.ready()
            subject.costs = subjects.measure_costs(subject, subject.baseline, runner, options.trial_timeout)
            named = {library.name: library for library in libraries}
            session = Session(
                options, machine, subject, named, runner, journal, recorder, live, trials, started, notices
            )
            result = _conduct(command, session)
            status = "KILLED" if result["interrupted"] else "FINISHED" if result["succeeded"] else "FAILED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            uploaded = recorder.close(status)
        result = cache.read_json(journal.result_file)
        if not uploaded:
            result["warnings"].append(
                notice("tracking-pending", error=recorder.error or "it is slow", folder=journal.folder)
            )
        if options.json:
            cache.write_json(Path(options.json), result)
        return result


def _conduct(command: str, session: Session) -> Json:
    interrupted = False
    try:
        getattr(commands, command)(session)
    except KeyboardInterrupt:
        interrupted = True
    session.live.say("Writing the report")
    session.recorder.flush()
    result = conclusion.conclude(command, session, interrupted)
    session.journal.report_file.write_text(html.study_page(result), encoding="utf-8")
    cache.write_json(session.journal.result_file, result)
    return result


@contextmanager
def _sole_use_of_machine(live: Live) -> Iterator[float]:
    """Two studies at once would measure each other. Gives the seconds waited, which the budget leaves out."""
    lock, asked = FileLock(Path(tempfile.gettempdir()) / "dataloader-suite.lock", mode=0o666), time.monotonic()
    try:
        lock.acquire(timeout=0)
    except Timeout:
        live.say("Waiting for another study on this machine to end")
        lock.acquire()
    try:
        yield time.monotonic() - asked
    finally:
        lock.release()


def _new_journal(command: str, options: Options, source: Source, machine: Machine, libraries: list[Library]) -> Journal:
    stored = asdict(options)
    tags = {
        "machine.fingerprint": machine.fingerprint,
        "machine.cpu": f"{machine.cpus} x {machine.cpu_model}",
        "machine.gpus": ", ".join(machine.gpus) or "none",
        "machine.hostname": machine.hostname,
        "dataset.name": source.name,
        "dataset.key": digest(source.name),
        "dataset.fingerprint": source.fingerprint,
        "version.suite": suite.__version__,
        "version.python": platform.python_version(),
    }
    tags |= {f"version.{lib.name}": str(environments.version(lib)) for lib in libraries if lib.requirement}
    return Journal.create(
        command=command,
        name=f"{command} {os.path.basename(source.name)}",
        options=stored,
        params={name: value for name, value in stored.items() if value not in (None, [], {})},
        tags=tags,
        launcher_run_id=os.environ.get("MLFLOW_RUN_ID"),
    )


def _resumed(run_id: str, command: str) -> Journal:
    journal = Journal.find(run_id)
    if journal is None:
        raise InputError(f"There is no study {run_id} in {cache.root()}. Give the run id that the study printed.")
    if journal.header["command"] != command:
        raise InputError(
            f"Run {run_id} is not a `{command}`. Use `suite {journal.header['command']} --resume {run_id}`."
        )
    return journal


def _check_unchanged(journal: Journal, source: Source, machine: Machine) -> None:
    for what, now in (("dataset", source.fingerprint), ("machine", machine.fingerprint)):
        if journal.header["tags"][f"{what}.fingerprint"] != now:
            raise InputError(
                f"The {what} has changed since that study, so its trials no longer compare. Start a new one."
            )
