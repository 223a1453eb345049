"""Runs the parts of the user's DataLoader one at a time, in this process."""

import copy
import time
from collections.abc import Iterable, Iterator
from itertools import chain, cycle, islice
from typing import Any

import torch
from lightning.fabric.utilities.data import sized_len
from torch.utils.data import DataLoader

from suite.loading.user import facts
from suite.system import internals
from suite.trial.ledger import Ledger
from suite.values.errors import InputError
from suite.values.stages import Cost

_SAMPLER_SECONDS = 0.1
_MOST_DRAWS = 256


class Reader:
    def __init__(self, loader: DataLoader) -> None:
        self.loader, self.is_stream = loader, facts.is_stream(loader)
        self.is_batched = loader.batch_sampler is not None
        self._sampler = internals.index_sampler(loader)
        self._epoch_start, self._first_draw = Ledger(torch.device("cpu")), []
        self._draws: Iterator[Any] = iter(())  # each is a batch of keys, or one key if the loader does not batch
        if not self.is_stream:
            with self._epoch_start.stage("sampler"):
                self._draws = iter(self._sampler)
                self._first_draw = list(islice(self._draws, 1))
        self._endless_draws = chain(self._first_draw, self._draws, _repeated(self._sampler))
        self._keys, self._stream = chain.from_iterable(self._endless_draws), _repeated(loader.dataset)

    def draw(self) -> Any:
        return next(self._endless_draws)

    def time_sampler(self) -> Cost:
        """For one sample. What it does once an epoch, such as shuffling, is spread over the epoch."""
        ledger, draws = Ledger(torch.device("cpu")), []
        with ledger.stage("sampler"):
            deadline = time.perf_counter() + _SAMPLER_SECONDS
            for draw in islice(self._draws, _MOST_DRAWS):
                draws.append(draw)
                if time.perf_counter() > deadline:
                    break
        if not draws:
            return Cost(0.0, 0.0)
        samples = sum(map(len, draws)) if self.is_batched else len(draws)
        steady = ledger.per_sample(samples)["sampler"]
        draws_in_an_epoch = sized_len(self._sampler)
        if not draws_in_an_epoch:
            return steady
        start = self._epoch_start.per_sample(draws_in_an_epoch * samples // len(draws))["sampler"]
        return Cost(steady.wall + start.wall, steady.cpu + start.cpu)

    def keys(self, count: int) -> list[Any]:
        """About that many: a batch sampler of the user's may count on its batches staying whole."""
        if self.is_stream:
            return [None] * (count if self.is_batched else 1)
        if not self.is_batched:
            return [self.draw()]
        return list(self.draw() if facts.fixes_batch_size(self.loader) else islice(self._keys, count))

    def keys_ahead(self, count: int, samples: float) -> list[list[Any]]:
        """`keys` for that many samples, or as many as the sampler gives soon."""
        batches, deadline = [self.keys(count)], time.perf_counter() + _SAMPLER_SECONDS
        while len(batches) < min(_MOST_DRAWS, samples / count) and time.perf_counter() < deadline:
            batches.append(self.keys(count))
        return batches

    def read(self, keys: list[Any]) -> Any:
        """As a worker would."""
        if self.is_stream:
            return list(islice(self._stream, len(keys)))
        dataset = self.loader.dataset
        read_together = getattr(dataset, "__getitems__", None) if self.is_batched else None
        return read_together(keys) if read_together else [dataset[key] for key in keys]

    def collate(self, samples: Any) -> Any:
        return self.loader.collate_fn(samples if self.is_batched else samples[0])

    def batch(self, keys: list[Any]) -> Any:
        return self.collate(self.read(keys))

    def whole_batch_from(self, count: int) -> tuple[Any, int]:
        """With its size. Only `count` samples are read, and repeated: a batch of slow ones could take minutes."""
        keys = self.keys(count)
        samples, size = self.read(keys), facts.batch_size(self.loader)
        if type(samples) is not list or facts.fixes_batch_size(self.loader):
            return self.collate(samples), len(keys)
        return self.collate([copy.copy(sample) for sample in islice(cycle(samples), size)]), size


def _repeated(source: Iterable[Any]) -> Iterator[Any]:
    while True:
        is_empty = True
        for item in source:
            is_empty = False
            yield item
        if is_empty:
            raise InputError("The dataset gives no samples. Check its paths, and its length against drop_last.")
