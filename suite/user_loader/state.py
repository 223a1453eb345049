"""Takes a snapshot of what a Dataset, a sampler or a collate function holds, to see later what has changed.

A worker holds a copy of all of it, so a change on either side never reaches the other. Taking a snapshot runs none of
the user's code. It does not look inside open files and random generators: each worker may have its own.
"""

import ctypes
import io
import os
import random
import stat
import sys
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from operator import is_
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from PIL import Image

from suite.system.source import is_users, names_in

_MOST_OBJECTS, _DEEPEST = 3000, 10
_FOLLOWED_ITEMS = 32  # a longer container holds data, and gets one checksum
_SUMMED_ITEMS, _SUMMED_BYTES = 200_000, 32_000_000  # of a larger container or array, evenly spaced parts are summed
_SMALL_BYTES = 4096

_COMPARED_AS_TEXT = (float, complex, np.generic, Decimal, date)  # NaN and NaT are not equal to themselves
_VALUES = (bool, int, str, bytes, range, PurePath, Enum, timedelta, *_COMPARED_AS_TEXT)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
_FILE_LIBRARIES = ("h5py", "zarr", "netCDF4", "tables", "lmdb", "pyarrow", "decord", "torchcodec", "logging")
_EMPTY_TUPLE = ()  # one object, which unrelated names share
_LRU_CACHE = type(lru_cache(len))

_is_users_file = lru_cache(maxsize=1024)(is_users)


class Change(NamedTuple):
    name: str  # as in dataset.transform.size
    is_in_a_library: bool  # inside an installed library's object that is not itself a Dataset
    has_grown: bool  # it is a container, or is in one, that held something and now holds more


class _Place(NamedTuple):
    name: str
    thing: object
    depth: int = 0
    is_in_a_library: bool = False
    holder: str = ""  # the name of the object that it is in


@dataclass(frozen=True)
class _Reading:
    read: Callable[[], Hashable]
    value: Hashable

    def holds(self) -> bool:
        return self.read() == self.value


class Snapshot:
    """A snapshot holds the values that some named objects lead to, each under a name such as `dataset.epoch`."""

    def __init__(self, **roots: object) -> None:
        self._roots = roots
        self._values: dict[str, object] = {}
        self._lengths: dict[str, int] = {}
        self._places: dict[str, _Place] = {}
        self._links: list[tuple[Callable[[], Iterable[object]], list[object]]] = []  # what each object held
        self._quick: list[_Reading] = []
        self._slow: list[_Reading] = []
        self._positions: dict[str, tuple[int, int]] = {}  # a descriptor and its offset, of each file that is read
        self._handles: dict[str, object] = {}  # open files and connections
        self.holds_a_generator = False
        waiting = deque(_Place(name, thing) for name, thing in roots.items())
        seen: dict[int, _Place] = {}  # where each object was first found
        while waiting and len(seen) < _MOST_OBJECTS:
            place = waiting.popleft()
            thing = place.thing
            if isinstance(thing, _VALUES):
                self._note(place, repr(thing) if isinstance(thing, _COMPARED_AS_TEXT) else thing)
            elif id(thing) in seen:
                self._note_alias(place, seen[id(thing)])
            elif thing is not None and place.depth < _DEEPEST:
                seen[id(thing)] = place
                waiting.extend(self._visit(place))

    def _visit(self, place: _Place) -> list[_Place]:
        """Notes what the object is, and returns the places inside it."""
        thing = place.thing
        if isinstance(thing, _GENERATORS):
            self.holds_a_generator = True
            return []
        if place.depth and _is_handle(thing):
            self._handles[place.name] = thing
            self._note_position(place.name, thing)
            return []
        if isinstance(thing, _CONTAINERS):
            self._quick.append(_Reading(thing.__len__, len(thing)))
            self._lengths[place.name] = len(thing)
        if summary := _summary(thing):
            sum_up, is_quick = summary
            reading = _Reading(sum_up, sum_up())
            (self._quick if is_quick else self._slow).append(reading)
            self._note(place, reading.value)
            return []
        if not isinstance(thing, _CONTAINERS):
            self._note(place, thing.__code__ if isinstance(thing, FunctionType) else type(thing))
            if isinstance(thing, torch.utils.data.Dataset) or _is_users_class(type(thing)):
                place = place._replace(is_in_a_library=False)
            elif place.depth and hasattr(thing, "__dict__") and not isinstance(thing, (type, FunctionType, MethodType)):
                place = place._replace(is_in_a_library=True)
        parts = _parts(thing)
        read = _reader_of_parts(thing)
        self._links.append((read, list(read())))
        inside = place._replace(depth=place.depth + 1, holder=place.name)
        return [inside._replace(name=place.name + name, thing=part) for name, part in parts.items()]

    def _note(self, place: _Place, value: object) -> None:
        self._values[place.name] = value
        self._places[place.name] = place

    def _note_alias(self, place: _Place, first: _Place) -> None:
        """Notes which object this name stands for, so that `self.transform = self.strong` is a change."""
        if first.name in self._handles:
            self._handles[place.name] = place.thing
        elif not isinstance(place.thing, _GENERATORS) and place.thing is not _EMPTY_TUPLE:
            self._note(place, ("the same as", first.name))

    def _note_position(self, name: str, handle: object) -> None:
        inner = getattr(handle, "__dict__", {}).values()  # a ZipFile or a TarFile holds its file
        for file in (part for part in (handle, *inner) if isinstance(part, io.IOBase)):
            with suppress(OSError, ValueError):
                if file.readable() and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    self._positions[name] = file.fileno(), os.lseek(file.fileno(), 0, os.SEEK_CUR)

    def changes_in(self, later: "Snapshot") -> list[Change]:
        found = []
        for name, place in (self._places | later._places).items():
            if self._values.get(name) != later._values.get(name):
                has_grown = any(
                    0 < self._lengths.get(own, 0) < later._lengths.get(own, 0) for own in (name, place.holder)
                )
                found.append(Change(name, place.is_in_a_library, has_grown))
        return found

    def replaced_file_in(self, later: "Snapshot") -> str | None:
        """Returns the name of an open file whose place another has taken, as when a script turns to the next shard."""
        return next((name for name, own in self._handles.items() if later._handles.get(name, own) is not own), None)

    def may_have_changed(self, thoroughly: bool) -> bool:
        """Looks for a change in microseconds for each object. Only a thorough look reads large arrays and lists."""
        try:
            for read, held in self._links:
                now = list(read())
                if len(now) != len(held) or not all(map(is_, now, held)):
                    return True
            return not all(reading.holds() for reading in (self._quick + self._slow if thoroughly else self._quick))
        except RuntimeError:  # another thread is changing a container just now
            return True

    def again(self) -> "Snapshot":
        return Snapshot(**self._roots)

    def moved_file(self) -> str | None:
        """Returns the name of an open file that has been read since. A forked worker moves it for every process."""
        for name, (descriptor, offset) in self._positions.items():
            with suppress(OSError):
                if os.lseek(descriptor, 0, os.SEEK_CUR) != offset:
                    return name
        return None

    def restore_file_positions(self) -> None:
        for descriptor, offset in self._positions.values():
            with suppress(OSError):
                os.lseek(descriptor, offset, os.SEEK_SET)


def _is_handle(thing: object) -> bool:
    """Tells whether an object is an open file, a connection or a pool, or a long container of those."""
    if isinstance(thing, dict | list) and len(thing) > _FOLLOWED_ITEMS:
        thing = next(iter(thing.values() if isinstance(thing, dict) else thing))
    kind = type(thing)
    if isinstance(thing, (torch.utils.data.Dataset, Image.Image)) or _is_users_class(kind):
        return False
    return hasattr(kind, "close") or isinstance(thing, np.memmap) or _package(kind) in _FILE_LIBRARIES


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_users_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or _is_users_module(sys.modules.get(kind.__module__))


def _is_users_module(module: object) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and _is_users_file(file)


def _summary(thing: Any) -> tuple[Callable[[], Hashable], bool] | None:
    """Returns a function that makes a checksum of an object's data, and whether that is quick.

    An object that holds other objects, and not data, gives None.
    """
    if isinstance(thing, np.ndarray):
        return partial(_of_array, thing), thing.nbytes <= _SMALL_BYTES
    if isinstance(thing, torch.Tensor):
        return partial(_of_tensor, thing), thing.device.type != "cpu" or thing.numel() <= _SMALL_BYTES / 4
    if isinstance(thing, _CONTAINERS) and len(thing) > _FOLLOWED_ITEMS:
        return partial(_of_container, thing), False
    if isinstance(thing, (bytearray, ctypes._SimpleCData, ctypes.Array)):  # as in a multiprocessing.Value
        return partial(zlib.crc32, thing), memoryview(thing).nbytes <= _SMALL_BYTES
    if _package(type(thing)) == "pandas" and hasattr(type(thing), "to_numpy") and hasattr(thing, "ndim"):
        return partial(_of_table, thing), False
    if type(thing) is _LRU_CACHE and _is_users_function(thing.__wrapped__):
        return lambda: thing.cache_info().misses, True
    return None


def _of_array(array: np.ndarray[Any, Any]) -> Hashable:
    if array.ndim and array.nbytes > _SUMMED_BYTES:
        array = array[:: -(-array.nbytes // _SUMMED_BYTES)]
    if array.dtype.hasobject:
        return _of_container(array.ravel())
    return array.shape, zlib.crc32(array.tobytes())


def _of_tensor(tensor: torch.Tensor) -> Hashable:
    try:
        return _of_array(tensor.detach().numpy())
    except (TypeError, RuntimeError):  # on a GPU, sparse, or of a type that NumPy lacks
        return tensor.shape, 0 if tensor.is_inference() else tensor._version


def _of_table(table: Any) -> Hashable:
    rows = table.iloc[:: 1 + table.size // _SUMMED_ITEMS] if hasattr(table, "iloc") else table
    columns = [column for _, column in rows.items()] if rows.ndim == 2 else [rows]
    return table.shape, *(_of_array(column.to_numpy()) for column in columns)


def _of_container(container: Any) -> Hashable:
    step = 1 + len(container) // _SUMMED_ITEMS
    # `list` copies it in one go, so no other thread can change it meanwhile.
    items = (container if type(container) in (list, tuple, np.ndarray) else list(container))[::step]
    if isinstance(container, dict):
        items += list(container.values())[::step]
    return len(container), hash(tuple(map(_outline, items)))


def _outline(item: Any) -> Hashable:
    """Returns an item's value if it is simple, and otherwise which objects it is or holds."""
    if type(item) in (int, str, float):
        return item if item == item else None  # each NaN has a hash of its own
    if isinstance(item, (date, timedelta)):  # a table makes these anew for each reading
        return item
    if type(item) is dict:
        return tuple(map(id, item.values()))
    if type(item) is list:
        return len(item), tuple(map(id, item[:_FOLLOWED_ITEMS]))
    return id(item)


def _reader_of_parts(thing: object) -> Callable[[], Iterable[object]]:
    """Returns a function that lists what an object holds. It runs for each batch, so it avoids naming the parts."""
    if isinstance(thing, dict):
        return thing.values
    if isinstance(thing, _CONTAINERS):
        return thing.__iter__
    if isinstance(thing, type):
        bases = list(filter(_is_users_class, thing.__mro__))
        return lambda: [part for base in bases for part in vars(base).values()]
    if isinstance(thing, partial | FunctionType | MethodType | ModuleType):
        return lambda: _parts(thing).values()
    return lambda: _attributes(thing).values()


def _parts(thing: object) -> Mapping[str, object]:
    """Returns what an object holds, each part under the text that extends the object's own name."""
    if isinstance(thing, dict):
        items = enumerate(list(thing.items()))
        return {f"[{key!r}]" if isinstance(key, _VALUES) else f"[{number}]": part for number, (key, part) in items}
    if isinstance(thing, _CONTAINERS):
        return {f"[{number}]": item for number, item in enumerate(list(thing))}
    if isinstance(thing, partial):
        return {".func": thing.func, ".args": thing.args, ".keywords": thing.keywords}
    if isinstance(thing, FunctionType):
        return dict(_read_by_function(thing)) if _is_users_function(thing) else {}
    if isinstance(thing, MethodType):
        return {"()": thing.__func__, **dict(_read_by_method(thing))}
    if isinstance(thing, type):
        return dict(_of_class(thing))
    if isinstance(thing, ModuleType):
        return {}
    attributes = {f".{name}": part for name, part in _attributes(thing).items()}
    return attributes | ({"'s class": type(thing)} if _is_users_class(type(thing)) else {})


def _attributes(thing: object) -> dict[str, object]:
    """Reads an object's attributes without `getattr`, which may run the user's code."""
    found: dict[str, object] = {}
    with suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(thing, "__dict__"))
    for name, slot in _slots(cast(Hashable, type(thing))):
        with suppress(AttributeError):
            found[name] = slot.__get__(thing)
    return found


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[tuple[str, MemberDescriptorType]]:
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [item for base in bases for item in vars(base).items() if isinstance(item[1], MemberDescriptorType)]


def _of_class(kind: type) -> Iterator[tuple[str, object]]:
    for base in filter(_is_users_class, reversed(kind.__mro__)):
        for name, part in vars(base).items():
            is_for_loading = name in ("__getitem__", "__getitems__", "__iter__", "__next__", "__len__", "__call__")
            if is_for_loading or not name.startswith(("__", "_abc_")):
                yield f".{name}", _function_of(part)


def _function_of(member: object) -> object:
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return member.fget if isinstance(member, property) else member


def _is_users_function(function: object) -> bool:
    return isinstance(function, FunctionType) and _is_users_file(function.__code__.co_filename)


def _read_by_function(function: FunctionType) -> Iterator[tuple[str, object]]:
    """Yields a function's closure, and the globals that it names."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            yield f"'s {name}", cell.cell_contents
    global_names, all_names = names_in(code)
    for name in global_names:
        value = function.__globals__.get(name)
        if not isinstance(value, ModuleType):
            yield f"'s {name}", value
        elif _is_users_module(value):
            yield from ((f"'s {name}.{own}", vars(value)[own]) for own in all_names if own in vars(value))


def _read_by_method(method: MethodType) -> Iterator[tuple[str, object]]:
    """Yields only the attributes that a method names. Its object may be a DataModule that also holds the model."""
    owner, attributes = method.__self__, _attributes(method.__self__)
    functions, seen = [method.__func__], set[str]()
    while functions:
        function = functions.pop()
        for name in names_in(function.__code__).all if isinstance(function, FunctionType) else ():
            if name in seen:
                continue
            seen.add(name)
            if name in attributes:
                yield f"'s self.{name}", attributes[name]
            elif _is_users_function(member := _function_of(getattr(type(owner), name, None))):
                functions.append(member)  # type: ignore[arg-type]
                yield f"'s self.{name}", member
