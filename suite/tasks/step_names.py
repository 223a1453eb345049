"""What `--step` may say."""

import math
from dataclasses import dataclass
from typing import Any

from suite.system import references
from suite.tasks.catalog import MODELS
from suite.values import units
from suite.values.errors import InputError, check_known, unknown

PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}  # with Lightning's names
OF_THE_SCRIPT = "script"  # until the script has been run, and its step timed
_PER_SAMPLE = "/sample"
_PRETRAINED = "+pretrained"
_LEAST_SECONDS = 1e-5  # less is not worth a word in the step's name
_LONGEST_EXACT_CYCLE = 4  # times the longer of its two parts; beyond that, it would outlast a trial


@dataclass(frozen=True)
class Emulation:
    """A step that only takes time. The seconds are those of one batch."""

    wall: float
    cpu: float = 0.0
    asynchronous: float = 0.0  # the end of `wall`, in which a GPU works alone and the host may fetch the next batch
    draws: int = 1  # batches that are drawn together and then trained on, as under gradient accumulation

    def name(self) -> str:
        """As --step takes it."""
        parts = [f"{1000 * max(_LEAST_SECONDS, self.wall):.3f}ms"]
        for detail, seconds in (("cpu", self.cpu), ("async", self.asynchronous)):
            if seconds > _LEAST_SECONDS:
                parts.append(f"{detail}={1000 * seconds:.3f}ms")
        if self.draws > 1:
            parts.append(f"draws={self.draws}")
        return ",".join(parts)


def check(step: Any) -> str:
    if not isinstance(step, str) or references.is_reference(step):
        return references.name(step)
    if step != "none" and model(step) is None and emulated_seconds(step, 1) is None:
        raise unknown("step", step, ["none", "50ms", "2ms/sample", *MODELS, "module:callable"])
    return step


def model(step: str) -> str | None:
    name = step.removesuffix(_PRETRAINED)
    return name if name in MODELS else None


def may_be_model(step: str) -> bool:
    return step not in ("none", OF_THE_SCRIPT) and emulated_seconds(step, 1) is None


def is_pretrained(step: str) -> bool:
    return step.endswith(_PRETRAINED)


def emulation(step: str, batch_size: int) -> Emulation | None:
    """Of a step such as `50ms`, `2ms/sample` or `50ms,cpu=80ms,draws=16`; None for any other kind."""
    if not step[:1].isdigit() or references.is_reference(step):
        return None
    duration, *details = step.split(",")
    time = duration.removesuffix(_PER_SAMPLE).removesuffix("/batch")
    if time[-1].isdigit():
        raise InputError(f"--step {step} has no unit. Write {time}ms for a batch, or {time}ms/sample.")
    is_per_sample = duration.endswith(_PER_SAMPLE)
    wall = units.parse_seconds(time, "--step") * (batch_size if is_per_sample else 1)
    given = {name: value for name, _, value in (detail.partition("=") for detail in details)}
    check_known("detail of --step", given, ("cpu", "async", "draws"))
    if given and is_per_sample:
        raise InputError(f"--step {step}: {next(iter(given))}= goes with the time of a batch, as in 50ms,cpu=80ms.")
    draws = given.pop("draws", "1")
    if not draws.isdecimal() or int(draws) < 1:
        raise InputError(f"draws= of --step must be a whole number from 1 up, not '{draws}'.")
    seconds = {name: units.parse_seconds(value, f"{name}= of --step") for name, value in given.items()}
    return Emulation(wall, seconds.get("cpu", 0.0), min(wall, seconds.get("async", 0.0)), int(draws))


def emulated_seconds(step: str, batch_size: int) -> float | None:
    """A batch's time under an emulated step; None for any other kind."""
    found = emulation(step, batch_size)
    return found.wall if found else None


def emulated_cpu(step: str) -> float:
    found = emulation(step, 1)
    return found.cpu if found else 0.0


def draws(step: str) -> int:
    """The batches that are drawn before the step trains on any of them."""
    found = emulation(step, 1)
    return found.draws if found else 1


def batches_in_a_cycle(workers: int, draws: int) -> int:
    """After so many, the workers and the step are both where they were, so a rate is taken over whole cycles."""
    workers = max(1, workers)
    exact = math.lcm(workers, draws)
    if exact <= _LONGEST_EXACT_CYCLE * max(workers, draws):
        return exact
    return draws * math.ceil(workers / draws)


def is_per_batch(step: str) -> bool:
    return emulated_seconds(step, 1) is not None and not step.endswith(_PER_SAMPLE)
