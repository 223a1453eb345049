"""The user's ImageFolder with a Compose, served by our own image pipeline in their sampler's order."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, Subset, default_collate
from torchvision.datasets import DatasetFolder, folder

from suite.data.listing import Listing
from suite.loading import datamodule
from suite.loading.epochs import Epochs
from suite.loading.library import Library
from suite.loading.process import TrainingProcess
from suite.loading.user import facts
from suite.loading.user.batches import takes_all
from suite.loading.user.feed import WorkerInit
from suite.system.machine import cpus_per_rank
from suite.tasks import compose
from suite.tasks.compose import Obstacle
from suite.tasks.recipes import Recipe
from suite.values.errors import InputError
from suite.values.spec import Settings


class Folder:
    def __init__(self, loader: DataLoader) -> None:
        """Raises an Obstacle unless we can make the very batches that it does."""
        self.dataset, self.rows = _unwrapped(loader.dataset)
        dataset, kind = self.dataset, type(self.dataset)
        if not kind.__module__.startswith("torchvision.") or kind.__getitem__ is not DatasetFolder.__getitem__:
            raise Obstacle(f"{kind.__name__} is a subclass of ImageFolder, which may read in its own way")
        if dataset.loader not in (folder.default_loader, folder.pil_loader):
            raise Obstacle("it has a `loader` function of its own")
        if dataset.target_transform is not None:
            raise Obstacle("it has a target_transform")
        if loader.collate_fn is not default_collate or loader.batch_sampler is None:
            raise Obstacle("its DataLoader has a collate_fn of its own")
        compose.recognise(dataset.transform)
        with suppress(OSError), Image.open(self.path(self.rows[0])) as image:
            if image.mode.startswith("I"):
                raise Obstacle("its images have more than 8 bits, which ImageFolder clips and we would scale")

    def listing(self) -> Listing:
        root = os.path.abspath(self.dataset.root)
        listing = Listing(root, list(self.dataset.classes))
        for row in dict.fromkeys(self.rows):
            listing.add(self.path(row), int(self.dataset.samples[row][1]))
        return listing

    def path(self, row: int) -> str:
        return os.path.abspath(self.dataset.samples[row][0])

    def state(self) -> object:
        """Changes when their code, between epochs, changes what we have read."""
        return (
            repr(self.dataset.transform),
            id(self.dataset.transform),
            hash((*map(tuple, self.dataset.samples), *self.rows)),
        )


def is_folder(loader: DataLoader) -> bool:
    return isinstance(_unwrapped(loader.dataset, with_rows=False)[0], DatasetFolder)


def only_shuffles(loader: DataLoader) -> bool:
    """Whether a library's own shuffle may stand in for its sampler."""
    sampler = facts.sampler(loader)
    if type(sampler) is DistributedSampler:
        return sampler.shuffle and not sampler.drop_last and not facts.fixes_batch_size(loader)
    return type(sampler) is RandomSampler and takes_all(loader)


def _unwrapped(dataset: Any, with_rows: bool = True) -> tuple[Any, list[int]]:
    if type(dataset) is not Subset:
        return dataset, list(range(len(dataset))) if with_rows else []
    inner, rows = _unwrapped(dataset.dataset, with_rows)
    return inner, [rows[index] for index in dataset.indices] if with_rows else []


class ServedImages:
    """Stands in for the loader's own `_get_iterator`."""

    def __init__(self, loader: DataLoader, library: Library, settings: Settings) -> None:
        self._loader, self._library, self._settings = loader, library, settings
        self._running: tuple[object, Epochs, np.ndarray] | None = None
        self._epochs = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def __call__(self) -> Iterator[Any]:
        return self._batches()  # a generator: the Trainer sets the sampler's epoch only after asking for it

    def _batches(self) -> Iterator[Any]:
        loader, found = self._loader, Folder(self._loader)
        keys = iter(loader._index_sampler)
        seed = int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator))  # as DataLoader draws it
        if self._running is None or self._running[0] != found.state():
            self._start(found, seed)
        assert self._running
        _, epochs, ids = self._running
        epochs.sampler.set_epoch(getattr(facts.sampler(loader), "epoch", self._epochs))
        self._epochs += 1
        follows_sampler = "samplers" not in self._library.cannot
        if follows_sampler:
            epochs.feed.given_order = (ids[batch].tolist() for batch in chain(list(islice(keys, 1)), keys))
        drops_last = not follows_sampler and loader.batch_sampler.drop_last
        for inputs, targets in epochs:
            if not (drops_last and len(targets) < epochs.batch_size):
                yield [inputs, targets]

    def _start(self, found: Folder, seed: int) -> None:
        if self._running:
            self._running[1].stop_workers()
        listing, sampler = found.listing(), facts.sampler(self._loader)
        process = TrainingProcess(torch.device("cpu"), pins=self._loader.pin_memory and torch.cuda.is_available())
        process = replace(process, local=max(1, process.cpus // cpus_per_rank()))
        if "samplers" in self._library.cannot and isinstance(sampler, DistributedSampler):
            process, seed = replace(process, rank=sampler.rank, world=sampler.num_replicas), sampler.seed
        images = datamodule.Images({"train": listing}, Recipe(custom=found.dataset.transform), seed=seed % 2**31)
        served = datamodule.build(self._library, self._settings, images)
        manifest = served.manifest("train")
        if unreadable := [*listing.skipped, *manifest.skipped]:
            raise InputError(
                f"{unreadable[0]['path']} cannot be read ({unreadable[0]['reason']}). Remove or replace it."
            )
        init = self._loader.worker_init_fn
        epochs = served.epochs("train", process, init and WorkerInit(init, self._loader.dataset))
        self._running = found.state(), epochs, manifest.ids_of(list(map(found.path, found.rows)))
