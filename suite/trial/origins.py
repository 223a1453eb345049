"""Where in the user's code each DataLoader is made."""

import inspect
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from torch.utils.data import DataLoader

from suite.system.authorship import is_users

_ATTRIBUTE, _UNDER_LIGHTNING = "_suite_built_at", "_suite_under_lightning"


@contextmanager
def noting(made: Callable[[DataLoader], None] = lambda loader: None) -> Iterator[None]:
    original = DataLoader.__init__

    @wraps(original)
    def init(loader: DataLoader, *arguments: Any, **keywords: Any) -> None:
        original(loader, *arguments, **keywords)
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            in_a_subclass = frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is loader
            if is_users(frame.f_code.co_filename) and not in_a_subclass:
                vars(loader)[_ATTRIBUTE] = f"{_shortest(frame.f_code.co_filename)}:{line}"
                break
        made(loader)

    DataLoader.__init__ = init
    try:
        yield
    finally:
        DataLoader.__init__ = original


def of(loader: DataLoader) -> str | None:
    return vars(loader).get(_ATTRIBUTE)


def _shortest(file: str) -> str:
    return min(file, os.path.relpath(file), key=len)


def note_lightning(loader: DataLoader) -> None:
    vars(loader)[_UNDER_LIGHTNING] = True


def is_under_lightning(loader: DataLoader) -> bool:
    return _UNDER_LIGHTNING in vars(loader)
