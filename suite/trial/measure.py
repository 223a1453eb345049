"""One trial, as each of its ranks runs it: build the loader, time it, audit what it delivered."""

import random
from itertools import chain
from typing import Any

import numpy as np
import torch

from suite.system import processes
from suite.tasks import step_names
from suite.trial import channel, figures, steps
from suite.trial.delivery import Delivery
from suite.trial.images import ImageDelivery
from suite.trial.learning import Learning
from suite.trial.messages import Prepared
from suite.trial.objects import ObjectDelivery
from suite.trial.ranks import Group
from suite.trial.stopwatch import Stopwatch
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
    _seed_everything(spec.seed * group.process.world + group.process.rank)
    delivery = delivery_for(spec, group)
    delivery.prepare()
    group.wait()
    channel.send(Prepared())
    stopwatch = Stopwatch(delivery)
    trial = _timed(stopwatch, delivery) if spec.timed else _untimed(delivery)
    problem = delivery.problem(stopwatch.completed_epochs if spec.timed else _UNTIMED_EPOCHS)
    if problem:
        trial = Trial(trial.library, trial.settings, "invalid", problem)
    trial.metrics |= {Metric.CONSTRUCTION: stopwatch.construction} | delivery.metrics
    return trial


def _seed_everything(seed: int) -> None:
    """Each fork of the host would otherwise continue the same random sequence."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def _untimed(delivery: Delivery) -> Trial:
    for epoch in range(_UNTIMED_EPOCHS):
        for batch in delivery.epochs.with_ids():
            delivery.observe(epoch, batch)
    return Trial(delivery.spec.candidate.library, delivery.spec.candidate.settings)


def _timed(stopwatch: Stopwatch, delivery: Delivery) -> Trial:
    spec, group, feed = delivery.spec, delivery.group, stopwatch.feed
    step = steps.build(spec.workload.step, feed.batch_size, len(delivery.loader.classes), group)
    learning = Learning(delivery, step)
    warm_up: Any = []
    if spec.epochs:
        stopwatch.after_epoch = learning.after_epoch
    elif step_names.may_be_model(spec.workload.step):
        # During a model's slow first steps the loader would fill its buffers, and seem faster afterwards.
        example = feed.example()
        warm_up = (feed.for_step(feed.finish(example)) for _ in range(_WARM_UP_STEPS))
    step(chain(warm_up, stopwatch))
    memory = sum(map(processes.proportional_memory, processes.tree(group.leader)))
    trial = figures.of_group(stopwatch, delivery)
    trial.metrics |= {Metric.PEAK_MEMORY: memory / 1e6} | learning.metrics()
    trial.epochs = dict(learning.series)
    if spec.check_pixels:
        stopwatch.stop_loader()
    return trial
