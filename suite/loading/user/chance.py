"""Sees whether reading a sample draws at random, even where the draw changes nothing this time."""

import gc
import os
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from suite.loading.user import wrappers

_DEEPEST = 6


class Generators:
    """All of this process: augmentation libraries keep their own, on a transform or in a module."""

    def __init__(self, dataset: Any) -> None:
        kinds = (random.Random, np.random.BitGenerator)
        found = [own for own in gc.get_objects() if issubclass(type(own), kinds)]
        found = [own for own in found if not isinstance(own, random.SystemRandom)]  # it has no state
        self._pythons = [own for own in found if isinstance(own, random.Random)]
        self._numpys = [own for own in found if isinstance(own, np.random.BitGenerator)]
        # The collector does not know PyTorch's.
        self._torchs = [torch.default_generator, *_held_by(dataset, _DEEPEST, set())]

    def state(self) -> object:
        return (
            [own.getstate() for own in self._pythons],
            [_comparable(own.state) for own in self._numpys],
            [own.get_state().numpy().tobytes() for own in self._torchs],
        )


def draws(dataset: Any, read: Callable[[], Any]) -> bool:
    """From a generator that is there already, or from one that it seeds from the system."""
    generators, asked_the_system = Generators(dataset), False

    def watch(frame: Any, event: str, called: Any) -> None:
        nonlocal asked_the_system
        seeds_afresh = event == "call" and frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None
        names_a_request = frame.f_globals.get("__name__") == "uuid"
        if seeds_afresh or (called is os.urandom and not names_a_request):
            asked_the_system = True

    before = generators.state()
    sys.setprofile(watch)
    try:
        read()
    finally:
        sys.setprofile(None)
    return asked_the_system or generators.state() != before


def _held_by(thing: Any, depth: int, seen: set[int]) -> Iterator[torch.Generator]:
    if type(thing) is torch.Generator:
        yield thing
    elif depth and id(thing) not in seen:
        seen.add(id(thing))
        for _, part in wrappers.parts_of(thing):
            yield from _held_by(part, depth - 1, seen)


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return list(map(_comparable, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state
