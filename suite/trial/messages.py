"""Defines what the suite may ask of a job, and what a job says back. Both ends import this, so it needs no PyTorch."""

import re
import traceback
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from suite.catalog.library import Library
from suite.catalog.recipes import Reading
from suite.system.source import is_users
from suite.values.errors import InputError, UnsupportedError
from suite.values.spec import AnyWorkload, Candidate, TrialSpec
from suite.values.stages import Cost, Profile
from suite.values.trial import Trial

T = TypeVar("T")

_FRAME = re.compile(r'^\s*File "([^"]+)", line (\d+),? in (.+)$', re.MULTILINE)


class Request(Generic[T]):
    """A request asks a job for something, and its answer is a `T`."""


@dataclass(frozen=True)
class RunTrial(Request[Trial]):
    spec: TrialSpec


@dataclass(frozen=True)
class MeasureStages(Request[Profile]):
    workload: AnyWorkload
    candidate: Candidate


@dataclass(frozen=True)
class MeasureStep(Request[Cost]):
    """This asks what the step costs for one batch."""

    workload: AnyWorkload
    candidate: Candidate


@dataclass(frozen=True)
class DescribeLibrary(Request[Library]):
    name: str


@dataclass(frozen=True)
class ReadRecipe(Request[Reading]):
    reference: str


@dataclass(frozen=True)
class Post(Request[None]):
    """This leaves a value in torchrun's store, for another node to `Collect`."""

    key: str
    content: bytes


@dataclass(frozen=True)
class Collect(Request[bytes]):
    key: str


@dataclass(frozen=True)
class ServeLibrary(Request[None]):
    """This asks the job to become a host, with this module imported."""

    address: str
    module: str


@dataclass(frozen=True)
class ServeObject(Request[bool]):
    """This asks the job to become a host, with the user's object built.

    The answer is False if a fork would break it.
    """

    address: str
    reference: str


@dataclass(frozen=True)
class Call(Request[Any]):
    """This calls any function in a library's environment, for the conformance tests and the benchmarks."""

    reference: str
    arguments: dict[str, object]


@dataclass(frozen=True)
class Order:
    """An order is the first message on a connection."""

    request: Request[Any]
    log: str
    path: list[str]  # where the user's modules are
    start_method: str | None  # None: the default, which the user's code may still replace


@dataclass(frozen=True)
class Started:
    pid: int


@dataclass(frozen=True)
class RanksStarted:
    pids: dict[int, int]  # by rank


@dataclass(frozen=True)
class Prepared:
    """The measured part of the trial begins."""

    gpus: list[str]  # the UUIDs of those that this node's ranks use


@dataclass(frozen=True)
class WaitsForTurns:
    """The trial's window opens, and from here on it takes turns with others."""


@dataclass(frozen=True)
class Alive:
    """The job is still at work, so its timeout starts again."""


@dataclass(frozen=True)
class Delivered:
    """The job has received this many batches, which tells a slow trial from one that is stuck."""

    batches: int


@dataclass(frozen=True)
class Progress:
    label: str
    done: int
    total: int


@dataclass(frozen=True)
class Answer:
    value: Any


@dataclass(frozen=True)
class Failed:
    kind: str  # as in `JobError`
    message: str


@dataclass(frozen=True)
class Exited:
    code: int


Event = Started | RanksStarted | Prepared | WaitsForTurns | Alive | Delivered | Progress | Answer | Failed | Exited


def describe(error: BaseException) -> Failed:
    """Turn an exception into a message that says whose fault it is: the input's, the user's code's or neither's."""
    if isinstance(error, InputError):
        return Failed("unsupported" if isinstance(error, UnsupportedError) else "input", str(error))
    # As text, because that is how a worker's traceback arrives.
    text = "".join(traceback.format_exception(error)).strip()
    last_line = text.splitlines()[-1]
    start = text.rfind("Original Traceback")
    frames = [frame for frame in _FRAME.finditer(text, max(start, 0)) if is_users(frame[1])]
    if not frames or isinstance(error, MemoryError) or "DataLoader worker (pid" in last_line:
        summary = traceback.format_exception_only(error)[0].strip().splitlines()[0]
        return Failed("failed", last_line if start >= 0 else summary)
    return Failed("user", "Traceback (most recent call last):\n" + text[frames[0].start() :])


def where_stuck(stack_dumps: str) -> str | None:
    """Find the innermost frame of the user's code in faulthandler's output, or else the innermost of all."""
    frames = _FRAME.findall(stack_dumps)
    if not frames:
        return None
    file, line, function = next((frame for frame in frames if is_users(frame[0])), frames[0])
    return f"{function} ({file}:{line})"
