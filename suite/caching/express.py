"""Replays a batch faster in the commonest case: each sample has one stretch, which begins at `dataset[key]`.

The rest of such a sample need not be watched, and its entry can be read ahead. That counts where a sample takes less
than a millisecond: a loop over one task at a time takes half as long as the same tasks in turns.
"""

from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from suite.caching import calls, fingerprints, parts
from suite.caching.frames import Frame, Part
from suite.caching.interpreter import ApplySteps, Interpreter
from suite.caching.keeper import Keeper
from suite.caching.snapshots import Packed
from suite.caching.stretches import Description, Start

_READ_AHEAD_BYTES = 256 << 10  # stays in the processor's cache


class Restored(NamedTuple):
    description: Description
    values: list[Any]


class Express:
    def __init__(self, keeper: Keeper, dataset: Any, apply_steps: ApplySteps) -> None:
        self.dataset, self._keeper, self._apply_steps = dataset, keeper, apply_steps
        self._start = Start([calls.first_frame(dataset, 0)], keeper.fingerprints)
        self._only_stretch = {self._start.step}
        self._judged: Description | None = None
        self._is_harmless: bool | None = None

    def applies(self, keys: Sequence[Any]) -> bool:
        return self._keeper.lessons.worthwhile == self._only_stretch and all(map(parts.is_plain, keys))

    def read(self, keys: Sequence[Any]) -> list[Any]:
        keeper, start = self._keeper, self._start
        interpreter, samples = Interpreter(keeper, self._apply_steps), []
        unchanged = None  # the description whose guards hold, as nothing has run since that could change the Dataset
        for key, restored in zip(keys, self._read_ahead(keys), strict=True):
            frames = None
            if restored and keeper.may_replay(start.step):
                description, values = restored
                if description is unchanged or start.first_failing(description.guards) is None:
                    frames = start.frames_after(description, values)
                    frames = frames[1:] or frames  # the first only hands the sample on
            if frames:
                keeper.count_a_replay()
                unchanged = description if self._leaves_the_dataset_alone(description, frames) else None
                samples.append(interpreter.finish(frames))
            else:
                unchanged = None
                samples.append(interpreter.read(self.dataset, key))
        return samples

    def _read_ahead(self, keys: Sequence[Any]) -> Iterator[Restored | None]:
        group: list[Packed | None] = []
        size = 0
        for count, key in enumerate(keys, 1):
            group.append(packed := self._keeper.likeliest_entry(self._start.key_for([key])))
            size += packed.size if packed else 0
            if size > _READ_AHEAD_BYTES or count == len(keys):
                yield from [Restored(each.description, each.values()) if each else None for each in group]
                group, size = [], 0

    def _leaves_the_dataset_alone(self, description: Description, frames: list[Frame]) -> bool:
        """Judged only once a second sample has the same description, and so could make use of it."""
        if description is not self._judged:
            self._judged, self._is_harmless = description, None
        elif self._is_harmless is None:
            self._is_harmless = all(_is_harmless(frame, is_waiting=frame is not frames[-1]) for frame in frames)
        return bool(self._is_harmless)


def _is_harmless(frame: Frame, is_waiting: bool) -> bool:
    """Whether the steps that are left mention no part, other than plain values and libraries."""
    for step in frame.program.steps[frame.position + is_waiting :]:
        if step.code is None or fingerprints.imports_of(step.code):  # a Compose has no code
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
