"""Finds the user's costly code that draws nothing and gives the same each time, which `--keep` could remember."""

import cProfile
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from suite.caching import hooks, keeping, keys
from suite.caching.lookup import Lookup
from suite.caching.samples import CachedSamples
from suite.loading.user import digests
from suite.loading.user.samples import fetch
from suite.system import source
from suite.trial.causes.drawing import Generators

_COSTLY_FUNCTION, _COSTLY_LINE, _COSTLY_LINES = 0.25, 0.1, 0.4  # shares of the time that the cache leaves
_MOST_STEPS = 2000  # from one line to another that are watched, as a loop may make millions


class FixedCode:
    def __init__(self, samples: CachedSamples, indices: Sequence[Any]) -> None:
        """`samples` has stored the calls of these indices, so that only the time which it leaves is seen."""
        self._samples, self._dataset, self._indices = samples, samples.dataset, indices
        self._generators = Generators(samples.dataset)

    def costly_functions(self) -> list[str]:
        """Returns their names for `--keep`, with each caller before what it calls."""
        profile, started = cProfile.Profile(), time.perf_counter()
        profile.runcall(fetch, self._samples, self._indices)
        least = _COSTLY_FUNCTION * (time.perf_counter() - started)
        seconds = {entry.code: entry.totaltime for entry in profile.getstats()}
        named = {name: seconds.get(function.__code__, 0.0) for name, function, _ in keeping.functions(self._dataset)}
        return sorted((name for name in named if named[name] > least), key=lambda name: -named[name])

    def is_fixed(self, name: str) -> bool:
        """Tells whether a function draws nothing, and returns the same when the samples are read again."""
        readings: tuple[list[Any], list[Any]] = [], []

        def watch(results: list[Any], hook: hooks.Hook, args: Any, kwargs: Any) -> Any:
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
        """Returns the place and the text of such lines in a `__getitem__`, if together they matter."""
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

    def trace(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if code.co_name != "__getitem__" or not hooks.is_users_file(code.co_filename):
            return None
        now = time.perf_counter()
        line, variables, at_start = frame.f_lineno, dict(frame.f_locals), self.generators.state()
        state, started = at_start, now - self._own_seconds
        self._own_seconds += time.perf_counter() - now
        self._depth += 1

        def step(frame: FrameType, event: str, _: Any) -> Any:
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
