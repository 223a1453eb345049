"""Defines the instructions that reach a script's processes in an environment variable, and the reports that return."""

import json
import os
import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from suite.values.script import LoaderKey, Pace, ScriptResult
from suite.values.spec import Settings

_VARIABLE = "SUITE_SCRIPT_INSTRUCTIONS"
STARTUP_FOLDER = Path(__file__).with_name("startup")  # goes first on the script's path, for its sitecustomize


@dataclass(frozen=True)
class Target:
    """This names one of the script's loaders, and says what to do with it."""

    key: LoaderKey
    library: str = "torch"
    settings: Settings = field(default_factory=dict)  # none: it stays as it is
    measured_ranks: int | None = None  # on a machine, in the study
    timed_batches: int | None = None  # in a pass, if this run is to time it; 0 where that is not known
    fewest_cached: int = 0  # batches with which a timed run must fill the cache
    draws: int = 1  # that the script makes together
    accept: list[str] = field(default_factory=list)  # the conditions that the user vouches for
    keep: list[str] = field(default_factory=list)  # the user's functions that the cache may remember


@dataclass(frozen=True)
class Instructions:
    task: Literal["capture", "time", "run"]
    targets: list[Target] = field(default_factory=list)  # the training loader comes first
    report: str = ""  # the file to write
    loader: str | None = None  # to capture, as --loader names it
    wants_others: bool = True  # the capture goes on into a validation, and takes the other loaders
    window_seconds: float = 0.0  # for which to time the training
    new_iterator_for_each_step: bool = False
    applied: str = ""  # the line to print
    waited: float | None = None  # the share of the time for which the study's baseline waited for batches
    batch_seconds: float | None = None  # that the script as it stands took for a batch with its step
    threads_sleep: bool = False  # PyTorch's, when they have no work, and do not spin
    threads: int | None = None  # to give PyTorch in the training process

    def variables(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}


def received() -> Instructions | None:
    if _VARIABLE not in os.environ:
        return None
    fields = json.loads(os.environ[_VARIABLE])
    targets = [Target(**target | {"key": LoaderKey(**target["key"])}) for target in fields["targets"]]
    return Instructions(**fields | {"targets": targets})


@dataclass
class Report:
    is_stopped: bool  # and waits to be ended. Otherwise a later report may replace this one
    expects_validation: bool = field(default=False, kw_only=True)  # which the script may never come to
    log_folders: list[str] = field(default_factory=list, kw_only=True)
    host: int | None = field(default=None, kw_only=True)  # the fork of the script that waits to start its trials

    def write(self, file: str) -> None:
        partial = Path(f"{file}.{os.getpid()}")
        partial.write_bytes(pickle.dumps(self))
        partial.replace(file)


@dataclass
class Capture(Report):
    loaders: list[str]  # each one that the script has made, in words
    script: ScriptResult | None = None  # None if no loader was taken
    reference: str = ""  # to the training loader's pickle
    other_references: list[str | None] = field(default_factory=list)  # in the order of `script.others`
    first_asked: float = 0.0  # for a training batch, on the monotonic clock
    timed_batches: int = 0
    ranks: int = 1  # on this machine
    threads: int = 1  # of PyTorch, in the training process
    is_stream: bool = False
    warnings: list[str] = field(default_factory=list)
    problem: str | None = None  # with our pickling of the training loader
    read_ahead: str | None = None  # the loader that it had read to its end, if it then trained without one


@dataclass
class Timing(Report):
    paces: dict[int, Pace] = field(default_factory=dict)  # by position among the instructions's targets
    first_pace: Pace | None = None  # of the training loader, while it fills a cache
    problem: str | None = None  # why the winner could not be applied
