"""What a pipeline's stages cost, and what follows: ceilings, the bottleneck, the workers worth having."""

from dataclasses import dataclass, field

_IN_THE_CONSUMER = ("transfer", "step")
_LEAST_SECONDS = 1e-8


@dataclass(frozen=True)
class Cost:
    """Seconds for one sample, on one thread."""

    wall: float
    cpu: float


Stages = dict[str, Cost]


@dataclass(frozen=True)
class HotFunction:
    function: str
    share: float


@dataclass(frozen=True)
class Profile:
    stages: Stages
    sample_bytes: float  # in a batch as the workers deliver it
    hottest: list[HotFunction] = field(default_factory=list)
    repeatable: bool = True  # every sample is the same on each read, whatever the seed
    shortcuts: list[str] = field(default_factory=list)  # the knobs, of those for the user's Dataset, that can act on it
    free_device_memory: int = 0  # bytes, beside the step
    copied_bytes: int = 0  # of the Dataset, by each worker process in an epoch


def cpu_seconds(stages: Stages) -> float:
    """Of loading one sample, without the step."""
    return max(_LEAST_SECONDS, sum(cost.cpu for name, cost in stages.items() if name != "step"))


def worker_seconds(stages: Stages) -> float:
    """For how long one sample occupies a worker, waiting included."""
    return max(_LEAST_SECONDS, sum(cost.wall for name, cost in stages.items() if name not in _IN_THE_CONSUMER))


def loader_ceiling(stages: Stages, cpus: float, workers: int) -> float:
    return min(cpus / cpu_seconds(stages), max(1, workers) / worker_seconds(stages))


def ceiling(stages: Stages, cpus: float, workers: int) -> float:
    if workers == 0:
        consumer = sum(stages[name].wall for name in _IN_THE_CONSUMER if name in stages)
        return 1 / (worker_seconds(stages) + consumer)
    if bottleneck(stages, cpus, workers) == "step":
        return 1 / stages["step"].wall
    return loader_ceiling(stages, cpus, workers)


def bottleneck(stages: Stages, cpus: float, workers: int) -> str:
    if "step" in stages and 1 / stages["step"].wall <= loader_ceiling(stages, cpus, workers):
        return "step"
    return slowest_loading_stage(stages)


def slowest_loading_stage(stages: Stages) -> str:
    return max((name for name in stages if name != "step"), key=lambda name: stages[name].wall)


def saturating_workers(stages: Stages, cpus: float) -> float:
    """As many as keep the CPUs busy: their number when nothing waits, far more under latency."""
    busy = max(_LEAST_SECONDS, sum(cost.cpu for name, cost in stages.items() if name not in _IN_THE_CONSUMER))
    return cpus * max(1.0, worker_seconds(stages) / busy)
