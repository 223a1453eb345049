"""What the runner may ask of a trial process. Arguments and results are JSON."""

import json
from dataclasses import asdict
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset

from suite.errors import InputError
from suite.loaders import catalog, user_feed
from suite.spec import Candidate, Json, TrialSpec, Workload
from suite.trial import measure, ranks, stages


def run_trial(spec: Json) -> Json:
    parsed = TrialSpec.from_json(spec)
    return ranks.run(parsed, partial(measure.measure, parsed))


def post(key: str, value: Any) -> None:
    """For another node to `collect`."""
    store = ranks.torchrun_store()
    store.set(key, json.dumps(value))
    store.get(key)  # `set` returns before the store has it, and this process is about to be killed


def collect(key: str) -> Any:
    return json.loads(ranks.torchrun_store().get(key))


def measure_stages(workload: Json, candidate: Json) -> Json:
    return stages.measure(Workload(**workload), Candidate(**candidate))


def describe_library(name: str) -> Json:
    return asdict(catalog.lookup(name))


def describe_object(reference: str) -> Json:
    data = user_feed.UserData(reference)
    if data.datamodule:
        data.datamodule.prepare_data()
        data.datamodule.setup("fit")
    loader = data.loader()
    stream = isinstance(loader.dataset, IterableDataset)
    samples = user_feed.population(loader)
    if samples == 0:
        raise InputError("The dataset has no samples. Check the paths that it reads.")
    return {
        "samples": user_feed.count_samples(loader.dataset) if stream and samples is None else samples,
        "stream": stream,
        "settings": user_feed.present_settings(loader) if data.has_settings else None,
        "batches_itself": user_feed.batches_itself(loader),
        "prebatched": loader.batch_sampler is None,
        "has_worker_init": loader.worker_init_fn is not None,
        "type": type(loader.dataset).__name__,
    }
