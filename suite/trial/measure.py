"""One trial, as each of its ranks runs it: build the loader, time it, audit what it delivered."""

from itertools import chain, islice
from typing import Any

import torch

from suite.loading.feed import seed_process
from suite.system import processes
from suite.tasks import steps
from suite.trial import channel
from suite.trial.audits.audit import WrongContent
from suite.trial.deliveries.base import Delivery
from suite.trial.deliveries.images import ImageDelivery
from suite.trial.deliveries.objects import ObjectDelivery
from suite.trial.messages import Prepared
from suite.trial.ranks import Group
from suite.trial.timing import consumers, figures
from suite.trial.timing.learning import Learning
from suite.trial.timing.stopwatch import Stopwatch
from suite.values.metrics import Metric
from suite.values.spec import ImageWorkload, TrialSpec
from suite.values.trial import Trial

_WARM_UP_STEPS = 2
_UNTIMED_EPOCHS = 2


def delivery_for(spec: TrialSpec, group: Group) -> Delivery:
    if isinstance(spec.workload, ImageWorkload):
        return ImageDelivery(spec, spec.workload, group)
    return ObjectDelivery(spec, spec.workload, group)


def measure(spec: TrialSpec, group: Group) -> Trial:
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
    warm_up: Any = []
    if spec.epochs:
        stopwatch.after_epoch = learning.after_epoch
    elif steps.named(spec.workload.step).runs_code and not spec.emulated_step:
        # During a model's slow first steps the loader would fill its buffers, and seem faster afterwards.
        warm_up = islice(delivery.examples(), _WARM_UP_STEPS)
    delivery.before_timing()
    step(chain(warm_up, stopwatch))
    memory = sum(map(processes.proportional_memory, processes.tree(group.leader)))
    trial = figures.of_group(stopwatch, delivery)
    trial.metrics |= {Metric.PEAK_MEMORY: memory / 1e6} | learning.metrics()
    trial.epochs = dict(learning.series)
    return trial
