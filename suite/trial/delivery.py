"""Defines what a trial needs of a kind of data: its loader, an audit of the batches, and the cost of each stage."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from suite.catalog import libraries
from suite.system import processes
from suite.trial.ranks import Group
from suite.values.spec import TrialSpec
from suite.values.stages import Cost, Profile, Stages


@dataclass
class EpochEnd:
    """Through this, the stopwatch tells a running sampler where to end its epoch."""

    after: int | None = None  # batches to issue in all; None for no limit
    issued: int = 0  # in the running epoch


@dataclass
class Ending:
    """This wraps a sampler, counts the batches that it issues, and stops where `end` says."""

    sampler: Iterable[Any]
    end: EpochEnd

    def __iter__(self) -> Iterator[Any]:
        self.end.issued = 0
        return self._issue(iter(self.sampler))

    def _issue(self, batches: Iterator[Any]) -> Iterator[Any]:
        for keys in batches:
            if self.end.after is not None and self.end.issued >= self.end.after:
                return
            self.end.issued += 1
            yield keys


class StageTimer:
    """This adds up the wall time and the CPU time of each stage of loading."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.wall: dict[str, float] = defaultdict(float)
        self.cpu: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        queued = processes.seconds_without_a_cpu()
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.await_device()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        # Waiting for a CPU that another program holds is no cost of the stage, and would pass for a slow read.
        self.wall[name] += max(min(wall, cpu), wall - (processes.seconds_without_a_cpu() - queued))
        self.cpu[name] += cpu

    def await_device(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def per_sample(self, samples: int) -> Stages:
        return {name: Cost(self.wall[name] / samples, self.cpu[name] / samples) for name in self.wall}


# Reads up to that many samples. It returns them as a batch that `Delivery.finish` completes, and their number.
Fetch = Callable[[StageTimer, int], tuple[Any, int]]


class Delivery(ABC):
    """A delivery is the loader under test in one rank of a trial, together with the audit of what it delivers.

    It builds the same loader as `suite.load` would. Image files and the user's own loader each have a subclass, so the
    timing code need not know which it measures. A trial calls `prepare`, `start`, `epoch` for each epoch, and then
    `problem`. Timing the stages calls `fetcher` and `finish` instead.
    """

    end: EpochEnd  # once started
    classes = 0
    reads_remotely = False
    can_validate = False
    evicts = False  # `before_epoch` drops its files from the page cache
    can_end_epochs = True  # so that the steady rate and the restart can be measured apart
    held_back = 0  # finished samples that the library keeps until an epoch ends

    def __init__(self, spec: TrialSpec, group: Group) -> None:
        self.spec, self.group, self.library = spec, group, libraries.lookup(spec.candidate.library)
        self.metrics: dict[str, float] = {}

    @abstractmethod
    def start(self) -> None:
        """Build the library's loader."""

    @abstractmethod
    def epoch(self) -> Iterator[tuple[Any, int]]:
        """Yield each batch as the step receives it, with its size.

        This is timed, so it only takes notes for the audit.
        """

    @abstractmethod
    def problem(self) -> str | None:
        """Audit the epochs so far, add to `metrics`, and return what is wrong, which is the same on every rank."""

    @abstractmethod
    def fetcher(self) -> Fetch:
        """Return a function that reads samples in this process, without the library, and times each stage."""

    @abstractmethod
    def finish(self, batch: Any) -> Any:
        """Turn a batch from `fetcher` into what the step receives."""

    def examples(self) -> Iterator[Any]:
        """Yield the same whole batch again and again, as the step receives it."""
        batch, _ = self.fetcher()(StageTimer(self.group.process.device), self.spec.candidate.batch_size)
        while True:
            yield self.finish(batch)

    def prepare(self) -> str | None:
        """Put the caches in the state that the trial starts from. Return any problem that makes timing pointless."""
        return None

    def before_timing(self) -> None:  # noqa: B027
        """Do what must come between `start` and the first timed batch."""

    def before_epoch(self) -> None:  # noqa: B027
        """Get ready for an epoch, off the clock."""

    def validation(self) -> Iterator[Any]:
        raise NotImplementedError

    @property
    def restarts(self) -> bool:
        """This is false for a loader that runs on from one epoch into the next."""
        return True

    def rate_metrics(self, rate: float) -> dict[str, float]:
        return {}

    def explain(self, profile: Profile, fetch: Fetch) -> Profile:
        """Add to the profile what more can be told of this kind of data."""
        return profile

    def first_on_any_rank(self, problem: str | None) -> str | None:
        return next(filter(None, self.group.gather(problem)), None)


DeliveryFor = Callable[[TrialSpec, Group], Delivery]  # picks the one for a trial's kind of data
