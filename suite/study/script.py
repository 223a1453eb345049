"""`suite tune -- python train.py`: runs the script until it has trained a little, and takes its loader and its step."""

import os
import pickle
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

import suite
from suite.capture import new_files, report
from suite.capture.report import Report
from suite.report.live import Live
from suite.system.machine import usable_cpus
from suite.system.redact import redact
from suite.tasks import step_names
from suite.values import units
from suite.values.errors import InputError
from suite.values.options import Options, script_name

_SHOWN_LINES = 15
_NOT_INHERITED = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")  # a script that logs would end the launcher's run


def captured(options: Options, live: Live) -> Options:
    name = script_name(options.script)
    live.say(f"Running {name} as it is, start-up included. It is ended after a few training steps, before it saves.")
    with tempfile.TemporaryDirectory(prefix="suite-") as folder:
        found, status = _run(options, Path(folder))
        output = redact(Path(folder, "output").read_text(errors="replace"))
        kept = (
            new_files.tidy(folder, found.log_folders if found else []) if Path(folder, new_files.LOG).exists() else []
        )
    if found is None or found.taken is None:
        tail = "\n".join(output.strip().splitlines()[-_SHOWN_LINES:]) or "(nothing)"
        raise InputError(f"{name} {_what_went_wrong(found, status, options)} Its output ended with:\n{tail}")
    if found.problem:
        raise InputError(
            f"The loader at {found.loaders[found.taken]} cannot be sent to a trial process ({found.problem}). "
            "Name a function that builds it, with --data file.py:function."
        )
    _say_what_was_taken(found, live)
    if ours := [path for path in kept if Path(path).is_relative_to(os.getcwd())]:
        live.say(f"Its start-up wrote {os.path.relpath(ours[0])}" + (f" and {len(ours) - 1} more" if ours[1:] else ""))
    options = _with_its_ranks(options, found, live)
    if options.step not in ("none", step_names.OF_THE_SCRIPT):
        return replace(options, data=found.reference)
    if options.set.get("batch_size"):
        raise InputError(
            "The script's step was timed at its own batch size. Change that in its arguments, or add --step."
        )
    return replace(options, data=found.reference, step=step_names.Emulation(found.step.wall, found.step.cpu).name())


def _with_its_ranks(options: Options, found: Report, live: Live) -> Options:
    """They share the CPUs. One alone would be promised too much, and given too many workers."""
    if found.ranks == 1 or options.ranks > 1:
        return options
    if found.is_stream:
        advice = f"Add --max-cpus {max(1, usable_cpus() // found.ranks)} to hold it to its share."
        live.say(f"It has {found.ranks} ranks here, but a stream is measured in one. {advice}", "yellow")
        return options
    live.say(f"It has {found.ranks} ranks here, and so has each trial. Rates are those of all together.")
    return replace(options, ranks=found.ranks)


def _say_what_was_taken(found: Report, live: Live) -> None:
    assert found.taken is not None
    step = f"{units.short_duration(found.step.wall)}, over {units.counted(found.steps, 'step')}"
    live.say(f"Took the loader at {found.loaders[found.taken]}. Its step takes {step}.")
    if len(set(found.loaders)) > 1:  # a Trainer makes copies
        live.say(f"--loader picks another: {_numbered(found.loaders)}")


def _numbered(loaders: list[str]) -> str:
    return "; ".join(f"{number}, at {loader}" for number, loader in enumerate(loaders, 1))


def _what_went_wrong(found: Report | None, status: int | None, options: Options) -> str:
    is_stopped = found is not None and found.is_stopped
    if status is None and not is_stopped:
        return f"iterated no training loader in {units.duration(5 * options.trial_timeout)}. Raise --trial-timeout."
    if status:
        return f"failed with exit status {status}, before it had trained. Run it alone to check its arguments."
    if found and options.loader:
        return f"never iterated --loader {options.loader}. It has: {_numbered(found.loaders)}."
    verb = "trains" if is_stopped else "ended"
    return f"{verb} without iterating a PyTorch DataLoader. Check its arguments, or name the data with --data."


def _run(options: Options, folder: Path) -> tuple[Report | None, int | None]:
    """What it reported, and its exit status if it ended by itself."""
    (folder / "ours").mkdir()
    (folder / "ours" / "suite").symlink_to(Path(suite.__file__).parent)
    shutil.copy(Path(report.__file__).with_name("sitecustomize.py"), folder)
    path = os.pathsep.join(filter(None, [str(folder), str(folder / "ours"), os.environ.get("PYTHONPATH")]))
    environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    environment |= {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    environment[new_files.FOLDER_VARIABLE] = str(folder)
    if options.loader:
        environment[report.LOADER_VARIABLE] = options.loader
    deadline, file = time.monotonic() + 5 * options.trial_timeout, folder / report.FILE
    with open(folder / "output", "wb") as output:
        try:
            process = psutil.Popen(
                _command(options.script), stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
            )
        except OSError as error:
            raise InputError(f"Cannot run {shlex.join(options.script)}: {error.strerror}.") from None
        try:
            while process.poll() is None and time.monotonic() < deadline and not _is_stopped(file):
                time.sleep(0.05)
            return pickle.loads(file.read_bytes()) if file.exists() else None, process.poll()
        finally:
            _end(process)


def _is_stopped(file: Path) -> bool:
    return file.exists() and pickle.loads(file.read_bytes()).is_stopped


def _command(script: list[str]) -> list[str]:
    """Plain `python` is ours: the trials must be able to import all that the script does."""
    if script[0].endswith(".py"):
        return [sys.executable, *script]
    return [sys.executable, *script[1:]] if script[0] in ("python", "python3") else script


def _end(process: psutil.Popen) -> None:
    family = []
    with suppress(psutil.Error):
        family = [process, *process.children(recursive=True)]
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    process.wait()
