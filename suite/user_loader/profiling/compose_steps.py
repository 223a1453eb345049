"""Times each step of the Composes that a Dataset holds, whichever library's they are."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from types import FunctionType
from typing import Any

import torch

from suite.caching.hooks import reachable
from suite.user_loader.profiling.lines import Line, LineCosts

_SECONDS = 0.25

StepShares = dict[Line, dict[str, float]]  # of the time, by the line that calls the Compose and the step's name


def shares(holder: object, work: Callable[[], object], lines: LineCosts) -> StepShares:
    """Repeats `work` for a moment. A step's share leaves out the steps that it calls."""
    composes = [thing for thing in reachable(holder) if _steps_of(thing)]
    if not composes:
        return {}
    timer = _Timer(lines)
    with ExitStack() as stack:
        for steps in map(_steps_of, composes):
            timer.watch(steps, stack)
        started = time.perf_counter()
        work()
        while time.perf_counter() < started + _SECONDS:
            work()
        total = time.perf_counter() - started
    return {line: {name: own / total for name, own in steps.items()} for line, steps in timer.seconds.items()}


def _steps_of(thing: object) -> Any:
    """Libraries agree on what a Compose is: a callable with a list of callables named `transforms`."""
    if issubclass(type(thing), torch.nn.Sequential):
        return list(thing.children())  # type: ignore[attr-defined]
    with suppress(AttributeError):
        steps = object.__getattribute__(thing, "__dict__").get("transforms")
        if callable(thing) and type(steps) in (list, tuple) and all(map(callable, steps)):
            return steps
    return []


class _Timer:
    def __init__(self, lines: LineCosts) -> None:
        self.seconds: dict[Line, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._lines = lines
        self._watched: dict[type, set[int]] = {}  # the ids of each class's steps
        self._running: list[object] = []
        self._line: Line | None = None
        self._since = 0.0

    def watch(self, steps: Any, stack: ExitStack) -> None:
        """An object stays in its place and its class is patched, as a Compose may look at its steps' types."""
        for position, step in enumerate(steps):
            if type(step) in (FunctionType, partial):
                if type(steps) is list:
                    steps[position] = partial(self._timed, step, step)
                    stack.callback(steps.__setitem__, position, step)
            elif not _steps_of(step):
                if type(step) not in self._watched:
                    self._watched[type(step)] = set()
                    self._patch(type(step), stack)
                self._watched[type(step)].add(id(step))

    def _patch(self, kind: Any, stack: ExitStack) -> None:
        real, own = kind.__call__, vars(kind).get("__call__")

        def call(step: object, /, *arguments: object, **keywords: object) -> object:
            if id(step) not in self._watched[kind]:
                return real(step, *arguments, **keywords)
            return self._timed(step, real, step, *arguments, **keywords)

        with suppress(TypeError):  # a compiled class
            kind.__call__ = call
            stack.callback(partial(setattr, kind, "__call__", own) if own else partial(delattr, kind, "__call__"))

    def _timed(self, step: object, call: Callable[..., object], /, *arguments: object, **keywords: object) -> object:
        if self._running:
            self._charge()
        else:
            self._line = self._lines.line_of(sys._getframe())
        self._running.append(step)
        self._since = time.perf_counter()
        try:
            return call(*arguments, **keywords)
        finally:
            self._charge()
            self._running.pop()

    def _charge(self) -> None:
        since, self._since = self._since, time.perf_counter()
        if self._line:
            self.seconds[self._line][_name(self._running[-1])] += self._since - since


def _name(step: object) -> str:
    step = step.func if type(step) is partial else step
    return step.__name__ if type(step) is FunctionType else type(step).__name__
