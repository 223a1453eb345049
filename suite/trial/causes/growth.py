"""How much memory a worker comes to copy. Reading a Python object writes to its page, to count the reference."""

import sys
from itertools import islice
from types import ModuleType
from typing import Any

import numpy as np

_LONG, _LOOKED_AT, _DEEPEST = 1000, 200, 8


def copied_bytes(dataset: Any) -> int:
    """Of the Python objects in its long lists, tuples, dictionaries and arrays, from a sample of each."""
    return round(_in_long_collections(dataset, _DEEPEST, {}))


def _in_long_collections(thing: Any, depth: int, seen: dict[int, Any]) -> float:
    if not depth or id(thing) in seen:
        return 0
    seen[id(thing)] = thing  # kept, or a temporary's id would come again
    count, parts = _parts(thing)
    if count < _LONG:
        return sum(_in_long_collections(part, depth - 1, seen) for part in parts)
    counted: set[int] = set()  # an object that many share counts once
    return count * sum(_size(part, 3, counted) for part in parts) / len(parts)


def _size(thing: Any, depth: int, counted: set[int]) -> float:
    if id(thing) in counted:
        return 0
    counted.add(id(thing))
    # Only the page with its header is written to.
    shallow_size = min(sys.getsizeof(thing), 4096)
    count, parts = _parts(thing) if depth else (0, [])
    return shallow_size + (count * sum(_size(part, depth - 1, counted) for part in parts) / len(parts) if parts else 0)


def _parts(thing: Any) -> tuple[int, list[Any]]:
    """How many objects it holds, and all or some of them."""
    if isinstance(thing, np.ndarray):
        thing = thing.ravel() if thing.dtype == object else ()
    elif isinstance(thing, dict):
        flat = [part for pair in islice(thing.items(), _LONG // 2) for part in pair]
        return 2 * len(thing), flat
    elif type(thing) not in (list, tuple):
        thing = _attributes(thing)
    return len(thing), list(thing[:: 1 if len(thing) < _LONG else len(thing) // _LOOKED_AT])


def _attributes(thing: Any) -> list[Any]:
    if isinstance(thing, (type, ModuleType)):
        return []
    if type(thing).__module__.startswith("pandas") and hasattr(thing, "dtypes"):
        columns = [column for _, column in thing.items()] if thing.ndim == 2 else [thing]
        return [column.to_numpy() for column in columns if column.dtype == object]
    return list(getattr(thing, "__dict__", {}).values())
