"""The trials that every search owes: each change of kind, and three values of each main knob in each library."""

import math
from collections.abc import Collection, Iterator

from suite.loading.knobs import MAIN, WORKERS, Knob
from suite.search.space import Space
from suite.values.spec import Candidate

VALUES = 3


def changes_of_kind(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> Iterator[Candidate]:
    """From the first anchor at which the knob acts, each value that no library has run with."""
    for name, values in space.axes.items():
        for value in values if space.library.knobs[name].changes_kind else ():
            if any(candidate.settings.get(name) == value for candidate in tried):
                continue
            changed = (space.candidate(anchor.settings | {name: value}) for anchor in anchors)
            if found := next((own for own in changed if own.settings.get(name) == value and space.fits(own)), None):
                yield found


def missing_steps(space: Space, anchors: list[Candidate], tried: Collection[Candidate]) -> list[Candidate]:
    """Each differs from an anchor in one knob, so that what it shows is that knob's doing."""
    steps = []
    for knob in MAIN:
        anchor = next((own for own in anchors if knob.name in own.settings and _around(space, own, knob)), None)
        if anchor:
            seen = {own.settings.get(knob.name) for own in tried if own.library == anchor.library} - {None}
            fresh = [own for own in _around(space, anchor, knob) if own.settings[knob.name] not in seen]
            steps += fresh[: max(0, VALUES - len(seen))]
    return steps


def _around(space: Space, anchor: Candidate, knob: Knob) -> list[Candidate]:
    """A clear step up, a clear step down, and then the other values."""
    present, factor = int(anchor.settings[knob.name]), 1.5 if knob.name == WORKERS.name else 2
    others = [space.candidate(anchor.settings | {knob.name: value}) for value in space.axes[knob.name]]
    others = [own for own in others if own != anchor and knob.name in own.settings and space.fits(own)]

    def distance(candidate: Candidate, aim: float) -> float:
        return abs(math.log((int(candidate.settings[knob.name]) + 0.25) / (aim + 0.25)))

    up, down = (sorted(others, key=lambda own: distance(own, aim)) for aim in (present * factor, present / factor))
    return list(dict.fromkeys([*up[:1], *down[:1], *up]))
