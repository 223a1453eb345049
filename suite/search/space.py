"""The settings of one library that a study may try."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product

from suite.loading.library import Library
from suite.values.spec import Candidate, Settings, Value


@dataclass(frozen=True)
class Space:
    library: Library
    axes: dict[str, tuple[Value, ...]]  # the first value of each is the best guess
    can_run: Callable[[Candidate], bool] = lambda candidate: True
    may_win: Callable[[Candidate], bool] = lambda candidate: True  # it needs no condition to be accepted
    _points: dict[tuple[Value, ...], Candidate] = field(default_factory=dict, init=False, repr=False, compare=False)

    def fits(self, candidate: Candidate) -> bool:
        """Whether the search for the winner may try it."""
        return self.may_win(candidate) and self.can_run(candidate)

    def candidate(self, settings: Settings) -> Candidate:
        """The nearest point to `settings`, which may be another library's."""
        values = tuple(self._nearest(name, settings.get(name)) for name in self.axes)
        if values not in self._points:  # each proposal asks for the same few hundred again
            self._points[values] = self.library.candidate(dict(zip(self.axes, values, strict=True)))
        return self._points[values]

    def parameters(self, candidate: Candidate) -> Settings:
        """A value on every axis, idle ones too."""
        return {name: self._nearest(name, candidate.settings.get(name)) for name in self.axes}

    def contains(self, candidate: Candidate) -> bool:
        return self.candidate(candidate.settings) == candidate

    def starts(self) -> list[Candidate]:
        """The best guess that fits, for each kind of storage."""
        found = []
        for storage in self.axes.get("storage", ["encoded"]):
            guess = self.candidate({"storage": storage})
            smaller = (
                self.candidate(guess.settings | {"num_workers": workers, "batch_size": size, "prefetch": prefetch})
                for size in self._descending("batch_size", guess)
                for workers in self._descending("num_workers", guess)
                for prefetch in self._descending("prefetch", guess)
            )
            if start := next(filter(self.fits, smaller), None):
                found.append(start)
        return found

    def neighbours(self, candidate: Candidate) -> Iterator[Candidate]:
        """All that differ in one knob."""
        for name, values in self.axes.items():
            for value in values:
                yield self.candidate(candidate.settings | {name: value})

    def draw(self, rng: random.Random) -> Candidate:
        return self.candidate({name: rng.choice(values) for name, values in self.axes.items()})

    def grid(self) -> list[Candidate]:
        points = (dict(zip(self.axes, values, strict=True)) for values in product(*self.axes.values()))
        return list(dict.fromkeys(map(self.candidate, points)))

    def _descending(self, name: str, guess: Candidate) -> list[int]:
        values = (int(value) for value in self.axes.get(name, [0]))
        first = int(guess.settings.get(name, self.axes.get(name, [0])[0]))
        return sorted((value for value in values if value <= first), reverse=True)

    def _nearest(self, name: str, wanted: Value | None) -> Value:
        values = self.axes[name]
        if wanted is not None and wanted in values:
            return wanted
        if type(wanted) is int and type(values[0]) is int:
            return min(values, key=lambda value: abs(int(value) - int(wanted)))
        return values[0]
