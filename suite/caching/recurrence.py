"""Notices the lines whose calls get other inputs each time that a sample is read, as they do after a random crop.

A few samples are watched, and the keys of their calls are noted. When one is read again, a line should repeat a key.
All this is in shared memory, so that it outlives the workers. A lost update costs a little time, so there is no lock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import xxhash

from suite.system import internals

_WATCHED_SHARE, _FEWEST_WATCHED, _MOST_WATCHED = 1 / 8, 4, 64
_SITES, _KEYS = 1 << 10, 1 << 14  # slots in the two hash tables
_STRIKES_TO_STOP = 3  # watched samples in a row, none of which repeated a key
_STRIKES_TO_DROP = 8


@dataclass
class Visit:
    """One reading of a watched sample, or of a batch that holds one."""

    is_repeated: bool
    has_recurred: dict[int, bool] = field(default_factory=dict)  # by site


class Recurrence:
    def __init__(self, samples: int | None) -> None:
        watched = int(np.clip(_WATCHED_SHARE * samples, _FEWEST_WATCHED, _MOST_WATCHED)) if samples else _MOST_WATCHED
        # It comes zeroed. `share_memory_` would copy with OpenMP, which hangs in a forked training process.
        memory = internals.new_shared_storage(8 * (_SITES + _KEYS + watched))
        self.__setstate__(torch.empty(0, dtype=torch.int64, device="cpu").set_(memory))

    def __getstate__(self) -> torch.Tensor:
        return self._shared

    def __setstate__(self, shared: torch.Tensor) -> None:
        self._shared, tables = shared, np.split(shared.numpy(), [_SITES, _SITES + _KEYS])
        self._strikes, self._keys, self._watched = (table.data for table in tables)
        self._known = {0}  # this process's copy of the watched samples

    def visit(self, indices: Sequence[Any]) -> Visit | None:
        """Returns None unless one of these samples is watched. The first to be read are."""
        if 0 in self._known:  # a free slot, which another worker may have filled
            self._known = set(self._watched)
        names = [_number(repr(index).encode()) for index in indices]
        if not self._known.isdisjoint(names):
            return Visit(is_repeated=True)
        if 0 not in self._known or not names:
            return None
        self._watched[min(int(np.count_nonzero(self._watched)), len(self._watched) - 1)] = names[0]
        return Visit(is_repeated=False)

    def recurs(self, site: int) -> bool:
        return self._strikes[site % _SITES] < _STRIKES_TO_STOP

    def note(self, visit: Visit | None, site: int, key: bytes, is_stored: bool) -> None:
        has_recurred, number = is_stored, _number(key)
        if visit:
            has_recurred = is_stored or self._keys[number % _KEYS] == number
            visit.has_recurred[site] = has_recurred or visit.has_recurred.get(site, False)
            self._keys[number % _KEYS] = number
        if has_recurred:
            self._strikes[site % _SITES] = 0

    def conclude(self, visit: Visit) -> list[int]:
        """Returns the sites whose entries have now proved useless."""
        failed = [site for site, has_recurred in visit.has_recurred.items() if visit.is_repeated and not has_recurred]
        for site in failed:
            self._strikes[site % _SITES] += 1
        return [site for site in failed if self._strikes[site % _SITES] == min(_STRIKES_TO_DROP, len(self._watched))]


def _number(content: bytes) -> int:
    return xxhash.xxh3_64_intdigest(content) >> 1
