"""A trial of the user's own Dataset, DataLoader or DataModule."""

import cProfile
import math
import pstats
import random
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

from lightning.fabric.utilities import move_data_to_device
from torch.utils.data._utils import worker

from suite.adapters.catalog import LIBRARIES
from suite.loading import knobs
from suite.loading.user import digests, facts, wrappers
from suite.loading.user.batches import Batches, sharded
from suite.loading.user.feed import Around
from suite.loading.user.shortcuts import Cached, WholeBatches
from suite.loading.user.tuning import Tuning
from suite.system import forks
from suite.trial import built, growth, streams
from suite.trial.content import ContentAudit
from suite.trial.delivery import Delivery, Fetch
from suite.trial.ledger import Ledger
from suite.trial.ranks import Group
from suite.trial.tap import Tap
from suite.values.errors import InputError, UnsupportedError
from suite.values.metrics import Metric
from suite.values.spec import ObjectWorkload, TrialSpec
from suite.values.stages import Cost, HotFunction, Profile, worker_seconds

_PROFILED_SECONDS = 0.1
_LEAST_HOT_SECONDS = 2e-4  # less may be our own bookkeeping
_FILLING_SECONDS, _MOST_CACHED = 0.4, 4096


class ObjectDelivery(Delivery):
    def __init__(self, spec: TrialSpec, workload: ObjectWorkload, group: Group) -> None:
        super().__init__(spec, group)
        self._workload, self._tuning = workload, Tuning(self.library, spec.candidate.settings)
        self._theirs = sharded(built.build(workload.reference).loader, group.process, spec.seed)
        self._inner = wrappers.inner_loader(self._theirs)
        self.can_end_epochs = workload.limit is None
        self._miscount: str | None = None

    def prepare(self) -> str | None:
        if not (self.spec.audited and (self.spec.candidate.workers or self._takes_shortcut)):
            return None
        started, workload = time.perf_counter(), self._workload
        if facts.is_stream(self._inner):
            workers = self.spec.candidate.workers
            problem = streams.problem(self._inner, workers, workload.population, workload.sample_seconds)
        else:
            problem = self._content_problem()
        self.metrics[Metric.AUDIT] = time.perf_counter() - started
        return self.first_on_any_rank(problem)

    @property
    def _takes_shortcut(self) -> bool:
        return any(knob.of(self._tuning.settings) != knob.default for knob in knobs.SHORTCUTS)

    def _content_problem(self) -> str | None:
        audit = ContentAudit(self._inner, self._workload.sample_seconds)
        reference = audit.reference(in_a_worker=True)
        problem, self.metrics[Metric.CONTENT_COMPARED] = audit.check(self._tuning, reference)
        in_processes = self.spec.candidate.workers and not self.library.uses_threads(self._tuning.settings)
        if not problem and in_processes:  # only they copy a generator
            self.metrics[Metric.REPEATED_DRAWS] = int(audit.draws_repeat(self._tuning, reference))
        return problem

    def start(self) -> None:
        loader = self._tuning.apply(self._theirs)
        self._tuned = wrappers.inner_loader(loader)
        pool = self._fill_cache() if knobs.CACHE.of(self._tuning.settings) else []
        self._tap, self._batches = Tap(self._tuned, pool), Batches(loader, self.group.process)
        self.end = self._tap.end

    def _fill_cache(self) -> list[int]:
        """A later epoch finds every sample there. A trial has time to read only some, and goes round those."""
        cached = self._tuned._get_iterator.swapped["dataset"]
        count = min(len(cached), max(8, min(_MOST_CACHED, int(_FILLING_SECONDS / self._workload.sample_seconds))))
        pool = random.sample(range(len(cached)), count)
        cached.forget_if_changed()
        for key in pool:
            cached[key]
        return pool

    @property
    def restarts(self) -> bool:
        return not facts.held_iterators(self._tuned)

    def epoch(self) -> Iterator[tuple[Any, int]]:
        tap, limit = self._tap, self._workload.limit
        most = limit and math.ceil(limit / self.spec.candidate.batch_size)
        self.end.after = most if self.restarts else None
        tap.begin_epoch()
        began, batches_before = tap.samples, tap.batches
        for batch in self._until_ended(self._batches):
            yield batch, tap.take()
            if most and tap.batches - batches_before > most:
                return  # it runs on past the end of its sampler
        self._check_count(tap.samples - began, tap.batches - batches_before)

    def _until_ended(self, batches: Batches) -> Iterator[Any]:
        try:
            yield from batches
        except RuntimeError as error:  # a subclass that counts its batches itself did not expect an early end
            if self.end.after is None or not isinstance(error.__cause__, StopIteration):
                raise

    def _check_count(self, samples: int, batches: int) -> None:
        population, workers = self._workload.population, self.spec.candidate.workers
        if not facts.is_stream(self._inner):
            if self.library.name != "torch" and batches != self.end.issued:
                self._miscount = f"delivered {batches} of an epoch's {self.end.issued} batches"
        elif self._inner is self._theirs and workers > 1 and population and samples > 1.5 * population + workers:
            self._miscount = streams.repeats_in_each(workers)

    def problem(self) -> str | None:
        return self.first_on_any_rank(self._miscount)

    def fetcher(self) -> Fetch:
        loader = self._inner
        if loader.worker_init_fn and loader.num_workers:  # the Dataset may not work until that has run
            worker._worker_info = worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=loader.dataset)
            loader.worker_init_fn(0)
        is_batched, is_stream = loader.batch_sampler is not None, facts.is_stream(loader)
        whole_batches = is_batched and facts.fixes_batch_size(loader)
        keys_source = loader.batch_sampler if whole_batches else facts.sampler(loader)
        waiting, dataset = _repeated(loader.dataset if is_stream else keys_source), Around(loader.dataset, is_batched)

        def fetch(ledger: Ledger, count: int) -> tuple[Any, int]:
            count = count if is_batched else 1
            keys = [] if is_stream else list(next(waiting) if whole_batches else islice(waiting, count))
            with ledger.stage("getitem"):
                samples = list(islice(waiting, count)) if is_stream else dataset.fetch(keys)
            with ledger.stage("collate"):
                return loader.collate_fn(samples if is_batched else samples[0]), len(keys) or count

        return fetch

    def examples(self) -> Iterator[Any]:
        """From the loader itself: a wrapper or a subclass may change its batches."""
        workers = min(1, self.spec.candidate.workers)
        brief = Tuning(LIBRARIES["torch"], {"batch_size": self.spec.candidate.batch_size, "num_workers": workers})
        with forks.keeping_read_positions() if workers else nullcontext():
            batch = next(iter(brief.apply(self._theirs)))
        while True:
            yield self.finish(batch)

    def finish(self, batch: Any) -> Any:
        device = self.group.process.device
        return batch if device.type == "cpu" else move_data_to_device(batch, device)

    def _shortcuts(self) -> list[str]:
        """The knobs that can act on this Dataset."""
        loader, found = self._inner, []
        with suppress(UnsupportedError):
            WholeBatches.of(loader)
            found.append(knobs.FETCH.name)
        is_batched = loader.batch_sampler is not None and hasattr(loader.dataset, "__len__")
        if is_batched and all(isinstance(key, Integral) for key in next(iter(loader.batch_sampler))):
            with suppress(Exception):  # not every sample can be pickled, nor does every Dataset give single ones
                cached = Cached(loader)
                if digests.of(cached[0]) == digests.of(cached[0]) == digests.of(loader.dataset[0]):
                    found.append(knobs.CACHE.name)
        return found

    def explain(self, profile: Profile, fetch: Fetch) -> Profile:
        item = profile.stages["getitem"]  # time off the CPU is time spent waiting for storage or a network
        split = {"read": Cost(max(0.0, item.wall - item.cpu), 0.0), "getitem": Cost(item.cpu, item.cpu)}
        seconds = worker_seconds(profile.stages)
        count = max(1, min(16, int(_PROFILED_SECONDS / seconds)))
        hottest = _hottest(lambda: fetch(Ledger(self.group.process.device), count))
        repeatable = not facts.is_stream(self._inner) and ContentAudit(self._inner, seconds).is_repeatable()
        shortcuts = self._shortcuts() if repeatable else []
        profile = replace(profile, shortcuts=shortcuts, copied_bytes=growth.copied_bytes(self._inner.dataset))
        return replace(profile, stages=split | profile.stages | split, hottest=hottest, repeatable=repeatable)


def _repeated(source: Any) -> Iterator[Any]:
    while True:
        empty = True
        for item in source:
            empty = False
            yield item
        if empty:
            raise InputError("The dataset gives no samples. Check its paths, and its length against drop_last.")


def _hottest(work: Callable[[], Any]) -> list[HotFunction]:
    profile = cProfile.Profile()
    profile.runcall(work)
    own_times = {where: row[2] for where, row in pstats.Stats(profile).stats.items()}  # type: ignore[attr-defined]
    total = sum(own_times.values())
    return [
        HotFunction(name if file == "~" else f"{name} ({Path(file).name}:{line})", own_time / total)
        for (file, line, name), own_time in sorted(own_times.items(), key=lambda item: -item[1])[:3]
        if own_time > max(0.1 * total, _LEAST_HOT_SECONDS)
    ]
