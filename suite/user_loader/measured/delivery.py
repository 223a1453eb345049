"""Runs a trial of the user's own Dataset, DataLoader or DataModule."""

import math
import time
import uuid
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from lightning.fabric.utilities import move_data_to_device
from torch.utils.data import DataLoader

from suite.caching.store import rehearse
from suite.catalog import knobs
from suite.catalog.library import PYTORCH
from suite.images.dataset import store
from suite.system import cache, files, forks, internals
from suite.trial import audit
from suite.trial.delivery import Delivery, Fetch
from suite.trial.ranks import Group
from suite.user_loader import inspection, levels, traits, wrappers
from suite.user_loader.aliases import UserBatch
from suite.user_loader.datamodules import Batches, sharded
from suite.user_loader.measured import building, content, folder_sample
from suite.user_loader.measured.content import streams
from suite.user_loader.measured.tap import KeyPool, Tap
from suite.user_loader.profiling import workers
from suite.user_loader.profiling.profiler import LoaderProfiler
from suite.user_loader.tuning import Tuning, prepared
from suite.values.errors import UnsupportedError
from suite.values.metrics import Metric
from suite.values.spec import Level, ObjectWorkload, TrialSpec
from suite.values.stages import Profile

# A pool that fits in the processor's cache would be read faster than a whole dataset is.
_POOL_BYTES, _MOST_FILLING_SECONDS = 160e6, 1.5
_STORING_SECONDS = 0.002  # of CPU time, at most, to check and store a small sample
_LEAST_FILLING_SECONDS, _FEWEST_CACHED, _MOST_CACHED = 0.4, 8, 4096


class ObjectDelivery(Delivery):
    def __init__(self, spec: TrialSpec, workload: ObjectWorkload, group: Group) -> None:
        super().__init__(spec, group)
        rehearse()
        self._workload, self._tuning = workload, Tuning(self.library, spec.candidate.settings, keep=workload.keep)
        theirs = building.build(workload.reference).loader
        self._plan = self._tuning.plan(theirs)
        if self._plan.fallbacks:
            raise UnsupportedError(self._plan.fallbacks[0].reason)
        self._has_own_order = self._plan.pipeline == levels.OWN_ORDER
        if self._plan.lists_files:
            on_sample = folder_sample.only_the_sample if self._has_own_order else folder_sample.repeating_the_sample
            files = workload.sampled_files or len(wrappers.inner_loader(theirs).dataset)
            theirs = wrappers.with_inner(theirs, lambda loader: on_sample(loader, files))
        self._theirs = sharded(theirs, group.process, spec.seed)
        self._inner = wrappers.inner_loader(self._theirs)
        self._is_stream = inspection.is_stream(self._inner)
        self.can_end_epochs = workload.limit is None and not self._has_own_order
        self._miscount: str | None = None
        self._orders: list[list[np.ndarray]] = []  # the keys in each epoch of a library's own order

    def prepare(self) -> str | None:
        if self._plan.lists_files:
            self._convert()
        if not self.spec.audited:
            return None
        started = time.perf_counter()
        finding = content.audit(self._inner, self._tuning, self._plan, self.spec.candidate.workers, self._workload)
        self.metrics |= finding.metrics
        self.metrics[Metric.AUDIT] = time.perf_counter() - started
        return self.first_on_any_rank(finding.problem)

    def _convert(self) -> None:
        starter = prepared(self._tuning.apply(self._inner))
        if starter and starter.converted:
            made = store.facts(starter.converted)
            self.metrics[Metric.CONVERSION], self.metrics[Metric.CONVERTED] = made["seconds"], made["bytes"] / 1e6
            files.warm(list(cache.files(Path(starter.converted))))

    def start(self) -> None:
        """Builds the tuned loader by the call that `suite.load` makes."""
        if self._workload.cached_share < 1 and not self.spec.epochs:  # so that the pool fills it, as the whole would
            self._tuning.shortcuts.cache_room = round(self._pool_size * self._workload.cached_bytes)
        if self.spec.epochs:  # real ones, in which the ranks share a store
            rehearse(self.first_on_any_rank(uuid.uuid4().hex) or "")
        loader = self._tuning.apply(self._theirs)
        self._tuned, self._batches = wrappers.inner_loader(loader), Batches(loader, self.group.process)
        starter, self._tap = prepared(self._tuned), Tap(self._tuned)
        self.end = self._tap.end
        if starter and self._has_own_order:
            starter.report_keys_to(self._note_keys)

    @property
    def _pool_size(self) -> int:
        """Returns how many samples the trial puts in the cache: enough to be realistic, if there is time."""
        reading = max(1, self.spec.candidate.workers) / self._workload.sample_seconds
        rate = min(reading, self.group.process.cpus / _STORING_SECONDS)
        large_enough = _POOL_BYTES / max(1.0, self._workload.cached_bytes)
        is_within_reach = large_enough <= _MOST_FILLING_SECONDS * rate
        affordable = max(
            _LEAST_FILLING_SECONDS * rate, self._workload.fewest_cached, large_enough if is_within_reach else 0
        )
        return int(min(np.clip(affordable, _FEWEST_CACHED, _MOST_CACHED), self._workload.population or math.inf))

    def before_timing(self) -> None:
        """Fills the cache, in a short first epoch of the loader itself."""
        if not knobs.CACHE.of(self._plan.settings) or self.spec.epochs:
            return
        pool = self._tap.choose = KeyPool(self._tuned, self._pool_size, self._workload.cached_share)
        held = [vars(self._tuned)[name] for name in internals.held_iterators(self._tuned)]
        self.end.after = None if held else pool.batches_to_fill
        batches = held[0] if held else DataLoader.__iter__(self._tuned)
        for _ in islice(batches, pool.batches_to_fill + 1):
            pass
        pool.is_filling = False

    def _note_keys(self, keys: np.ndarray) -> None:
        self._orders[-1].append(keys)
        self._tap.sizes.clear()  # the sampler's batches are not those that come
        self._tap.sizes.append(len(keys))

    @property
    def restarts(self) -> bool:
        return not inspection.runs_on(self._tuned)

    def epoch(self) -> Iterator[tuple[UserBatch, int]]:
        tap, limit = self._tap, None if self._has_own_order else self._workload.limit
        most = limit and math.ceil(limit / self.spec.candidate.batch_size)
        self.end.after = most if self.restarts else None
        tap.begin_epoch()
        self._orders.append([])
        began, batches_before = tap.samples, tap.batches
        for batch in self._until_ended(self._batches):
            yield batch, tap.take()
            if most and tap.batches - batches_before > most:
                return  # it runs on past the end of its sampler
        self._check_count(tap.samples - began, tap.batches - batches_before)

    def _until_ended(self, batches: Batches) -> Iterator[UserBatch]:
        try:
            yield from batches
        except RuntimeError as error:  # a subclass that counts its batches itself did not expect an early end
            if self.end.after is None or not isinstance(error.__cause__, StopIteration):
                raise

    def _check_count(self, samples: int, batches: int) -> None:
        population, workers = self._workload.population, self.spec.candidate.workers
        if self._is_stream:
            if self._inner is self._theirs and workers > 1 and population and samples > 1.5 * population + workers:
                self._miscount = streams.repeats_in_each(workers)
        elif self._has_own_order:
            keys, is_alone = np.concatenate(self._orders[-1]), self.group.process.world == 1
            self._miscount = audit.each_once(keys, np.arange(len(self._inner.dataset)), is_alone, 0 if is_alone else 1)
        elif self._plan.pipeline and batches != self.end.issued:
            self._miscount = f"delivered {batches} of an epoch's {self.end.issued} batches"

    def problem(self) -> str | None:
        return self.first_on_any_rank(self._miscount or self._order_problem())

    def _order_problem(self) -> str | None:
        orders = [np.concatenate(order) for order in self._orders if order]
        if not orders:
            return None
        labels = np.array([target for _, target in self._inner.dataset.samples])
        if (score := audit.mixing(orders[0], np.arange(len(labels)), labels)) is not None:
            self.metrics[Metric.MIXING] = score
        return audit.new_order(*orders[:2]) if len(orders) > 1 else None

    def fetcher(self) -> Fetch:
        """Returns what reads a batch stage by stage, from the Dataset that the tuned loader's iterator would read."""
        swapped = self._tuning.shortcuts.attributes(self._inner, self._plan, traits.of(self._inner))

        def cheaper(loader: DataLoader) -> DataLoader:
            copy = wrappers.shallow_copy(loader)
            vars(copy).update({name: swapped[name] for name in ("dataset", "collate_fn") if name in swapped})
            return copy

        self._profiler = LoaderProfiler(
            wrappers.with_inner(self._theirs, cheaper) if "dataset" in swapped else self._theirs
        )
        return self._profiler.fetch

    def examples(self) -> Iterator[UserBatch]:
        """Yields one batch for ever. It comes from the whole loader, as a wrapper or a subclass may change it."""
        workers = min(1, self.spec.candidate.workers)
        brief = Tuning(PYTORCH, {"batch_size": self.spec.candidate.batch_size, "num_workers": workers})
        with forks.keeping_read_positions() if workers else nullcontext():
            batch = next(iter(brief.apply(self._theirs)))
        while True:
            yield self.finish(batch)

    def finish(self, batch: UserBatch) -> UserBatch:
        device = self.group.process.device
        return batch if device.type == "cpu" else move_data_to_device(batch, device)

    def explain(self, profile: Profile, fetch: Fetch) -> Profile:
        if self._plan.level is not Level.ARGUMENTS:
            return profile
        profile = self._profiler.explain(profile)
        return replace(profile, copied_bytes=workers.copied_bytes(self._inner.dataset))
