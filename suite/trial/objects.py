"""A trial of the user's own Dataset, DataLoader or DataModule."""

import cProfile
import pstats
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from suite.adapters import catalog
from suite.loading import datamodule, user_feed
from suite.loading.feed import Feed
from suite.loading.user_feed import UserData, UserFeed
from suite.tasks.batch import Batch
from suite.tasks.recipes import Recipe
from suite.trial import audit
from suite.trial.delivery import Delivery, Fetch
from suite.trial.ledger import Ledger
from suite.trial.messages import ObjectFacts
from suite.trial.ranks import Group
from suite.values.errors import InputError
from suite.values.spec import ObjectWorkload, TrialSpec
from suite.values.stages import Cost, HotFunction, Profile


def describe(reference: str) -> ObjectFacts:
    data = UserData(reference)
    if data.datamodule:
        data.datamodule.prepare_data()
        data.datamodule.setup("fit")
    loader = data.loader()
    is_stream = isinstance(loader.dataset, IterableDataset)
    samples = user_feed.population(loader)
    if samples == 0:
        raise InputError("The dataset has no samples. Check the paths that it reads.")
    return ObjectFacts(
        samples=user_feed.count_samples(loader.dataset) if is_stream and samples is None else samples,
        is_stream=is_stream,
        settings=user_feed.present_settings(loader) if data.has_settings else None,
        fixes_batch_size=user_feed.batches_itself(loader),
        prebatched=loader.batch_sampler is None,
        has_worker_init=loader.worker_init_fn is not None,
    )


class ObjectDelivery(Delivery):
    def __init__(self, spec: TrialSpec, workload: ObjectWorkload, group: Group) -> None:
        super().__init__(spec, group)
        data, library = UserData(workload.reference, workload.limit), catalog.lookup(spec.candidate.library)
        self.loader = datamodule.build(library, spec.candidate.settings, data, Recipe(), spec.seed)
        self.loader.prepare_data()
        self.loader.setup("fit")
        self._issued: dict[int, int] = {}

    @property
    def _feed(self) -> UserFeed:
        assert isinstance(self.epochs.feed, UserFeed)
        return self.epochs.feed

    def observe(self, epoch: int, batch: Batch) -> None:
        super().observe(epoch, batch)
        self._issued[epoch] = self._feed.issued

    def problem(self, completed_epochs: int) -> str | None:
        feed, problem = self._feed, None
        for epoch, ids in enumerate(self.ids()):
            complete = epoch < completed_epochs
            if feed.sampler is None:
                delivered, population = len(ids) if complete else None, self.spec.workload.population
                problem = problem or audit.sharded(ids, delivered, population, feed.worker_init is not None)
            else:
                problem = problem or audit.each_once(ids, np.arange(self._issued[epoch]), complete)
        return self.first_on_any_rank(problem)

    def fetcher(self, feed: UserFeed) -> Fetch:
        def repeated() -> Iterator[Any]:
            while True:
                empty = True
                for item in feed.sampler or feed.dataset:
                    empty = False
                    yield item
                if empty:
                    raise InputError("The dataset gives no samples. Check its paths, and its length against drop_last.")

        waiting = repeated()

        def fetch(ledger: Ledger, count: int) -> Any:
            keys = next(waiting)[: count if count < feed.batch_size else None] if feed.sampler else None
            with ledger.stage("getitem"):
                return list(islice(waiting, count)) if keys is None else feed.dataset.__getitems__(keys)

        return fetch

    def explain(self, profile: Profile, fetch: Fetch, feed: Feed) -> Profile:
        item = profile.stages["getitem"]  # time off the CPU is time spent waiting for storage or a network
        split = {"read": Cost(max(0.0, item.wall - item.cpu), 0.0), "getitem": Cost(item.cpu, item.cpu)}
        hottest = _hottest(lambda: fetch(Ledger(feed.device), min(16, feed.batch_size)))
        return replace(profile, stages=split | profile.stages | split, hottest=hottest)


def _hottest(work: Callable[[], Any]) -> list[HotFunction]:
    profile = cProfile.Profile()
    profile.runcall(work)
    own_times = {where: row[2] for where, row in pstats.Stats(profile).stats.items()}  # type: ignore[attr-defined]
    total = sum(own_times.values())
    return [
        HotFunction(name if file == "~" else f"{name} ({Path(file).name}:{line})", own_time / total)
        for (file, line, name), own_time in sorted(own_times.items(), key=lambda item: -item[1])[:3]
        if own_time > 0.1 * total
    ]
