"""Enters the script where a DataLoader is built, and where its iterator is made, which every loader must pass."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial, update_wrapper, wraps
from types import MethodType
from typing import Any

import torch
from torch.utils.data import DataLoader, get_worker_info

from suite.system import internals
from suite.user_loader import origins

Make = Callable[[], Iterator[object]]  # makes the loader's own iterator
_WITHOUT_SUPER = ("torchdata.",)  # its subclass of DataLoader does not call DataLoader's constructor

_patches = ExitStack()


class Listener:
    """A listener hears of each DataLoader of the process, after Lightning and Accelerate have rebuilt theirs."""

    def made(self, loader: DataLoader) -> None:
        """The loader has been built, though a subclass's constructor may go on."""

    def meet(self, loader: DataLoader) -> None:
        """The loader is about to be used, and may still be changed. This is called again and again."""

    def iterate(self, loader: DataLoader, own: Make) -> Iterator[object]:
        """Stands for `iter(loader)`, which need not make an iterator: workers may persist, or one may run on."""
        return own()

    def iterator(self, loader: DataLoader, make: Make) -> Iterator[object]:
        """Stands for the making of an iterator."""
        return make()


class _Method:
    """This stands in for a method. A class that is pickled by value, as the script's own are, takes the real one."""

    def __init__(self, real: Callable[..., Any], ours: Callable[..., Any]) -> None:
        update_wrapper(self, real)
        self._real, self._ours = real, ours

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        return self._ours(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[object, ...]:
        return copy.copy, (self._real,)


def listen(listener: Listener) -> None:
    def through(hook: Callable[[DataLoader, Make], Iterator[object]], loader: DataLoader, own: Make) -> Any:
        if get_worker_info():
            return own()
        listener.meet(loader)
        return hook(loader, own)

    def patch(kind: Any) -> None:
        construct, iterate = kind.__init__, kind.__iter__

        @wraps(construct)
        def init(loader: DataLoader, *arguments: object, **keywords: object) -> None:
            construct(loader, *arguments, **keywords)
            origins.note(loader)
            listener.made(loader)

        @partial(_Method, iterate)
        def iterator(loader: DataLoader) -> Iterator[object]:
            if type(loader).__iter__ is not iterator:  # a subclass has called it
                return iterate(loader)
            return through(listener.iterate, loader, partial(iterate, loader))

        if kind is DataLoader or ("__init__" in vars(kind) and kind.__module__.startswith(_WITHOUT_SUPER)):
            replace(kind, "__init__", init)
        if not isinstance(iterate, _Method):  # its own, or that of a mixin
            replace(kind, "__iter__", iterator)
        internals.intercept_iterators(kind, partial(through, listener.iterator), replace)

    def subclassed(kind: Any, **keywords: object) -> None:
        super(DataLoader, kind).__init_subclass__(**keywords)
        patch(kind)

    patch(DataLoader)
    replace(DataLoader, "__init_subclass__", classmethod(subclassed))


def replace(owner: object, name: str, value: object) -> None:
    if name in vars(owner):
        _patches.callback(setattr, owner, name, vars(owner)[name])
    else:
        _patches.callback(delattr, owner, name)
    setattr(owner, name, value)


def call_before(owner: object, name: str, hook: Callable[[], None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def hooked(*arguments: object, **keywords: object) -> object:
        hook()
        return original(*arguments, **keywords)

    replace(owner, name, hooked)


def remove_all() -> None:
    _patches.close()


def is_first_rank() -> bool:
    return not has_ranks() or torch.distributed.get_rank() == 0


def has_ranks() -> bool:
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1
