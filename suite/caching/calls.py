"""Which calls the interpreter goes into, and the frame that each begins with."""

import ast
import inspect
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch

from suite.caching import parts, subsets
from suite.caching.compiling import program_of
from suite.caching.frames import FRESH, KEY, Frame, Origin, Part
from suite.caching.parts import Link
from suite.caching.program import COMPOSE, POSITION, RESULT, STEPS, Step

Argument = tuple[Any, Origin]


class Call(NamedTuple):
    frame: Frame
    decided_by: list[tuple[Part, Any]]  # the parts whose outline says that this code runs, with these arguments


def _read(dataset: Any, key: Any) -> Any:
    return dataset[key]


_READ = program_of(_read)  # type: ignore[arg-type]
_DATASET = Part("", ())


def first_frame(dataset: Any, key: Any) -> Frame:
    assert _READ
    frame = Frame(_READ, _read, _DATASET)
    frame.set("dataset", dataset, _DATASET)
    if parts.is_plain(key):
        frame.set("key", key, KEY)
    elif type(key) is torch.Tensor and key.ndim == 0:  # as in `Subset(dataset, torch.randperm(n))`
        frame.set("key", key, Part(repr(key.item()), ()))
    else:
        frame.set("key", key, FRESH)
    return frame


def compile_ahead(dataset: Any) -> None:
    """Forked workers inherit the program, which each would otherwise compile again in every epoch."""
    method = inspect.getattr_static(type(subsets.innermost(dataset)), "__getitem__", None)
    if type(method) is FunctionType and not parts.is_installed(method):
        program_of(method)


def prepare(callee: Any, part: Part, method: str, arguments: list[Argument], keywords: tuple[str, ...]) -> Call | None:
    """None if the call has to be one step."""
    if method == "__call__" and len(arguments) == 1 and not keywords:
        steps = parts.follow(callee, ("steps", None))
        if steps is not parts.COMPUTED:
            frame, steps_part = Frame(COMPOSE, None, Part("", ())), part.then(("steps", None))
            frame.set(STEPS, steps, steps_part)
            frame.set(POSITION, 0, KEY)
            frame.set(RESULT, *arguments[0])
            return Call(frame, [(steps_part, steps)])
    if type(callee) not in (FunctionType, MethodType):
        link = ("method", method)
        callee, part = parts.follow(callee, link), part.then(link)
    receiver = None
    if type(callee) is MethodType:
        receiver = callee.__self__
        arguments = [(receiver, part.then(("attribute", "__self__"))), *arguments]
        callee, part = callee.__func__, part.then(("attribute", "__func__"))
    if type(callee) is not FunctionType or (parts.is_installed(callee) and not _hands_samples_on(receiver)):
        return None
    program = program_of(callee)
    if program is None:
        return None
    call = Call(Frame(program, callee, part), [(part, callee)])
    return call if _bind(call, arguments, keywords) else None


def is_dataset_method(callee: Any, method: str) -> bool:
    owner = callee.__self__ if type(callee) is MethodType else callee
    return isinstance(owner, torch.utils.data.Dataset) and method != "__len__"


def imported_by(step: Step) -> list[tuple[str, list[Link]]]:
    """Each name that an import statement binds, and the way to its value."""
    statement = step.statement
    if isinstance(statement, ast.ImportFrom):
        module = ("module", statement.module)
        return [(alias.asname or alias.name, [module, ("attribute", alias.name)]) for alias in statement.names]
    assert isinstance(statement, ast.Import)
    (alias,) = statement.names
    package = alias.name.partition(".")[0]
    return [(alias.asname, [("module", alias.name)]) if alias.asname else (package, [("module", package)])]


def _hands_samples_on(receiver: Any) -> bool:
    """Of a library's code, only this has both a fixed and a random part that are worth telling apart."""
    is_container = isinstance(receiver, (torch.utils.data.Dataset, torch.nn.Sequential))
    return is_container or type(receiver).__name__ in ("Compose", "StandardTransform")


def _bind(call: Call, arguments: list[Argument], keywords: tuple[str, ...]) -> bool:
    frame, code = call.frame, call.frame.function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    count = len(arguments) - len(keywords)
    may_be_named = names[max(count, code.co_posonlyargcount) :]
    if count > code.co_argcount or not set(keywords).issubset(may_be_named):
        return False
    for name, argument in zip((*names[:count], *keywords), arguments, strict=True):
        frame.set(name, *argument)
    for name in names[count:]:
        if name not in keywords:
            default, part = parts.follow(frame.function, ("default", name)), frame.home.then(("default", name))
            if default is parts.MISSING:
                return False
            frame.set(name, default, KEY if parts.is_plain(default) else part)
            call.decided_by.append((part, default))
    if code.co_flags & inspect.CO_VARARGS:
        frame.set(code.co_varnames[len(names)], (), KEY)
    return not code.co_flags & inspect.CO_VARKEYWORDS
