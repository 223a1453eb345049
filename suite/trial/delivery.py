"""A delivery builds the loader that `suite.load` would for one kind of data, and audits what that delivers."""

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
    after: int | None = None  # batches
    issued: int = 0  # in the running epoch


@dataclass
class Ending:
    """A sampler that counts what it issues, and stops where `end` says."""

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


Fetch = Callable[[StageTimer, int], tuple[Any, int]]  # up to that many samples as an unfinished batch, and their number


class Delivery(ABC):
    end: EpochEnd  # once started
    classes = 0
    reads_remotely = False
    can_validate = False
    evicts = False  # its files from the page cache, in `before_epoch`
    can_end_epochs = True  # so that the steady rate and the restart can be measured apart
    held_back = 0  # finished samples that the library keeps until an epoch ends

    def __init__(self, spec: TrialSpec, group: Group) -> None:
        self.spec, self.group, self.library = spec, group, libraries.lookup(spec.candidate.library)
        self.metrics: dict[str, float] = {}

    @abstractmethod
    def start(self) -> None:
        """Builds the library's loader."""

    @abstractmethod
    def epoch(self) -> Iterator[tuple[Any, int]]:
        """Each batch as the step receives it, with its size. It runs inside the window, so it only keeps notes."""

    @abstractmethod
    def problem(self) -> str | None:
        """What is wrong with the epochs so far: the same on every rank. It adds to `metrics`."""

    @abstractmethod
    def fetcher(self) -> Fetch:
        """Reads in this process, without the library, and times its stages."""

    @abstractmethod
    def finish(self, batch: Any) -> Any:
        """What `fetcher` gave, as the step receives it."""

    def examples(self) -> Iterator[Any]:
        """The same whole batch again and again, as the step receives it."""
        batch, _ = self.fetcher()(StageTimer(self.group.process.device), self.spec.candidate.batch_size)
        while True:
            yield self.finish(batch)

    def prepare(self) -> str | None:
        """Puts the caches in the state that the trial starts from. Gives a problem that makes timing pointless."""
        return None

    def before_timing(self) -> None:  # noqa: B027
        """After `start`."""

    def before_epoch(self) -> None:  # noqa: B027
        """Runs off the clock."""

    def validation(self) -> Iterator[Any]:
        raise NotImplementedError

    @property
    def restarts(self) -> bool:
        """False for a loader that runs on from one epoch into the next."""
        return True

    def rate_metrics(self, rate: float) -> dict[str, float]:
        return {}

    def explain(self, profile: Profile, fetch: Fetch) -> Profile:
        """Adds what more can be told of this kind of data."""
        return profile

    def first_on_any_rank(self, problem: str | None) -> str | None:
        return next(filter(None, self.group.gather(problem)), None)


DeliveryFor = Callable[[TrialSpec, Group], Delivery]  # picks the one for a trial's kind of data
