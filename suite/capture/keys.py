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
    alike = [position for position, key in enumerate(known) if _is_alike(found, key)]
    return max(alike, key=lambda position: _likeness(found, known[position]), default=None)


def _is_alike(found: LoaderKey, key: LoaderKey) -> bool:
    is_same_size = found.samples is not None and found.samples == key.samples
    is_same_file = key.built_at is None or _file(found.built_at) == _file(key.built_at)
    if key.dataset is None:  # the study was given the loader itself, so no more is known of it
        is_same_line = os.path.basename(found.built_at or "") == os.path.basename(key.built_at or "?")
        return found.samples == key.samples and (is_same_line or (is_same_file and found.shuffles is not False))
    is_same_kind = (found.dataset, found.shuffles) == (key.dataset, key.shuffles)
    return is_same_kind and (found.calls == key.calls or (is_same_size and is_same_file))


def _likeness(found: LoaderKey, key: LoaderKey) -> tuple[bool, bool]:
    """One line may build several loaders, in a loop."""
    return found.calls == key.calls, found.samples == key.samples


def _file(line: str | None) -> str:
    return os.path.basename(line or "").rpartition(":")[0]
