"""What an adapter is handed to build a loader from."""

import os
import random
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch.utils.data import get_worker_info

from suite.loading.knobs import BATCH_SIZE, IN_ORDER, PERSISTENT, PIN_MEMORY, PREFETCH, WORKERS
from suite.loading.process import TrainingProcess
from suite.tasks import draws
from suite.tasks.batch import Batch
from suite.values.spec import Settings

T = TypeVar("T")
_per_thread = threading.local()


@dataclass(frozen=True)
class PerEpoch(Generic[T]):
    """An iterable that calls `start` for each epoch."""

    start: Callable[[], Iterable[T]]

    def __iter__(self) -> Iterator[T]:
        yield from self.start()


class SharedNumber:
    """Persistent workers see it change."""

    def __init__(self) -> None:
        with torch.inference_mode(False):  # one made while validating could not be changed afterwards
            self._value = torch.zeros((), dtype=torch.int64).share_memory_()

    def get(self) -> int:
        return int(self._value)

    def set(self, value: int) -> None:
        self._value.fill_(value)


def seed_process(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    draws.seed(seed)


class Feed:
    """All that an adapter needs to build a loader: one split's samples for one rank, their order, and the settings."""

    dataset: Any
    sampler: Iterable[list[Any]] | None  # the keys of each batch; None for a stream
    worker_init: Callable[[int], None] | None = None

    def __init__(self, settings: Settings, process: TrainingProcess, seed: int, shuffle: bool) -> None:
        self.settings, self.process, self.seed, self.shuffle = settings, process, seed, shuffle
        self.device, self.rank, self.world = process.device, process.rank, process.world
        self.batch_size = int(BATCH_SIZE.of(settings))
        self.workers = int(WORKERS.of(settings))
        self.prefetch = int(PREFETCH.of(settings))
        self._epoch, self._draws_seed = SharedNumber(), SharedNumber()
        self._generator, self._pid = torch.Generator(), os.getpid()
        torch.get_num_threads()  # settles this thread's count before `limit_threads` changes the default

    @property
    def epoch(self) -> int:
        return self._epoch.get()

    def begin(self, epoch: int, draws_seed: int) -> None:
        self._epoch.set(epoch)
        self._draws_seed.set(draws_seed)
        self._generator.manual_seed(draws_seed)

    @property
    def pin_memory(self) -> bool:
        return bool(self.settings.get(PIN_MEMORY.name)) and self.device.type == "cuda"

    def dataloader_options(self) -> dict[str, Any]:
        """The settings as keywords of PyTorch's DataLoader."""
        options = {
            "num_workers": self.workers,
            "pin_memory": self.pin_memory,
            "worker_init_fn": self.worker_init,
            "generator": self._generator,
        }
        if self.workers:
            options["prefetch_factor"] = self.prefetch
            options["persistent_workers"] = PERSISTENT.of(self.settings)
            options["in_order"] = IN_ORDER.of(self.settings)
        return options

    def load(self, keys: Sequence[Any]) -> Batch:
        """Read, transform and collate one batch of `sampler`."""
        self.limit_threads()
        if os.getpid() != self._pid and get_worker_info() is None:
            # Unlike DataLoader's, this worker was forked with the same random state as all the others.
            seed_process(self._draws_seed.get() ^ zlib.crc32(repr(keys[0]).encode()))
        return self.collate(self.dataset.__getitems__(keys))

    @staticmethod
    def limit_threads() -> None:
        """One intra-op thread in a worker thread, as DataLoader gives its worker processes."""
        if not hasattr(_per_thread, "limited") and threading.current_thread() is not threading.main_thread():
            torch.get_num_threads()
            torch.set_num_threads(1)
            _per_thread.limited = True

    def collate(self, samples: Sequence[Any]) -> Batch:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_generator": None}  # a spawned worker has no use for it, and cannot be sent one
