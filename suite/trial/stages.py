"""Times each stage of a pipeline for one sample, on one thread and with nothing else running."""

import time
from collections.abc import Iterator
from dataclasses import replace

import torch

from suite.catalog import steps
from suite.trial import consumers, digests, ranks
from suite.trial.delivery import Delivery, DeliveryFor, StageTimer
from suite.values.spec import AnyWorkload, Candidate, TrialSpec
from suite.values.stages import Cost, Profile

_SECONDS = 0.6  # for the loader's stages together, and again for the step
_MOST_SAMPLES = 4096
_MOST_STEPS = 200


def measure(delivery_for: DeliveryFor, workload: AnyWorkload, candidate: Candidate) -> Profile:
    delivery = delivery_for(TrialSpec(workload, candidate), ranks.alone())
    device, threads = delivery.group.process.device, torch.get_num_threads()
    torch.set_num_threads(1)
    fetch = delivery.fetcher()
    count = min(2, candidate.batch_size)
    delivery.finish(fetch(StageTimer(device), count)[0])  # lazy imports are no stage
    timer, samples, started = StageTimer(device), 0, time.perf_counter()
    while not samples or (time.perf_counter() - started < _SECONDS and samples < _MOST_SAMPLES):
        batch, size = fetch(timer, count)
        with timer.stage("transfer"):
            delivery.finish(batch)
        samples += size
        # Whole batches if there is time: one of slow samples could take minutes.
        affordable = 2 * int(_SECONDS / 2 * samples / (time.perf_counter() - started))
        count = max(count, min(candidate.batch_size, affordable))
    profile = delivery.explain(Profile(timer.per_sample(samples), _bytes(batch) / size), fetch)
    torch.set_num_threads(threads)
    if steps.named(workload.step).takes_time:
        step = _step_cost(delivery)
        profile.stages["step"] = Cost(step.wall / candidate.batch_size, step.cpu / candidate.batch_size)
    return with_device_memory(profile, device)


def measure_step(delivery_for: DeliveryFor, workload: AnyWorkload, candidate: Candidate) -> Cost:
    return _step_cost(delivery_for(TrialSpec(workload, candidate), ranks.alone()))


def _step_cost(delivery: Delivery) -> Cost:
    """Time the step for one batch.

    Steps run back to back, as in training, and the device is awaited only at both ends.
    """
    spec = delivery.spec
    if emulation := steps.named(spec.workload.step).emulation(spec.candidate.batch_size):
        return Cost(emulation.wall, emulation.cpu)
    timer, repeats = StageTimer(delivery.group.process.device), 0
    batch = next(delivery.examples())

    def replayed() -> Iterator[object]:
        nonlocal repeats
        started = time.perf_counter()
        yield batch
        if time.perf_counter() - started < _SECONDS or delivery.group.process.device.type == "cuda":
            yield batch  # the second still allocates
        timer.await_device()
        with timer.stage("step"):
            started = time.perf_counter()
            while time.perf_counter() - started < _SECONDS and repeats < _MOST_STEPS:
                yield batch
                repeats += 1

    consumers.build(spec, delivery.classes, delivery.group)(replayed())
    return timer.per_sample(repeats)["step"]


def _bytes(batch: object) -> int:
    return sum(memoryview(content).nbytes for _, content in digests.leaves(batch))


def with_device_memory(profile: Profile, device: torch.device) -> Profile:
    """Add the GPU's free memory and the step's share of it. Call this once the step has run in this process."""
    if device.type != "cuda":
        return replace(profile, cuda_problem=_why_no_cuda())
    # What is free now says nothing of the step: a Trainer gives its memory back when it ends.
    step = torch.cuda.max_memory_reserved(device)
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - step
    return replace(profile, free_device_memory=free, step_device_memory=step)


def _why_no_cuda() -> str | None:
    """Try to start CUDA, which gives the reason that `is_available` does not."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # the second is from a build for the CPU
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"PyTorch {torch.__version__} cannot use it ({cause})"
    return None
