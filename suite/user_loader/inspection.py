"""Reads the settings, samplers and size of the user's DataLoader, without reading its Dataset."""

from collections.abc import Iterator
from typing import Any

from torch.utils import data
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    Sampler,
    SequentialSampler,
    Subset,
)

from suite.catalog import knobs
from suite.system import internals
from suite.user_loader.aliases import BatchKeys, KeySampler
from suite.user_loader.rebuilding import WarningBatchSampler
from suite.values.spec import Settings

# Each draws all that it needs when it is first asked, so it does not matter who asks for the rest, or when.
TORCH_SAMPLERS = (
    data.SequentialSampler,
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
    list,
    tuple,
    range,
)


class ObservedKeys:
    """A subclass goes around a sampler, to count, remember or cut short the keys that it issues."""

    observed: KeySampler

    def __iter__(self) -> Iterator[BatchKeys]:
        raise NotImplementedError


def present_settings(loader: DataLoader) -> Settings:
    return {
        knobs.BATCH_SIZE.name: batch_size(loader),
        knobs.WORKERS.name: loader.num_workers,
        knobs.PREFETCH.name: loader.prefetch_factor or knobs.PREFETCH.default,
        knobs.PERSISTENT.name: loader.persistent_workers,
        knobs.PIN_MEMORY.name: loader.pin_memory,
        knobs.IN_ORDER.name: getattr(loader, "in_order", True),  # from PyTorch 2.6
    }


def batch_sampler(loader: DataLoader) -> BatchSampler:
    return _unobserved(loader.batch_sampler)


def sampler(loader: DataLoader) -> Sampler:
    return getattr(batch_sampler(loader), "sampler", _unobserved(loader.sampler))


def _unobserved(keys: KeySampler) -> KeySampler:
    return _unobserved(keys.observed) if isinstance(keys, ObservedKeys) else keys


def own_samplers(loader: DataLoader) -> dict[str, object]:
    """Returns the loader's sampler and batch sampler under those names, unless they are PyTorch's."""
    found = {"sampler": sampler(loader), "batch_sampler": batch_sampler(loader)}
    pytorchs = (*TORCH_SAMPLERS, BatchSampler, WarningBatchSampler, type(None))
    return {} if is_stream(loader) else {name: own for name, own in found.items() if type(own) not in pytorchs}


def batch_size(loader: DataLoader) -> int:
    return loader.batch_size or getattr(batch_sampler(loader), "batch_size", None) or 1


def is_stream(loader: DataLoader) -> bool:
    return isinstance(loader.dataset, IterableDataset)


def fixes_batch_size(loader: DataLoader) -> bool:
    """Tells whether the Dataset or a custom batch sampler decides the batch size, so that no knob can."""
    return type(batch_sampler(loader)) not in (BatchSampler, WarningBatchSampler)


def takes_all(loader: DataLoader) -> bool:
    """Tells whether an epoch is every sample once, by one of PyTorch's two default samplers."""
    order = sampler(loader)
    if loader.batch_sampler is not None and fixes_batch_size(loader):
        return False
    is_default = type(order) is SequentialSampler or (type(order) is RandomSampler and not order.replacement)
    return is_default and len(order) == len(loader.dataset)


def runs_on(loader: DataLoader) -> bool:
    """Tells whether one iterator lasts for all epochs: a subclass holds it, or counts an endless sampler's batches."""
    is_endless = not is_stream(loader) and length(_unobserved(internals.index_sampler(loader))) is None
    return bool(internals.held_iterators(loader)) or (is_endless and type(loader).__len__ is not DataLoader.__len__)


def population(loader: DataLoader) -> int | None:
    """Returns the number of samples in an epoch, or None if they cannot be counted without reading them."""
    if is_stream(loader):
        return length(loader.dataset)
    if loader.batch_sampler is None or not fixes_batch_size(loader):
        return length(sampler(loader))
    if length(loader.batch_sampler) is not None:
        return sum(map(len, loader.batch_sampler))
    batches = length(loader)  # a subclass may know what its endless batch sampler does not
    return batches and batches * batch_size(loader)


def length(thing: Any) -> int | None:
    try:
        return len(thing)
    except (TypeError, NotImplementedError):
        return None


def layers(dataset: Dataset) -> list[Subset]:
    """Lists the Subsets around a Dataset from the outside in, which is the way that a key takes."""
    found = []
    while type(dataset) is Subset:
        found.append(dataset)
        dataset = dataset.dataset
    return found


def innermost(dataset: Dataset) -> Dataset:
    around = layers(dataset)
    return around[-1].dataset if around else dataset
