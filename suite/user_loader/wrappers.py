"""Finds the DataLoader inside whatever wraps it, and copies the wrapping around another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import GeneratorType, ModuleType
from typing import Any, TypeVar

from torch.utils.data import DataLoader

from suite.system import internals
from suite.user_loader.aliases import SameLoader
from suite.values.errors import InputError

T = TypeVar("T")

_DEEPEST = 4
_WIDEST = 100  # a longer list holds data, not the stages of a pipeline


def is_loader(thing: object) -> bool:
    return issubclass(type(thing), DataLoader)  # some wrappers lie to isinstance


def loaders_in(thing: object, depth: int = _DEEPEST) -> list[DataLoader]:
    if is_loader(thing):
        return [thing]
    found = (loader for _, part in parts_of(thing) for loader in loaders_in(part, depth - 1)) if depth else ()
    return list({id(loader): loader for loader in found}.values())


def inner_loader(thing: object) -> DataLoader:
    found = loaders_in(thing)
    if len(found) != 1:
        raise InputError(
            f"The training loader is a {type(thing).__name__} that holds {len(found) or 'no'} DataLoaders. "
            "Only one can be tuned: give that, and wrap what comes back as you do now."
        )
    return found[0]


def with_inner(thing: SameLoader, change: Callable[[DataLoader], DataLoader]) -> SameLoader:
    """Copies a wrapper around `change(its loader)`. All that does not lead to the loader is shared."""
    return _rebuilt(thing, change(inner_loader(thing)), _DEEPEST)


def shallow_copy(thing: T) -> T:
    """Copies an object without its `__getattr__` and `__reduce__`, which wrappers forward to their loader."""
    copy = object.__new__(type(thing))
    vars(copy).update(vars(thing))
    return copy


@contextmanager
def swapped(loader: DataLoader, attributes: dict[str, object]) -> Iterator[None]:
    """Gives a loader other attributes for a while. An iterator that starts meanwhile keeps them."""
    theirs = {name: vars(loader)[name] for name in attributes}
    vars(loader).update(attributes)
    try:
        yield
    finally:
        vars(loader).update(theirs)


def _rebuilt(thing: Any, loader: DataLoader, depth: int) -> Any:
    if is_loader(thing):
        return loader
    parts = dict(parts_of(thing))
    if any(internals.is_iterator(part) or isinstance(part, GeneratorType) for part in parts.values()):
        raise InputError(
            f"This {type(thing).__name__} has already begun to read its DataLoader, so it would go on with the old "
            "settings. Give the DataLoader, and wrap what comes back."
        )
    changed = {key: _rebuilt(part, loader, depth - 1) for key, part in parts.items() if loaders_in(part, depth - 1)}
    if type(thing) is dict:
        return thing | changed
    if type(thing) in (list, tuple):
        return type(thing)((parts | changed).values())
    copy = shallow_copy(thing)
    vars(copy).update(changed)
    return copy


def parts_of(thing: Any) -> Iterator[tuple[Any, Any]]:
    if type(thing) in (list, tuple, dict):
        if len(thing) <= _WIDEST:
            yield from thing.items() if isinstance(thing, dict) else enumerate(thing)
    elif not isinstance(thing, (type, ModuleType)):
        yield from getattr(thing, "__dict__", {}).items()
