"""Finds the script's own terms for a loader's arguments: its options, and the keywords of a library that builds it."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import NamedTuple

from torch.utils.data import DataLoader

from suite.script.inside import flags
from suite.system.source import is_launcher
from suite.user_loader import origins
from suite.values.script import TRAINING_ARGUMENTS

_WITH_A_VALUE = ("num_workers", "prefetch_factor", "batch_size")  # an option for any other is a switch
_ARGUMENTS = (*_WITH_A_VALUE, "persistent_workers", "pin_memory")


class Terms(NamedTuple):
    flags: dict[str, str]  # this and the next: by DataLoader argument
    keywords: dict[str, str]
    built_by: str | None


class _Library(NamedTuple):
    """This is what the stack showed while a library was building a loader."""

    function: str | None  # that the script called; None if the command itself is the library's
    stack: tuple[tuple[str, int], ...]
    settings: dict[str, object]  # that the caller may give it by name, with their values


_libraries: dict[str | None, _Library] = {}  # by the digest of the calls, which a loader that is rebuilt keeps


def note(loader: DataLoader) -> None:
    """Call this from the loader's constructor."""
    inside, users = origins.builders(loader)
    origin = origins.origin_of(loader)
    if not inside or origin.library is None or origin.calls in _libraries:
        return
    stack = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in inside)
    if users and not is_launcher(users[0].f_code.co_filename):
        call = inspect.getargvalues(inside[-1])
        further = call.locals.get(call.keywords or "") or {}
        settings = _shared_settings(inside, {name: str(value) for name, value in further.items() if _is_plain(value)})
        settings |= {name: call.locals[name] for name in call.args if _is_plain(call.locals.get(name, ...))}
        _libraries[origin.calls] = _Library(_name_of(inside[-1]), stack, settings)
    else:
        given = {name: value for name, _, value in flags.options()}
        _libraries[origin.calls] = _Library(None, stack, _shared_settings(inside, given))


def _name_of(frame: FrameType) -> str:
    name = frame.f_code.co_name
    return type(frame.f_locals.get("self")).__name__ if name == "__init__" else name


def _is_plain(value: object) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def _shared_settings(frames: list[FrameType], given: dict[str, str]) -> dict[str, object]:
    """Finds the configuration that holds most of the `given` settings. Its other names can be given in the same way."""

    def holds(table: dict[str, object]) -> int:
        return sum(_is_plain(table.get(name, ...)) and str(table[name]) == value for name, value in given.items())

    tables = (table for frame in frames for value in frame.f_locals.values() for table in _tables_in(value))
    best = max(tables, key=lambda table: (holds(table), len(table)), default={})
    return {name: value for name, value in best.items() if _is_plain(value)} if holds(best) else {}


def _tables_in(thing: object) -> Iterator[dict[str, object]]:
    yield (table := _table_of(thing))
    if type(thing) is not dict:
        yield from map(_table_of, table.values())


def _table_of(thing: object) -> dict[str, object]:
    with suppress(AttributeError):
        table = thing if type(thing) is dict else object.__getattribute__(thing, "__dict__")
        if type(table) is dict:
            return table
    return {}


def of(loader: DataLoader) -> Terms:
    origin = origins.origin_of(loader)
    has_training_arguments = origin.library == "transformers"
    library = None if has_training_arguments else _libraries.get(origin.calls)
    found = Terms({}, {}, library and (library.function or origin.library))
    for argument in _ARGUMENTS:
        value = getattr(loader.batch_sampler if argument == "batch_size" else loader, argument, None)
        keyword = TRAINING_ARGUMENTS[argument] if has_training_arguments else argument
        if library:
            if not (own := _keyword_for(argument, value, library)):
                continue
            keyword = own
            if library.function:
                found.keywords[argument] = keyword
        if argument in _WITH_A_VALUE and (flag := _flag_for(keyword, value, origin, library)):
            found.flags[argument] = flag
    return found


def _keyword_for(argument: str, value: object, library: _Library) -> str | None:
    for name in sorted(flags.sources(argument, library.stack) & library.settings.keys()):
        if library.settings[name] == value and not flags.is_overridden(name, value, library.stack):
            return name
    return None


def _flag_for(keyword: str, value: object, origin: origins.Origin, library: _Library | None) -> str | None:
    is_the_command = library is not None and library.function is None
    is_an_option = is_the_command or origin.library == "transformers"
    flag = flags.giving(flags.sources(keyword, origin.stack) | ({keyword} if is_an_option else set()), value)
    if flag or not (library and is_the_command):
        return flag
    # It was left at its default, and is spelt as the command's other options are.
    spellings = (text.replace(name, keyword) for name, text, _ in flags.options() if name in library.settings)
    return next((text for text in spellings if keyword in text), None)
