"""Sees whether reading a sample draws at random, even where the draw changes nothing this time."""

import os
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from suite.caching.chance import Generators
from suite.loading.user import wrappers

_DEEPEST = 6


def draws(dataset: Any, read: Callable[[], Any]) -> bool:
    """From a generator that is there already, or from one that it seeds from the system."""
    generators, asked_the_system = Generators(), False
    pytorchs = list(_held_by(dataset, _DEEPEST, set()))  # `Generators` cannot find these

    def state() -> object:
        return generators.state(), [generator.get_state().numpy().tobytes() for generator in pytorchs]

    def watch(frame: Any, event: str, called: Any) -> None:
        nonlocal asked_the_system
        seeds_afresh = event == "call" and frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None
        names_a_request = frame.f_globals.get("__name__") == "uuid"
        if seeds_afresh or (called is os.urandom and not names_a_request):
            asked_the_system = True

    before = state()
    sys.setprofile(watch)
    try:
        read()
    finally:
        sys.setprofile(None)
    return asked_the_system or state() != before


def _held_by(thing: Any, depth: int, seen: set[int]) -> Iterator[torch.Generator]:
    if type(thing) is torch.Generator:
        yield thing
    elif depth and id(thing) not in seen:
        seen.add(id(thing))
        for _, part in wrappers.parts_of(thing):
            yield from _held_by(part, depth - 1, seen)
