"""Reads the name of a training step, as `--step` gives it, into a `Step` that callers can ask."""

import math
from dataclasses import dataclass
from typing import ClassVar

from suite.catalog.tasks import MODELS
from suite.system import references
from suite.values import units
from suite.values.errors import InputError, check_known, unknown

PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}  # with Lightning's names
NONE = "none"
OF_THE_SCRIPT = "script"  # until the script has been run, and its step timed
_PER_SAMPLE = "/sample"
_PRETRAINED = "+pretrained"
_LEAST_SECONDS = 1e-5  # less is not worth a word in the step's name
_LONGEST_EXACT_CYCLE = 4  # times the longer of its two parts; beyond that, it would outlast a trial


@dataclass(frozen=True)
class Emulation:
    """This stands in for a step by only taking its time. The seconds are those of one batch."""

    wall: float
    cpu: float = 0.0
    asynchronous: float = 0.0  # the end of `wall`, in which a GPU works alone and the host may fetch the next batch
    draws: int = 1  # batches that are drawn together and then trained on, as under gradient accumulation

    def name(self) -> str:
        """Return the text that --step reads back as this emulation."""
        parts = [f"{1000 * max(_LEAST_SECONDS, self.wall):.3f}ms"]
        for detail, seconds in (("cpu", self.cpu), ("async", self.asynchronous)):
            if seconds > _LEAST_SECONDS:
                parts.append(f"{detail}={1000 * seconds:.3f}ms")
        if self.draws > 1:
            parts.append(f"draws={self.draws}")
        return ",".join(parts)


class Step:
    """This base class is the step `none`, which drops each batch as it arrives."""

    takes_time: ClassVar[bool] = False
    runs_code: ClassVar[bool] = False  # a model, or a function of the user's
    is_built_in: ClassVar[bool] = False

    @property
    def fixes_batch_size(self) -> bool:
        return False

    @property
    def draws(self) -> int:
        """So many batches are drawn before the step trains on any of them."""
        emulation = self.emulation()
        return emulation.draws if emulation else 1

    @property
    def stated_seconds(self) -> float:
        """The step's name gives it this many seconds, or 0 if it gives none."""
        emulation = self.emulation()
        return emulation.wall if emulation else 0.0

    def emulation(self, batch_size: int = 1) -> Emulation | None:
        """Return the times to emulate, or None for a step that runs code or takes no time."""
        return None


@dataclass(frozen=True)
class TimePerBatch(Step):
    takes_time = True
    batch: Emulation

    @property
    def fixes_batch_size(self) -> bool:
        return True

    def emulation(self, batch_size: int = 1) -> Emulation:
        return self.batch


@dataclass(frozen=True)
class TimePerSample(Step):
    takes_time = True
    seconds: float

    def emulation(self, batch_size: int = 1) -> Emulation:
        return Emulation(self.seconds * batch_size)


@dataclass(frozen=True)
class BuiltInModel(Step):
    takes_time = runs_code = is_built_in = True
    name: str
    is_pretrained: bool


@dataclass(frozen=True)
class UsersStep(Step):
    takes_time = runs_code = True
    reference: str


def named(name: str) -> Step:
    if name in (NONE, OF_THE_SCRIPT):
        return Step()
    if references.is_reference(name):
        return UsersStep(name)
    if name.removesuffix(_PRETRAINED) in MODELS:
        return BuiltInModel(name.removesuffix(_PRETRAINED), name.endswith(_PRETRAINED))
    if name[:1].isdigit():
        return _timed(name)
    raise _unknown(name)


def checked_name(step: object) -> str:
    """Check the step that the user gave, by name or as an object, and return a name for it."""
    if not isinstance(step, str) or references.is_reference(step):
        return references.name(step)
    if step == OF_THE_SCRIPT:
        raise _unknown(step)
    named(step)
    return step


def _unknown(name: str) -> InputError:
    return unknown("step", name, [NONE, "50ms", "2ms/sample", *MODELS, "module:callable"])


def _timed(name: str) -> Step:
    """Read a name such as `50ms`, `2ms/sample` or `50ms,cpu=80ms,draws=16`."""
    duration, *details = name.split(",")
    time = duration.removesuffix(_PER_SAMPLE).removesuffix("/batch")
    if time[-1].isdigit():
        raise InputError(f"--step {name} has no unit. Write {time}ms for a batch, or {time}ms/sample.")
    wall = units.parse_seconds(time, "--step")
    given = {key: value for key, _, value in (detail.partition("=") for detail in details)}
    check_known("detail of --step", given, ("cpu", "async", "draws"))
    if duration.endswith(_PER_SAMPLE):
        if given:
            raise InputError(f"--step {name}: {next(iter(given))}= goes with the time of a batch, as in 50ms,cpu=80ms.")
        return TimePerSample(wall)
    draws = given.pop("draws", "1")
    if not draws.isdecimal() or int(draws) < 1:
        raise InputError(f"draws= of --step must be a whole number from 1 up, not '{draws}'.")
    seconds = {key: units.parse_seconds(value, f"{key}= of --step") for key, value in given.items()}
    return TimePerBatch(Emulation(wall, seconds.get("cpu", 0.0), min(wall, seconds.get("async", 0.0)), int(draws)))


def batches_in_a_cycle(workers: int, draws: int) -> int:
    """Count the batches after which workers and step are both where they began. A rate spans whole such cycles."""
    workers = max(1, workers)
    exact = math.lcm(workers, draws)
    if exact <= _LONGEST_EXACT_CYCLE * max(workers, draws):
        return exact
    return draws * math.ceil(workers / draws)
