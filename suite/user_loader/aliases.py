"""Names the types of what the user brings. Only the user's code knows what a key, a sample or a batch holds."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

Key: TypeAlias = object  # what a sampler gives for one sample, usually an index
BatchKeys: TypeAlias = Any  # a list of keys or, if the loader does not batch, one key
Samples: TypeAlias = Any  # a list of samples, or whatever `__getitems__` gives in its place
UserBatch: TypeAlias = object

Collate: TypeAlias = Callable[[Samples], UserBatch]
WorkerInit: TypeAlias = Callable[[int], None]
KeySampler: TypeAlias = Iterable[BatchKeys]  # a batch sampler or, if the loader does not batch, its sampler

LoaderLike: TypeAlias = Iterable[UserBatch]  # a DataLoader, or a wrapper around one
SameLoader = TypeVar("SameLoader", bound=LoaderLike)
