"""Finds the reasons why the user's loader would train differently with other workers."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeAlias

import torch
from torch.utils.data import DataLoader

from suite.system import internals
from suite.trial.process import seed_process
from suite.user_loader import inspection
from suite.user_loader.aliases import UserBatch
from suite.user_loader.state import Change, Snapshot
from suite.values.conditions import Hazard, why_unreadable

_SEEN_IN_THE_SCRIPT = "_suite_hazards"  # plain values, so that a loader which the user pickles needs nothing of ours
_SECONDS_A_READING, _MOST_BATCHES = 0.15, 64
_BATCH = 2  # even, as mixup needs
_DRAWN_BATCHES = 3

# Takes the first batch to read and a count, or None for as many as time allows. Returns how many it has read.
Reader: TypeAlias = Callable[[int, int | None], int]


def note(loader: DataLoader, hazard: Hazard) -> None:
    """Records a hazard that only the running script shows. It reaches the trials with the loader."""
    vars(loader).setdefault(_SEEN_IN_THE_SCRIPT, {}).setdefault(hazard.kind, hazard.why)


def find(loader: DataLoader) -> list[Hazard]:
    """Lists the loader's hazards. This reads the Dataset, so call it in a process that ends afterwards."""
    found = [Hazard(*noted) for noted in vars(loader).get(_SEEN_IN_THE_SCRIPT, {}).items()]
    torch.set_num_threads(1)
    if loader.worker_init_fn and loader.num_workers:
        internals.act_as_worker(loader.dataset)
        loader.worker_init_fn(0)
    if why := _position(loader):
        found.append(Hazard("position", f"{why}, and workers would run ahead of what was trained on"))
    try:
        if change := _changed_by_loading(loader):
            found.append(Hazard("changed by loading", f"loading changes {change}, which in a worker would not last"))
    except Exception as error:  # a Dataset may work only in a worker, and the other hazards hold all the same
        found.append(Hazard("changed by loading", why_unreadable(f"{type(error).__name__}: {error}")))
    if inspection.is_stream(loader):
        found.append(Hazard("stream", _about_a_stream(loader)))
    return found


def _about_a_stream(loader: DataLoader) -> str:
    why = "a stream comes in another order under another number of workers, each of which reads a copy of it"
    return why + (" and drops its last short batch" if loader.drop_last else " (--accept order allows that too)")


def _position(loader: DataLoader) -> str | None:
    """Says where the loader or its sampler keeps a position, if either does."""
    samplers = inspection.own_samplers(loader)
    for name, thing in {"loader": loader, **samplers}.items():
        if hasattr(type(thing), "state_dict"):
            return f"the {name.replace('_', ' ')} has a position that can be saved"
    if internals.has_own_iterator(loader) and not loader.num_workers:
        return "the loader has an iterator class of its own, which may hold a position"
    keys = iter(internals.index_sampler(loader))
    next(keys, None)
    before = Snapshot(**samplers)
    list(islice(keys, _DRAWN_BATCHES))
    moved = before.changes_in(before.again())
    return f"{moved[0].name} moves with each batch" if moved else None


def _changed_by_loading(loader: DataLoader) -> str | None:
    """Names something that loading changes for good. It reads some batches, then others, then the first again.

    That undoes whatever each sample overwrites, and leaves a file that was opened on first use as it was. What remains
    has built up, as a count or a cache does. The script may read anything that its collate function notes.
    """
    read = _stream_reader(loader) if inspection.is_stream(loader) else _batch_reader(loader)
    first = read(0, None)
    data, collating = Snapshot(dataset=loader.dataset), Snapshot(collate_fn=loader.collate_fn)
    read(first, None)
    changes = [change for change in collating.changes_in(collating.again()) if not change.is_in_a_library]
    read(0, first)
    changes += [change for change in data.changes_in(data.again()) if _must_last(change)]
    return changes[0].name if changes else None


def _must_last(change: Change) -> bool:
    """Tells a change that matters from the last draws that a library's transforms keep, which do not grow."""
    return not change.is_in_a_library or change.has_grown


def _batch_reader(loader: DataLoader) -> Reader:
    fetch, issued = internals.fetcher(loader), list(islice(internals.index_sampler(loader), 2 * _MOST_BATCHES))
    if not inspection.fixes_batch_size(loader):
        keys = [key for batch in issued for key in batch][: 2 * _MOST_BATCHES * _BATCH]
        issued = [keys[start : start + _BATCH] for start in range(0, len(keys), _BATCH)]
    # A Dataset that counts its passes does so at its first or its last sample.
    ends = [[0, len(loader.dataset) - 1]] if inspection.takes_all(loader) and loader.batch_size else []

    def read(start: int, count: int | None) -> int:
        batches = [*ends, *issued[start:]] if start else issued[: max(1, len(issued) // 2)]
        return _read(map(fetch, batches), start, count)

    return read


def _stream_reader(loader: DataLoader) -> Reader:
    def batches() -> Iterator[UserBatch]:
        fetch = internals.fetcher(loader)
        try:
            while True:
                yield fetch(None if loader.batch_sampler is None else [None] * _BATCH)
        except StopIteration:
            return

    return lambda start, count: _read(batches(), start, count if start == 0 else 2 * start)


def _read(batches: Iterator[UserBatch], seed: int, count: int | None) -> int:
    seed_process(seed)
    deadline, done = time.monotonic() + _SECONDS_A_READING, 0
    for _ in islice(batches, count or _MOST_BATCHES):
        done += 1
        if count is None and time.monotonic() > deadline:
            break
    return done
