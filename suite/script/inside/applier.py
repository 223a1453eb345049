"""Recognises the script's loaders, and gives them their winners before they make their first iterator."""

import os
from collections.abc import Sequence

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler

from suite.catalog.knobs import WORKERS
from suite.script.inside import announcer
from suite.script.inside.messages import Instructions, Target
from suite.user_loader import origins
from suite.user_loader.inspection import length
from suite.values import conditions
from suite.values.errors import InputError
from suite.values.script import LoaderKey


def key_of(loader: DataLoader) -> LoaderKey:
    dataset = loader.dataset
    shuffles = None if isinstance(dataset, IterableDataset) else _shuffles(innermost_sampler(loader))
    return LoaderKey(
        origins.of(loader), origins.origin_of(loader).calls, type(dataset).__name__, length(dataset), shuffles
    )


def innermost_sampler(loader: DataLoader) -> object:
    """Looks through whatever shards or repeats a batch sampler, for the sampler whose keys it batches."""
    batches = loader.batch_sampler
    if batches is None:
        return loader.sampler
    batches = getattr(batches, "batch_sampler", batches)
    inner = getattr(batches, "sampler", batches)
    return inner.sampler if isinstance(inner, BatchSampler) else inner


def _shuffles(sampler: object) -> bool:
    return not isinstance(sampler, SequentialSampler) and getattr(sampler, "shuffle", True) is not False


def position_among(loader: DataLoader, known: Sequence[LoaderKey]) -> int | None:
    """Finds the position of the key that is most like the loader's, if any is like enough."""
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


_POSITION = "_suite_target"  # on the loader itself, so that a copy of a tuned one is not tuned again


def is_new(loader: DataLoader) -> bool:
    """Tells whether the loader is the script's own, and has not been looked up yet."""
    return _POSITION not in vars(loader) and origins.origin_of(loader).library != "suite"


def target_of(loader: DataLoader, instructions: Instructions) -> Target | None:
    if is_new(loader):
        vars(loader)[_POSITION] = position_among(loader, [target.key for target in instructions.targets])
    position = vars(loader).get(_POSITION)
    return None if position is None else instructions.targets[position]


def apply(target: Target, loader: DataLoader) -> str | None:
    """Tunes the loader in place. If that fails, it leaves the loader as it was, and returns the reason."""
    if not target.settings:
        return None
    before = dict(vars(loader))
    try:
        _install(target, loader)
    except Exception as error:  # whatever it is, training must go on
        vars(loader).clear()
        vars(loader).update(before)
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return None


def limit_threads(instructions: Instructions) -> None:
    if instructions.threads:
        torch.set_num_threads(min(instructions.threads, torch.get_num_threads()))


def _install(target: Target, loader: DataLoader) -> None:
    from suite.catalog import libraries
    from suite.user_loader.tuning import Tuning

    tuning = Tuning(
        libraries.lookup(target.library),
        target.settings,
        target.measured_ranks,
        keep=tuple(target.keep),
        accept=frozenset(target.accept),
        say=_say,
    )
    changes_workers = target.settings.get(WORKERS.name, loader.num_workers) != loader.num_workers
    if changes_workers and hasattr(type(loader), "state_dict") and conditions.WORKERS not in target.accept:
        raise InputError("It has a position that can be saved, which other workers could not resume from.")
    tuning.check(loader)
    tuning.install(loader)


def _say(message: str) -> None:
    """A script may have switched Python's warnings off."""
    announcer.print_line(f"Warning: {message}")
