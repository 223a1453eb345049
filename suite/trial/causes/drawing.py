"""Sees whether code draws at random, even where the draw changes nothing this time."""

import gc
import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any

import numpy as np
import torch

from suite.loading.user import wrappers

_DEEPEST = 6


class Generators:
    """All the random generators that this process holds now. Augmentation libraries keep their own."""

    def __init__(self, dataset: Any) -> None:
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

    def watching(self, function: Callable[[], Any]) -> tuple[Any, bool]:
        """Returns its result, and whether it drew from these or from one that it seeded from the system."""
        asked_the_system = False

        def watch(frame: Any, event: str, called: Any) -> None:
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


def _held_by(thing: Any, depth: int, seen: set[int]) -> Iterator[torch.Generator]:
    if type(thing) is torch.Generator:
        yield thing
    elif depth and id(thing) not in seen:
        seen.add(id(thing))
        for _, part in wrappers.parts_of(thing):
            yield from _held_by(part, depth - 1, seen)
