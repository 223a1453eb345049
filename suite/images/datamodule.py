"""Defines the LightningDataModule that every adapter extends."""

import pickle
import warnings
from abc import ABC
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import MethodType
from typing import Any, ClassVar

import lightning
import numpy as np
import pytorch_lightning
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import DataLoader

from suite.catalog.knobs import (
    BATCH_SIZE,
    DECODED,
    DECODER,
    DEVICE,
    FEWER_WORKERS,
    MAX_SIDE,
    PIN_MEMORY,
    STORAGE,
    WHOLLY_OURS,
    WORKERS,
    Knob,
    workers_for_ranks,
)
from suite.catalog.library import Library, format_version
from suite.catalog.recipes import Recipe
from suite.catalog.tasks import TASKS, TaskEntry
from suite.images import needs, placement
from suite.images.dataset import formats, store
from suite.images.dataset.listing import Listing
from suite.images.dataset.manifest import Manifest, Record, select
from suite.images.epochs import Epochs
from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch
from suite.system import cache, progress, references, remote
from suite.transforms import compose
from suite.trial.process import TrainingProcess
from suite.values.errors import InputError, printable
from suite.values.notices import notice
from suite.values.spec import Settings, short_name

_NAMED_FILES = 5
_PROBES = 16  # reads of one sample, to see whether a recipe draws
_RANDOM_VALIDATION = (
    "Your recipe draws at random, so it would distort every figure of validation. "
    "Give val_recipe, or --val-recipe: eval, or a function of your own."
)


class _TrainersDefault:
    """A Trainer acts on every hook that is not its own package's default, even in preference to the model's."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: type) -> Any:
        is_theirs = isinstance(getattr(module, "trainer", None), pytorch_lightning.Trainer)
        default = getattr((pytorch_lightning if is_theirs else lightning).LightningDataModule, self._name)
        return default if module is None else MethodType(default, module)


class DataModule(lightning.LightningDataModule, pytorch_lightning.LightningDataModule, ABC):
    """The Trainers of `lightning` and `pytorch_lightning` each reject the other's class, and both take this one."""

    val_dataloader: Any = _TrainersDefault()
    test_dataloader: Any = _TrainersDefault()
    predict_dataloader: Any = _TrainersDefault()
    on_before_batch_transfer: Any = _TrainersDefault()
    transfer_batch_to_device: Any = _TrainersDefault()
    on_after_batch_transfer: Any = _TrainersDefault()


@dataclass(frozen=True)
class Images:
    """Describes the image files that a Loader serves, and what is done to them."""

    splits: Mapping[str, Listing | Manifest] = field(default_factory=dict)
    recipe: Recipe = Recipe()
    task: TaskEntry = TASKS[0]
    val_recipe: Recipe | None = None  # None: `recipe`, without its randomness as far as we know that
    labels: Sequence[int] = ()  # to keep; none: all
    store: str | None = None
    seed: int | None = None  # None: follow the training process's
    default_seed: int = 0  # if that has none
    without_chance: bool = False  # the training split too, for the pixel audit
    workers_follow_ranks: bool = False  # none were stated, and only a Trainer knows how many ranks share the CPUs
    measured_ranks: int | None = None  # on one machine, in the study that chose the workers


class Loader(DataModule):
    """Wraps a loading library as a DataModule. A subclass defines `read` and, if it has a format, `write`."""

    knobs: ClassVar[Sequence[Knob]] = ()  # of a user's subclass; the catalog has those of the built-in ones
    write: Callable[[Iterable[Record], Path], None] | None = None

    def __init__(self, library: Library, settings: Settings, images: Images) -> None:
        super().__init__()
        self.library, self.settings, self._images = library, settings, images
        self._chosen_workers = WORKERS.of(settings)
        self.downloads = cache.root() / "downloads"
        self._converted: dict[str, str | None] = {}
        self._manifests: dict[str, Manifest] = {}
        self._epochs: dict[tuple[str, TrainingProcess], Epochs] = {}
        if "val" in images.splits:
            self.val_dataloader = self._val_dataloader

    def read(self, feed: Any) -> Iterable[Batch]:
        """Build the library's loader. It is built once, and iterated once for each epoch."""
        raise NotImplementedError

    def held_back(self) -> int:
        """Return how many finished samples the library keeps until an epoch ends."""
        return 0

    def batches(self, device: str | torch.device | None = None, split: str = "train") -> Iterable[Any]:
        """Return an epoch on `device`, by default the CPU, without Lightning. Iterate again for the next."""
        if device is None:
            placement.warn_if_beside_a_gpu(self.settings, self.recipe)
        return self.epochs(split, TrainingProcess.find(device="cpu" if device is None else device))

    @property
    def classes(self) -> list[str]:
        """Return the class names, by label."""
        files = self._images.splits["train"]
        is_listed = isinstance(files, Listing) and not files.annotations.may_add_classes
        return files.classes if is_listed else self.manifest("train").classes

    @property
    def reads_remotely(self) -> bool:
        return remote.is_remote(self.converted("train") or self.manifest("train").root)

    def prepare_data(self) -> None:
        for split in self._images.splits:
            self.converted(split)

    def teardown(self, stage: str) -> None:
        for epochs in self._epochs.values():
            epochs.stop_workers()

    def train_dataloader(self) -> Epochs:
        return self.epochs("train", self._process())

    def _val_dataloader(self) -> Epochs:
        return self.epochs("val", self._process())

    def _process(self) -> TrainingProcess:
        """Fabric and plain loops name no device, and move each batch themselves."""
        if self.trainer is not None:
            return TrainingProcess.find(self.trainer)
        if placement.needs_gpu(self.settings) and torch.cuda.is_available():
            return TrainingProcess.find(device="cuda")
        placement.warn_if_beside_a_gpu(self.settings, self.recipe)
        return TrainingProcess.find()

    def epochs(self, split: str, process: TrainingProcess, worker_init: Callable[[int], None] | None = None) -> Epochs:
        if (split, process) not in self._epochs:
            feed = self.feed(split, process)
            feed.worker_init = worker_init or feed.worker_init
            placement.warn_if_on_one_thread(feed.settings, feed.device)
            read = self.read if self._can_run(split) else plain_loader
            self._epochs[split, process] = Epochs.over(feed, read(feed))
        return self._epochs[split, process]

    def feed(self, split: str, process: TrainingProcess) -> ImageFeed:
        images, training = self._images, split == "train"
        if split not in images.splits:
            raise InputError(f"This dataset has no '{split}' split. A folder that holds train/ and val/ has both.")
        if process.world > 1:
            self.library.require(["ranks"])
        if images.workers_follow_ranks:
            self.settings = self.settings | {WORKERS.name: process.cpus}
        elif images.measured_ranks:
            self._share_workers(images.measured_ranks, process.local)
        recipe = self.recipe if training and not images.without_chance else self._validation_recipe()
        seed = process.seed(images.default_seed) if images.seed is None else images.seed
        manifest = self.manifest(split)
        manifest.require_visible_images()
        if BATCH_SIZE.of(self.settings) > 1:
            recipe.require_equal_outputs(manifest.widths, manifest.heights)
        settings, holds = self.settings, self._holds(manifest)
        location = store.Location(self.converted(split) or manifest.root, self.downloads, holds)
        if not self._can_run(split):
            settings = _for_a_plain_loader(settings, process)
            if holds == "format":
                location = store.Location(manifest.root, self.downloads, "source")
        feed = ImageFeed(manifest, location, images.task, recipe, settings, process, seed, training, images.labels)
        if not (training or images.val_recipe) and recipe.custom and _draws(feed):
            raise InputError(_RANDOM_VALIDATION)
        return feed

    def _share_workers(self, measured_ranks: int, ranks: int) -> None:
        shared = workers_for_ranks(self._chosen_workers, measured_ranks, ranks)
        if shared != WORKERS.of(self.settings):
            warnings.warn(FEWER_WORKERS.format(workers=self._chosen_workers, shared=shared, ranks=ranks), stacklevel=2)
            self.settings = self.settings | {WORKERS.name: shared}

    def _can_run(self, split: str) -> bool:
        """The library and its settings were checked against the training recipe, but not against `val_recipe`."""
        recipe = self._images.val_recipe
        if split == "train" or recipe is None or not recipe.custom:
            return True
        if "recipes" in self.library.cannot:
            return False
        asked = [need for knob in self.library.knobs.values() for need in knob.needs.get(knob.of(self.settings), ())]
        return WHOLLY_OURS not in asked or compose.reading_of(recipe).is_wholly_ours

    @cached_property
    def recipe(self) -> Recipe:
        """The user's own is fused with the decoder, unless the settings ask for it as it is."""
        return self._as_the_settings_ask(self._images.recipe)

    def _as_the_settings_ask(self, recipe: Recipe) -> Recipe:
        return compose.fused(recipe) if needs.asks_for_fusing(self._images.task, self.settings) else recipe

    def _validation_recipe(self) -> Recipe:
        images = self._images
        if images.without_chance or not (images.val_recipe or images.recipe.custom):
            return self.recipe.for_validation
        if images.val_recipe:
            return self._as_the_settings_ask(images.val_recipe)
        is_known = not images.task.moves_targets and compose.reading_of(images.recipe).is_wholly_ours
        if is_known and (steady := compose.fused(images.recipe).for_validation) != compose.fused(images.recipe):
            return steady
        return self.recipe

    def manifest(self, split: str) -> Manifest:
        if split not in self._manifests:
            files = self._images.splits[split]
            self._manifests[split] = files if isinstance(files, Manifest) else _checked(files, mix=split == "train")
        return self._manifests[split]

    def converted(self, split: str) -> str | None:
        """Return where the split is in this library's format, converted if need be, or None if read in place."""
        if split not in self._converted:
            self._converted[split] = self._convert(self.manifest(split))
        return self._converted[split]

    def _holds(self, manifest: Manifest) -> str:
        library, place = self.library.over(manifest.packing.format if manifest.packing else None), self._images.store
        # What can be read in place is read from the same side of the network as the other libraries' formats.
        is_elsewhere = place and remote.is_remote(place) != remote.is_remote(manifest.root)
        if not (library.needs_conversion(self.settings) or is_elsewhere):
            return "source"
        if self.write:
            return "format"
        storage: str = STORAGE.of(library.layout(self.settings))
        return "files" if storage == STORAGE.default else storage

    def _convert(self, manifest: Manifest) -> str | None:
        holds = self._holds(manifest)
        key: list[object] = [manifest.fingerprint, self.library.layout(self.settings)]
        if holds == "source":
            return None
        name = holds
        if holds == "format":
            name, key = short_name(self.library.name), [*key, format_version(self.library)]
        elif holds == "files":
            key = key[:1]
        elif holds == "shrunk":
            key.append(self.recipe.resolution)

        def build(folder: Path) -> None:
            if holds == "files":
                return manifest.copy_to(folder)
            with manifest.at_random(folder.parent) as source:
                if holds == "decoded":
                    return formats.write_decoded(source, folder, MAX_SIDE.of(self.settings))
                if holds == "shrunk":
                    return formats.write_shrunk(source, folder, self.recipe.resolution.scale_for)
                assert self.write
                self.source = source  # for writers that need more than one pass over the records
                return self.write(progress.track(source, f"Converting for {name}", len(source)), folder)

        return store.entry(self._images.store, name, key, build, about=manifest.root)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_epochs": {}}  # running loaders stay behind when a Trainer spawns its ranks


def build(library: Library, settings: Settings, images: Images) -> Loader:
    return references.resolve(library.adapter)(library, settings, images)


def plain_loader(feed: ImageFeed) -> DataLoader:
    return DataLoader(feed.dataset, batch_sampler=feed.sampler, collate_fn=feed.collate, **feed.dataloader_options())


def _for_a_plain_loader(settings: Settings, process: TrainingProcess) -> Settings:
    """Gives settings under which the workers run the recipe, and not the GPU."""
    plain = settings | {DECODER.name: "pillow"}
    if STORAGE.of(settings) == DEVICE:
        plain |= {STORAGE.name: DECODED, WORKERS.name: process.cpus, PIN_MEMORY.name: True}
    return plain


def _draws(feed: ImageFeed) -> bool:
    """Tells whether one image comes out differently from read to read."""
    data, target = feed.manifest.data(0), feed.manifest.targets.encoded(0)
    with isolate_rng(include_cuda=False):
        first, *others = (pickle.dumps(np.asarray(feed.sample(0, data, target)[0])) for _ in range(_PROBES))
    return any(other != first for other in others)


def _checked(listing: Listing, mix: bool) -> Manifest:
    manifest = select(listing, mix=mix)
    if skipped := [*listing.skipped, *manifest.skipped]:
        named = ", ".join(f"{file['path']} ({file['reason']})" for file in skipped[:_NAMED_FILES])
        more = f" and {len(skipped) - _NAMED_FILES:,} more, which `suite check` names" if skipped[_NAMED_FILES:] else ""
        warnings.warn(printable(f"Skipped: {named}{more}."), stacklevel=2)
    if crushed := manifest.facts.get("crushed"):
        warnings.warn(printable(notice("few-grey-levels", **crushed).message), stacklevel=2)
    return manifest
