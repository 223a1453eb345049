"""The trials that every search owes: each change of kind, and three values of each main knob in each library."""

import math
from collections.abc import Collection
from itertools import chain

from suite.loading.knobs import MAIN, WORKERS, Knob
from suite.search.space import Space
from suite.values.spec import Candidate, Value

VALUES = 3

Changes = dict[tuple[str, Value], Candidate]  # a knob and its value, and the trial that would try that


def changes_of_kind(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> Changes:
    """Each value that no library has run with, from the first anchor at which its knob acts."""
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
    """Those of the knobs that have not been varied at all."""
    changes = changes_of_kind(space, anchors, tried)
    return {(name, value): change for (name, value), change in changes.items() if len(_values(name, tried)) < 2}


def missing_steps(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> list[Candidate]:
    """Each differs from an anchor in one knob, so that what it shows is that knob's doing.

    `anchors` are all the library's trials that succeeded. A value that only failed is made up for by another.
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


def owed_trials(space: Space) -> int:
    """Roughly, before any has run: each start, the leader's settings, and the steps from there."""
    steps = sum(min(VALUES, len(space.axes[knob.name])) - 1 for knob in MAIN if knob.name in space.axes)
    return len(space.starts()) + 1 + steps


def _values(name: str, candidates: Collection[Candidate]) -> set[Value]:
    return {candidate.settings[name] for candidate in candidates if name in candidate.settings}


def _with_value(space: Space, anchors: list[Candidate], name: str, value: Value) -> Candidate | None:
    origins = chain(anchors, space.neighbours(anchors[0]))  # another knob may switch this one off at every anchor
    changed = (space.candidate(origin.settings | {name: value}) for origin in origins)
    return next((change for change in changed if change.settings.get(name) == value and space.fits(change)), None)


def _around(space: Space, anchor: Candidate, knob: Knob) -> list[Candidate]:
    """A clear step up, a clear step down, and then the other values. These are owed even if they may not win."""
    if knob.name not in anchor.settings:
        return []
    present, factor = int(anchor.settings[knob.name]), 1.5 if knob.name == WORKERS.name else 2
    others = [space.candidate(anchor.settings | {knob.name: value}) for value in space.axes[knob.name]]
    others = [other for other in others if other != anchor and knob.name in other.settings and space.can_run(other)]

    def distance(candidate: Candidate, aim: float) -> float:
        return abs(math.log((int(candidate.settings[knob.name]) + 0.25) / (aim + 0.25)))

    up, down = (sorted(others, key=lambda other: distance(other, aim)) for aim in (present * factor, present / factor))
    return list(dict.fromkeys([*up[:1], *down[:1], *up]))
