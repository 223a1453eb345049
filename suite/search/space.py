"""Describes the settings of one library that a study may try, and the trials that every search requires.

Those trials start from anchors: the library's candidates that have succeeded so far, the fastest first.
"""

import math
import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, product

from suite.catalog.knobs import MAIN, WORKERS, Knob
from suite.catalog.library import Library
from suite.values.spec import Candidate, Settings, Value

VALUES = 3  # of each main knob, that a search measures at least

Changes = dict[tuple[str, Value], Candidate]  # a knob and its value, and the trial that would try that


@dataclass(frozen=True)
class Space:
    library: Library
    axes: dict[str, tuple[Value, ...]]  # the first value of each is the best guess
    can_run: Callable[[Candidate], bool] = lambda candidate: True
    may_win: Callable[[Candidate], bool] = lambda candidate: True  # it needs no condition to be accepted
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
    if not anchors:
        return {}
    kinds = [
        knob for name, knob in space.library.knobs.items() if knob.changes_kind and len(space.axes.get(name, ())) > 1
    ]
    changes = {}
    for knob in sorted(kinds, key=lambda knob: not knob.layout):  # another storage gains most, and idles the decoder
        for value in space.axes[knob.name]:
            if value not in _values(knob.name, tried) and (change := _with_value(space, anchors, knob.name, value)):
                changes[knob.name, value] = change
    return changes


def first_changes(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> Changes:
    """Propose the changes of kind for the knobs that have not been varied at all."""
    changes = changes_of_kind(space, anchors, tried)
    return {(name, value): change for (name, value), change in changes.items() if len(_values(name, tried)) < 2}


def missing_steps(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> list[Candidate]:
    """List the trials still needed for three values of each main knob.

    Each differs from an anchor in one knob, so that what it shows is that knob's doing. A value that only failed is
    replaced by another.
    """
    steps = []
    for knob in MAIN:
        anchor = next((anchor for anchor in anchors if _around(space, anchor, knob)), None)
        if anchor:
            measured = _values(knob.name, anchors)
            untried = [step for step in _around(space, anchor, knob) if step not in tried]
            fresh = [step for step in untried if step.settings[knob.name] not in measured]
            steps += fresh[: max(0, VALUES - len(measured))]
    return steps


def required_trials(space: Space) -> int:
    """Estimate how many trials the library requires: each start, the leader's settings, and the steps from there."""
    steps = sum(min(VALUES, len(space.axes[knob.name])) - 1 for knob in MAIN if knob.name in space.axes)
    return len(space.starts()) + 1 + steps


def _values(name: str, candidates: Collection[Candidate]) -> set[Value]:
    return {candidate.settings[name] for candidate in candidates if name in candidate.settings}


def _with_value(space: Space, anchors: list[Candidate], name: str, value: Value) -> Candidate | None:
    origins = chain(anchors, space.neighbours(anchors[0]))  # another knob may switch this one off at every anchor
    changed = (space.candidate(origin.settings | {name: value}) for origin in origins)
    return next((change for change in changed if change.settings.get(name) == value and space.fits(change)), None)


def _around(space: Space, anchor: Candidate, knob: Knob) -> list[Candidate]:
    """List a clear step up, a clear step down, and then the other values.

    They are measured even if they may not win.
    """
    if knob.name not in anchor.settings:
        return []
    present, factor = int(anchor.settings[knob.name]), 1.5 if knob.name == WORKERS.name else 2
    others = [space.candidate(anchor.settings | {knob.name: value}) for value in space.axes[knob.name]]
    others = [other for other in others if other != anchor and knob.name in other.settings and space.can_run(other)]

    def distance(candidate: Candidate, aim: float) -> float:
        return abs(math.log((int(candidate.settings[knob.name]) + 0.25) / (aim + 0.25)))

    up, down = (sorted(others, key=lambda other: distance(other, aim)) for aim in (present * factor, present / factor))
    return list(dict.fromkeys([*up[:1], *down[:1], *up]))
