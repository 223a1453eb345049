"""Derives ceilings, the bottleneck and the workers worth having from what a pipeline's stages cost."""

import math
from dataclasses import dataclass, field
from typing import Literal

BEFORE_THE_STEP = ("sampler", "wrapper")  # the user's own loading work in the training process, which no worker shares
_IN_THE_CONSUMER = (*BEFORE_THE_STEP, "transfer", "step")
_LEAST_SECONDS = 1e-8


@dataclass(frozen=True)
class Cost:
    """This holds the seconds that one sample takes, on one thread."""

    wall: float
    cpu: float


Stages = dict[str, Cost]


@dataclass(frozen=True)
class HotFunction:
    """This describes a costly line of the user's code."""

    function: str  # its name, the file and line, and the line's text
    share: float  # of the time that loading a sample takes
    place: str = ""  # file:line
    libraries: list[str] = field(default_factory=list)  # that it calls
    steps: dict[str, float] = field(default_factory=dict)  # of a Compose that it calls, in order, each with its share


@dataclass(frozen=True)
class Cause:
    """This is a known reason for slow loading, which a measurement has shown. `report/causes.py` words each kind."""

    kind: str
    seconds: float = 0.0  # of a sample's time, which a perfect cure would save
    place: str = ""  # file:line
    libraries: list[str] = field(default_factory=list)
    cores: int = 0  # to which the workers are held
    read_bytes: float = 0.0  # from files, for one sample
    sample_bytes: float = 0.0
    # Known once the trials have run: the factor by which a perfect cure, and no other, would speed up that row.
    most_gain: float = 1.0
    gain_over: Literal["baseline", "winner"] = "baseline"


@dataclass(frozen=True)
class Profile:
    stages: Stages
    sample_bytes: float  # in a batch as the workers deliver it
    hottest: list[HotFunction] = field(default_factory=list)
    shortcuts: list[str] = field(default_factory=list)  # the knobs, of those for the user's Dataset, that can act on it
    free_device_memory: int = 0  # bytes, beside the step
    step_device_memory: int = 0  # bytes, at its peak
    cuda_problem: str | None = None  # why PyTorch has no GPU, if it has none
    copied_bytes: int = 0  # of the Dataset, by each worker process in an epoch
    thread_pools: list[str] = field(default_factory=list)  # those that ran several threads for a sample, in a worker
    causes: list[Cause] = field(default_factory=list)


def cpu_seconds(stages: Stages) -> float:
    """Return the CPU time of loading one sample, without the step."""
    return max(_LEAST_SECONDS, sum(cost.cpu for name, cost in stages.items() if name != "step"))


def worker_seconds(stages: Stages) -> float:
    """Return for how long one sample occupies a worker, waiting included."""
    return max(_LEAST_SECONDS, sum(cost.wall for name, cost in stages.items() if name not in _IN_THE_CONSUMER))


def seconds_before_the_step(stages: Stages) -> float:
    return sum(stages[name].wall for name in BEFORE_THE_STEP if name in stages)


def loader_ceiling(stages: Stages, cpus: float, workers: int) -> float:
    in_the_training_process = 1 / max(_LEAST_SECONDS, seconds_before_the_step(stages))
    return min(cpus / cpu_seconds(stages), max(1, workers) / worker_seconds(stages), in_the_training_process)


def ceiling(stages: Stages, cpus: float, workers: int) -> float:
    if workers == 0:
        consumer = sum(stages[name].wall for name in _IN_THE_CONSUMER if name in stages)
        return 1 / (worker_seconds(stages) + consumer)
    if "step" not in stages:
        return loader_ceiling(stages, cpus, workers)
    return min(loader_ceiling(stages, cpus, workers), 1 / (stages["step"].wall + seconds_before_the_step(stages)))


def bottleneck(stages: Stages, cpus: float, workers: int) -> str:
    if "step" in stages and 1 / stages["step"].wall <= loader_ceiling(stages, cpus, workers):
        return "step"
    return slowest_loading_stage(stages)


def slowest_loading_stage(stages: Stages) -> str:
    return max((name for name in stages if name != "step"), key=lambda name: stages[name].wall)


def saturating_workers(stages: Stages, cpus: float) -> float:
    """Return how many workers keep the CPUs busy: one for each when nothing waits, and far more under latency."""
    busy = max(_LEAST_SECONDS, sum(cost.cpu for name, cost in stages.items() if name not in _IN_THE_CONSUMER))
    return cpus * max(1.0, worker_seconds(stages) / busy)


def feeding_workers(stages: Stages) -> float:
    """Return how many workers just keep up with the step, if they have CPUs enough."""
    return worker_seconds(stages) / max(_LEAST_SECONDS, stages["step"].wall) if "step" in stages else math.inf
