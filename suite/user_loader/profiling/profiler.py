"""Profiles the user's untuned loader once, from its stages down to its lines."""

import copy
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle

import torch
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

from suite.system import internals
from suite.trial.delivery import StageTimer
from suite.user_loader import inspection, wrappers
from suite.user_loader.aliases import LoaderLike, UserBatch
from suite.user_loader.profiling import compose_steps, lines, workers
from suite.user_loader.profiling.compose_steps import StepShares
from suite.user_loader.profiling.lines import LineCosts
from suite.user_loader.profiling.reader import reader_of
from suite.values.stages import Cause, Cost, HotFunction, Profile, Stages, worker_seconds

_EPOCH_BATCHES = 16  # a wrapper may read a whole epoch ahead
_LEAST_SECONDS = 2e-4  # for a batch; less may be our own bookkeeping
_LINE_SECONDS = 0.25  # for each part whose lines are timed
_WRAPPER_SECONDS = 0.15
_LEAST_STAGE_SHARE = 0.02  # a sampler or a wrapper that takes less is not listed
_LEAST_LINE_SHARE = 0.1
_MOST_LINES = 3


def _can_replay(outer: LoaderLike) -> bool:
    """Tells whether the loader has a wrapper that starts it anew for each epoch."""
    is_wrapped = getattr(type(outer), "__iter__", None) is not DataLoader.__iter__
    return is_wrapped and not inspection.runs_on(wrappers.inner_loader(outer))


class _Replay:
    """Times a copy of the user's wrapper, around a loader that gives the same finished batch again and again."""

    def __init__(self, outer: LoaderLike, batch: UserBatch) -> None:
        self._batch, self._timer, self._given = batch, StageTimer(torch.device("cpu")), 0
        self._outer = wrappers.with_inner(outer, self._replaying)
        self._batches = iter(self._outer)
        self.step()  # its start is no cost of a batch
        self._timer, self._given = StageTimer(torch.device("cpu")), 0

    def step(self) -> None:
        with self._timer.stage("all"):
            try:
                next(self._batches)
            except StopIteration:
                self._batches = iter(self._outer)

    def cost(self, batch_size: int) -> Cost | None:
        """Returns a sample's cost so far, or None if it is too small to tell or the batches come from elsewhere."""
        if not self._given:
            return None
        costs = self._timer.per_sample(self._given * batch_size)
        whole, copying = costs["all"], costs["copy"]
        if (whole.wall - copying.wall) * batch_size < _LEAST_SECONDS:
            return None
        return Cost(whole.wall - copying.wall, max(0.0, whole.cpu - copying.cpu))

    def _copies(self) -> Iterator[UserBatch]:
        for _ in range(_EPOCH_BATCHES):
            with self._timer.stage("copy"):
                batch = copy.deepcopy(self._batch)  # the wrapper may change it
            self._given += 1
            yield batch

    def _replaying(self, loader: DataLoader) -> DataLoader:
        """Puts a class under the loader's own, so that a subclass's `super().__iter__()` reaches the replay."""
        base = type("Replaying", (DataLoader,), {"__iter__": lambda _: self._copies()})
        replaying = wrappers.shallow_copy(loader)
        replaying.__class__ = base if type(loader) is DataLoader else type("Replaying", (type(loader), base), {})
        return replaying


class LoaderProfiler:
    """Profiles a loader. It changes this process as becoming a worker would, so use one that ends afterwards."""

    def __init__(self, outer: LoaderLike) -> None:
        self._outer, self._loader = outer, wrappers.inner_loader(outer)
        self._reader = reader_of(self._loader)
        self._other_files = lines.files_of(self._loader.dataset, self._reader.method)
        self._present_threads = threadpool_limits()
        self._workers = self._become_a_worker()
        if self._workers.thread_pools:
            workers.keep_to_one_thread()  # the stages are what a sample costs on one
        self._sampler = self._reader.time_sampler()

    def _become_a_worker(self) -> workers.WorkerState:
        loader = self._loader
        forks = (loader.multiprocessing_context or multiprocessing).get_start_method() == "fork"
        # Before this process reads: a worker must not inherit what the Dataset opens on its first use.
        state = workers.look_inside(self._reader) if forks else None
        if loader.worker_init_fn and loader.num_workers:  # the Dataset may not work until that has run
            internals.act_as_worker(loader.dataset)
            loader.worker_init_fn(0)
        return state or workers.look_here(self._reader)  # a spawned worker would take seconds to start

    def fetch(self, timer: StageTimer, count: int) -> tuple[UserBatch, int]:
        keys = self._reader.keys(count)
        with timer.stage("getitem"):
            samples = self._reader.read(keys)
        with timer.stage("collate"):
            return self._reader.collate(samples), len(keys)

    def explain(self, profile: Profile) -> Profile:
        """Adds the other stages, the costliest lines and the causes to the stages that `fetch` has timed."""
        stages = _with_waiting_apart(profile.stages)
        in_a_worker = worker_seconds(stages)
        count = max(1, min(inspection.batch_size(self._loader), int(_LINE_SECONDS / 2 / in_a_worker)))
        times, steps, causes = self._examine_dataset(count, in_a_worker, profile.sample_bytes)
        parts = [(times, in_a_worker)]
        for name, (cost, work) in self._in_the_training_process(count).items():
            if cost.wall > _LEAST_STAGE_SHARE * in_a_worker:
                stages[name] = cost
            if cost.wall > _LEAST_LINE_SHARE * in_a_worker:
                parts.append((lines.time_lines(work, _LINE_SECONDS, self._other_files), cost.wall))
        pools = list(self._workers.thread_pools)
        if pools:
            causes.append(Cause("threads", libraries=pools))
            self._present_threads.restore_original_limits()  # for the step
        if self._workers.shared_cores:
            causes.append(Cause("affinity", cores=self._workers.shared_cores))
        hottest = _costliest_lines(parts, steps, sum(cost.wall for cost in stages.values()))
        return replace(profile, stages=stages, hottest=hottest, thread_pools=pools, causes=causes)

    def _examine_dataset(
        self, count: int, seconds: float, sample_bytes: float
    ) -> tuple[LineCosts, StepShares, list[Cause]]:
        """Times the lines of a worker's part, which takes `seconds` for a sample."""
        # Drawn beforehand, so that a slow sampler's lines do not count here too. There are enough for all the timings
        # below, since a Dataset may answer a key that it has just read from its own memory.
        batches = cycle(self._reader.keys_ahead(count, 6 * _LINE_SECONDS / seconds))
        samples = 0

        def work() -> None:
            nonlocal samples
            keys = next(batches)
            self._reader.batch(keys)
            samples += len(keys)

        meter = lines.ReadMeter()
        times = lines.time_lines(work, _LINE_SECONDS, self._other_files)
        read_bytes = meter.lap() / samples
        causes = [lines.pandas_by_row(times, seconds)]
        if not self._reader.reads_ahead and lines.is_excessive(read_bytes, sample_bytes):
            reading = lines.excess_reading(work, times, seconds)
            causes.append(reading and replace(reading, read_bytes=read_bytes, sample_bytes=sample_bytes))
        steps = compose_steps.shares((self._loader.dataset, self._loader.collate_fn), work, times)
        return times, steps, [cause for cause in causes if cause]

    def _in_the_training_process(self, count: int) -> dict[str, tuple[Cost, Callable[[], object]]]:
        """Returns each stage that runs outside the workers, with its cost and a way to run it once more."""
        found = {"sampler": (self._sampler, self._reader.draw)}
        if _can_replay(self._outer):
            with suppress(Exception):  # it may need more of its loader than batches
                batch, size = self._reader.whole_batch_from(count)
                replay, deadline = _Replay(self._outer, batch), time.perf_counter() + _WRAPPER_SECONDS
                replay.step()
                while time.perf_counter() < deadline:
                    replay.step()
                if cost := replay.cost(size):
                    found["wrapper"] = cost, replay.step
        return found


def _with_waiting_apart(stages: Stages) -> Stages:
    """Moves the Dataset's time off the CPU to the stage `read`, as it is spent waiting for storage or a network."""
    item = stages["getitem"]
    waiting, computing = Cost(max(0.0, item.wall - item.cpu), 0.0), Cost(min(item.wall, item.cpu), item.cpu)
    return {"read": waiting, **stages, "getitem": computing}


def _costliest_lines(
    parts: list[tuple[LineCosts, float]], steps: StepShares, sample_seconds: float
) -> list[HotFunction]:
    """Picks the costliest lines of all parts. Each part comes with the seconds that it takes for a sample."""
    found = []
    for times, part_seconds in parts:
        for line, seconds in times.by_line().items():
            share = seconds / times.total * part_seconds / sample_seconds
            if share >= _LEAST_LINE_SHARE:
                libraries = lines.libraries(line, times)
                own = {name: part * part_seconds / sample_seconds for name, part in steps.get(line, {}).items()}
                found.append(HotFunction(lines.description(line), share, lines.place(line), libraries, own))
    return sorted(found, key=lambda hot: -hot.share)[:_MOST_LINES]
