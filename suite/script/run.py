"""`suite run` becomes the script, so that its output, its signals and its exit status are simply its own."""

import os
import shlex
import signal
import sys
from collections.abc import Iterable
from typing import NoReturn

from suite.catalog.knobs import BATCH_SIZE
from suite.catalog.libraries import LIBRARIES
from suite.report import prose, script_verdict
from suite.runner import environments, interpreters
from suite.script.files.session import recover
from suite.script.inside.messages import STARTUP_FOLDER, Instructions, Target
from suite.tracking import client, history
from suite.values import units
from suite.values.errors import InputError, printable
from suite.values.metrics import Metric
from suite.values.result import Row, StudyResult, with_winner
from suite.values.script import LoaderKey, ScriptLoader
from suite.values.spec import Candidate, Settings

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)  # a program that replaces this one would inherit that


def settings_of(winner: Row, is_their_own: bool) -> Settings:
    """Returns the settings to apply, without the batch size, on which the script has planned its schedules."""
    if is_their_own:
        return {}
    return {name: value for name, value in winner.settings.items() if name != BATCH_SIZE.name}


def other_targets(others: list[ScriptLoader], accept: Iterable[str] = ()) -> list[Target]:
    """Makes a target of each other loader, even an unchanged one, so that none is taken for another."""
    return [Target(other.key, settings=other.changes, accept=list(accept)) for other in others]


def run(result: str, words: list[str], quoted: str | None = None) -> NoReturn:
    """Replaces this process with the script, whose command is given as `words`, or `quoted` in one text."""
    command = _command(words, quoted)
    with client.apart_from_training():
        study, winner = with_winner(history.read(result), result)
    launch = interpreters.launch(command)
    recover(lambda text, style: _say(text))
    if remark := _why_to_apply_nothing(study, winner, launch):
        _say(remark)
        environment = os.environ | launch.variables
    else:
        if size := study.winning_settings().get(BATCH_SIZE.name):
            _say(f"Warning: the winner's batch size, {size}, changes training, so only the script itself can set it.")
        environment = launch.environment([STARTUP_FOLDER]) | instructions_for(study, winner).variables()
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(launch.command[0], launch.command, environment)
    except OSError as error:
        raise InputError(f"Cannot run {launch.command[0]}: {error.strerror}.") from None


def _command(words: list[str], quoted: str | None) -> list[str]:
    if words and quoted:
        raise InputError("The script is given twice. Use --script or --, not both.")
    try:
        command = words or shlex.split(quoted or "")
    except ValueError as error:
        raise InputError(f"Cannot read the script's command ({error}). Quote it as a shell would.") from None
    if not command:
        raise InputError("Name the script after the result, as in: suite run result.json -- python train.py")
    return command


def instructions_for(study: StudyResult, winner: Row) -> Instructions:
    script, settings = study.script, settings_of(winner, _is_their_own(study, winner))
    key = script.training.key if script else LoaderKey(study.dataset.built_at, samples=study.dataset.samples or None)
    others = script.others if script else []
    applied = f"gets {prose.candidate_text(Candidate(winner.library, settings))}" if settings else "stays as it is"
    for other in others:
        if other.changes:
            changes = prose.settings_text(Candidate("torch", other.changes))
            applied += f"; that at {other.key.describe()} gets {changes}"
    threads = script.threads.count if script and script.threads and script.threads.is_applied else None
    if threads:
        applied += f"; the training process gets {units.counted(threads, 'thread')}"
    training = Target(
        key,
        winner.library,
        settings,
        measured_ranks=study.local_ranks,
        accept=study.vouched_for(),
        keep=list(study.options.keep),
    )
    targets = [training, *other_targets(others, study.options.accept)]
    return Instructions(
        "run",
        targets,
        applied=f"{applied}.",
        waited=_baselines_waiting(study),
        batch_seconds=_baselines_batch_seconds(study),
        threads=threads,
        threads_sleep=bool(script and script.threads_sleep),
    )


def _baselines_waiting(study: StudyResult) -> float | None:
    if study.script:
        return script_verdict.waiting_share(study.script)
    busy = study.baseline.metrics.get(Metric.UTILISATION) if study.baseline else None
    return None if busy is None else 1 - busy


def _baselines_batch_seconds(study: StudyResult) -> float | None:
    training = study.script.training if study.script else None
    return training.batch_samples / training.rate(tuned=False) if training and training.is_measured else None


def _is_their_own(study: StudyResult, winner: Row) -> bool:
    """The baseline of a bare Dataset is a loader of ours."""
    return winner.is_baseline and study.dataset.own_settings is not None


def _why_to_apply_nothing(study: StudyResult, winner: Row, launch: interpreters.Launch) -> str | None:
    if study.dataset.task:
        return "Warning: that study tuned image files, not a loader, so the script runs as it is. Tune the script."
    if winner.library in LIBRARIES and LIBRARIES[winner.library].isolated:
        return f"Warning: {winner.library} lives in an environment of its own, so the script runs as it is."
    if flag := launch.flag_that_shuts_us_out():
        return f"Warning: under python {flag} nothing can be applied, so the script runs as it is."
    try:
        environments.check_usable(launch.python)
    except InputError as error:
        return f"Warning: {error} The script runs as it is."
    return None


def _say(line: str) -> None:
    print(printable(f"suite run: {line}"), file=sys.stderr, flush=True)
