"""Two faster ways to the same batches: one indexing call for each batch, and a cache of samples that never change."""

import io
import os
import pickle
import random
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset, default_collate

from suite.loading.user import chance, digests, facts
from suite.loading.user.feed import Around
from suite.system import cache
from suite.values.errors import UnsupportedError

_SPOT_CHECKS = 8


class WholeBatches(Around):
    """Tensors, arrays and Hugging Face tables take an array of rows as they take one row."""

    def __getitems__(self, keys: Sequence[int]) -> Any:
        dataset, rows = self.inner, np.asarray(keys)
        while type(dataset) is Subset:
            dataset, rows = dataset.dataset, np.array([int(dataset.indices[row]) for row in rows])
        return _collated(dataset[rows])

    @classmethod
    def of(cls, loader: DataLoader) -> "WholeBatches":
        """Raises unless that gives what the loader's own collation does."""
        if facts.is_stream(loader) or loader.batch_sampler is None or loader.collate_fn is not default_collate:
            raise UnsupportedError("fetch=batch needs an indexed Dataset and PyTorch's default collation")
        whole = cls(loader.dataset, batched=True)
        try:
            rng = random.Random(0)
            for size in (1, 2, 7):
                keys = [rng.randrange(len(loader.dataset)) for _ in range(size)]
                ours, theirs = whole.__getitems__(keys), default_collate(whole.fetch(keys))
                if type(ours) is not type(theirs) or digests.of(ours) != digests.of(theirs):
                    raise ValueError("its batches differ")
        except Exception as error:  # the user's `__getitem__` may do anything with an array
            raise UnsupportedError(f"fetch=batch does not work with this Dataset: {error}") from None
        return whole


def as_it_is(batch: Any) -> Any:
    return batch


def _collated(columns: Any) -> Any:
    if isinstance(columns, Mapping):
        return {name: _collated(column) for name, column in columns.items()}
    if type(columns) is tuple:
        return list(map(_collated, columns))
    return default_collate(columns) if isinstance(columns, list) else torch.as_tensor(columns)


class Cached(Around):
    """Each sample is read once, by whichever worker comes to it first, into a file that all of them share."""

    def __init__(self, loader: DataLoader) -> None:
        if facts.is_stream(loader) or not hasattr(loader.dataset, "__len__"):
            raise UnsupportedError("cache=true needs an indexed Dataset with a length")
        super().__init__(loader.dataset, loader.batch_sampler is not None)
        self._file = tempfile.TemporaryFile(dir=cache.folder("objects"))  # noqa: SIM115
        self._path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        with torch.inference_mode(False):
            self._places = torch.zeros((len(loader.dataset), 2), dtype=torch.int64).share_memory_()  # start, length
        self._opened: tuple[int, Any] | None = None
        self._state: object = None
        self._generators = chance.Generators(self.inner)

    def __getstate__(self) -> Any:
        own = Around(self.inner, self.batched)
        return own.__getstate__(), self._path, self._places

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state[0])
        self._path, self._places, self._opened = state[1], state[2], None
        self._generators = chance.Generators(self.inner)

    def __len__(self) -> int:
        return len(self._places)

    def forget_if_changed(self) -> None:
        """Before each epoch. It sees any change to the Dataset's attributes, and most to what it reads."""
        spots = np.linspace(0, len(self.inner) - 1, _SPOT_CHECKS).astype(int).tolist()
        state = [digests.of(self.inner[spot]) for spot in spots], digests.of(self.inner)
        if state != self._state:
            self._file.truncate(0)
            self._places = torch.zeros((len(self.inner), 2), dtype=torch.int64).share_memory_()
        self._state = state

    def __getitem__(self, key: int) -> Any:
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), open(self._path, "a+b", buffering=0)  # noqa: SIM115
        file, place = self._opened[1], self._places.numpy()[key]
        if place[1]:
            return pickle.loads(os.pread(file.fileno(), place[1], place[0]))
        before = self._generators.state()
        (sample,) = self.fetch([key])
        if self._generators.state() != before:  # a study reads only some samples, and the others may be augmented
            return sample
        _ArrayPickler(content := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(sample)
        if file.write(content.getbuffer()) == content.tell() and not place[1]:
            place[0] = file.tell() - content.tell()
            place[1] = content.tell()
        return sample


class _ArrayPickler(pickle.Pickler):
    """A tensor's own pickle takes ten times as long to read, and holds all the storage that it is a view of."""

    def reducer_override(self, thing: Any) -> Any:
        is_plain = type(thing) is torch.Tensor and thing.layout == torch.strided and thing.is_cpu
        if is_plain and not thing.requires_grad and thing.dtype != torch.bfloat16:
            return torch.from_numpy, (thing.numpy().copy(),)
        return NotImplemented
