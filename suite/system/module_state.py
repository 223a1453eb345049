"""Saves and restores what the user's modules hold now, such as a configuration that the script has filled in.

A pickle names a module and does not hold it, so another process would import it with its defaults.
"""

import inspect
import io
import pickle
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from suite.system.pickling import Pickler
from suite.system.source import users_modules

_LARGEST = 64 << 20  # bytes, of one value

State = dict[tuple[str, ...], bytes]  # by module, class if any, and name


class _TooLarge(Exception):
    pass


def capture() -> tuple[State, list[str]]:
    """Return the state, and the names of the values that are too large to be part of it."""
    state, too_large = {}, []
    for place, owner in _owners():
        for name, value in list(vars(owner).items()):
            if not _is_data(name, value):
                continue
            try:
                state[(*place, name)] = _pickled(value)
            except _TooLarge:
                too_large.append(".".join((*place, name)))
            except Exception:  # it may be anything, and the data may have no use for it
                continue
    return state, too_large


def describe_too_large(names: list[str]) -> str:
    return (
        f"Trials get no value of a module past {_LARGEST >> 20} MB, so they have {', '.join(names)} as an import "
        "leaves it. If the data needs what was put there later, keep that in the Dataset."
    )


def restore(state: State) -> None:
    """Set the values in the modules that have been imported here. One that has not changed stays the same object."""
    owners = dict(_owners())
    for (*place, name), pickled in state.items():
        owner = owners.get(tuple(place))
        if owner is not None and not _holds(owner, name, pickled):
            with suppress(Exception):  # it may be anything, and the data may have no use for it
                setattr(owner, name, pickle.loads(pickled))


def _owners() -> Iterator[tuple[tuple[str, ...], object]]:
    for name, module in users_modules().items():
        if name not in ("__main__", "__mp_main__"):  # its code is pickled by value, with all that it uses
            yield (name,), module
            classes = [
                kind for kind in vars(module).values() if issubclass(type(kind), type) and kind.__module__ == name
            ]
            yield from (((name, kind.__qualname__), kind) for kind in classes)


def _is_data(name: str, value: object) -> bool:
    kind = type(value)
    is_code = issubclass(kind, type) or hasattr(kind, "__get__") or inspect.ismodule(value)
    is_model = hasattr(kind, "state_dict") and not kind.__module__.startswith("torchvision.transforms")
    return not (name.startswith("__") or is_code or is_model)


def _holds(owner: object, name: str, pickled: bytes) -> bool:
    with suppress(Exception):
        return _pickled(vars(owner)[name]) == pickled
    return False


def _pickled(value: object) -> bytes:
    Pickler(content := _Limited()).dump(value)
    return content.getvalue()


class _Limited(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > _LARGEST:
            raise _TooLarge
        return super().write(content)
