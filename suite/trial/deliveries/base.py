"""What a trial does with one kind of data: build the loader that `suite.load` would, and audit what it delivers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from suite.adapters import catalog
from suite.loading.epoch_end import EpochEnd
from suite.trial.causes.stage_timer import StageTimer
from suite.trial.ranks import Group
from suite.values.spec import TrialSpec
from suite.values.stages import Profile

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
        self.spec, self.group, self.library = spec, group, catalog.lookup(spec.candidate.library)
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
