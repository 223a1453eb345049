"""Runs the second level: PyTorch's own iterator gets a cheaper Dataset and collate function than the user's."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

from suite.catalog import knobs
from suite.catalog.library import PYTORCH
from suite.system import batch_memory, internals, thread_pools
from suite.transforms import compose
from suite.user_loader.aliases import Collate, Key, Samples, WorkerInit
from suite.user_loader.image_folder import Folder
from suite.user_loader.levels import Plan, Traits
from suite.user_loader.whole_batches import WholeBatches, as_it_is
from suite.values.errors import InputError, printable

if TYPE_CHECKING:
    from suite.caching.samples import CachedSamples
    from suite.user_loader.converted import ConvertedCopy


class DatasetProxy(Dataset):
    """A proxy takes the place of the user's Dataset. Their code still finds its own in `get_worker_info`."""

    def __init__(self, inner: Dataset) -> None:
        self.inner = inner


def fetch(dataset: Dataset, keys: Sequence[Key]) -> Samples:
    """Reads the samples of a batch, as a DataLoader does."""
    together = getattr(dataset, "__getitems__", None)
    return together(list(keys)) if together else [dataset[key] for key in keys]


class CheaperSamples(DatasetProxy):
    def __init__(self, inner: Dataset, source: Dataset, fuses: bool) -> None:
        """The `source` gives the samples that `inner` would. If this `fuses`, each Compose that it calls is fused."""
        super().__init__(inner)
        self._source, self._fuses = source, fuses
        for name in ("state_dict", "load_state_dict"):  # torchdata's StatefulDataLoader looks for these
            if hasattr(inner, name):
                setattr(self, name, getattr(inner, name))

    def __len__(self) -> int:
        return len(self.inner)

    def __getitem__(self, key: Key) -> object:
        with self._reading():
            return self._source[key]

    def __getitems__(self, keys: Sequence[Key]) -> Samples:
        with self._reading():
            return fetch(self._source, keys)

    def _reading(self) -> AbstractContextManager[None]:
        internals.show_to_worker(self.inner)
        if not self._fuses:
            return nullcontext()
        from suite.transforms import fusion

        return fusion.every_compose()


@dataclass
class WorkerStart:
    """Runs the user's `worker_init_fn` as if their Dataset had no proxy."""

    initialiser: WorkerInit | None
    threads: int = 0  # to which BLAS, OpenMP and OpenCV are held; 0 leaves them alone

    def __call__(self, worker_id: int) -> None:
        worker = get_worker_info()
        if worker and isinstance(worker.dataset, DatasetProxy):
            internals.show_to_worker(worker.dataset.inner)
        if self.initialiser:
            self.initialiser(worker_id)
        if self.threads:  # afterwards, as their initialiser may import a library that has a pool
            thread_pools.limit(self.threads)


class Shortcuts:
    """Keeps a cache or a converted copy from epoch to epoch, and from one loader to the next over the same Dataset."""

    def __init__(self, keep: Sequence[str] = ()) -> None:
        self.keep = tuple(keep)  # the user's own functions that `cache=true` remembers too
        self.cache: CachedSamples | None = None
        self.cache_room: int | None = None  # a trial's, in place of the knob's
        self.copy: ConvertedCopy | None = None
        self._copy_is_for: tuple[object, object] = (None, None)  # a Dataset, and the size that it is shrunk to

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"cache": None}  # a copy's Dataset may change, and must not get what this one's has kept

    def attributes(self, loader: DataLoader, plan: Plan, traits: Traits) -> dict[str, object]:
        """Returns the attributes that an iterator is to find on the loader when it starts."""
        settings, dataset = plan.settings, loader.dataset
        fuses, collate = knobs.leave_stock(settings), loader.collate_fn
        source: Dataset
        if knobs.FETCH.of(settings) != knobs.FETCH.default:
            source, collate = WholeBatches(dataset), as_it_is
        elif knobs.CACHE.of(settings):
            source = self._cache_of(dataset, plan, fuses)
            fuses = fuses and source is dataset  # the cache runs each Compose itself
        elif fuses and knobs.IMAGE_FILES in traits.needs_met:
            source, collate = self._of_folder(loader, plan)
        else:
            source = dataset
        threads = knobs.WORKER_THREADS.of(settings)
        swapped = {"collate_fn": collate, "worker_init_fn": WorkerStart(loader.worker_init_fn, threads)}
        if fuses or source is not dataset:
            swapped["dataset"] = CheaperSamples(dataset, source, fuses)
            if collate is default_collate and loader.num_workers:
                swapped["collate_fn"] = batch_memory.collate
        return swapped

    def _cache_of(self, dataset: Dataset, plan: Plan, fuses: bool) -> Dataset:
        """Returns the cached Dataset, or the Dataset itself while there is no place for a store."""
        from suite.caching.samples import CachedSamples
        from suite.caching.store import Store

        if self.cache is None or self.cache.dataset is not dataset:
            room = self.cache_room or int(1e6 * knobs.CACHE_MB.of(plan.settings)) or None
            try:
                store = Store(room)
            except (InputError, OSError) as error:  # such as a full disk, which must not end the training
                warnings.warn(printable(f"dataloader-suite: this epoch runs without the cache. {error}"), stacklevel=1)
                return dataset
            self.cache = CachedSamples(dataset, store, partial(apply_steps, fuses), self.keep)
        self.cache.begin_epoch()
        return self.cache

    def _of_folder(self, loader: DataLoader, plan: Plan) -> tuple[Dataset, Collate]:
        from suite.transforms import fusion
        from suite.user_loader.folder_samples import FolderSamples

        folder = Folder(loader.dataset)
        can_collate = loader.collate_fn is default_collate and loader.batch_sampler is not None
        in_the_batch = can_collate and knobs.NORMALIZE.of(plan.settings) == knobs.NORMALIZE.default
        copy = self._copy_of(folder, plan) if plan.lists_files else None
        source = FolderSamples(folder, plan.settings, copy, converts=not in_the_batch)
        return source, fusion.collate if in_the_batch else loader.collate_fn

    def _copy_of(self, folder: Folder, plan: Plan) -> "ConvertedCopy":
        """Converts the folder once. A file that joins it later is read from its source."""
        from suite.user_loader.converted import ConvertedCopy, datamodule_over

        storage = knobs.STORAGE.of(plan.settings)
        size = compose.reading_of_transform(folder.dataset.transform).resolution if storage == knobs.SHRUNK else None
        if not self.copy or self._copy_is_for[0] is not folder.dataset or self._copy_is_for[1] != size:
            images = datamodule_over(folder, PYTORCH, plan.settings)
            self.copy = ConvertedCopy(images.manifest("train"), images.converted("train"), storage)
            self._copy_is_for = folder.dataset, size
        return self.copy


def apply_steps(fuses: bool, steps: Sequence[Callable[[Any], object]], value: object) -> object:
    """Runs steps of a Compose on behalf of the cache."""
    from suite.transforms import fusion  # and so torchvision, which only a user with a Compose is sure to have

    return fusion.apply(steps, value) if fuses else fusion.apply_exactly(steps, value)
