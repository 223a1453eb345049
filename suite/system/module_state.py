"""What the user's modules hold now, such as a configuration that the script has filled in.

A pickle names a module and does not hold it, so another process would import it with its defaults.
"""

import inspect
import io
import pickle
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from suite.system.authorship import users_modules
from suite.system.pickling import Pickler

_LARGEST = 64 << 20  # bytes, of one value

State = dict[tuple[str, ...], bytes]  # by module, class if any, and name


def capture() -> State:
    state = {}
    for place, owner in _owners():
        for name, value in list(vars(owner).items()):
            if _is_data(name, value) and (pickled := _pickled(value)):
                state[*place, name] = pickled
    return state


def restore(state: State) -> None:
    """In the modules that have been imported here. A value that is as it was stays the same object."""
    owners = dict(_owners())
    for (*place, name), pickled in state.items():
        owner = owners.get(tuple(place))
        if owner is not None and (name not in vars(owner) or _pickled(vars(owner)[name]) != pickled):
            with suppress(Exception):  # it may be anything, and the data may have no use for it
                setattr(owner, name, pickle.loads(pickled))


def _owners() -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, module in users_modules().items():
        if name not in ("__main__", "__mp_main__"):  # its code is pickled by value, with all that it uses
            yield (name,), module
            classes = [own for own in vars(module).values() if issubclass(type(own), type) and own.__module__ == name]
            yield from (((name, own.__qualname__), own) for own in classes)


def _is_data(name: str, value: Any) -> bool:
    kind = type(value)
    is_code = issubclass(kind, type) or hasattr(kind, "__get__") or inspect.ismodule(value)
    is_model = hasattr(kind, "state_dict") and not kind.__module__.startswith("torchvision.transforms")
    return not (name.startswith("__") or is_code or is_model)


def _pickled(value: Any) -> bytes | None:
    with suppress(Exception):
        Pickler(content := _Limited()).dump(value)
        return content.getvalue()
    return None


class _Limited(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > _LARGEST:
            raise OverflowError
        return super().write(content)
