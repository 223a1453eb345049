"""The parts of a Dataset that code reads: which names it mentions, and how to reach them without running any of it."""

import dis
import sys
from enum import Enum
from functools import cache, lru_cache
from pathlib import PurePath
from types import (
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

import numpy as np
import torch

from suite.caching import source
from suite.system.authorship import is_users
from suite.tasks.compose import steps_of


class Absent(Enum):
    MISSING = "is not there"
    COMPUTED = "is known only by running code"


MISSING, COMPUTED = Absent

Link = tuple[str, Any]  # a key of `_FOLLOW`, and its argument
Path = tuple[Link, ...]

_PLAIN_TYPES = {type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device, Absent}
_PLAIN_BASES = (np.number, np.bool_, np.character, PurePath, Enum)
_LONGEST_PLAIN_TUPLE = 16
_BINDS = (FunctionType, MethodDescriptorType, WrapperDescriptorType, classmethod, staticmethod)
_INDEXED = (list, tuple, dict, np.ndarray, torch.Tensor, torch.nn.Sequential, torch.nn.ModuleList)
_ATTRIBUTE_OPERATIONS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")


def is_plain(value: Any) -> bool:
    """Whether it cannot change, so that it can be compared and shared as a number can."""
    kind = type(value)
    if kind in _PLAIN_TYPES:
        return True
    if kind is tuple or kind is torch.Size:
        return len(value) <= _LONGEST_PLAIN_TUPLE and all(map(is_plain, value))
    return issubclass(kind, _PLAIN_BASES)


def is_installed(thing: FunctionType | type | ModuleType) -> bool:
    """As opposed to the user's own code, which may have no file at all."""
    if isinstance(thing, FunctionType):
        file = thing.__globals__.get("__file__")
        return _is_installed_file(file) if file else False
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    if module is None:
        return False
    file = vars(module).get("__file__")
    return _is_installed_file(file) if file else module.__name__ != "__main__"


def is_library(value: Any) -> bool:
    return isinstance(value, ModuleType) and is_installed(value)


@cache
def _is_installed_file(file: str) -> bool:
    return not is_users(file)


class Chain(NamedTuple):
    """A mention such as `self.transform.size`."""

    root: str
    attributes: tuple[str, ...]
    is_global: bool


@lru_cache(maxsize=4096)
def chains_of(code: CodeType, unmentioned: frozenset[str] = frozenset()) -> tuple[Chain, ...]:
    """From its bytecode, so no source is needed. An assignment is a mention too, except to `unmentioned`."""
    chains: list[Chain] = []
    is_open = False
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation in _ATTRIBUTE_OPERATIONS and is_open:
            chains[-1] = chains[-1]._replace(attributes=(*chains[-1].attributes, name))
            is_open = operation.startswith("LOAD")
        elif operation.endswith(("_GLOBAL", "_DEREF")) or "LOAD_FAST" in operation:
            names = name if isinstance(name, tuple) else (name,)  # Python 3.13 loads two variables at once
            is_open = "LOAD" in operation
            if "FAST" in operation:  # from Python 3.13 on, this is also how a cell is handed to an inner function
                is_open = names[-1] not in (*code.co_cellvars, *code.co_freevars)
                names = tuple(each for each in names if each not in (*code.co_cellvars, *code.co_freevars))
            elif not is_open and name in unmentioned:
                continue
            chains += [Chain(each, (), operation.endswith("_GLOBAL")) for each in names]
        elif operation != "EXTENDED_ARG":
            is_open = False
    for inner in source.nested_in(code):
        chains += [chain for chain in chains_of(inner) if chain.is_global or chain.root in inner.co_freevars]
    return tuple(dict.fromkeys(chains))


def follow(owner: Any, link: Link) -> Any:
    return owner if type(owner) is Absent else _FOLLOW[link[0]](owner, link[1])


def reach(owner: Any, attributes: tuple[str, ...]) -> Any:
    """What decides the value of `owner.a.b`: that value, or the property or object that would compute it."""
    for name in attributes:
        value = attribute(owner, name)
        if value is COMPUTED:
            descriptor = _class_attribute(type(owner).__mro__, name)
            is_property = type(descriptor) is property and isinstance(descriptor.fget, FunctionType)
            if is_property and descriptor.fset is None:
                return MethodType(descriptor.fget, owner)
            return owner
        owner = value
    return owner


def attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is Absent:
        return owner
    if kind is MethodType and name in ("__func__", "__self__"):  # on the way to every guard, so worth a short cut
        return getattr(owner, name)
    if issubclass(kind, ModuleType):
        return getattr(owner, name, MISSING) if is_installed(owner) else vars(owner).get(name, COMPUTED)
    if kind is super:
        lineage = type(owner.__self__).__mro__
        return _bound(_class_attribute(lineage[lineage.index(owner.__thisclass__) + 1 :], name), owner.__self__)
    if issubclass(kind, type):
        found = _class_attribute(owner.__mro__, name)
        return found.__get__(None, owner) if isinstance(found, _BINDS) else _bound(found, None, COMPUTED)
    if type(kind.__getattribute__) is not WrapperDescriptorType:
        return COMPUTED
    found = _class_attribute(kind.__mro__, name)
    if type(found) is MemberDescriptorType:  # a slot
        return getattr(owner, name, MISSING)
    if hasattr(type(found), "__set__"):
        return COMPUTED
    if kind.__dictoffset__ and name in vars(owner):
        return vars(owner)[name]
    fallback = getattr(kind, "__getattr__", None)
    if found is MISSING and fallback:
        return getattr(owner, name, MISSING) if fallback is torch.nn.Module.__getattr__ else COMPUTED
    return _bound(found, owner)


def _class_attribute(lineage: tuple[type, ...], name: str) -> Any:
    for base in lineage:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def _bound(found: Any, owner: Any, if_missing: Absent = MISSING) -> Any:
    if found is MISSING:
        return if_missing
    if isinstance(found, _BINDS):
        return found.__get__(owner, type(owner))
    return COMPUTED if hasattr(type(found), "__get__") else found


def _item(container: Any, key: Any) -> Any:
    if type(container) not in _INDEXED:
        return COMPUTED
    try:
        return container[key]
    except (LookupError, TypeError, ValueError):
        return MISSING


def _length(container: Any, _: None) -> Any:
    if type(container) not in _INDEXED or getattr(container, "ndim", 1) == 0:
        return COMPUTED
    return len(container)


def _method(owner: Any, name: str) -> Any:
    """As an operator finds it: on the class."""
    found = _class_attribute(type(owner).__mro__, name)
    if found is torch.nn.Module.__call__:
        has_hooks = any(hooks for name, hooks in vars(owner).items() if name.endswith("_hooks"))
        return COMPUTED if has_hooks else attribute(owner, "forward")
    return MethodType(found, owner) if type(found) is FunctionType else COMPUTED


def _global(function: Any, name: str) -> Any:
    found = function.__globals__.get(name, MISSING)
    return function.__builtins__.get(name, MISSING) if found is MISSING else found


def _enclosed(function: FunctionType, name: str) -> Any:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    try:
        return cells[name].cell_contents
    except ValueError:
        return MISSING


def _default(function: FunctionType, name: str) -> Any:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    return (defaults | (function.__kwdefaults__ or {})).get(name, MISSING)


_FOLLOW: dict[str, Any] = {
    "attribute": attribute,
    "reach": reach,
    "item": _item,
    "length": _length,
    "method": _method,
    "global": _global,
    "enclosed": _enclosed,
    "default": _default,
    "module": lambda _, name: sys.modules.get(name, MISSING),
    "super": lambda owner, depth: super(type(owner).__mro__[depth], owner),
    "steps": lambda compose, _: steps_of(compose) or COMPUTED,
}
