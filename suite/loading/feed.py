"""What an adapter is handed to build a loader from."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch

from suite.loading.knobs import BATCH_SIZE, IN_ORDER, PERSISTENT, PIN_MEMORY, PREFETCH, WORKERS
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


@dataclass(frozen=True)
class TrainingProcess:
    """Which of the training processes this is."""

    device: torch.device
    rank: int = 0
    world: int = 1


class Feed:
    """All that an adapter needs to build a loader: one split's samples for one rank, their order, and the settings."""

    dataset: Any
    sampler: Iterable[list[Any]] | None  # the keys of each batch; None for a stream
    worker_init: Callable[[int], None] | None = None

    def __init__(self, settings: Settings, process: TrainingProcess, seed: int, shuffle: bool) -> None:
        self.settings, self.seed, self.shuffle = settings, seed, shuffle
        self.device, self.rank, self.world = process.device, process.rank, process.world
        self.batch_size = int(BATCH_SIZE.of(settings))
        self.workers = int(WORKERS.of(settings))
        self.prefetch = int(PREFETCH.of(settings))
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # persistent workers see it change
        torch.get_num_threads()  # settles this thread's count before `limit_threads` changes the default

    @property
    def epoch(self) -> int:
        return int(self._epoch)

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    @property
    def pin_memory(self) -> bool:
        return bool(self.settings.get(PIN_MEMORY.name)) and self.device.type == "cuda"

    def dataloader_options(self) -> dict[str, Any]:
        """The settings as keywords of PyTorch's DataLoader."""
        options = {
            "num_workers": self.workers,
            "pin_memory": self.pin_memory,
            "worker_init_fn": self.worker_init,
            "generator": torch.Generator().manual_seed(self.seed * self.world + self.rank),
        }
        if self.workers:
            options["prefetch_factor"] = self.prefetch
            options["persistent_workers"] = PERSISTENT.of(self.settings)
            options["in_order"] = IN_ORDER.of(self.settings)
        return options

    def load(self, keys: Sequence[Any]) -> Batch:
        """Read, transform and collate one batch of `sampler`."""
        self.limit_threads()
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

    def arrange(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        """A library's epoch, as the batches that `steps` counts."""
        return batches

    def finish(self, batch: Batch) -> Batch:
        raise NotImplementedError

    def for_step(self, batch: Batch) -> Any:
        return batch.inputs, batch.targets

    def example(self) -> Batch:
        """An unfinished batch, made in this process without the library."""
        assert self.sampler is not None
        return self.load(next(iter(self.sampler)))

    @property
    def steps(self) -> int | None:
        """Batches in an epoch, where that is known."""
        raise NotImplementedError
