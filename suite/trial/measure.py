"""Runs one trial in each of its ranks: it builds the loader, times it, and audits what it delivered."""

from collections.abc import Iterable
from itertools import chain, islice

import numpy as np
import torch

from suite.catalog import steps
from suite.system import processes
from suite.system.machine import allowed_cores, cpu_quota
from suite.trial import channel, consumers
from suite.trial.audit import WrongContent
from suite.trial.consumers import Learning
from suite.trial.delivery import Delivery, DeliveryFor
from suite.trial.messages import Prepared
from suite.trial.process import seed_process
from suite.trial.ranks import Group
from suite.trial.stopwatch import Stopwatch
from suite.values.metrics import Metric, rank_rate
from suite.values.spec import TrialSpec
from suite.values.trial import Trial

_WARM_UP_STEPS = 2
_UNTIMED_EPOCHS = 2

_PLOTTED_BATCHES = 400
_PAPER_BATCHES = 10  # over which the published study took its median


def measure(delivery_for: DeliveryFor, spec: TrialSpec, group: Group) -> Trial:
    # Each fork of the host would otherwise continue the same random sequence.
    seed_process(spec.seed * group.process.world + group.process.rank)
    delivery = delivery_for(spec, group)
    trial, problem = Trial(spec.candidate.library, spec.candidate.settings), delivery.prepare()
    if not problem:
        group.wait()
        if group.process.rank % group.local == 0:
            channel.send(Prepared(_gpu_uuids(group)))
        stopwatch = Stopwatch(delivery)
        trial = _timed(stopwatch, delivery) if spec.timed else _untimed(trial, delivery)
        delivery.metrics[Metric.CONSTRUCTION] = stopwatch.construction
        problem = delivery.problem()
    if problem:
        trial = Trial(trial.library, trial.settings, "invalid", str(problem))
        trial.has_wrong_content = isinstance(problem, WrongContent)
    trial.metrics |= delivery.metrics
    return trial


def _gpu_uuids(group: Group) -> list[str]:
    if group.process.device.type != "cuda":
        return []
    return [str(torch.cuda.get_device_properties(index).uuid) for index in range(group.local)]


def _untimed(trial: Trial, delivery: Delivery) -> Trial:
    for _ in range(_UNTIMED_EPOCHS):
        for _ in delivery.epoch():
            pass
    return trial


def _timed(stopwatch: Stopwatch, delivery: Delivery) -> Trial:
    spec, group = delivery.spec, delivery.group
    step = consumers.build(spec, delivery.classes, group)
    learning = Learning(delivery, step)
    warm_up: Iterable[object] = []
    if spec.epochs:
        stopwatch.after_epoch = learning.after_epoch
    elif steps.named(spec.workload.step).runs_code and not spec.emulated_step:
        # During a model's slow first steps the loader would fill its buffers, and seem faster afterwards.
        warm_up = islice(delivery.examples(), _WARM_UP_STEPS)
    delivery.before_timing()
    step(chain(warm_up, stopwatch))
    memory = _memory_of_tree(group.leader)
    trial = _of_slowest_rank(stopwatch, delivery)
    trial.metrics |= memory | learning.metrics()
    trial.epochs = dict(learning.series)
    return trial


def _memory_of_tree(leader: int) -> dict[str, float]:
    each = list(map(processes.memory_of, processes.tree(leader)))
    total, files = sum(memory.total for memory in each), sum(memory.files for memory in each)
    return {Metric.PEAK_MEMORY: total / 1e6, Metric.OWN_MEMORY: (total - files) / 1e6}


def _of_slowest_rank(stopwatch: Stopwatch, delivery: Delivery) -> Trial:
    """Return the slowest rank's trial. Ranks take equal shares, so the whole rate is its rate times their number."""
    ranks = delivery.group.gather(_of_rank(stopwatch, delivery))
    slowest = min(ranks, key=lambda trial: trial.rate)
    if len(ranks) > 1:
        slowest.metrics |= {rank_rate(rank): trial.rate / len(ranks) for rank, trial in enumerate(ranks)}
    return slowest


def _of_rank(stopwatch: Stopwatch, delivery: Delivery) -> Trial:
    """Work out the rate and the metrics from this rank's timeline."""
    estimate = stopwatch.estimate()
    line, spec, world = stopwatch.timeline, delivery.spec, delivery.group.process.world
    inside, rate = slice(estimate.start, estimate.stop), estimate.rate(stopwatch.population)
    samples, seconds = sum(line.sizes[inside]), sum(line.waits[inside]) + sum(line.steps[inside])
    first, last = line.window()
    marked_samples, spare_cores = sum(line.sizes[first.batch : last.batch]), len(allowed_cores()) - cpu_quota()
    other_cores = (last.other_cpu - first.other_cpu) / (last.time - first.time)
    running = np.diff(line.epochs, prepend=-1)[inside] == 0  # all but an epoch's first batch
    openings = np.array(line.waits[inside])[~running]
    pace, restart = estimate.pace, estimate.restart
    if not restart and 0 < len(openings) < len(running):  # too short an epoch to tell them apart, but for this
        pace, restart = (seconds - openings.sum()) / samples, float(openings.mean())
    metrics: dict[str, float] = {
        Metric.STEADY_RATE: float(world / pace),
        Metric.RESTART: restart,
        Metric.FIRST_BATCH: line.waits[0],
        Metric.MEDIAN_WAIT: 1e3 * float(np.percentile(line.waits[inside], 50)),
        Metric.LONG_WAIT: 1e3 * float(np.percentile(line.waits[inside], 99)),
        Metric.CPU_PER_1000: 1e3 * (last.cpu - first.cpu) / (marked_samples * delivery.group.local),
        Metric.WINDOW: seconds,
        Metric.WINDOW_SAMPLES: samples * world,
    }
    round_rates = []
    if spec.own_time:  # the parts know nothing of the restart, which the trial's own figure allows for
        allowance = rate / (samples / seconds)
        round_rates = [allowance * part for part in line.rates_of_parts(spec.min_seconds, spec.rounds)]
    else:
        metrics[Metric.OTHER_LOAD] = max(0.0, other_cores - spare_cores) / cpu_quota()
    if early := np.diff(line.times[: _PAPER_BATCHES + 1]).tolist():
        per_batch = [size / time for size, time in zip(line.sizes[1:], early, strict=False)]
        metrics[Metric.PAPER_ESTIMATOR] = world * float(np.median(per_batch))
    metrics |= delivery.rate_metrics(world * rate)
    if stopwatch.fetched:
        metrics[Metric.FETCHED_FIRST] = stopwatch.fetched[0] / 1e6
    if len(stopwatch.fetched) > 1:
        metrics[Metric.FETCHED_LATER] = stopwatch.fetched[-1] / 1e6
    if steps.named(spec.workload.step).takes_time:
        computing = sum(line.steps[inside])
        steady_waits = float(np.array(line.waits[inside])[running].sum())
        emulation = consumers.emulation_of(spec, delivery.group.process.device)
        if emulation and emulation.asynchronous:  # the device works on while the host waits for a batch
            overlap = max(0.0, min(seconds, emulation.wall * len(running)) - computing)
            computing, steady_waits = computing + overlap, max(0.0, steady_waits - overlap)
        metrics[Metric.COMPUTING], metrics[Metric.WAITING] = computing, seconds - computing
        metrics[Metric.STEADY_UTILISATION] = computing / (computing + steady_waits)
        metrics[Metric.UTILISATION] = min(1.0, rate * computing / samples)
    if spec.emulated_step:
        metrics[Metric.EMULATED_STEP] = spec.emulated_step.wall
    return Trial(
        spec.candidate.library,
        spec.candidate.settings,
        samples_per_s=world * rate,
        device=delivery.group.process.device.type,
        stopped_early=stopwatch.stopped_early,
        round_rates=round_rates,
        metrics=metrics,
        timeline={
            "seconds": np.round(line.times[:_PLOTTED_BATCHES], 4).tolist(),
            "wait_ms": np.round(1e3 * np.array(line.waits[:_PLOTTED_BATCHES]), 3).tolist(),
        },
    )
