"""Finds why the figures are what they are, what a cure could gain, and what a format costs."""

import math
from dataclasses import replace

from suite.study import policy
from suite.study.data import StudyData
from suite.study.study import Study
from suite.values import stages
from suite.values.metrics import Metric
from suite.values.result import Conversion, Diagnosis, Row, fastest_unconverted
from suite.values.stages import Cause, Cost, Stages
from suite.values.trial import Trial

_RESTART_MATTERS = 0.25  # of an epoch
_STEP_DOMINATES = 0.85  # the utilisation from which the step, and not the wait for data, is what takes the time

_MATTERS = 0.25  # of the time that loading a sample takes
_STAGES_WITH_A_CURE = ("sampler", "wrapper", "read", "collate")
_CORES_MATTER = 1.1  # the gain from which workers on fewer cores are worth naming


def diagnose(study: Study, best: Row | None, baseline: Row | None, measure: bool) -> Diagnosis:
    data = study.data
    costs, population = data.profile.stages, data.workload.population
    ranks = data.workload.local_ranks * data.workload.nodes
    found = Diagnosis(
        costs, stages.bottleneck(costs, data.share.cpu_quota, data.baseline.workers), data.profile.hottest
    )
    if baseline and baseline.rate:
        found.bottleneck = measured_bottleneck(baseline, costs, population, ranks)
    if best is None:
        return found
    cpu_seconds = best.metrics[Metric.CPU_PER_1000] / 1000
    if measure and (theirs := data.stages_of(study.library(best.library), best.candidate, study.measurer.runner)):
        cpu_seconds = stages.cpu_seconds(theirs)
        found.winner_stages = theirs
        found.ceiling = data.ceiling(max(best.candidate.workers, data.share.cpus), theirs)
        found.share_of_ceiling = best.rate / found.ceiling
    cause = measured_bottleneck(best, found.winner_stages or costs, population, ranks)
    if found.winner_stages or cause in ("step", "restart"):
        found.winner_bottleneck = cause
    if baseline and baseline.rate and found.bottleneck != "step":
        # A winner that computes its samples in another way says nothing of the stages that were timed.
        runs_the_same_code = found.winner_stages == costs and not best.settings.get("worker_threads")
        found.causes = _causes(data, best if runs_the_same_code else baseline, found.bottleneck)
    if "step" in costs:
        found.cores_to_feed_step = math.ceil(data.workload.local_ranks * cpu_seconds / costs["step"].wall)
    found.cores_used = policy.cores_used(best, data.workload.nodes)
    found.restart_share = restart_share(best, population)
    return found


def measured_bottleneck(trial: Trial, costs: Stages, population: int | None, ranks: int) -> str:
    """Name the bottleneck. The stages were timed alone, so the trial has the last word where it shows otherwise."""
    busy = trial.metrics.get(Metric.UTILISATION)
    if busy is not None and busy >= _STEP_DOMINATES:
        return "step"
    waiting = (1 - (busy or 0)) * ranks / trial.rate  # for one sample
    if stages.seconds_before_the_step(costs) > waiting / 2:  # workers share the other stages, but not these
        return max((name for name in stages.BEFORE_THE_STEP if name in costs), key=lambda name: costs[name].wall)
    # With a step, the restart is the cause if it is most of the time in which that idles.
    matters = _RESTART_MATTERS if busy is None else (1 - busy) / 2
    return "restart" if restart_share(trial, population) > matters else stages.slowest_loading_stage(costs)


def restart_share(trial: Trial, population: int | None) -> float:
    """Return the share of an epoch's time that restarting the loader takes."""
    share = trial.metrics.get(Metric.RESTART, 0) * trial.rate / population if population else 0.0
    if Metric.STEADY_UTILISATION in trial.metrics:  # a short epoch's restart shows only as the wait for its first batch
        share = max(share, 1 - trial.metrics[Metric.UTILISATION] / trial.metrics[Metric.STEADY_UTILISATION])
    return min(1.0, share)


def price_formats(data: StudyData, rows: list[Row]) -> None:
    """Add to each row that needs a conversion what that takes for the whole dataset, and when it has paid off."""
    population, rival = data.workload.population or 0, fastest_unconverted(rows)
    for row in rows:
        if Metric.CONVERSION not in row.metrics:
            continue
        scale = population / data.epoch_samples
        seconds, epochs = row.metrics[Metric.CONVERSION] * scale, None
        surely_reached = row.ci95[0] if row.ci95 else 0.9 * row.rate
        if rival and surely_reached > rival.rate:
            epochs = math.ceil(seconds / (population / rival.rate - population / row.rate))
        row.conversion = Conversion(seconds, row.metrics[Metric.CONVERTED] * 1e6 * scale, rival is not None, epochs)


def _causes(data: StudyData, row: Row, bottleneck: str) -> list[Cause]:
    """List the causes of slow loading, the greatest gain first.

    `row` is the baseline or the winner, and must run the stages that were timed.
    """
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
    """Take `seconds` out of the worker's own stages. They may have been spent in any, so each gives its share."""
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
    """Limit a cure's gain to what the trial leaves room for.

    The step cannot be more than always busy, and a cure that saves no CPU time can only fill the idle cores.
    """
    gain = cause.most_gain
    if busy := row.metrics.get(Metric.UTILISATION):
        gain = min(gain, 1 / busy)
    if cause.kind in ("read", "affinity") and (cores := policy.cores_used(row, data.workload.nodes)):
        gain = min(gain, data.share.cpu_quota * data.workload.local_ranks / cores)
    return replace(cause, most_gain=max(1.0, gain), gain_over="winner" if row.role == "winner" else "baseline")
