"""Gives an adapter the samples of a dataset of image files, their order for each epoch, and their transform."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from suite.data import aws_keys, files, remote
from suite.data.manifest import Manifest
from suite.data.pixels import PixelFile
from suite.data.store import Location
from suite.data.targets import StoredTarget
from suite.loading.epoch_end import Ending, EpochEnd
from suite.loading.feed import Feed, PerEpoch, SharedNumber
from suite.loading.knobs import DECODER, DOWNLOAD_THREADS, DOWNSCALE, NORMALIZE, RUN_AHEAD
from suite.loading.process import TrainingProcess
from suite.loading.run_ahead import RunAhead
from suite.tasks import draws
from suite.tasks.batch import Batch, exactly, full_batches, unchanged
from suite.tasks.catalog import TaskEntry
from suite.tasks.recipes import Recipe
from suite.tasks.task import Sample, Task
from suite.tasks.transforms import Decoding, Stored
from suite.values.errors import InputError
from suite.values.spec import Settings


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
        self._aws_keys = aws_keys.ForWorkers() if location.is_remote else None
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
