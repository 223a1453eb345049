"""Which of the causes that were measured alone matter in the study's own trials, and what a cure could gain."""

from dataclasses import replace

from suite.study.data.base import StudyData
from suite.study.measuring import policy
from suite.values import stages
from suite.values.metrics import Metric
from suite.values.result import Row
from suite.values.stages import Cause, Cost, Stages

_MATTERS = 0.25  # of the time that loading a sample takes
_STAGES_WITH_A_CURE = ("sampler", "wrapper", "read", "collate")
_CORES_MATTER = 1.1  # the gain from which workers on fewer cores are worth naming


def of(data: StudyData, row: Row, bottleneck: str) -> list[Cause]:
    """`row` is the baseline or the winner, and runs the stages that were timed. The greatest gain comes first."""
    costs = data.profile.stages
    if "getitem" not in costs:  # image files: the stages are ours, and the search has tried their cures
        return []
    loading = sum(cost.wall for name, cost in costs.items() if name != "step")
    found = []
    for name in _STAGES_WITH_A_CURE:
        if name in costs and (name == bottleneck or costs[name].wall >= _MATTERS * loading):
            found.append(Cause(name, costs[name].wall, most_gain=_gain(data, row, costs | {name: Cost(0.0, 0.0)})))
    for cause in data.profile.causes:
        if cause.kind == "threads":
            # They slow each other down, which the stages, timed on one thread, do not show.
            found.append(replace(cause, most_gain=data.ceiling(_workers_for_all_cores(data, row)) / row.rate))
        elif cause.kind == "affinity":
            found += _affinity(data, row, cause)
        elif cause.seconds >= _MATTERS * loading:
            found.append(replace(cause, most_gain=_gain(data, row, _without(costs, cause.seconds))))
    if not found and data.profile.hottest:
        line = data.profile.hottest[0]
        seconds = line.share * loading
        found.append(Cause("line", seconds, line.place, most_gain=_gain(data, row, _without(costs, seconds))))
    return sorted((_within_the_trial(data, row, cause) for cause in found), key=lambda cause: -cause.most_gain)


def _gain(data: StudyData, row: Row, cured: Stages) -> float:
    cpus, workers = data.share.cpu_quota, row.candidate.workers
    return stages.ceiling(cured, cpus, workers) / stages.ceiling(data.profile.stages, cpus, workers)


def _without(costs: Stages, seconds: float) -> Stages:
    """With that much less in the worker's own stages. It may have been in any, so each gives its share."""
    left = max(0.0, 1 - seconds / stages.worker_seconds(costs))
    shrunk = {name: costs[name] for name in ("read", "getitem", "collate") if name in costs}
    return costs | {name: Cost(cost.wall * left, cost.cpu * left) for name, cost in shrunk.items()}


def _affinity(data: StudyData, row: Row, cause: Cause) -> list[Cause]:
    costs, cpus, workers = data.profile.stages, data.share.cpu_quota, _workers_for_all_cores(data, row)
    gain = stages.ceiling(costs, cpus, workers) / stages.ceiling(costs, min(cpus, cause.cores), workers)
    return [replace(cause, most_gain=gain)] if gain >= _CORES_MATTER else []


def _workers_for_all_cores(data: StudyData, row: Row) -> int:
    return max(row.candidate.workers, data.share.cpus)


def _within_the_trial(data: StudyData, row: Row, cause: Cause) -> Cause:
    """No cure makes the step more than always busy. One that saves no CPU time can only fill the idle cores."""
    gain = cause.most_gain
    if busy := row.metrics.get(Metric.UTILISATION):
        gain = min(gain, 1 / busy)
    if cause.kind in ("read", "affinity") and (cores := policy.cores_used(row, data.workload.nodes)):
        gain = min(gain, data.share.cpu_quota * data.workload.local_ranks / cores)
    return replace(cause, most_gain=max(1.0, gain), gain_over="winner" if row.role == "winner" else "baseline")
