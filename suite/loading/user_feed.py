"""The feed of the user's own Dataset, DataLoader or DataModule, whose batches we do not look into."""

import hashlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from torch.utils.data import BatchSampler, DataLoader, Dataset, DistributedSampler, IterableDataset, get_worker_info

from suite.loading.feed import Feed, PerEpoch, TrainingProcess
from suite.system import references
from suite.tasks.batch import Batch
from suite.values.errors import InputError
from suite.values.spec import Settings

DIGESTED = 16  # samples at the start of each worker's stream that are fingerprinted for the audit


class UserData:
    """The user's object, seen as the DataLoader that it is, gives or would be put in."""

    def __init__(self, reference: Any, limit: int | None = None) -> None:
        thing = references.resolve(reference)
        if references.is_factory(thing) and not isinstance(thing, Dataset):
            thing = thing()
        self.limit = limit
        self.datamodule = thing if hasattr(thing, "train_dataloader") else None
        self.has_settings = self.datamodule is not None or isinstance(thing, DataLoader)
        self._thing = thing

    def loader(self) -> DataLoader:
        thing = self.datamodule.train_dataloader() if self.datamodule else self._thing
        if isinstance(thing, DataLoader):
            return thing
        if self.datamodule:
            raise InputError(f"train_dataloader() returned a {type(thing).__name__}. Only one DataLoader can be tuned.")
        if isinstance(thing, IterableDataset):
            return DataLoader(thing)
        if hasattr(thing, "__getitem__") and _length(thing):
            return DataLoader(thing, shuffle=True)
        raise InputError(
            f"The data is {'an empty' if _length(thing) == 0 else 'a'} {type(thing).__name__}. "
            "Give a Dataset with samples, an IterableDataset, a DataLoader or a LightningDataModule."
        )


def present_settings(loader: DataLoader) -> Settings:
    own_batches = getattr(loader.batch_sampler, "batch_size", None)
    return {
        "batch_size": loader.batch_size or own_batches or 1,
        "num_workers": loader.num_workers,
        "prefetch": loader.prefetch_factor or 2,
        "persistent_workers": loader.persistent_workers,
        "pin_memory": loader.pin_memory,
        "in_order": loader.in_order,
    }


def batches_itself(loader: DataLoader) -> bool:
    """Whether the dataset or a custom batch sampler decides the batch size, so that we cannot."""
    return type(loader.batch_sampler) is not BatchSampler


def population(loader: DataLoader) -> int | None:
    """Samples in an epoch; None if they cannot be counted without reading them."""
    if isinstance(loader.dataset, IterableDataset):
        return _length(loader.dataset)
    if loader.batch_sampler is not None and batches_itself(loader):
        return None if _length(loader.batch_sampler) is None else sum(map(len, loader.batch_sampler))
    return _length(getattr(loader.batch_sampler, "sampler", loader.sampler))


def count_samples(stream: Any, seconds: float = 3.0) -> int | None:
    """A stream's length, if it ends that soon."""
    deadline, samples = time.monotonic() + seconds, 0
    for _ in stream:
        samples += 1
        if time.monotonic() > deadline:
            return None
    return samples


class UserFeed(Feed):
    """A sample's id is its position in the sampler's epoch. In a stream it is a tag for `audit.sharded`."""

    def __init__(self, data: UserData, settings: Settings, process: TrainingProcess, seed: int) -> None:
        super().__init__(settings, process, seed, shuffle=False)
        self.original = original = data.loader()
        self.limit = data.limit
        self.worker_init = original.worker_init_fn
        self.drop_last = getattr(original.batch_sampler, "drop_last", False) and not batches_itself(original)
        self.issued = 0  # samples that the sampler has asked for in this epoch
        batched = original.batch_sampler is not None
        self.collate = _Collate(original.collate_fn, batched)  # type: ignore[assignment]
        if isinstance(original.dataset, IterableDataset):
            self.dataset, self.sampler = _Stream(original.dataset, self.limit), None
        else:
            self.dataset, self.sampler = _Numbered(original.dataset, batched), PerEpoch(self._numbered_batches)
        if self.worker_init:
            self.worker_init = _WorkerInit(self.worker_init)

    def finish(self, batch: Batch) -> Batch:
        return Batch(move_data_to_device(batch.inputs, self.device), None, batch.ids)

    def for_step(self, batch: Batch) -> Any:
        return batch.inputs

    def example(self) -> Batch:
        return super().example() if self.sampler else self.collate(list(islice(self.dataset, self.batch_size)))

    @property
    def steps(self) -> int | None:
        if self.sampler is None:  # each worker ends with a short batch of its own
            return None
        batches = _length(self._batch_sampler())
        return batches and (math.ceil(batches / self.world) if self._shards_here else batches)

    @property
    def _samplers(self) -> list[Any]:
        return [self.original.batch_sampler, getattr(self.original.batch_sampler, "sampler", self.original.sampler)]

    @property
    def _shards_here(self) -> bool:
        return self.world > 1 and not any(isinstance(sampler, DistributedSampler) for sampler in self._samplers)

    def _batch_sampler(self) -> Any:
        if self.original.batch_sampler is not None and batches_itself(self.original):
            return self.original.batch_sampler
        return BatchSampler(self._samplers[1], self.batch_size, self.drop_last)

    def _numbered_batches(self) -> Iterator[list[tuple[int, Any]]]:
        for sampler in self._samplers:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(self.epoch)
        batches = self._batch_sampler()
        if self._shards_here:
            with torch.random.fork_rng([]):  # all ranks must draw the same order
                torch.default_generator.manual_seed(self.seed + self.epoch)
                batches = list(batches)
            batches = (batches * self.world)[self.rank : math.ceil(len(batches) / self.world) * self.world : self.world]
        self.issued = 0
        for number, keys in enumerate(batches):
            # Ranks must stop at the same step, whatever the sizes of their batches.
            if self.limit and (self.issued if self.world == 1 else number * self.batch_size) >= self.limit:
                return
            self.issued += len(keys)
            yield list(enumerate(keys, self.issued - len(keys)))


class _Portable:
    """Reaches a spawned worker even if it holds lambdas, or classes of a notebook."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


def _expose(dataset: Any) -> None:
    """The user's code expects `get_worker_info().dataset` to be its own, not our wrapper."""
    worker = get_worker_info()
    if worker and worker.dataset is not dataset:
        object.__setattr__(worker, "dataset", dataset)


class _WorkerInit(_Portable):
    def __init__(self, init: Callable[[int], None]) -> None:
        self.init = init

    def __call__(self, worker_id: int) -> None:
        worker = get_worker_info()
        assert worker is not None
        _expose(worker.dataset.inner)
        self.init(worker_id)


class _Fetched(NamedTuple):
    """What `__getitems__` gave, which may be a finished batch that only the user's collate function understands."""

    ids: Sequence[int]
    samples: Any


class _Collate(_Portable):
    def __init__(self, collate: Callable[[Any], Any], batched: bool) -> None:
        self.collate, self.batched = collate, batched

    def __call__(self, tagged: Sequence[Any]) -> Batch:
        ids, samples = tagged if isinstance(tagged, _Fetched) else map(list, zip(*tagged, strict=True))
        return Batch(self.collate(samples if self.batched else samples[0]), None, np.array(ids))


class _Numbered(_Portable, Dataset):
    def __init__(self, inner: Any, batched: bool) -> None:
        self.inner, self.batched = inner, batched

    def __getitems__(self, numbered: Sequence[tuple[int, Any]]) -> _Fetched:
        _expose(self.inner)
        positions, keys = zip(*numbered, strict=True)
        fetch = getattr(self.inner, "__getitems__", None) if self.batched else None
        return _Fetched(positions, fetch(list(keys)) if fetch else [self.inner[key] for key in keys])


class _Stream(_Portable, IterableDataset):
    def __init__(self, inner: Any, limit: int | None) -> None:
        self.inner, self.limit = inner, limit

    def __iter__(self) -> Iterator[tuple[tuple[int, int, bool], Any]]:
        _expose(self.inner)
        worker = get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        if not self.limit:  # in training, not in a trial
            yield from (((number, 0, True), sample) for sample in self.inner)
            return
        with _noting_calls(get_worker_info) as calls:
            samples = iter(self.inner)
            first = list(islice(samples, 1))
        # Each worker stops by itself: abandoning an epoch would leave work in flight.
        for position, sample in enumerate(islice(chain(first, samples), math.ceil(self.limit / workers))):
            yield (number, _fingerprint(sample) if position < DIGESTED else 0, bool(calls)), sample


@contextmanager
def _noting_calls(function: Any) -> Iterator[list[bool]]:
    """Sees them however the user's code has imported the function, and stops watching at the first."""
    calls: list[bool] = []
    previous = sys.getprofile()

    def watch(frame: Any, event: str, argument: Any) -> None:
        if frame.f_code is function.__code__:
            calls.append(True)
            sys.setprofile(previous)

    sys.setprofile(watch)
    try:
        yield calls
    finally:
        sys.setprofile(previous)


def _fingerprint(sample: Any) -> int:
    def content(part: Any) -> bytes:
        if isinstance(part, torch.Tensor):
            return part.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        if isinstance(part, Mapping):
            return content(list(part.values()))
        if isinstance(part, (list, tuple)):
            return b"|".join(map(content, part))
        if hasattr(part, "tobytes"):
            return bytes(part.tobytes())
        return content(vars(part)) if hasattr(part, "__dict__") else repr(part).encode()

    return int.from_bytes(hashlib.blake2b(content(sample), digest_size=7).digest(), "big") + 1


def _length(thing: Any) -> int | None:
    try:
        return len(thing)
    except (TypeError, NotImplementedError):
        return None
