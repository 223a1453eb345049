"""Replays a batch faster in the commonest case: each sample has one stretch, which begins at `dataset[key]`.

The rest of such a sample need not be watched, and its entry can be read ahead. That counts where a sample takes less
than a millisecond: a loop over one task at a time takes half as long as the same tasks in turns.
"""

from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from suite.caching import calls, fingerprints, parts
from suite.caching.frames import Frame, Part
from suite.caching.interpreter import ApplySteps, Interpreter
from suite.caching.keeper import Keeper
from suite.caching.parts import MISSING
from suite.caching.program import COMPOSE, RESULT, STEPS, Kind, Step
from suite.caching.snapshots import Packed
from suite.caching.stretches import Description, Start
from suite.tasks.compose import has_own_steps

_READ_AHEAD_BYTES = 256 << 10  # stays in the processor's cache
_STRAIGHT = (Kind.RUN, Kind.LOOKUP, Kind.ITEM, Kind.CALL)


class StraightRest:
    """What is left of a call without branches: its steps as functions, over variables that serve every sample."""

    def __init__(self, frame: Frame, steps: list[Step], names: list[str]) -> None:
        self.function = frame.function
        self._steps = [frame.closure_of(step) for step in steps]
        self._inputs, self._result = [frame.cells[name] for name in names], frame.cells[RESULT]

    @classmethod
    def of(cls, frames: list[Frame], description: Description) -> "StraightRest | None":
        """None unless one call is left, below our own, and no inner function could keep its variables."""
        frame, variables = frames[-1], [*description.variables, *(each[:2] for each in description.held)]
        if len(description.frames) != 2 or frame.program.captured or any(number == 0 for number, _ in variables):
            return None
        position, steps = frame.position, []
        while (step := frame.program.steps[position]).kind is not Kind.END:
            if step.kind is Kind.JUMP and step.jump and step.jump.position > position:
                position = step.jump.position
            elif step.kind in _STRAIGHT and not (step.on_error or step.on_return):
                steps.append(step)
                position += 1
            else:
                return None
        return cls(frame, steps, [name for _, name in variables])

    def run(self, inputs: list[Any]) -> Any:
        for cell, value in zip(self._inputs, inputs):  # noqa: B905 (the keyword doubles what this loop costs)
            cell.cell_contents = value
        for step in self._steps:
            step()
        return self._result.cell_contents


class Express:
    def __init__(self, keeper: Keeper, dataset: Any, apply_steps: ApplySteps) -> None:
        self.dataset, self._keeper, self._interpreter = dataset, keeper, Interpreter(keeper, apply_steps)
        self._start = Start([calls.first_frame(dataset, 0)], keeper.fingerprints)
        self._only_stretch = {self._start.step}
        self._latest: Description | None = None  # the next two are of this, once a second sample has had it
        self._is_harmless: bool | None = None
        self._rest: StraightRest | None = None

    def applies(self, keys: Sequence[Any]) -> bool:
        return self._keeper.lessons.worthwhile == self._only_stretch and all(map(parts.is_plain, keys))

    def read(self, keys: Sequence[Any]) -> list[Any]:
        keeper, start = self._keeper, self._start
        samples = []
        unchanged = None  # the description whose guards hold, as nothing has run since that could change the Dataset
        for key, (description, values) in zip(keys, self._read_ahead(keys), strict=True):
            sample = MISSING
            may_replay = description and keeper.may_replay(start.step)
            if may_replay and (description is unchanged or start.first_failing(description.guards) is None):
                sample = self._replay(description, values)
            if sample is MISSING:
                unchanged = None
                samples.append(self._interpreter.read(self.dataset, key))
            else:
                unchanged = description if self._is_harmless else None
                keeper.count_a_replay()
                samples.append(sample)
        return samples

    def _replay(self, description: Description, values: list[Any]) -> Any:
        """MISSING if a part is gone."""
        start, is_repeated = self._start, description is self._latest
        if not is_repeated:
            self._latest, self._is_harmless, self._rest = description, None, None
        held = start.held_parts(description)
        if held is None:
            return MISSING
        if self._rest and self._rest.function is start.function_of(description.frames[-1][0]):
            return self._rest.run(values + held)
        frames = start.frames_after(description, values, held)
        frames = frames[1:] or frames  # the first only hands the sample on
        if is_repeated and self._is_harmless is None:
            self._is_harmless = all(_is_harmless(frame, is_waiting=frame is not frames[-1]) for frame in frames)
            self._rest = StraightRest.of(frames, description)
        return self._interpreter.finish(frames)

    def _read_ahead(self, keys: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        """Each key's description and values, or None for both."""
        group, size = [], 0
        for count, entry_key in enumerate([self._start.key_for([key]) for key in keys], 1):
            group.append(entry := self._keeper.likeliest_entry(entry_key))
            size += 0 if entry is None else len(entry)
            if size > _READ_AHEAD_BYTES or count == len(keys):
                yield from list(map(_restored, group))
                group, size = [], 0


def _restored(entry: np.ndarray | None) -> tuple[Any, Any]:
    if entry is None:
        return None, None
    packed = Packed(entry)
    return packed.description, packed.values()


def _is_harmless(frame: Frame, is_waiting: bool) -> bool:
    """Whether the steps that are left mention no part, other than plain values, libraries and torchvision's steps."""
    if frame.program is COMPOSE:
        return not any(map(has_own_steps, frame.get(STEPS)))
    for step in frame.program.steps[frame.position + is_waiting :]:
        if step.code is None or fingerprints.imports_of(step.code):
            return False
        for chain in step.mentions:
            value, origin = frame.root(step, chain)
            if type(origin) is not Part:
                continue
            reached = parts.reach(value, chain.attributes)
            is_installed = isinstance(reached, (FunctionType, type)) and parts.is_installed(reached)
            is_library = is_installed or origin.is_in_library or parts.is_library(value)
            if chain.root in step.alters or not (is_library or parts.is_plain(reached)):
                return False
    return True
