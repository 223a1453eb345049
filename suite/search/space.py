"""Describes the settings of one library that a study may try, and the trials that every search requires.

Those trials start from anchors: the library's candidates that have succeeded so far, the fastest first.
"""

import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, product

from suite.catalog.knobs import WORKERS
from suite.catalog.library import Library
from suite.values.spec import Candidate, Settings, Value

Changes = dict[tuple[str, Value], Candidate]  # a knob and its value, and the trial that would try that


@dataclass(frozen=True)
class Space:
    library: Library
    axes: dict[str, tuple[Value, ...]]  # the first value of each is the best guess
    can_run: Callable[[Candidate], bool] = lambda candidate: True
    may_win: Callable[[Candidate], bool] = lambda candidate: True  # it needs no condition to be accepted
    listed: Collection[str] = ()  # the knobs for which the user has given several values
    _points: dict[tuple[Value, ...], Candidate] = field(default_factory=dict, init=False, repr=False, compare=False)

    def fits(self, candidate: Candidate) -> bool:
        """Tell whether the search for the winner may try this candidate."""
        return self.may_win(candidate) and self.can_run(candidate)

    def candidate(self, settings: Settings) -> Candidate:
        """Return the point of this space that is nearest to `settings`, which may be another library's."""
        values = tuple(self._nearest(name, settings.get(name)) for name in self.axes)
        if values not in self._points:  # each proposal asks for the same few hundred again
            self._points[values] = self.library.candidate(dict(zip(self.axes, values, strict=True)))
        return self._points[values]

    def parameters(self, candidate: Candidate) -> Settings:
        """Return a value for every axis, even those that have no effect on this candidate."""
        return {name: self._nearest(name, candidate.settings.get(name)) for name in self.axes}

    def contains(self, candidate: Candidate) -> bool:
        return self.candidate(candidate.settings) == candidate

    def starts(self) -> list[Candidate]:
        """Return the best guess that fits, for each kind of storage."""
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
        """Yield every point that differs from the candidate in at most one knob."""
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


def changes_of_kind(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> Changes:
    """Propose a trial for each value that changes the kind of work, such as another decoder, and has not been run.

    The trial starts from the first anchor at which the knob acts.
    """
    kinds = [
        knob for name, knob in space.library.knobs.items() if knob.changes_kind and len(space.axes.get(name, ())) > 1
    ]
    kinds.sort(key=lambda knob: not knob.layout)  # another storage gains most, and idles the decoder
    return _untried(space, anchors, tried, [knob.name for knob in kinds])


def first_changes(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> Changes:
    """Propose the changes of kind for the knobs that have not been varied at all."""
    changes = changes_of_kind(space, anchors, tried)
    return {(name, value): change for (name, value), change in changes.items() if len(_values(name, tried)) < 2}


def listed_values(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> Changes:
    """Propose a trial for each value that the user has listed and that has not been run."""
    return _untried(space, anchors, tried, [name for name in space.axes if name in space.listed])


def other_workers(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> Changes:
    """Propose a clear step up in workers, and one down, where nothing beyond the leader's number has been run."""
    if not anchors:
        return {}
    leader, changes = anchors[0], Changes()
    counts = [candidate.workers for candidate in tried if candidate.library == leader.library]
    others = (space.candidate(leader.settings | {WORKERS.name: count}) for count in space.axes[WORKERS.name])
    fitting = list(filter(space.fits, others))
    more = [other for other in fitting if other.workers > leader.workers >= max(counts)]
    fewer = [other for other in fitting if other.workers < leader.workers <= min(counts)]
    for beyond, aim in ((more, 1.5 * leader.workers), (fewer, leader.workers / 1.5)):
        if beyond:
            step = min(beyond, key=lambda other: abs(other.workers - aim))
            changes[WORKERS.name, step.workers] = step
    return changes


def _untried(space: Space, anchors: list[Candidate], tried: Collection[Candidate], names: list[str]) -> Changes:
    changes = {}
    for name in names if anchors else ():
        for value in space.axes[name]:
            if value not in _values(name, tried) and (change := _with_value(space, anchors, name, value)):
                changes[name, value] = change
    return changes


def _values(name: str, candidates: Collection[Candidate]) -> set[Value]:
    return {candidate.settings[name] for candidate in candidates if name in candidate.settings}


def _with_value(space: Space, anchors: list[Candidate], name: str, value: Value) -> Candidate | None:
    origins = chain(anchors, space.neighbours(anchors[0]))  # another knob may switch this one off at every anchor
    changed = (space.candidate(origin.settings | {name: value}) for origin in origins)
    return next((change for change in changed if change.settings.get(name) == value and space.fits(change)), None)
