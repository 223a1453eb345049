"""A feed gives an adapter the samples of one split for one rank, their order, and the settings."""

import math
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from suite.catalog.knobs import (
    BATCH_SIZE,
    DECODER,
    DOWNLOAD_THREADS,
    DOWNSCALE,
    IN_ORDER,
    NORMALIZE,
    PERSISTENT,
    PIN_MEMORY,
    PREFETCH,
    RUN_AHEAD,
    WORKERS,
)
from suite.catalog.recipes import Recipe
from suite.catalog.tasks import TaskEntry
from suite.images.dataset.formats import PixelFile
from suite.images.dataset.manifest import Manifest
from suite.images.dataset.store import Location
from suite.images.dataset.targets import StoredTarget
from suite.images.run_ahead import RunAhead
from suite.images.tasks.batch import Batch, exactly, full_batches, unchanged
from suite.images.tasks.task import Sample, Task
from suite.system import draws, files, remote
from suite.transforms.decoders import Decoding, Stored
from suite.trial.delivery import Ending, EpochEnd
from suite.trial.process import TrainingProcess, seed_process
from suite.values.errors import InputError
from suite.values.spec import Settings

T = TypeVar("T")
_per_thread = threading.local()


@dataclass(frozen=True)
class PerEpoch(Generic[T]):
    """Calls `start` anew each time that it is iterated, which is once for each epoch."""

    start: Callable[[], Iterable[T]]

    def __iter__(self) -> Iterator[T]:
        yield from self.start()


class SharedNumber:
    """Holds a number in shared memory, so that persistent workers see it change."""

    def __init__(self) -> None:
        with torch.inference_mode(False):  # one made while validating could not be changed afterwards
            self._value = torch.zeros((), dtype=torch.int64).share_memory_()

    def get(self) -> int:
        return int(self._value)

    def set(self, value: int) -> None:
        self._value.fill_(value)


class Feed:
    """Holds all that an adapter needs to build a loader: one split's samples for one rank, and the settings."""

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
        """Return the settings as keywords of PyTorch's DataLoader."""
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
        """Give a worker thread one intra-op thread, as DataLoader does for its worker processes."""
        if not hasattr(_per_thread, "limited") and threading.current_thread() is not threading.main_thread():
            torch.get_num_threads()
            torch.set_num_threads(1)
            _per_thread.limited = True

    def collate(self, samples: Sequence[Any]) -> Batch:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_generator": None}  # a spawned worker has no use for it, and cannot be sent one


def decoding_of(settings: Settings, process: TrainingProcess | None = None) -> Decoding:
    decoding = Decoding(DECODER.of(settings), NORMALIZE.of(settings) == "sample", DOWNSCALE.of(settings))
    if process is None:
        return decoding
    return decoding._replace(cpus=process.cpus, pins=process.pins)


class ImageFeed(Feed):
    def __init__(
        self,
        manifest: Manifest,
        location: Location,
        task: TaskEntry,
        recipe: Recipe,
        settings: Settings,
        process: TrainingProcess,
        seed: int,
        shuffle: bool,
        labels: Sequence[int] = (),
    ) -> None:
        super().__init__(settings, process, seed, shuffle)
        self.manifest, self.location, self.recipe, self.labels = manifest, location, recipe, labels
        self.folder = Path(location.url)
        self._aws_keys = remote.ForWorkers() if location.is_remote else None
        self.decoding = decoding_of(settings, process)
        self.task: Task = task.class_for(recipe)(recipe, self.decoding, labels)
        self.filter_seconds = 0.0
        with self.filtering():
            self.ids = manifest.ids_with(labels)
        if len(self.ids) < self.world:
            raise InputError(
                f"{manifest.root} has {len(self.ids)} such images, too few for {self.world} rank(s). "
                "Use more --classes or --samples, or fewer --ranks."
            )
        self.dataset = _Samples(self)
        self.end = EpochEnd()
        self.sampler: Iterable[list[int]] = Ending(PerEpoch(self._batches), self.end)
        self.ahead: RunAhead | None = None
        self.given_order: Iterable[list[int]] | None = None  # batches of ids that the user's own sampler has chosen
        self.given_seed: int | None = None  # for this epoch's draws, from the user's own generator
        if RUN_AHEAD.of(settings) and shuffle:
            self.run_ahead()
        # A trial sets this to the length of a real epoch, which then goes round the sample in laps.
        self.stretched = SharedNumber()
        self.begin_epoch(0)

    def run_ahead(self) -> None:
        self.ahead = RunAhead(self._batches_of)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"given_order": None}

    def begin_epoch(self, epoch: int) -> None:
        if self.location.is_remote:
            remote.prepare_for_workers()
        source = self.seed if self.given_seed is None else self.given_seed
        self.begin(epoch, int(np.random.default_rng([source, epoch, self.rank, 0, 1]).integers(2**62)))
        if self.shuffle:  # validation draws nothing, and may come in the middle of an epoch
            draws.seed(self._draws_seed.get())

    @contextmanager
    def filtering(self) -> Iterator[None]:
        """Time the building of the view of the data that `labels` ask for."""
        started = time.perf_counter()
        yield
        self.filter_seconds += time.perf_counter() - started

    def wants(self, target: StoredTarget) -> bool:
        """Tell a library that filters as it reads whether `--classes` keeps this sample."""
        return not self.labels or any(label in self.labels for label in self.task.labels(target))

    def view_sampler(self) -> Iterable[list[int]]:
        """Return the batches of `sampler`, with positions in a filtered view instead of ids."""
        return Ending(PerEpoch(self._position_batches if self.labels else self._batches), self.end)

    def file(self, id: int) -> str:
        """Return the path of a sample's source file, or of its copy in the store."""
        return f"{self.location.url}/{id}" if self.location.holds in ("files", "shrunk") else self.manifest.path(id)

    def sample(self, id: int, stored: Stored, target: StoredTarget) -> Sample:
        """Decode and transform one stored image, with the decoder that the settings name."""
        self.limit_threads()
        return self.task.sample(self.task.transform.decode(stored), target, id)

    def collate(self, samples: Sequence[Sample]) -> Batch:
        return self.task.collate(samples)

    def order(self, epoch: int | None = None) -> np.ndarray:
        """Return this rank's ids, by default for the running epoch."""
        ids = self._rng(epoch).permutation(self.ids) if self.shuffle else self.ids
        return ids[self.rank :: self.world]

    def shard_parts(self, shard_size: int) -> list[tuple[int, range]]:
        """Return the ids that this worker reads from each shard in this epoch."""
        runs = [self.ids[run] for run in self._runs(self.ids // shard_size)]
        return [(int(run[0] // shard_size), range(run[0], run[-1] + 1)) for run in runs]

    def packed_parts(self) -> list[np.ndarray]:
        """Return the ids that this worker reads from the user's own shards, in runs that lie side by side."""
        manifest = self.manifest
        assert manifest.packing
        stored = manifest.in_stored_order(self.ids)
        return [stored[run] for run in self._runs(manifest.packing.stretches(manifest.places[stored]))]

    def _runs(self, shards: np.ndarray) -> list[np.ndarray]:
        """Return this worker's positions in `shards`, which has each stored sample's shard.

        Shards are shuffled, laid end to end and cut into equal stretches. Dealing out whole shards
        would idle workers when shards are few, and give ranks unequal shares.
        """
        places = np.arange(shards[-1] + 1)
        if self.shuffle:
            self._rng().shuffle(places)
        worker = get_worker_info()
        laid_out = self._in_laps(np.argsort(places[shards], kind="stable"), self.stretched.get() * self.world)
        share = np.array_split(laid_out, self.world)[self.rank]
        if worker:  # in whole batches, so that only one worker ends with a short one
            starts = np.linspace(0, math.ceil(len(share) / self.batch_size), worker.num_workers + 1)
            start, stop = np.ceil(starts[worker.id : worker.id + 2]).astype(int) * self.batch_size
            share = share[start:stop]
        breaks = (np.diff(shards[share]) != 0) | (np.diff(share) <= 0)
        return np.split(share, np.flatnonzero(breaks) + 1) if len(share) else []

    def worker_seed(self) -> int:
        """Return a seed that differs by epoch, rank and worker, and repeats with the user's."""
        worker = get_worker_info()
        return int(
            np.random.default_rng([self.seed, self.epoch, self.rank, worker.id if worker else 0]).integers(2**31)
        )

    def stream_loader(self, batches: IterableDataset) -> DataLoader:
        """Build the loader for a library whose workers make whole batches from their `shard_parts`."""
        loader = DataLoader(batches, batch_size=None, collate_fn=unchanged, **self.dataloader_options())
        vars(loader)["sampler"] = Ending(loader.sampler, self.end)
        return loader

    def arrange(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        """Cut, pad and merge a library's epoch into the batches that `steps` counts."""
        if self.ahead:
            length = self.stretched.get() or len(self.ids[self.rank :: self.world])
            batches = self.ahead.epoch(batches, self.epoch, math.ceil(length / self.batch_size))
        batches = (Batch(inputs, targets, np.asarray(ids)) for inputs, targets, ids in batches)
        if self.world > 1 and not self.stretched.get():
            batches = exactly(batches, self.share)
        return batches if self.given_order else full_batches(batches, self.batch_size)

    def finish(self, batch: Batch) -> Batch:
        return self.task.finish(batch, self.device)

    @property
    def share(self) -> int:
        return math.ceil(len(self.ids) / self.world)

    @property
    def steps(self) -> int:
        return math.ceil(self.share / self.batch_size)

    def _rng(self, epoch: int | None = None) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.epoch if epoch is None else epoch])

    @staticmethod
    def _in_laps(ids: np.ndarray, length: int) -> np.ndarray:
        return np.resize(ids, length) if length else ids

    def _batches(self) -> Iterable[list[int]]:
        return self.ahead or self.given_order or self._batches_of(self.epoch)

    def _batches_of(self, epoch: int) -> Iterator[list[int]]:
        order = self._in_laps(self.order(epoch), self.stretched.get())
        for start in range(0, len(order), self.batch_size):
            yield order[start : start + self.batch_size].tolist()

    def _position_batches(self) -> Iterator[list[int]]:
        return (np.searchsorted(self.ids, ids).tolist() for ids in self._batches())


class _Samples(Dataset):
    """This reads the source files, or their decoded pixels, by id."""

    def __init__(self, feed: ImageFeed) -> None:
        self._feed = feed
        self._decoded = feed.location.holds == "decoded"
        threads = DOWNLOAD_THREADS.of(feed.settings)
        self._threads = int(threads) if feed.location.is_remote else 1

    def __len__(self) -> int:
        return len(self._feed.manifest)

    def __getitem__(self, id: int) -> Sample:
        return self.__getitems__([id])[0]

    def __getitems__(self, ids: Sequence[int]) -> list[Sample]:
        return list(self.each(ids))

    def each(self, ids: Sequence[int]) -> Iterator[Sample]:
        stored = files.in_threads(self.stored, ids, self._threads) if self._threads > 1 else map(self.stored, ids)
        return map(self._feed.sample, ids, stored, map(self._feed.manifest.targets.encoded, ids))

    def stored(self, id: int) -> Stored:
        if self._decoded:
            return self._pixels[id]
        feed = self._feed
        return files.read(feed.file(id)) if feed.location.holds in ("files", "shrunk") else feed.manifest.data(id)

    @cached_property
    def _pixels(self) -> PixelFile:
        return PixelFile(self._feed.folder)
