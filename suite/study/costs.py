"""What follows from the stages' costs per sample: ceilings, the bottleneck, the workers worth having."""

from suite.spec import Json

_IN_THE_CONSUMER = ("transfer", "step")


def cpu_seconds(stages: Json) -> float:
    """Of loading one sample, without the step."""
    return max(1e-8, sum(cost["cpu"] for name, cost in stages.items() if name != "step"))


def worker_seconds(stages: Json) -> float:
    """For how long one sample occupies a worker, waiting included."""
    return max(1e-8, sum(cost["wall"] for name, cost in stages.items() if name not in _IN_THE_CONSUMER))


def loader_ceiling(stages: Json, cpus: float, workers: int) -> float:
    return min(cpus / cpu_seconds(stages), max(1, workers) / worker_seconds(stages))


def ceiling(stages: Json, cpus: float, workers: int) -> float:
    consumer = sum(stages[name]["wall"] for name in _IN_THE_CONSUMER if name in stages)
    if workers == 0:
        return 1 / (worker_seconds(stages) + consumer)
    return min(loader_ceiling(stages, cpus, workers), 1 / stages["step"]["wall"] if "step" in stages else 1e12)


def bottleneck(stages: Json, cpus: float, workers: int) -> str:
    if "step" in stages and 1 / stages["step"]["wall"] <= loader_ceiling(stages, cpus, workers):
        return "step"
    return max((name for name in stages if name != "step"), key=lambda name: stages[name]["wall"])


def saturating_workers(stages: Json, cpus: float) -> float:
    """As many as keep the CPUs busy: their number when nothing waits, far more under latency."""
    busy = max(1e-8, sum(cost["cpu"] for name, cost in stages.items() if name not in _IN_THE_CONSUMER))
    return cpus * max(1.0, worker_seconds(stages) / busy)
