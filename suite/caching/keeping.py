"""`--keep`: finds the user's own functions by their names, and remembers them by their arguments."""

import inspect
import os
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from suite.caching import hooks, keys
from suite.caching.call import Call
from suite.system import source
from suite.values.errors import InputError


def functions(dataset: Any) -> Iterator[tuple[str, Any, type | None]]:
    """Yields each of the user's functions that a Dataset can reach, with its name for --keep and its class."""
    for thing in hooks.reachable(dataset):
        if issubclass(type(thing), type):
            for name, value in vars(thing).items():
                if _is_users(function := hooks.real_function(value)):
                    yield f"{thing.__name__}.{name}", function, thing
        elif hooks.is_users_code(thing) and thing.__qualname__.rpartition("<locals>.")[2].isidentifier():
            yield thing.__name__, thing, None  # neither a method nor a lambda


def _is_users(function: Any) -> bool:
    return type(function) is FunctionType and hooks.is_users_code(inspect.unwrap(function))


def find(name: str, dataset: Any) -> list[tuple[Any, type | None]]:
    """Returns the functions of that name, each with its class. A validation set may reach none of those that exist."""
    found = [(function, owner) for known, function, owner in functions(dataset) if known == name]
    first = name.partition(".")[0]
    elsewhere = [vars(module).get(first) for module in source.users_modules().values()] if not found else []
    found = found or [(function, owner) for known, function, owner in functions(elsewhere) if known == name]
    if not found:
        known = ", ".join(dict.fromkeys(known for known, _, _ in functions(dataset))) or "none of yours"
        raise InputError(f"--keep {name} names no function of your own. Write Class.method. The Dataset has: {known}.")
    return found


def by_arguments(held: dict[int, int], call: Call, /, *args: Any, **kwargs: Any) -> Any:
    """`held` numbers the objects that the Dataset holds. Those count by identity, as `self` does."""

    def described(value: Any) -> object:
        if isinstance(value, (str, os.PathLike)) and os.path.isfile(value):
            return value, keys.Stamp(value)
        return (..., held[id(value)]) if id(value) in held else value

    inputs = list(map(described, args)), {name: described(value) for name, value in kwargs.items()}
    return call.remember(inputs, lambda: call.real(*args, **kwargs))
