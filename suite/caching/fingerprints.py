"""A digest of all that decides what a part of the Dataset does: its content, and what the user's code in it reads."""

import dis
import hashlib
import io
import logging
import mmap
import pickle
import sys
import time
import weakref
from contextlib import suppress
from functools import cache, lru_cache
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch

from suite.caching import chance, parts, source

# Either takes about 0.2 s, in each worker and epoch. A step that reads a larger part as a whole is not kept.
_MOST_OBJECTS, _MOST_BYTES = 300_000, 256 << 20
# Up to this, a part is compared for every sample, which takes some tens of microseconds.
_FEW_OBJECTS, _FEW_BYTES = 64, 16 << 10
_SHARE_OF_TIME = 0.02  # that comparing a larger part may take, beyond once in each epoch
_MOST_REMEMBERED = 64
_MOST_CHANGES = 2  # of a larger part within one epoch. Opening a file on first use is one

_ATOMS = {type(None), bool, int, float, str, bytes, tuple}
_PICKLE_THEIR_CONTENT = ("pandas", "datasets.table")  # their attributes also hold caches, which come and go
_LOCKS = {"_thread.lock", "_thread.RLock", "_multiprocessing.SemLock"}


class Obstacle(Exception):
    """Why a step is not fixed, in words that follow "it"."""


def digest_of(content: bytes) -> bytes:
    return hashlib.sha1(content, usedforsecurity=False).digest()[:16]


@lru_cache(maxsize=4096)
def name_of_code(code: CodeType) -> str:
    return f"{code.co_name}@{digest_of(repr((code.co_varnames, source.meaning_of(code))).encode()).hex()[:16]}"


def of_plain(value: Any) -> str:
    if type(value) is bytes:
        return digest_of(value).hex()
    return f"{type(value).__name__} {value!r}" if type(value) is not tuple else repr(list(map(of_plain, value)))


def outline_of(value: Any) -> str:
    """Enough to know which way a test of it goes, or which code a call of it runs."""
    if parts.is_plain(value):
        return of_plain(value)
    if type(value) is FunctionType:
        return name_of_code(value.__code__)
    return f"{type(value).__qualname__} {type(value) in (list, tuple, dict) and not value}"


class Fingerprint:
    """Pickles the part into a hash. Arrays are hashed where they lie, and none of the user's code runs."""

    def __init__(self, part: Any) -> None:
        started = time.perf_counter()
        self.part = part  # so that no other object gets its id
        self.objects: dict[int, tuple[int, Any]] = {}  # the changeable ones in it, by id, with their order
        self.arrays: list[np.ndarray] = []
        self._hash = hashlib.sha1(usedforsecurity=False)
        self._count = self._bytes = 0
        self.changes = 0  # in this epoch
        pickler = _Pickler(self, pickle.HIGHEST_PROTOCOL)
        pickler.fast = True  # no memo, so it does not matter which equal strings are the same object
        pickler.describe = self._describe
        try:
            pickler.dump(part)
        except Obstacle:
            raise
        except Exception as error:  # pickling a library's object may raise anything
            raise Obstacle(f"reads something whose state cannot be compared ({error})") from None
        finally:
            del pickler.describe
        self.digest = self._hash.hexdigest()
        self.is_small = self._count <= _FEW_OBJECTS and self._bytes <= _FEW_BYTES
        self.expires = started + (time.perf_counter() - started) / _SHARE_OF_TIME

    def write(self, content: Any) -> None:
        self._hash.update(content)

    def _describe(self, thing: Any) -> Any:
        """What to pickle in its stead, or None to pickle it as it is."""
        self._count += 1
        if self._count > _MOST_OBJECTS:
            raise Obstacle("reads a collection that is too long to compare in each epoch")
        kind = type(thing)
        if kind in _ATOMS:
            return None
        if parts.is_plain(thing):
            return of_plain(thing)
        if name := name_in_library(thing):
            return name
        if id(thing) in self.objects:
            return "again", self.objects[id(thing)][0]
        self.objects[id(thing)] = len(self.objects), thing
        if kind is list or kind is dict:
            return None
        return _describe_code(thing) or self._describe_data(thing)

    def _describe_data(self, thing: Any) -> Any:
        kind: Any = type(thing)
        if issubclass(kind, chance.GENERATORS):
            raise Obstacle("draws at random")
        if issubclass(kind, torch.Tensor):
            elements = thing.detach().view(torch.int16) if thing.dtype == torch.bfloat16 else thing.detach()
            return kind, thing.dtype, thing.requires_grad, elements.numpy(), vars(thing)
        if issubclass(kind, np.ndarray):
            return kind, repr(thing.dtype.descr), thing.shape, thing.strides, self._content_of(thing)
        if issubclass(kind, (set, frozenset)):
            return kind, sorted(thing, key=repr)
        if issubclass(kind, weakref.ref):
            return (thing(),)
        if kind is getattr(sys.modules.get("PIL.Image"), "Image", None):
            return thing.mode, thing.getpalette(), thing.info, np.asarray(thing)
        if handle := _describe_handle(thing):
            return kind, handle
        if issubclass(kind, torch.nn.Module):  # without its dozen empty tables of hooks
            return kind, {name: part for name, part in vars(thing).items() if not _is_empty_table(name, part)}
        if _is_all_in_its_attributes(kind):
            slots = [getattr(thing, name, None) for name in _slots_of(kind)]
            return kind, slots, vars(thing) if kind.__dictoffset__ else None
        with suppress(TypeError):
            content = np.frombuffer(memoryview(thing), np.uint8)
            return kind.__name__, self._content_of(content), thing.tell() if kind is mmap.mmap else None
        return None

    def _content_of(self, array: np.ndarray) -> Any:
        if isinstance(array, np.memmap) and array.mode == "r":  # a file, like any other that the Dataset reads
            whole = array.base if isinstance(array.base, np.ndarray) else array
            return array.filename, array.offset, array.ctypes.data - whole.ctypes.data
        self.arrays.append(array)
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES or (array.dtype.hasobject and array.size > _MOST_OBJECTS):
            raise Obstacle("reads an array that is too large to compare in each epoch")
        if array.dtype.hasobject:
            return array.tolist()
        for piece in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 16):
            self._hash.update(np.ascontiguousarray(piece).view(np.uint8).data)
        return vars(array) if type(array) not in (np.ndarray, np.memmap) else None


class _Pickler(pickle.Pickler):
    describe: Any

    def persistent_id(self, thing: Any) -> Any:
        return self.describe(thing)


class Fingerprints:
    """Remembers those of large parts for a while, and for one epoch at most."""

    def __init__(self) -> None:
        self._large: dict[object, Fingerprint] = {}  # the latest last

    def forget(self) -> None:
        self._large.clear()

    def of(self, part: Any, afresh: bool = False) -> Fingerprint:
        is_method = type(part) in (MethodType, BuiltinFunctionType)  # each mention binds one anew
        key = (id(part.__self__), getattr(part, "__func__", part.__name__)) if is_method else id(part)
        fingerprint = self._large.pop(key, None)
        if fingerprint is None:
            fingerprint = Fingerprint(part)
        elif fingerprint.changes <= _MOST_CHANGES and (afresh or time.perf_counter() > fingerprint.expires):
            earlier, fingerprint = fingerprint, Fingerprint(part)
            fingerprint.changes = earlier.changes
            if fingerprint.digest != earlier.digest:
                fingerprint.changes, fingerprint.expires = earlier.changes + 1, 0.0  # look again straight away
        if fingerprint.changes or not fingerprint.is_small:
            self._large[key] = fingerprint
        if len(self._large) > _MOST_REMEMBERED:
            del self._large[next(iter(self._large))]
        if fingerprint.changes > _MOST_CHANGES:
            raise Obstacle("reads something that keeps changing")
        return fingerprint


def name_in_library(thing: Any) -> str | None:
    """Installed code is known by its name. Raises if it is code that draws, or the like."""
    kind = type(thing)
    if issubclass(kind, ModuleType):
        if not parts.is_installed(thing):
            raise Obstacle(f"uses the module {thing.__name__} as a whole")
        module, name = thing.__name__, ""
    elif kind is BuiltinFunctionType and isinstance(thing.__self__, (type(None), type, ModuleType)):
        module, name = thing.__module__ or "", thing.__name__
    elif (kind is FunctionType or issubclass(kind, type)) and parts.is_installed(thing):
        if kind is FunctionType and _is_made_to_order(thing):
            return None
        module, name = thing.__module__ or "", thing.__name__
        if issubclass(kind, type) and not issubclass(thing, chance.GENERATORS):
            return f"{module}.{thing.__qualname__}"
    elif kind is np.ufunc or kind.__name__ in ("cython_function_or_method", "_ArrayFunctionDispatcher"):
        module, name = getattr(thing, "__module__", None) or "", thing.__name__
    else:
        return None
    if objection := chance.objection_to(module, name):
        raise Obstacle(objection)
    return f"{module}.{name}"


def _is_made_to_order(function: FunctionType) -> bool:
    """Such as a library's decorator around the user's function: what it does depends on what it encloses."""
    inner = getattr(function, "__wrapped__", None)
    if inner is None:
        return "<locals>" in function.__qualname__
    return isinstance(inner, FunctionType) and (not parts.is_installed(inner) or _is_made_to_order(inner))


def _describe_code(thing: Any) -> Any:
    kind = type(thing)
    if kind is FunctionType:
        return _describe_function(thing, parts.MISSING)
    if kind is MethodType and type(thing.__func__) is FunctionType and not parts.is_installed(thing.__func__):
        return _describe_function(thing.__func__, thing.__self__)
    if kind is MethodType:
        return thing.__func__, thing.__self__
    if kind in (BuiltinFunctionType, MethodWrapperType):
        return thing.__name__, thing.__self__
    if kind in (staticmethod, classmethod):
        return (thing.__func__,)
    if kind is property:
        return thing.fget, thing.fset
    if kind is super:
        return (thing.__self__,)
    if issubclass(kind, type):
        members = {name: member for name, member in vars(thing).items() if _is_behaviour(name, member)}
        return thing.__qualname__, thing.__bases__, members
    return None


def _is_behaviour(name: str, member: Any) -> bool:
    if name.startswith(("__", "_abc_")):
        return isinstance(member, FunctionType) and name not in ("__repr__", "__eq__", "__annotate_func__")
    return type(member).__name__ not in ("member_descriptor", "_tuplegetter")


def _describe_function(function: FunctionType, receiver: Any) -> Any:
    """Its code, and the value of each global, enclosed variable and attribute of `self` that it mentions."""
    code = function.__code__
    if parts.is_installed(function):
        return name_of_code(code), [parts.follow(function, ("enclosed", name)) for name in code.co_freevars]
    check_imports(code)
    mentioned = [receiver] if "super" in code.co_names else []
    for root, attributes, is_global in parts.chains_of(code):
        if is_global or root in code.co_freevars:
            value = parts.follow(function, ("global" if is_global else "enclosed", root))
            mentioned.append(parts.reach(value, attributes))
        elif code.co_argcount and root == code.co_varnames[0]:
            mentioned.append(parts.reach(receiver, attributes))
    if receiver is not parts.MISSING and not code.co_argcount:  # a decorator's `*args`
        mentioned.append(receiver)
    return name_of_code(code), mentioned, function.__defaults__, function.__kwdefaults__, vars(function)


def check_imports(code: CodeType) -> None:
    """What a function imports for itself cannot be looked at, so the names have to do."""
    for module in imports_of(code):
        imported = parts.follow(None, ("module", module))
        if imported is not parts.MISSING:
            name_in_library(imported)
        for name in code.co_names:
            if objection := chance.objection_to(module, name):
                raise Obstacle(objection)


@lru_cache(maxsize=4096)
def imports_of(code: CodeType) -> tuple[str, ...]:
    here = [each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"]
    return (*here, *(module for inner in source.nested_in(code) for module in imports_of(inner)))


def _is_empty_table(name: str, part: Any) -> bool:
    return name.startswith("_") and isinstance(part, (dict, set)) and not part


def _describe_handle(thing: Any) -> Any:
    """That a Dataset has opened its file again is no change. Where it stands in the file is one."""
    kind = type(thing)
    name = f"{kind.__module__}.{kind.__name__}"
    if name in _LOCKS or issubclass(kind, logging.Logger):
        return name
    if kind in (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper):
        return thing.name, thing.closed or thing.tell()
    if name in ("h5py._hl.files.File", "h5py._hl.group.Group", "h5py._hl.dataset.Dataset"):
        return (thing.file.filename, thing.name) if thing else "closed"
    if kind.__module__ == "botocore.client" and hasattr(thing, "meta"):
        return thing.meta.endpoint_url
    return None


@cache
def _is_all_in_its_attributes(kind: type) -> bool:
    """As opposed to a class that is written in C, or that inherits from one."""
    if kind.__module__.startswith(_PICKLE_THEIR_CONTENT):
        return False
    makers = (vars(base).get("__new__") for base in kind.__mro__)
    is_made_as_an_object = next(maker for maker in makers if isinstance(maker, BuiltinFunctionType)) is object.__new__
    return is_made_as_an_object and bool(kind.__dictoffset__ or hasattr(kind, "__slots__"))


@cache
def _slots_of(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [name for name, member in members if type(member) is MemberDescriptorType]
