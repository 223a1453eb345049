"""Opens a study, runs a command in it, and closes it properly however that ends."""

import os
import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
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
from suite.study.nodes import Nodes
from suite.study.notices import notice
from suite.study.options import Options, store_name
from suite.study.session import CannotGoOn, Session
from suite.study.workload import join_fleet, workload_of
from suite.tracking.recorder import Recorder


@dataclass(frozen=True)
class Part:
    """Of a larger run, which lends a study its runner and its hold on the machine."""

    runner: Runner
    name: str
    tags: Json
    points: list[tuple[int, int]]  # the workers and batch sizes of its grid to measure


def run(
    command: str,
    options: Options,
    live: Live,
    started: float | None = None,
    nodes: Nodes | None = None,
    part: Part | None = None,
) -> Json:
    """The result document. After Ctrl-C it is the best so far, with `interrupted` set."""
    started = started or time.monotonic()
    journal = resumed(options.resume, command) if options.resume else None
    kept = {name: value for name in ("budget", "json", "study_storage") if (value := getattr(options, name))}
    if journal:
        kept |= {"repeats": options.repeats} if part else {}
        options = Options(**journal.header["options"] | {"json": None} | kept)
        options = replace(options, store=options.store and store_name(options.store))  # it may be gone
    if command == "tune" and not options.budget:
        options = replace(options, budget=commands.DEFAULT_BUDGET)
    machine, others = Machine.detect(), nodes if nodes and nodes.count > 1 else None
    with ExitStack() as stack:
        stack.enter_context(progress.sent_to(live.progress))
        stack.callback(live.close)
        runner = part.runner if part else stack.enter_context(closing(Runner(machine)))
        runner.hosts.preload()
        if others:
            stack.callback(others.dismiss, runner)
        libraries, notices = roster.assemble(options.libraries, runner)
        spaces.check_knobs(options, libraries)
        source = open_source(options.data)
        options = replace(options, data=source.name, ranks=nodes.ranks if nodes else options.ranks)
        workload = workload_of(source, options, machine, nodes.count if nodes else 1)
        if not part:
            live.opening(command, options.budget, machine, [library.name for library in libraries])
        fleet = join_fleet(options, source, machine, libraries)
        started += 0 if part else stack.enter_context(sole_use_of_machine(live))
        journal = journal or _new_journal(command, options, source, machine, libraries, part)
        _check_unchanged(journal, source, machine)
        trials = journal.trials()
        if options.budget and "budget" not in kept:
            started -= sum(trial.seconds for trial in trials)
        recorder = Recorder(journal, trials)
        status = "FAILED"
        try:
            subject = subjects.probe(source, workload, options, machine, runner)
            if not part:
                live.say("Loading PyTorch and MLflow")
            recorder.ready()
            if not part:
                live.say(f"Run {journal.run_id}")
            subject.costs = subjects.measure_costs(subject, subject.baseline, runner, options.trial_timeout)
            named = {library.name: library for library in libraries}
            session = Session(
                options,
                machine,
                subject,
                named,
                runner,
                journal,
                recorder,
                live,
                trials,
                started,
                notices,
                others,
                fleet,
            )
            session.points = part.points if part else None
            result = _conduct(command, session)
            status = status_of(result)
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            recorder.close(status)
        return delivered(journal, recorder, options.json)


def status_of(result: Json) -> str:
    return "KILLED" if result["interrupted"] else "FINISHED" if result["succeeded"] else "FAILED"


def delivered(journal: Journal, recorder: Recorder, file: str | None) -> Json:
    """The result as the recorder left it, with MLflow's run ids."""
    result = cache.read_json(journal.result_file)
    if journal.header["pending"]:
        result["warnings"].append(
            notice("tracking-pending", error=recorder.error or "it is slow", folder=journal.folder)
        )
    if file:
        cache.write_json(Path(file), result)
    return result


def _conduct(command: str, session: Session) -> Json:
    interrupted = cut_off = False
    try:
        getattr(commands, command)(session)
    except KeyboardInterrupt:
        interrupted = True
    except CannotGoOn:
        cut_off = True
    progress.report("Writing the report", 0, 1)
    session.recorder.flush()
    result = conclusion.conclude(command, session, interrupted, cut_off)
    session.journal.report_file.write_text(html.study_page(result), encoding="utf-8")
    cache.write_json(session.journal.result_file, result)
    return result


@contextmanager
def sole_use_of_machine(live: Live) -> Iterator[float]:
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


def machine_tags(machine: Machine) -> Json:
    return {
        "machine.fingerprint": machine.fingerprint,
        "machine.cpu": f"{machine.cpus} x {machine.cpu_model}",
        "machine.gpus": ", ".join(machine.gpus) or "none",
        "machine.hostname": machine.hostname,
        "version.suite": suite.__version__,
        "version.python": platform.python_version(),
    }


def _new_journal(
    command: str, options: Options, source: Source, machine: Machine, libraries: list[Library], part: Part | None
) -> Journal:
    stored = options.stored()
    tags = machine_tags(machine) | (part.tags if part else {})
    tags |= {"dataset.name": source.name, "dataset.key": digest(source.name), "dataset.fingerprint": source.fingerprint}
    tags |= {f"version.{lib.name}": str(environments.version(lib)) for lib in libraries if lib.requirement}
    return Journal.create(
        command=command,
        name=part.name if part else f"{command} {os.path.basename(source.name)}",
        options=stored,
        params={name: value for name, value in stored.items() if value not in (None, [], {})},
        tags=tags,
        launcher_run_id=None if part else os.environ.get("MLFLOW_RUN_ID"),
    )


def resumed(run_id: str, command: str) -> Journal:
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
