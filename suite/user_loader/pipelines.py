"""Runs the third level: another iterator than PyTorch's, for a loader whose every part is safe in it."""

import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Generic, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler

from suite.images import datamodule
from suite.images.epochs import Epochs
from suite.images.tasks.batch import Batch
from suite.system import internals
from suite.system.machine import cpus_per_rank
from suite.transforms.compose import Obstacle
from suite.trial.process import TrainingProcess
from suite.user_loader import inspection, levels
from suite.user_loader.aliases import BatchKeys, UserBatch
from suite.user_loader.converted import datamodule_over, deep_images
from suite.user_loader.feed import UserFeed
from suite.user_loader.image_folder import Folder
from suite.user_loader.levels import Plan

Running = TypeVar("Running")  # a library with its workers
_RunningLibrary = tuple[UserFeed, Iterable[Batch]]
_RunningImages = tuple[Epochs, np.ndarray]  # with the id of the file for each key


@dataclass
class _Epoch:
    number: int
    keys: Iterator[BatchKeys]  # of each batch, from the user's sampler
    seed: int  # for all that draws


class Driver(ABC, Generic[Running]):
    """A driver runs a pipeline, and keeps its workers between epochs. A second iterator gets workers of its own."""

    def __init__(self, plan: Plan, draws_once: bool) -> None:
        """A loader with persistent workers `draws_once` for their seed. Any other draws in each epoch."""
        self.plan, self._draws_once = plan, draws_once
        self._epochs, self._seed = 0, 0
        self._idle: tuple[object, Running] | None = None  # with the `_state` for which it was started

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_idle": None}

    def iterator(self, loader: DataLoader) -> Iterator[UserBatch]:
        """Starts an epoch. It draws what PyTorch would, and when, so that a seed gives the same order."""
        state = (os.getpid(), self._state(loader))
        keys = iter(internals.index_sampler(loader))
        if self._draws_once and self._epochs:
            self._seed += 1
        else:
            self._seed = int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator)) // 2
        if loader.num_workers:  # then PyTorch asks its sampler at once, and not at the first `next`
            keys = chain(list(islice(keys, 1)), keys)
        self._epochs += 1
        return self._batches(loader, state, _Epoch(self._epochs - 1, keys, self._seed))

    def _batches(self, loader: DataLoader, state: object, epoch: _Epoch) -> Iterator[UserBatch]:
        """Yields an epoch. It takes the idle workers only at the first batch, when a Trainer has let go of them."""
        idle, self._idle = self._idle, None
        running = idle[1] if idle and idle[0] == state else self._start(loader, epoch)
        del idle
        try:
            yield from self._deliver(loader, running, epoch)
        finally:
            self._idle = state, running

    @abstractmethod
    def _state(self, loader: DataLoader) -> object:
        """Returns a value that changes whenever running workers would be out of date."""

    @abstractmethod
    def _start(self, loader: DataLoader, epoch: _Epoch) -> Running: ...

    @abstractmethod
    def _deliver(self, loader: DataLoader, running: Running, epoch: _Epoch) -> Iterator[UserBatch]: ...


class LibraryDriver(Driver[_RunningLibrary]):
    """The library's threads or processes read the user's Dataset."""

    def _state(self, loader: DataLoader) -> object:
        return id(loader.dataset), loader.collate_fn  # the running feed keeps that id from being used again

    def _start(self, loader: DataLoader, epoch: _Epoch) -> _RunningLibrary:
        library, settings = self.plan.library, self.plan.settings
        settings = {name: knob.default for name, knob in library.knobs.items() if not knob.remote} | settings
        feed = UserFeed(loader, settings)
        return feed, datamodule.build(library, settings, datamodule.Images()).read(feed)

    def _deliver(self, loader: DataLoader, running: _RunningLibrary, epoch: _Epoch) -> Iterator[UserBatch]:
        feed, native = running
        feed.keys = epoch.keys
        feed.begin(epoch.number, epoch.seed)
        for batch in native:
            yield internals.pinned_as_asked(batch[0], loader)


class ImageDriver(Driver[_RunningImages]):
    """The image pipeline reads the files of the user's ImageFolder."""

    converted: str | None = None  # where it reads, if not from the source files
    note_keys: Callable[[np.ndarray], None] | None = None  # of each batch, for the audit of a library's own order
    _prepared_for: object = None

    def _state(self, loader: DataLoader) -> object:
        return self._prepared_for

    def prepare(self, loader: DataLoader) -> None:
        """Lists and converts the folder if it has changed. Raises an Obstacle if the pipeline cannot read it."""
        folder = Folder(loader.dataset)
        try:
            state = pickle.dumps(folder.dataset.transform), hash(tuple(map(tuple, folder.samples())))
        except TypeError:
            raise Obstacle("its targets are not whole numbers") from None
        if state == self._prepared_for:
            return
        folder.require_one_label_a_file()
        images = datamodule_over(folder, self.plan.library, self.plan.settings)
        manifest, paths = images.manifest("train"), [os.path.abspath(path) for path, _ in folder.samples()]
        if len(manifest) < len(set(paths)):
            raise Obstacle("some of its files cannot be read")
        if len(manifest) < len(paths) and self.plan.pipeline == levels.OWN_ORDER:
            raise Obstacle("it lists some files twice")
        if deep_images(manifest):
            raise Obstacle("some of its images have more than 8 bits, which ImageFolder clips and we would scale")
        may_resize = images.recipe.shape or images.recipe.between
        if not may_resize and (np.ptp(manifest.widths) or np.ptp(manifest.heights)):
            raise Obstacle("its images differ in size")
        self.converted, self._manifest = images.converted("train"), manifest
        self._ids, self._prepared_for = manifest.ids_of(paths), state

    def _start(self, loader: DataLoader, epoch: _Epoch) -> _RunningImages:
        process, seed = _this_process(loader), epoch.seed
        sampler = inspection.sampler(loader)
        if self.plan.pipeline == levels.OWN_ORDER and isinstance(sampler, DistributedSampler):
            # The library shuffles and shards in the sampler's place, so all ranks need the sampler's seed.
            process, seed = replace(process, rank=sampler.rank, world=sampler.num_replicas), sampler.seed
        images = datamodule_over(Folder(loader.dataset), self.plan.library, self.plan.settings, self._manifest, seed)
        return images.epochs("train", process, loader.worker_init_fn), self._ids

    def _deliver(self, loader: DataLoader, running: _RunningImages, epoch: _Epoch) -> Iterator[UserBatch]:
        epochs, ids = running
        follows_sampler = self.plan.pipeline == levels.IMAGES
        epochs.sampler.set_epoch(getattr(inspection.sampler(loader), "epoch", epoch.number))
        epochs.feed.given_seed = epoch.seed
        if follows_sampler:
            epochs.feed.given_order = (ids[batch].tolist() for batch in epoch.keys)
        drops_last = not follows_sampler and inspection.batch_sampler(loader).drop_last
        key_by_id = np.argsort(ids) if self.note_keys else ids
        for batch in epochs.with_ids():
            if drops_last and batch.size < epochs.batch_size:
                continue
            if self.note_keys:
                self.note_keys(key_by_id[batch.ids])
            yield internals.pinned_as_asked([batch.inputs, batch.targets], loader)


def _this_process(loader: DataLoader) -> TrainingProcess:
    """Describes a process that takes its batches on the CPU, as from a DataLoader, and does not shard them."""
    process = TrainingProcess(torch.device("cpu"), pins=loader.pin_memory and torch.cuda.is_available())
    ranks_on_this_machine = max(1, process.cpus // cpus_per_rank())  # among which the library divides the CPUs
    return replace(process, local=ranks_on_this_machine)
