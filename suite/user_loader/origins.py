"""Records where in the user's code each DataLoader is made."""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import dropwhile
from types import FrameType
from typing import NamedTuple

from torch.utils.data import DataLoader

from suite.system.source import is_launcher, is_users, line_at, short_name
from suite.values.spec import digest

# They hold plain values, so that a loader which the user pickles needs nothing of ours.
_BUILT_AT, _ORIGIN, _UNDER_LIGHTNING = "_suite_built_at", "_suite_origin", "_suite_under_lightning"


class Origin(NamedTuple):
    """An origin says where a loader was made. One that a framework has rebuilt keeps the origin of the first."""

    stack: tuple[tuple[str, int], ...] = ()  # the files and lines of the user's code, innermost first
    calls: str | None = None  # a digest of what those lines say, and of the library's functions below them
    library: str | None = None  # the package that called the constructor for the user
    rebuilt_at: str | None = None


@contextmanager
def noting() -> Iterator[None]:
    """Records the origin of each DataLoader that is made meanwhile."""
    original = DataLoader.__init__

    @wraps(original)
    def init(loader: DataLoader, *arguments: object, **keywords: object) -> None:
        original(loader, *arguments, **keywords)
        note(loader)

    DataLoader.__init__ = init
    try:
        yield
    finally:
        DataLoader.__init__ = original


def note(loader: DataLoader) -> None:
    """Records a loader's origin. Call this from `init`, the wrapper of its constructor."""
    library_frames, users = builders(loader)
    library = library_frames[0].f_globals.get("__name__", "").partition(".")[0] if library_frames else None
    if not users and library in ("suite", None):
        return
    nearest = users[0] if users and not (library and is_launcher(users[0].f_code.co_filename)) else library_frames[0]
    source = None if library == "suite" else _rebuilt_from(loader, library_frames)
    if source is not None:
        built_at, origin = of(source), origin_of(source)._replace(rebuilt_at=line_of(nearest))
    else:
        stack = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in users)
        lines = [line_at(file, line) for file, line in stack]
        calls = digest(lines, [frame.f_code.co_name for frame in library_frames])
        built_at, origin = line_of(nearest), Origin(stack, calls, library)
    vars(loader).update({_BUILT_AT: built_at, _ORIGIN: tuple(origin)})


def builders(loader: DataLoader) -> tuple[list[FrameType], list[FrameType]]:
    """Returns the frames that are building a loader: libraries' up to the user's first, and then all of the user's."""
    callers = list(_callers(loader))
    users = [frame for frame in callers if is_users(frame.f_code.co_filename)]
    return callers[: callers.index(users[0])] if users else callers, users


def frames() -> Iterator[FrameType]:
    """Yields the frames of this thread's stack, innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _callers(loader: DataLoader) -> Iterator[FrameType]:
    """Gives the frames above a loader's constructors, which include its subclasses' and Lightning's wrappers."""

    def is_its_method(frame: FrameType) -> bool:
        code = frame.f_code
        return code.co_argcount > 0 and frame.f_locals.get(code.co_varnames[0]) is loader

    from_our_constructor = dropwhile(lambda frame: frame.f_code.co_name != "init", frames())
    return dropwhile(is_its_method, from_our_constructor)


def _rebuilt_from(loader: DataLoader, library_frames: list[FrameType]) -> DataLoader | None:
    datasets = (loader.dataset, getattr(loader.dataset, "__dict__", {}).get("dataset"))  # a stream may be wrapped
    for frame in library_frames:
        for value in frame.f_locals.values():
            is_noted = issubclass(type(value), DataLoader) and _ORIGIN in vars(value)  # some wrappers lie to isinstance
            if is_noted and value is not loader and any(value.dataset is dataset for dataset in datasets):
                return value
    return None


def of(loader: DataLoader) -> str | None:
    return vars(loader).get(_BUILT_AT)


def origin_of(loader: DataLoader) -> Origin:
    return Origin(*vars(loader).get(_ORIGIN, ()))


def running_line() -> str | None:
    """Returns the innermost line of the user's code on this thread's stack."""
    return next((line_of(frame) for frame in frames() if is_users(frame.f_code.co_filename)), None)


def line_of(frame: FrameType) -> str:
    file = frame.f_code.co_filename
    return f"{min(file, os.path.relpath(file), key=len) if is_users(file) else short_name(file)}:{frame.f_lineno}"


def note_lightning(loader: DataLoader) -> None:
    vars(loader)[_UNDER_LIGHTNING] = True


def is_under_lightning(loader: DataLoader) -> bool:
    return _UNDER_LIGHTNING in vars(loader)
