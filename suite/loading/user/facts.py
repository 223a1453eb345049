"""What can be read off the user's DataLoader."""

from typing import Any

from lightning.fabric.utilities.data import sized_len
from torch.utils.data import BatchSampler, DataLoader, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from suite.loading import knobs
from suite.values.spec import Settings


def present_settings(loader: DataLoader) -> Settings:
    return {
        knobs.BATCH_SIZE.name: batch_size(loader),
        knobs.WORKERS.name: loader.num_workers,
        knobs.PREFETCH.name: loader.prefetch_factor or knobs.PREFETCH.default,
        knobs.PERSISTENT.name: loader.persistent_workers,
        knobs.PIN_MEMORY.name: loader.pin_memory,
        knobs.IN_ORDER.name: loader.in_order,
    }


def batch_size(loader: DataLoader) -> int:
    return loader.batch_size or getattr(loader.batch_sampler, "batch_size", None) or 1


def is_stream(loader: DataLoader) -> bool:
    return isinstance(loader.dataset, IterableDataset)


def fixes_batch_size(loader: DataLoader) -> bool:
    """Whether the dataset or a custom batch sampler decides it, so that we cannot."""
    return type(loader.batch_sampler) is not BatchSampler


def sampler(loader: DataLoader) -> Any:
    return getattr(loader.batch_sampler, "sampler", loader.sampler)


def held_iterators(loader: DataLoader) -> list[str]:
    """The attributes in which a subclass keeps one running from epoch to epoch."""
    return [
        name for name, part in vars(loader).items() if isinstance(part, _BaseDataLoaderIter) and name != "_iterator"
    ]


def population(loader: DataLoader) -> int | None:
    """Samples in an epoch; None if they cannot be counted without reading them."""
    if is_stream(loader):
        return sized_len(loader.dataset)
    if loader.batch_sampler is None or not fixes_batch_size(loader):
        return sized_len(sampler(loader))
    if sized_len(loader.batch_sampler) is not None:
        return sum(map(len, loader.batch_sampler))
    batches = sized_len(loader)  # a subclass may know what its endless batch sampler does not
    return batches and batches * batch_size(loader)
