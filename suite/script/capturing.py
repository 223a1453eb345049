"""Runs a script until it has trained a little, and takes its loaders and its step."""

import pickle
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from suite.catalog import steps
from suite.report.terminal import Live
from suite.runner import environments
from suite.script.files.session import Running, Script, supervised
from suite.script.inside.messages import STARTUP_FOLDER, Capture, Instructions, Report
from suite.system.machine import usable_cpus
from suite.tracking import client
from suite.values import units
from suite.values.conditions import WRITES
from suite.values.errors import InputError
from suite.values.options import Options, script_name
from suite.values.script import ScriptResult

_SHOWN_LINES = 15
_POLLING_SECONDS = 0.05
_SECONDS_FOR_VALIDATION = 30.0  # to begin, after a report that expects it
_PATIENCE = 5  # times a trial's timeout
_TRACKERS_WERE_OFF = (
    " Experiment trackers (W&B, Comet, Neptune, ClearML, a remote MLflow) were switched off, which may be why: "
    "--accept writes leaves them on."
)


@dataclass(frozen=True)
class Outcome:
    report: Report | None
    status: int | None  # if it ended by itself
    started: float  # on the monotonic clock
    last_output: str


def supervising(options: Options, live: Live) -> AbstractContextManager[Script]:
    return supervised(options.script, live.say, WRITES in options.accept, options.store)


def run(script: Script, instructions: Instructions, timeout: float) -> Outcome:
    file = script.folder / "report.pickle"
    file.unlink(missing_ok=True)
    with script.run([STARTUP_FOLDER], replace(instructions, report=str(file)).variables()) as process:
        # If the script makes our MLflow store, its run must be gone before ours are added.
        process.logs.extend(client.local_places())
        started = time.monotonic()
        status = _wait(process, file, started + timeout)
        report = _read(file)
        process.logs.extend(report.log_folders if report else [])
        if report and report.host:
            script.keep_fork(report.host)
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


def capture(script: Script, options: Options, live: Live, wants_others: bool = True) -> Capture:
    name = script_name(options.script)
    live.say(f"Running {name} as it is, start-up included. It is ended after a few training steps.")
    # Threads that spin for each other made a step of 5 ms take 180, whenever the workers had left them on one core.
    instructions = Instructions("capture", loader=options.loader, wants_others=wants_others, threads_sleep=True)
    outcome = run(script, instructions, _PATIENCE * options.trial_timeout)
    found = outcome.report if isinstance(outcome.report, Capture) else None
    if found is None or found.script is None:
        what_went_wrong = _what_went_wrong(found, outcome.status, options)
        if outcome.status and not script.accepts_writes:
            what_went_wrong += _TRACKERS_WERE_OFF
        raise InputError(f"{name} {what_went_wrong} Its output ended with:\n{outcome.last_output}")
    if found.problem:
        raise InputError(
            f"{name} trained well, but the suite could not pickle the loader at {found.script.training.key.describe()} "
            f"for its trials ({found.problem}). Name a function that builds it, with --data file.py:function."
        )
    found.script.start_up_seconds = max(0.0, found.first_asked - outcome.started)
    found.script.has_suite = environments.current().has_suite
    _say_what_was_taken(found, found.script, live)
    return found


def study_options(options: Options, found: Capture, live: Live) -> Options:
    """Returns the options for a study of the loader that was taken."""
    assert found.script
    step = found.script.training.step if options.step == steps.OF_THE_SCRIPT else options.step
    return replace(options, data=found.reference, step=step, ranks=_ranks(options, found, live))


def _ranks(options: Options, found: Capture, live: Live) -> int:
    """Gives trials the script's ranks. One rank alone would have all the CPUs, and get too many workers."""
    if found.ranks == 1 or options.ranks > 1:
        return options.ranks
    if found.is_stream:
        advice = f"Add --max-cpus {max(1, usable_cpus() // found.ranks)} to hold it to its share."
        live.say(f"It has {found.ranks} ranks here, but a stream is measured in one. {advice}", "yellow")
        return options.ranks
    live.say(f"It has {found.ranks} ranks here, and so has each trial. Rates are those of all together.")
    return found.ranks


def _say_what_was_taken(found: Capture, script: ScriptResult, live: Live) -> None:
    step = steps.named(script.training.step).emulation()
    assert step
    timing = f"{units.short_duration(step.wall)}, over {units.counted(found.timed_batches, 'step')}"
    accumulation = f" It draws {step.draws} batches at a time, and so do the trials." if step.draws > 1 else ""
    live.say(f"Took the loader at {script.training.key.describe()}. Its step takes {timing}.{accumulation}")
    if len(set(found.loaders)) > 1:  # a Trainer makes copies
        live.say(f"--loader picks another: {_numbered(found.loaders)}")
    for warning in found.warnings:
        live.say(warning, "yellow")


def _numbered(loaders: list[str]) -> str:
    return "; ".join(f"{number}, at {loader}" for number, loader in enumerate(loaders, 1))


def _what_went_wrong(found: Capture | None, status: int | None, options: Options) -> str:
    is_stopped = found is not None and found.is_stopped
    if status is None and not is_stopped:
        waited = units.duration(_PATIENCE * options.trial_timeout)
        return f"iterated no training loader in {waited}. Raise --trial-timeout."
    if status:
        return f"failed with exit status {status}, before it had trained. Run it alone to check its arguments."
    if found and options.loader:
        return f"never iterated --loader {options.loader}. It has: {_numbered(found.loaders)}."
    if found and found.read_ahead:
        return (
            f"read all of the loader at {found.read_ahead} and now trains without it, so no loader can make its steps "
            "faster. To tune that reading, give the loader's number as --loader."
        )
    verb = "trains" if is_stopped else "ended"
    built = f" It has built, but not read: {_numbered(found.loaders)}." if found and found.loaders else ""
    return f"{verb} without iterating a PyTorch DataLoader.{built} Check its arguments, or name the data with --data."
