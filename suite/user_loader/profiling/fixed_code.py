"""Finds the costly code in a Dataset that draws nothing at random, and so gives the same in each epoch."""

import cProfile
import gc
import os
import pickle
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

from suite.caching import hooks, keeping, keys
from suite.caching.lookup import Lookup
from suite.caching.samples import CachedSamples
from suite.system import source
from suite.trial import digests
from suite.user_loader import wrappers
from suite.user_loader.aliases import Key
from suite.user_loader.samples import fetch

_DEEPEST = 6
_COSTLY_FUNCTION, _COSTLY_LINE, _COSTLY_LINES = 0.25, 0.1, 0.4  # shares of the time that the cache leaves
_MOST_STEPS = 2000  # from one line to another that are watched, as a loop may make millions


class Generators:
    """Watches all the random generators that this process holds now, as augmentation libraries keep their own."""

    def __init__(self, dataset: object) -> None:
        kinds = (random.Random, np.random.RandomState, np.random.BitGenerator)
        everything = gc.get_objects()  # which lacks PyTorch's, and what `gc.freeze` has set aside
        everything += [random.random.__self__, np.random.rand.__self__]  # type: ignore[attr-defined]
        found = {kind for kind in set(map(type, everything)) if issubclass(kind, kinds)}
        found = {kind for kind in found if not issubclass(kind, random.SystemRandom)}  # which has no state
        are_generators = map(found.__contains__, map(type, everything))  # a loop over a million would be slower
        self._held = [*compress(everything, are_generators), torch.default_generator]
        self._held += _held_by(dataset, _DEEPEST, set())

    def state(self) -> list[object]:
        return list(map(_state_of, self._held))

    def watching(self, function: Callable[[], object]) -> tuple[object, bool]:
        """Calls a function. Returns its result, and whether it drew from a generator or from the system."""
        asked_the_system = False

        def watch(frame: FrameType, event: str, called: object) -> None:
            nonlocal asked_the_system
            seeds = event == "call" and frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None
            names_a_request = frame.f_globals.get("__name__") == "uuid"
            if seeds or (called is os.urandom and not names_a_request):
                asked_the_system = True

        before, earlier = self.state(), sys.getprofile()
        sys.setprofile(watch)
        try:
            result = function()
        finally:
            sys.setprofile(earlier)
        return result, asked_the_system or self.state() != before


def _state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes()
    is_legacy = isinstance(generator, np.random.RandomState)
    return pickle.dumps(generator.get_state(legacy=False) if is_legacy else generator.state)


def _held_by(thing: object, depth: int, seen: set[int]) -> Iterator[torch.Generator]:
    if type(thing) is torch.Generator:
        yield thing
    elif depth and id(thing) not in seen:
        seen.add(id(thing))
        for _, part in wrappers.parts_of(thing):
            yield from _held_by(part, depth - 1, seen)


class FixedCode:
    def __init__(self, samples: CachedSamples, indices: Sequence[Key]) -> None:
        """The `samples` have these indices in their cache, so only the time that the cache leaves is seen."""
        self._samples, self._dataset, self._indices = samples, samples.dataset, indices
        self._generators = Generators(samples.dataset)

    def costly_functions(self) -> list[str]:
        """Names the costly functions as `--keep` does, with each caller before what it calls."""
        profile, started = cProfile.Profile(), time.perf_counter()
        profile.runcall(fetch, self._samples, self._indices)
        least = _COSTLY_FUNCTION * (time.perf_counter() - started)
        seconds = {entry.code: entry.totaltime for entry in profile.getstats()}
        named = {name: seconds.get(function.__code__, 0.0) for name, function, _ in keeping.functions(self._dataset)}
        return sorted((name for name in named if named[name] > least), key=lambda name: -named[name])

    def is_fixed(self, name: str) -> bool:
        """Tells whether a function draws nothing, and returns the same when the samples are read again."""
        readings: tuple[list[object], list[object]] = [], []

        def watch(results: list[object], hook: hooks.Hook, args: Any, kwargs: Any) -> Any:
            if hook.entry.name != name:
                return hook.real(*args, **kwargs)
            result, has_drawn = self._generators.watching(lambda: hook.real(*args, **kwargs))
            results.append(None if has_drawn or result is None else digests.of(result))
            return result

        with hooks.installed(Lookup(self._dataset, [name]).places()):
            for results in readings:
                hooks.run(partial(fetch, self._dataset, self._indices), partial(watch, results))
        return None not in readings[0] and readings[0] == readings[1]

    def costly_fixed_lines(self) -> list[str]:
        """Returns the place and text of the costly fixed lines in a `__getitem__`, if together they matter."""
        first, again = _Lines(self._generators), _Lines(self._generators)
        for lines in (first, again):
            sys.settrace(lines.trace)
            try:
                fetch(self._samples, self._indices)
            finally:
                sys.settrace(None)
        total = again.seconds_in_all
        fixed = [line for line, made in again.made.items() if None not in made and made == first.made[line]]
        costly = sorted(line for line in fixed if again.seconds[line] > _COSTLY_LINE * total)
        if again.steps > _MOST_STEPS or sum(again.seconds[line] for line in costly) < _COSTLY_LINES * total:
            return []
        return [f"{Path(file).name}:{number}: {source.text_of(file, number)}" for file, number in costly]


@dataclass
class _Lines:
    """Times the lines of each `__getitem__` of the user's, and notes what each has made."""

    generators: Generators
    seconds: dict[tuple[str, int], float] = field(default_factory=lambda: defaultdict(float))
    made: dict[tuple[str, int], list[object]] = field(default_factory=lambda: defaultdict(list))  # None: not fixed
    seconds_in_all: float = 0.0
    steps: int = 0
    _depth: int = 0
    _own_seconds: float = 0.0  # which the clock leaves out

    def trace(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        if code.co_name != "__getitem__" or not hooks.is_users_file(code.co_filename):
            return None
        now = time.perf_counter()
        line, variables, at_start = frame.f_lineno, dict(frame.f_locals), self.generators.state()
        state, started = at_start, now - self._own_seconds
        self._own_seconds += time.perf_counter() - now
        self._depth += 1

        def step(frame: FrameType, event: str, _: object) -> Any:
            nonlocal line, variables, state, started
            if event != "return" and (frame.f_lineno == line or self.steps > _MOST_STEPS):
                return step
            now, place = time.perf_counter(), (code.co_filename, line)
            seconds, state_now = now - self._own_seconds - started, self.generators.state()
            new = [value for name, value in frame.f_locals.items() if variables.get(name) is not value]
            # After a draw, only its values show that a line does not depend on it.
            made = True if state_now == at_start else keys.digest(new) if new and state_now == state else None
            self.made[place].append(made)
            self.seconds[place] += seconds
            self.seconds_in_all += seconds if self._depth == 1 else 0.0
            self._depth, self.steps = self._depth - (event == "return"), self.steps + 1
            line, variables, state, started = frame.f_lineno, dict(frame.f_locals), state_now, now - self._own_seconds
            self._own_seconds += time.perf_counter() - now
            return step

        return step
