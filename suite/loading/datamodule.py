"""The LightningDataModule that every adapter extends."""

import ctypes
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any, ClassVar

import lightning
import pytorch_lightning
import torch

from suite.data import pixels, remote, store
from suite.data.listing import Listing
from suite.data.manifest import Manifest, Record, select
from suite.loading import installed
from suite.loading.epochs import Epochs
from suite.loading.feed import TrainingProcess
from suite.loading.image_feed import ImageFeed
from suite.loading.knobs import ALLOCATOR, MAX_SIDE, Knob
from suite.loading.library import Library
from suite.loading.user_feed import UserData, UserFeed
from suite.system import cache, progress, references
from suite.tasks.batch import Batch
from suite.tasks.catalog import TASKS, TaskEntry
from suite.tasks.recipes import Recipe
from suite.values.errors import InputError
from suite.values.spec import Settings

Data = Mapping[str, Listing | Manifest] | UserData

_USER_HOOKS = ("test_dataloader", "predict_dataloader", "state_dict", "load_state_dict")
_TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


# Each Trainer rejects the other package's DataModule, and takes one that is both.
class Loader(lightning.LightningDataModule, pytorch_lightning.LightningDataModule):
    """A loading library as a DataModule. A subclass defines `read` and, if it has a format, `write`."""

    knobs: ClassVar[Sequence[Knob]] = ()  # of a user's subclass; the catalog has those of the built-in ones
    write: Callable[[Iterable[Record], Path], None] | None = None

    def __init__(
        self,
        library: Library,
        settings: Settings,
        data: Data,
        recipe: Recipe,
        seed: int = 0,
        labels: Sequence[int] = (),
        store: str | None = None,
        task: TaskEntry = TASKS[0],
    ) -> None:
        super().__init__()
        self.library, self.settings = library, settings
        self.downloads = cache.root() / "downloads"
        self._data, self._recipe, self._seed, self._labels, self._store = data, recipe, seed, labels, store
        self._task = task
        self._converted: dict[str, str | None] = {}
        self._manifests: dict[str, Manifest] = {}
        self._epochs: dict[tuple[str, TrainingProcess], Epochs] = {}
        self._set_up: set[str] = set()
        self._user = data.datamodule if isinstance(data, UserData) else None
        # Lightning acts on which hooks are overridden, so only those that apply are.
        for hook in (*_USER_HOOKS, *_TRANSFER_HOOKS) if self._user else ():
            if _overrides(self._user, hook):
                setattr(self, hook, getattr(self._user, hook))

    def read(self, feed: Any) -> Iterable[Batch]:
        """The library's loader. It is built once, and iterated once for each epoch."""
        raise NotImplementedError

    def held_back(self) -> int:
        """Finished samples that the library keeps until an epoch ends."""
        return 0

    def batches(self, device: str | torch.device = "cpu", split: str = "train") -> Iterable[Any]:
        """An epoch on `device`, without Lightning. Iterate again, or call again, for the next."""
        if "fit" not in self._set_up:
            self.prepare_data()
            self.setup("fit")
        if split == "val" and self._user:
            return self._user.val_dataloader()
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        ranks = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if distributed else ()
        return self.epochs(split, TrainingProcess(torch.device(device), *ranks))

    @property
    def classes(self) -> list[str]:
        """Class names, by label."""
        return [] if isinstance(self._data, UserData) else self._data["train"].classes

    @property
    def reads_remotely(self) -> bool:
        return remote.is_remote(self.converted("train") or self.manifest("train").root)

    def prepare_data(self) -> None:
        if self._user:
            self._user.prepare_data()
        for split in self._data if isinstance(self._data, Mapping) else ():
            self.converted(split)

    def setup(self, stage: str) -> None:
        if self._user:
            self._user.trainer = self.trainer
            self._user.setup(stage)
        self._set_up.add(stage)

    def teardown(self, stage: str) -> None:
        for epochs in self._epochs.values():
            epochs.stop_workers()
        if self._user:
            self._user.teardown(stage)

    def train_dataloader(self) -> Epochs:
        return self.epochs("train", self._process())

    @property
    def val_dataloader(self) -> Callable[[], Any]:
        if self._user and _overrides(self._user, "val_dataloader"):
            return self._user.val_dataloader
        if isinstance(self._data, Mapping) and "val" in self._data:
            return self._val_dataloader
        # A Trainer skips validation only if it finds its own package's default here.
        package = pytorch_lightning if isinstance(self.trainer, pytorch_lightning.Trainer) else lightning
        return MethodType(package.LightningDataModule.val_dataloader, self)

    def _val_dataloader(self) -> Epochs:
        return self.epochs("val", self._process())

    def _process(self) -> TrainingProcess:
        trainer = self.trainer
        if trainer is None:
            return TrainingProcess(torch.device("cpu"))
        # The user's own hooks expect to move the batch themselves.
        moves_itself = self._user and any(_overrides(self._user, hook) for hook in _TRANSFER_HOOKS[:2])
        device = torch.device("cpu") if moves_itself else trainer.strategy.root_device
        return TrainingProcess(device, trainer.global_rank, trainer.world_size)

    def epochs(self, split: str, process: TrainingProcess) -> Epochs:
        if (split, process) not in self._epochs:
            if ALLOCATOR.of(self.settings) == "retain":
                _retain_freed_memory()
            feed = self.feed(split, process)
            resumed_at = self.trainer.current_epoch if self.trainer else 0
            self._epochs[split, process] = Epochs(feed, self.read(feed), resumed_at)
        return self._epochs[split, process]

    def feed(self, split: str, process: TrainingProcess) -> ImageFeed | UserFeed:
        if split not in (["train"] if isinstance(self._data, UserData) else self._data):
            raise InputError(f"This dataset has no '{split}' split. A folder that holds train/ and val/ has both.")
        if isinstance(self._data, UserData):
            return UserFeed(self._data, self.settings, process, self._seed)
        training = split == "train"
        recipe = self._recipe if training else self._recipe.for_validation
        if process.world > 1:
            self.library.require(["ranks"])
        manifest = self.manifest(split)
        location = store.Location(self.converted(split) or manifest.root, self.downloads, self._holds(manifest))
        return ImageFeed(
            manifest, location, self._task, recipe, self.settings, process, self._seed, training, self._labels
        )

    def manifest(self, split: str) -> Manifest:
        assert isinstance(self._data, Mapping)
        if split not in self._manifests:
            files = self._data[split]
            self._manifests[split] = files if isinstance(files, Manifest) else select(files, mix=split == "train")
        return self._manifests[split]

    def converted(self, split: str) -> str | None:
        """Where the split is in this library's format, converted now if need be. None if it is read where it is."""
        if split not in self._converted:
            self._converted[split] = self._convert(self.manifest(split))
        return self._converted[split]

    def _holds(self, manifest: Manifest) -> str:
        if self.library.needs_conversion(self.settings):
            return "format" if self.write else "decoded"
        # A library that reads files does so from the same side of the network as those with a format.
        return "files" if self._store and remote.is_remote(self._store) != remote.is_remote(manifest.root) else "source"

    def _convert(self, manifest: Manifest) -> str | None:
        name, key = self._holds(manifest), [manifest.fingerprint, self.library.layout(self.settings)]
        if name == "source":
            return None
        if self.write:
            name, write = self.library.name.rpartition(":")[2], self.write
            key += [installed.format_version(self.library)]
        elif name == "decoded":
            write = partial(pixels.write, max_side=MAX_SIDE.of(self.settings))
        else:
            write, key = _copy, key[:1]

        def build(folder: Path) -> None:
            self.source = manifest  # for writers that need more than one pass over the records
            write(progress.track(manifest, f"Converting for {name}", len(manifest)), folder)

        return store.entry(self._store, name, key, build, about=manifest.root)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_epochs": {}}  # running loaders stay behind when a Trainer spawns its ranks


def build(library: Library, settings: Settings, data: Data, recipe: Recipe, seed: int = 0, **options: Any) -> Loader:
    return references.resolve(library.adapter)(library, settings, data, recipe, seed, **options)


def _copy(records: Iterable[Record], folder: Path) -> None:
    for record in records:
        (folder / str(record.id)).write_bytes(record.data)


def _overrides(datamodule: Any, hook: str) -> bool:
    defaults = [getattr(base, hook) for base in Loader.__bases__]
    return hook in vars(datamodule) or getattr(type(datamodule), hook, defaults[0]) not in defaults


def _retain_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and the next image faults them in again. Forks inherit this."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 256 << 20)
