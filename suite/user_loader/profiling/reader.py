"""Runs the parts of the user's DataLoader one at a time, in this process."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain, cycle, islice
from typing import TypeVar

import torch
from torch.utils.data import DataLoader

from suite.system import internals
from suite.trial.delivery import StageTimer
from suite.user_loader import inspection
from suite.user_loader.aliases import BatchKeys, Key, Samples, UserBatch
from suite.user_loader.samples import fetch
from suite.values.errors import InputError
from suite.values.stages import Cost

T = TypeVar("T")

_SAMPLER_SECONDS = 0.1
_MOST_DRAWS = 256


class Reader(ABC):
    reads_ahead: bool  # so the bytes that it reads for one sample say nothing
    method: str  # of the Dataset, that gives its samples

    def __init__(self, loader: DataLoader) -> None:
        self.loader, self.is_batched = loader, loader.batch_sampler is not None

    @abstractmethod
    def draw(self) -> BatchKeys:
        """Draws a batch of keys from the sampler, or one key if the loader does not batch."""

    @abstractmethod
    def time_sampler(self) -> Cost:
        """Returns what the sampler costs for one sample."""

    @abstractmethod
    def keys(self, count: int) -> list[Key]:
        """Draws about `count` keys."""

    @abstractmethod
    def read(self, keys: list[Key]) -> Samples:
        """Reads samples as a worker would."""

    def keys_ahead(self, count: int, samples: float) -> list[list[Key]]:
        """Draws batches of `count` keys for that many samples, or as many as the sampler gives soon."""
        batches, deadline = [self.keys(count)], time.perf_counter() + _SAMPLER_SECONDS
        while len(batches) < min(_MOST_DRAWS, samples / count) and time.perf_counter() < deadline:
            batches.append(self.keys(count))
        return batches

    def collate(self, samples: Samples) -> UserBatch:
        return self.loader.collate_fn(samples if self.is_batched else samples[0])

    def batch(self, keys: list[Key]) -> UserBatch:
        return self.collate(self.read(keys))

    def whole_batch_from(self, count: int) -> tuple[UserBatch, int]:
        """Returns a whole batch and its size. It repeats `count` samples, as all of them could take minutes."""
        keys = self.keys(count)
        samples, size = self.read(keys), inspection.batch_size(self.loader)
        if type(samples) is not list or inspection.fixes_batch_size(self.loader):
            return self.collate(samples), len(keys)
        return self.collate([copy.copy(sample) for sample in islice(cycle(samples), size)]), size


class StreamReader(Reader):
    reads_ahead, method = True, "__iter__"

    def __init__(self, loader: DataLoader) -> None:
        super().__init__(loader)
        self._stream = _repeated(loader.dataset)

    def draw(self) -> None:
        return None

    def time_sampler(self) -> Cost:
        return Cost(0.0, 0.0)

    def keys(self, count: int) -> list[Key]:
        return [None] * (count if self.is_batched else 1)

    def read(self, keys: list[Key]) -> Samples:
        return list(islice(self._stream, len(keys)))


class IndexedReader(Reader):
    reads_ahead, method = False, "__getitem__"

    def __init__(self, loader: DataLoader) -> None:
        super().__init__(loader)
        self._sampler, self._epoch_start = internals.index_sampler(loader), StageTimer(torch.device("cpu"))
        with self._epoch_start.stage("sampler"):
            self._draws = iter(self._sampler)
            first_draw = list(islice(self._draws, 1))
        self._endless_draws = chain(first_draw, self._draws, _repeated(self._sampler))
        self._keys = chain.from_iterable(self._endless_draws)

    def draw(self) -> BatchKeys:
        return next(self._endless_draws)

    def time_sampler(self) -> Cost:
        # What it does once an epoch, such as shuffling, is spread over the epoch.
        timer, draws = StageTimer(torch.device("cpu")), []
        with timer.stage("sampler"):
            deadline = time.perf_counter() + _SAMPLER_SECONDS
            for draw in islice(self._draws, _MOST_DRAWS):
                draws.append(draw)
                if time.perf_counter() > deadline:
                    break
        if not draws:
            return Cost(0.0, 0.0)
        samples = sum(map(len, draws)) if self.is_batched else len(draws)
        steady = timer.per_sample(samples)["sampler"]
        draws_in_an_epoch = inspection.length(self._sampler)
        if not draws_in_an_epoch:
            return steady
        start = self._epoch_start.per_sample(draws_in_an_epoch * samples // len(draws))["sampler"]
        return Cost(steady.wall + start.wall, steady.cpu + start.cpu)

    def keys(self, count: int) -> list[Key]:
        # A batch sampler of the user's may count on its batches staying whole.
        if not self.is_batched:
            return [self.draw()]
        return list(self.draw() if inspection.fixes_batch_size(self.loader) else islice(self._keys, count))

    def read(self, keys: list[Key]) -> Samples:
        dataset = self.loader.dataset
        return fetch(dataset, keys) if self.is_batched else [dataset[key] for key in keys]


def reader_of(loader: DataLoader) -> Reader:
    return StreamReader(loader) if inspection.is_stream(loader) else IndexedReader(loader)


def _repeated(source: Iterable[T]) -> Iterator[T]:
    while True:
        is_empty = True
        for item in source:
            is_empty = False
            yield item
        if is_empty:
            raise InputError("The dataset gives no samples. Check its paths, and its length against drop_last.")
