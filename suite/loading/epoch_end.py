"""Lets a trial end an epoch early, as its sampler would at the real end."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class EpochEnd:
    after: int | None = None  # batches
    issued: int = 0  # in the running epoch


@dataclass
class Ending:
    """A sampler that counts what it issues, and stops where `end` says."""

    sampler: Iterable[Any]
    end: EpochEnd

    def __iter__(self) -> Iterator[Any]:
        self.end.issued = 0
        return self._issue(iter(self.sampler))

    def _issue(self, batches: Iterator[Any]) -> Iterator[Any]:
        for keys in batches:
            if self.end.after is not None and self.end.issued >= self.end.after:
                return
            self.end.issued += 1
            yield keys
