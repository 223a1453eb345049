"""What a trial does with one kind of data: build the loader that `suite.load` would, and audit what it delivers."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from suite.loading.datamodule import Loader
from suite.loading.epochs import Epochs
from suite.loading.feed import Feed
from suite.tasks.batch import Batch
from suite.trial.ledger import Ledger
from suite.trial.ranks import Group
from suite.values.spec import TrialSpec
from suite.values.stages import Profile

Fetch = Callable[[Ledger, int], Any]  # gives up to that many samples, timing its stages


class Delivery(ABC):
    loader: Loader
    reads_remotely = False
    can_validate = False

    def __init__(self, spec: TrialSpec, group: Group) -> None:
        self.spec, self.group = spec, group
        self.metrics: dict[str, float] = {}
        self._ids: dict[int, list[np.ndarray]] = defaultdict(list)

    def prepare(self) -> None:  # noqa: B027
        """Puts the caches in the state that the trial starts from."""

    def before_epoch(self) -> None:  # noqa: B027
        """Runs off the clock."""

    def start(self) -> Epochs:
        self.epochs = self.loader.epochs("train", self.group.process)
        return self.epochs

    def observe(self, epoch: int, batch: Batch) -> None:
        """Runs inside the window, so it only keeps references."""
        self._ids[epoch].append(batch.ids)

    def ids(self) -> list[np.ndarray]:
        """This rank's, by epoch."""
        return [np.concatenate(batches) for batches in self._ids.values()]

    def rate_metrics(self, rate: float, first_epoch_seconds: float | None) -> dict[str, float]:
        """What else follows from the timing."""
        return {}

    @abstractmethod
    def problem(self, completed_epochs: int) -> str | None:
        """What the audit found wrong, if anything: the same on every rank. It adds to `metrics`."""

    @abstractmethod
    def fetcher(self, feed: Any) -> Fetch:
        """For measuring the stages."""

    def explain(self, profile: Profile, fetch: Fetch, feed: Feed) -> Profile:
        """Adds what more can be told of this kind of data."""
        return profile

    def first_on_any_rank(self, problem: str | None) -> str | None:
        return next(filter(None, self.group.gather(problem)), None)
