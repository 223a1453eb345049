"""Recognises a script's loader in a later run, in which the script may have been edited or given other arguments."""

import os
from collections.abc import Sequence
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, SequentialSampler

from suite.loading.user.inspection import length
from suite.trial.user import origins
from suite.values.script import LoaderKey


def key_of(loader: DataLoader) -> LoaderKey:
    dataset = loader.dataset
    shuffles = None if isinstance(dataset, IterableDataset) else _shuffles(innermost_sampler(loader))
    return LoaderKey(
        origins.of(loader), origins.origin_of(loader).calls, type(dataset).__name__, length(dataset), shuffles
    )


def innermost_sampler(loader: DataLoader) -> Any:
    batches = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)  # Accelerate shards it with another
    return loader.sampler if batches is None else getattr(batches, "sampler", batches)


def _shuffles(sampler: Any) -> bool:
    return not isinstance(sampler, SequentialSampler) and getattr(sampler, "shuffle", True) is not False


def position_among(loader: DataLoader, known: Sequence[LoaderKey]) -> int | None:
    """Of the key that is most like the loader's, if any is like enough."""
    found = key_of(loader)
    if known[0].dataset is None:
        lines = [found.built_at, origins.origin_of(loader).rebuilt_at]
        return 0 if any(_fits_line_and_size(found, line, known[0]) for line in lines) else None
    alike = [position for position, key in enumerate(known) if _is_alike(found, key)]
    return max(alike, key=lambda position: _likeness(found, known[position]), default=None)


def _is_alike(found: LoaderKey, key: LoaderKey) -> bool:
    if (found.dataset, found.shuffles) != (key.dataset, key.shuffles):
        return False
    is_same_size = found.samples is not None and found.samples == key.samples
    return found.calls == key.calls or (is_same_size and _file(found.built_at) == _file(key.built_at))


def _likeness(found: LoaderKey, key: LoaderKey) -> tuple[bool, bool]:
    """One line may build several loaders, in a loop."""
    return found.calls == key.calls, found.samples == key.samples


def _fits_line_and_size(found: LoaderKey, line: str | None, key: LoaderKey) -> bool:
    """Version 0.2 stored no more than those, and nor does a study of a loader that no script has built."""
    is_same_size = found.samples == key.samples
    if key.built_at is None:
        return is_same_size
    if os.path.basename(line or "") == os.path.basename(key.built_at):
        return is_same_size or found.shuffles is not False  # a Trainer builds the one for validation at that line too
    return is_same_size and bool(found.shuffles) and _file(line) == _file(key.built_at)


def _file(line: str | None) -> str:
    return os.path.basename(line or "").rpartition(":")[0]
