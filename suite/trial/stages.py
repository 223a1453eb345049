"""What each stage of a pipeline costs a sample, on one thread, alone."""

import time
from collections.abc import Iterator
from typing import Any

import torch
from lightning_utilities import apply_to_collection

from suite.loading.feed import Feed
from suite.tasks import step_names
from suite.tasks.batch import Batch
from suite.trial import ranks, steps
from suite.trial.ledger import Ledger
from suite.trial.measure import delivery_for
from suite.values.spec import AnyWorkload, Candidate, TrialSpec
from suite.values.stages import Cost, Profile

_SECONDS = 0.6  # for the loader's stages together, and again for the step
_MOST_SAMPLES = 4096
_MOST_STEPS = 200


def measure(workload: AnyWorkload, candidate: Candidate) -> Profile:
    group = ranks.alone()
    delivery = delivery_for(TrialSpec(workload, candidate), group)
    feed = delivery.loader.feed("train", group.process)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    fetch = delivery.fetcher(feed)
    feed.finish(feed.collate(fetch(Ledger(feed.device), min(2, feed.batch_size))))  # lazy imports are no stage
    ledger, samples, started = Ledger(feed.device), 0, time.perf_counter()
    while not samples or (time.perf_counter() - started < _SECONDS and samples < _MOST_SAMPLES):
        fetched = fetch(ledger, feed.batch_size)
        with ledger.stage("collate"):
            batch = feed.collate(fetched)
        with ledger.stage("transfer"):
            feed.finish(batch)
        samples += batch.size
    profile = delivery.explain(Profile(ledger.per_sample(samples), _bytes(batch) / batch.size), fetch, feed)
    torch.set_num_threads(threads)
    if workload.step != "none":
        profile.stages["step"] = _step_cost(workload.step, feed, batch, len(delivery.loader.classes), group)
    return profile


def _step_cost(name: str, feed: Feed, batch: Batch, classes: int, group: ranks.Group) -> Cost:
    emulated = step_names.emulated_seconds(name, feed.batch_size)
    if emulated is not None:
        return Cost(emulated / feed.batch_size, 0.0)
    ledger, repeats = Ledger(feed.device), 0

    def replayed() -> Iterator[Any]:
        nonlocal repeats
        yield feed.for_step(feed.finish(batch))
        while ledger.wall["step"] < _SECONDS and repeats < _MOST_STEPS:
            finished = feed.for_step(feed.finish(batch))
            with ledger.stage("step"):
                yield finished
            repeats += 1

    steps.build(name, feed.batch_size, classes, group)(replayed())
    return ledger.per_sample(repeats * batch.size)["step"]


def _bytes(batch: Batch) -> int:
    sizes: list[int] = []
    apply_to_collection([batch.inputs], torch.Tensor, lambda tensor: sizes.append(tensor.nbytes), allow_frozen=True)
    return sum(sizes)
