"""Times what a wrapper, or a subclass's `__iter__`, does to each batch in the training process."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from suite.loading.user import wrappers
from suite.system import internals
from suite.trial.causes.stage_timer import StageTimer
from suite.values.stages import Cost

_EPOCH_BATCHES = 16  # a wrapper may read a whole epoch ahead
_LEAST_SECONDS = 2e-4  # for a batch; less may be our own bookkeeping


def can_replay(outer: Any) -> bool:
    """Whether there is a wrapper, and it starts its loader anew for each epoch."""
    is_wrapped = getattr(type(outer), "__iter__", None) is not DataLoader.__iter__
    return is_wrapped and not internals.held_iterators(wrappers.inner_loader(outer))


class Replay:
    """A copy of the user's wrapper, around a loader that gives the same finished batch again and again."""

    def __init__(self, outer: Any, batch: Any) -> None:
        self._batch, self._ledger, self._given = batch, StageTimer(torch.device("cpu")), 0
        self._outer = wrappers.with_inner(outer, self._replaying)
        self._batches = iter(self._outer)
        self.step()  # its start is no cost of a batch
        self._ledger, self._given = StageTimer(torch.device("cpu")), 0

    def step(self) -> None:
        with self._ledger.stage("all"):
            try:
                next(self._batches)
            except StopIteration:
                self._batches = iter(self._outer)

    def cost(self, batch_size: int) -> Cost | None:
        """For one sample, so far. None if it is too little to tell, or the batches come from somewhere else."""
        if not self._given:
            return None
        costs = self._ledger.per_sample(self._given * batch_size)
        whole, copying = costs["all"], costs["copy"]
        if (whole.wall - copying.wall) * batch_size < _LEAST_SECONDS:
            return None
        return Cost(whole.wall - copying.wall, max(0.0, whole.cpu - copying.cpu))

    def _copies(self) -> Iterator[Any]:
        for _ in range(_EPOCH_BATCHES):
            with self._ledger.stage("copy"):
                batch = copy.deepcopy(self._batch)  # the wrapper may change it
            self._given += 1
            yield batch

    def _replaying(self, loader: DataLoader) -> DataLoader:
        """Puts a class under the loader's own, so that a subclass's `super().__iter__()` reaches the replay."""
        base = type("Replaying", (DataLoader,), {"__iter__": lambda _: self._copies()})
        replaying = wrappers.shallow_copy(loader)
        replaying.__class__ = base if type(loader) is DataLoader else type("Replaying", (type(loader), base), {})
        return replaying
