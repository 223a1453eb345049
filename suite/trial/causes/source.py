"""What the text of a line says: the words to show for it, and the libraries that it names."""

import inspect
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from types import ModuleType
from typing import Any

from suite.system import authorship, source
from suite.trial.causes.lines import Line, LineCosts

_DOTTED_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+)*")
_LONGEST_TEXT = 100
_MOST_LIBRARIES = 2


def place(line: Line) -> str:
    return f"{Path(line.file).name}:{line.number}"


def description(line: Line) -> str:
    where, text = f"{line.function} ({place(line)})", _text(line)
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + "…"
    return f"{where}: {text}" if text else where


def libraries(line: Line, costs: LineCosts) -> list[str]:
    """The one in which the line spends most. Compiled code leaves no trace, so then those that its text names."""
    spent: dict[str, float] = defaultdict(float)
    for charge, cost in costs.charged.items():
        if charge.line == line:
            spent[_package(charge.callee)] += cost
    if costliest := max(spent, key=spent.__getitem__):
        return [costliest]
    values = (_look_up(name, costs.variables[line]) for name in _DOTTED_NAME.findall(_text(line)))
    named = Counter(filter(None, map(_library_of, values)))
    return [library for library, _ in named.most_common(_MOST_LIBRARIES)]


def _text(line: Line) -> str:
    return source.text_of(line.file, line.number)


def _look_up(dotted_name: str, variables: dict[str, Any]) -> Any:
    """Follows the name through the user's objects as far as a library's. It runs none of their code."""
    first, *attributes = dotted_name.split(".")
    value = variables.get(first)
    for attribute in attributes:
        if _library_of(value):
            break
        value = inspect.getattr_static(value, attribute, None)
    return value


def _library_of(value: Any) -> str:
    """Empty for what is the user's own, or built into Python."""
    if isinstance(value, ModuleType):
        name = value.__name__
    elif inspect.isroutine(value) or inspect.isclass(value):
        name = getattr(value, "__module__", None) or ""
    else:
        name = type(value).__module__
    file = getattr(sys.modules.get(name), "__file__", None)
    if name in ("builtins", "__main__") or (file and authorship.is_users(file)):
        return ""
    return _package(name)


def _package(module: str) -> str:
    return module.partition(".")[0].lstrip("_")
