"""What the script's process tells the suite."""

import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path

from suite.values.script import Pace, ScriptResult


@dataclass
class Report:
    is_stopped: bool  # and waits to be ended. Otherwise a later report may replace this one
    expects_validation: bool = field(default=False, kw_only=True)  # which the script may never come to
    log_folders: list[str] = field(default_factory=list, kw_only=True)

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
    is_stream: bool = False
    warnings: list[str] = field(default_factory=list)
    problem: str | None = None  # with our pickling of the training loader


@dataclass
class Timing(Report):
    paces: dict[int, Pace] = field(default_factory=dict)  # by position among the plan's targets
    first_pace: Pace | None = None  # of the training loader, while it fills a cache
    problem: str | None = None  # why the winner could not be applied
