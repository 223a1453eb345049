"""Tells whether a step drew: by the state of each generator, and by the names that the user's code mentions."""

import _random
import ctypes
import gc
import random
import threading
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import torch

GENERATORS = (_random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator, torch.Generator)

_DRAWS, _CLOCK, _PROCESS = "draws at random", "reads the clock", "depends on the process that runs it"
_MODULES = {
    **dict.fromkeys(["random", "_random", "numpy.random", "torch.random", "secrets", "uuid"], _DRAWS),
    **dict.fromkeys(["time", "timeit"], _CLOCK),
    **dict.fromkeys(["torch.distributed", "threading", "multiprocessing", "psutil"], _PROCESS),
}
_FUNCTIONS = {
    **dict.fromkeys(["Generator", "default_rng", "RandomState", "urandom", "getrandom", "setRNGSeed"], _DRAWS),
    **dict.fromkeys(["manual_seed", "seed_everything", "set_seed"], _DRAWS),
    **dict.fromkeys(["now", "utcnow", "today"], _CLOCK),
    **dict.fromkeys(["get_worker_info", "getpid", "getenv"], _PROCESS),
}
_BUILT_IN = {
    **dict.fromkeys(["id", "hash", "input"], _PROCESS),
    **dict.fromkeys(["eval", "exec", "globals", "__import__"], "runs code that cannot be read"),
}
_SYSTEM_ENTROPY, _SEED = vars(random)["_urandom"], random.Random.seed


@cache
def objection_to(module: str, name: str = "") -> str | None:
    """Why code that mentions this module, or this function or class of it, is not fixed."""
    if (module, name) == ("time", "sleep"):
        return None
    for package, reason in _MODULES.items():
        if f"{module}.".startswith(f"{package}."):
            return reason
    if module == "builtins" and name in _BUILT_IN:
        return _BUILT_IN[name]
    return _DRAWS if name.startswith("rand") else _FUNCTIONS.get(name)


class Generators:
    """All that this process holds now: augmentation libraries keep their own, on a transform or in a module.

    The collector does not know PyTorch's. A step that can reach one of those is refused by its fingerprint.
    """

    def __init__(self) -> None:
        kinds = (_random.Random, np.random.RandomState, np.random.BitGenerator)
        everything = gc.get_objects()  # which lacks what `gc.freeze` has set aside
        everything += [random.random.__self__, np.random.rand.__self__, np.random.get_bit_generator()]  # type: ignore[attr-defined]
        found = {kind for kind in set(map(type, everything)) if issubclass(kind, kinds)}
        are_generators = map(found.__contains__, map(type, everything))  # a loop over a million would be slower
        by_id = {id(thing): thing for thing in compress(everything, are_generators)}
        self._held = list(by_id.values())  # so that their memory stays theirs
        self._memories = list(map(_memory_of, self._held))
        self._pythons = [thing for thing in self._held if isinstance(thing, random.Random)]
        self._seedings = self._reader = 0

    def state(self) -> object:
        torchs = torch.default_generator.get_state()
        return (
            [memory.raw for memory in self._memories],
            [getattr(generator, "gauss_next", None) for generator in self._pythons],
            ctypes.string_at(torchs.data_ptr(), torchs.nbytes),
            self._seedings,
        )

    def watch_for_new_ones(self) -> None:
        """A generator that a library makes for one sample is gone afterwards, but asks for its seed through these."""
        self._reader = threading.get_ident()
        vars(random)["_urandom"] = self._entropy
        random.Random.seed = lambda *arguments, **keywords: self._seed(*arguments, **keywords)  # type: ignore[method-assign]

    def stop_watching(self) -> None:
        vars(random)["_urandom"] = _SYSTEM_ENTROPY
        random.Random.seed = _SEED  # type: ignore[method-assign]

    def _count_a_seeding(self) -> None:
        """Not another thread's: the one that sends a worker's batches makes up a name for its socket."""
        if threading.get_ident() == self._reader:
            self._seedings += 1

    def _entropy(self, size: int) -> bytes:
        self._count_a_seeding()
        return _SYSTEM_ENTROPY(size)

    def _seed(self, *arguments: Any, **keywords: Any) -> None:
        self._count_a_seeding()
        _SEED(*arguments, **keywords)


def _memory_of(generator: Any) -> Any:
    """These keep their state inside the object. Reading it there takes a fiftieth of the time of `getstate`."""
    kind = _random.Random if isinstance(generator, _random.Random) else type(generator)
    header = object.__basicsize__
    return (ctypes.c_char * (kind.__basicsize__ - header)).from_address(id(generator) + header)
