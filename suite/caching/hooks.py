"""Puts a hook under each name of a remembered call while samples are fetched, and takes it away afterwards."""

import gc
import inspect
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial, update_wrapper
from itertools import accumulate
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from suite.system import source

_MOST_OBJECTS, _LONGEST_CONTAINER = 20_000, 200  # to look through, in a Dataset

is_users_file = cache(source.is_users)


class _Thread(threading.local):
    answer: Callable[["Hook", tuple[Any, ...], dict[str, Any]], Any] | None = None


_thread = _Thread()


def run(function: Callable[[], Any], answer: Any) -> Any:
    """Runs it with this thread's hooked calls sent to `answer`, or straight to the real functions if that is None."""
    earlier, _thread.answer = _thread.answer, answer
    try:
        return function()
    finally:
        _thread.answer = earlier


class Hook:
    """Stands for a function. Other threads, and code that holds on to a hook, get the real one's behaviour."""

    def __init__(self, real: Any, entry: Any, version: bytes) -> None:
        """`version` stands for all that a result depends on besides the call's inputs."""
        update_wrapper(self, real, updated=())
        self.real, self.entry, self.version = real, entry, version

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        answer = _thread.answer
        return answer(self, args, kwargs) if answer else self.real(*args, **kwargs)

    def argument(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns what a call passes for a parameter, or None. Compiled functions do not tell their positions."""
        return kwargs.get(name, dict(zip(_parameters(self.real), args, strict=False)).get(name))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None or not hasattr(self.real, "__get__") else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __eq__(self, other: object) -> bool:
        return self.real is real_function(other)

    def __hash__(self) -> int:
        return hash(self.real)

    def __reduce__(self) -> tuple[Any, ...]:
        return real_function, (self.real,)


@cache
def _parameters(function: Any) -> list[str]:
    with suppress(ValueError):
        return list(inspect.signature(function).parameters)
    return []


def real_function(value: Any) -> Any:
    """Returns the function behind a hook, a static method or a class method."""
    value = value.__func__ if type(value) in (staticmethod, classmethod) else value
    return value.real if type(value) is Hook else value


class Place(NamedTuple):
    """One name of a function: a global, an attribute, an item or a variable of a closure."""

    read: Callable[[], Any]
    write: Callable[[Any], None]
    original: Any
    hooked: Any


def attribute(owner: Any, name: str, hook: Hook) -> Place:
    original = vars(owner).get(name)  # None where it is inherited
    hooked = type(original)(hook) if type(original) in (staticmethod, classmethod) else hook

    def write(value: Any) -> None:
        return delattr(owner, name) if value is None else setattr(owner, name, value)

    return Place(partial(vars(owner).get, name), write, original, hooked)


def aliases(hooks: list[Hook], dataset: Any) -> list[Place]:
    """Finds the functions' names in their libraries, in the user's modules and in the Dataset."""
    by_id, found, held = {id(hook.real): hook for hook in hooks}, [], list(reachable(dataset))
    names = {*source.users_modules(), *(thing.__module__ for thing in held if issubclass(type(thing), type))}
    for module in {hook.entry.name.partition(":")[0] for hook in hooks}:  # with the packages that export from it
        names.update(accumulate(module.split("."), "{}.{}".format))
    holders = [*(_attributes_of(sys.modules[name]) for name in names if name in sys.modules), *held]
    for holder in {id(holder): holder for holder in holders}.values():
        if type(holder) is dict and not by_id.keys().isdisjoint(map(id, list(holder.values()))):
            for name, value in list(holder.items()):
                if hook := by_id.get(id(value)):
                    found.append(Place(partial(holder.get, name), partial(holder.__setitem__, name), value, hook))
        elif type(holder) is CellType and (hook := by_id.get(id(next(iter(gc.get_referents(holder)), None)))):
            access = partial(getattr, holder, "cell_contents"), partial(setattr, holder, "cell_contents")
            found.append(Place(*access, hook.real, hook))
        elif issubclass(type(holder), type):
            held = [(name, by_id.get(id(real_function(value)))) for name, value in vars(holder).items()]
            found += [attribute(holder, name, hook) for name, hook in held if hook]
    return found


def reachable(dataset: Any) -> Iterator[Any]:
    """Yields what a Dataset holds, nearest first, with the user's own classes and what their functions can name."""
    waiting, seen = deque([dataset]), dict[int, Any]()
    while waiting and len(seen) < _MOST_OBJECTS:
        thing = waiting.popleft()
        if id(thing) not in seen and type(thing) not in (str, int, float, bytes):
            seen[id(thing)] = thing
            yield thing
            waiting.extend(_parts_of(thing))


def _parts_of(thing: Any) -> list[Any]:
    kind = type(thing)
    if kind is FunctionType:
        if not is_users_code(thing):
            return []
        named = [thing.__globals__.get(name) for name in source.names_in(thing.__code__).all]
        return [thing.__globals__, *named, *(thing.__closure__ or ())]
    if issubclass(kind, type):
        return [*thing.__bases__, *filter(is_users_code, map(real_function, vars(thing).values()))]
    if kind in (dict, list, tuple):
        is_module = kind is dict and "__builtins__" in thing
        return [] if is_module or len(thing) > _LONGEST_CONTAINER else gc.get_referents(thing)
    if kind in (CellType, MethodType, partial):
        return gc.get_referents(thing)
    return [] if issubclass(kind, ModuleType) else [kind, _attributes_of(thing)]


def _attributes_of(thing: Any) -> dict[str, Any]:
    with suppress(AttributeError):
        return object.__getattribute__(thing, "__dict__")  # `vars` would run their code, or load a lazy module
    return {}


def is_users_code(function: Any) -> bool:
    return type(function) is FunctionType and is_users_file(function.__code__.co_filename)


@contextmanager
def installed(places: list[Place]) -> Iterator[None]:
    """Leaves alone any name that has been given another value, before or meanwhile."""
    taken = [place for place in places if place.read() is place.original]
    try:
        for place in taken:
            place.write(place.hooked)
        yield
    finally:
        for place in taken:
            if place.read() is place.hooked:
                place.write(place.original)
