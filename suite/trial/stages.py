"""What each stage of a pipeline costs a sample, on one thread, alone."""

import time
from collections.abc import Iterator
from typing import Any

import torch

from suite.loading.user import digests
from suite.tasks import step_names
from suite.trial import device_profile, ranks, steps
from suite.trial.delivery import Delivery
from suite.trial.ledger import Ledger
from suite.trial.measure import delivery_for
from suite.values.spec import AnyWorkload, Candidate, TrialSpec
from suite.values.stages import Cost, Profile

_SECONDS = 0.6  # for the loader's stages together, and again for the step
_MOST_SAMPLES = 4096
_MOST_STEPS = 200


def measure(workload: AnyWorkload, candidate: Candidate) -> Profile:
    delivery = delivery_for(TrialSpec(workload, candidate), ranks.alone())
    device, threads = delivery.group.process.device, torch.get_num_threads()
    torch.set_num_threads(1)
    fetch = delivery.fetcher()
    count = min(2, candidate.batch_size)
    delivery.finish(fetch(Ledger(device), count)[0])  # lazy imports are no stage
    ledger, samples, started = Ledger(device), 0, time.perf_counter()
    while not samples or (time.perf_counter() - started < _SECONDS and samples < _MOST_SAMPLES):
        batch, size = fetch(ledger, count)
        with ledger.stage("transfer"):
            delivery.finish(batch)
        samples += size
        # Whole batches if there is time: one of slow samples could take minutes.
        affordable = 2 * int(_SECONDS / 2 * samples / (time.perf_counter() - started))
        count = max(count, min(candidate.batch_size, affordable))
    profile = delivery.explain(Profile(ledger.per_sample(samples), _bytes(batch) / size), fetch)
    torch.set_num_threads(threads)
    if workload.step != "none":
        step = _step_cost(delivery)
        profile.stages["step"] = Cost(step.wall / candidate.batch_size, step.cpu / candidate.batch_size)
    return device_profile.added_to(profile, device)


def measure_step(workload: AnyWorkload, candidate: Candidate) -> Cost:
    return _step_cost(delivery_for(TrialSpec(workload, candidate), ranks.alone()))


def _step_cost(delivery: Delivery) -> Cost:
    """Of one batch. Steps run back to back, as in training, and the device is awaited only at both ends."""
    spec = delivery.spec
    emulated = step_names.emulated_seconds(spec.workload.step, spec.candidate.batch_size)
    if emulated is not None:
        return Cost(emulated, step_names.emulated_cpu(spec.workload.step))
    ledger, repeats = Ledger(delivery.group.process.device), 0
    batch = next(delivery.examples())

    def replayed() -> Iterator[Any]:
        nonlocal repeats
        started = time.perf_counter()
        yield batch
        if time.perf_counter() - started < _SECONDS or delivery.group.process.device.type == "cuda":
            yield batch  # the second still allocates
        ledger.await_device()
        with ledger.stage("step"):
            started = time.perf_counter()
            while time.perf_counter() - started < _SECONDS and repeats < _MOST_STEPS:
                yield batch
                repeats += 1

    steps.build(spec, delivery.classes, delivery.group)(replayed())
    return ledger.per_sample(repeats)["step"]


def _bytes(batch: Any) -> int:
    return sum(memoryview(content).nbytes for _, content in digests.leaves(batch))
