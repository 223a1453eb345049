"""Opens a study, runs a command in it, and closes it properly however that ends."""

import os
import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

import suite
from suite.caching.store import remove_rehearsals
from suite.catalog.library import Library
from suite.commands.data import open_data
from suite.commands.options import store_name
from suite.report import html, pictures
from suite.report.terminal import Live
from suite.runner import environments
from suite.runner.runner import Runner
from suite.script import capturing
from suite.script.study import ScriptStudy
from suite.study import conclusion, procedures, spaces
from suite.study.budget import Clock
from suite.study.data import Source, StudyData
from suite.study.libraries import assemble, join_fleet
from suite.study.measurer import CannotGoOn, Logbook, Measurer
from suite.study.nodes import Nodes
from suite.study.study import Study
from suite.system import cache, processes, progress
from suite.system.machine import detect_machine
from suite.system.redact import without_secrets
from suite.tracking import client, experiments
from suite.tracking.journal import Journal
from suite.tracking.recorder import Recorder
from suite.values import migrations
from suite.values.errors import InputError, printable
from suite.values.machine import Machine
from suite.values.notices import notice
from suite.values.options import Command, Options, script_name
from suite.values.result import Result, StudyResult, to_document
from suite.values.spec import Json, Settings, digest
from suite.values.trial import Trial

R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Part:
    """A study may be part of a larger run, which shares its runner and its lock on the machine."""

    runner: Runner
    name: str
    tags: Json
    points: list[tuple[int, int]]  # the workers and batch sizes of its grid to measure


def run(
    command: Command,
    options: Options,
    live: Live,
    started: float | None = None,
    nodes: Nodes | None = None,
    part: Part | None = None,
) -> StudyResult:
    """Runs a study. After Ctrl-C the result is the best so far, with `interrupted` set."""
    started = started or time.monotonic()
    journal = resumed(options.resume, command.name) if options.resume else None
    has_new_budget = options.budget is not None
    if journal:
        options = _resumed_options(journal, options, part)
    machine, others = detect_machine(), nodes if nodes and nodes.count > 1 else None
    with ExitStack() as stack:
        stack.enter_context(cache.explaining_a_full_disk(cache.root()))
        stack.enter_context(progress.sent_to(live.progress))
        stack.callback(live.close)
        stack.callback(remove_rehearsals)  # the cache's stores of trials and of a script's timed runs
        script = stack.enter_context(capturing.supervising(options, live)) if options.script else None
        runner = part.runner if part else stack.enter_context(closing(Runner(machine)))
        if journal or not script:  # a script's step would be timed beside these imports
            runner.hosts.preload()
        if others:
            stack.callback(others.dismiss, runner)
        libraries, notices = assemble(options.libraries, runner)
        spaces.check_knobs(options, libraries)
        experiments.check_name()
        client.check_writable()
        notices += client.logged_secrets(options)
        captured = None
        if script and not journal:
            with sole_use_of_machine(live) as waited:
                captured, started = capturing.capture(script, options, live), started + waited
            options = capturing.study_options(options, captured, live)
            runner.hosts.preload()
        data = open_data(options, machine, nodes, command)
        fleet = join_fleet(data, libraries)
        if not part:
            live.opening(command.name, options.budget, machine, [library.name for library in libraries])
            started += stack.enter_context(sole_use_of_machine(live))
        journal = journal or _new_journal(command.name, data, libraries, part)
        _check_unchanged(journal, data.source, machine)
        trials = journal.trials()
        if not has_new_budget:
            started -= sum(trial.seconds for trial in trials)
        log = Logbook(journal, Recorder(journal, trials), live, Clock(options.budget, started), trials, notices)
        status = "FAILED"
        try:
            data.look(runner)
            if not part:
                live.say(data.summary())
                live.say("Loading PyTorch and MLflow")
            log.recorder.ready()
            if not part:
                live.say(f"Run {journal.run_id}")
            data.measure_profile(runner)
            named = {library.name: data.adapt(library) for library in libraries}
            migrations.update_trials(trials, partial(_with_defaults, named))
            measurer = Measurer(data, runner, log, others)
            study = Study(command, data, named, log, measurer, fleet, part.points if part else None)
            script_study = ScriptStudy(study, script, captured) if script else None
            ending = _conduct(study, script_study)
            signals = stack.enter_context(processes.held())  # the measuring is done, and must not be lost
            status = status_of(_conclude(study, script_study, *ending))
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            log.recorder.close(status)
        result = delivered(StudyResult, journal, log.recorder, options.json)
        return replace(result, interrupted=True) if signals else result


def _resumed_options(journal: Journal, given: Options, part: Part | None) -> Options:
    stored = Options(**migrations.document(journal.header["options"]))
    return replace(
        stored,
        budget=given.budget or stored.budget,
        json=given.json or stored.json,
        study_storage=given.study_storage or stored.study_storage,
        repeats=given.repeats if part else stored.repeats,
        store=stored.store and store_name(stored.store),  # it may be gone
    )


def _with_defaults(libraries: dict[str, Library], trial: Trial) -> Settings:
    library = libraries.get(trial.library)
    if library is None:
        return {}
    return library.candidate({name: value for name, value in trial.settings.items() if name in library.knobs}).settings


def status_of(result: Result) -> str:
    if result.interrupted:
        return "KILLED"
    return "FINISHED" if result.succeeded else "FAILED"


def delivered(kind: type[R], journal: Journal, recorder: Recorder, file: str | None) -> R:
    """Gives the result as the recorder left it, with MLflow's run ids, and writes it to `file`."""
    result = journal.result()
    assert isinstance(result, kind)
    if journal.header["pending"]:
        result.warnings.append(notice("tracking-pending", error=recorder.error or "it is slow", folder=journal.folder))
    if error := journal.header.get("artifact_error"):
        result.warnings.append(
            notice("artifacts-not-stored", error=error, folder=journal.folder, run_id=journal.run_id)
        )
    if file:
        try:
            cache.write_json(Path(file), to_document(result))
        except OSError as error:
            result.warnings.append(
                notice("json-not-written", file=file, error=error.strerror, copy=journal.result_file)
            )
    return result


def _conduct(study: Study, script: ScriptStudy | None) -> tuple[bool, bool]:
    """Runs the trials, and tells whether they were interrupted and whether they were cut off."""
    try:
        if script:
            script.before_the_search()
        procedures.conduct(study)
        if script:
            script.after_the_search()
    except KeyboardInterrupt:
        return True, False
    except CannotGoOn:
        return False, True
    return False, False


def _conclude(study: Study, script: ScriptStudy | None, interrupted: bool, cut_off: bool) -> StudyResult:
    progress.report("Writing the report", 0, 1)
    study.log.recorder.flush()
    journal, result = study.log.journal, conclusion.conclude(study, interrupted, cut_off)
    if script:
        result = script.concluded(result)
    journal.save_result(result)
    journal.report_file.write_text(printable(html.study_page(result)), encoding="utf-8")
    if result.asked.is_timed:
        pictures.save(result, journal.plots_folder)
    if study.explorer:
        study.explorer.save(journal.optuna_file)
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


def _new_journal(command: str, data: StudyData, libraries: list[Library], part: Part | None) -> Journal:
    source, machine, stored = data.source, data.machine, asdict(without_secrets(data.options))
    tags = machine_tags(machine) | (part.tags if part else {})
    tags |= {
        "dataset.name": printable(source.name),
        "dataset.key": digest(source.name),
        "dataset.fingerprint": source.fingerprint,
    }
    tags |= {f"version.{lib.name}": str(environments.version(lib)) for lib in libraries if lib.requirement}
    subject = script_name(data.options.script) or os.path.basename(source.name)
    return Journal.create(
        command=command,
        name=part.name if part else printable(f"{command} {subject}"),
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
