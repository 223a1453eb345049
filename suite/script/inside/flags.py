"""Finds the option of the script's command line from which an argument of its DataLoader came.

An option counts if the user's code passes its name on, through any chain of assignments and keyword arguments,
to that argument, and if it has the value that the loader has.
"""

import ast
import sys
from collections.abc import Iterator
from functools import cache, wraps
from typing import TYPE_CHECKING, Any

from suite.system.source import tree_of

if TYPE_CHECKING:
    from argparse import Action

_tree = cache(tree_of)

_options: list["Action"] = []
_parsed: dict[str, object] = {}


def watch_parsers() -> None:
    """An option that is left at its default is not on the command line, so only its parser knows of it."""
    import argparse

    construct, parse = argparse.Action.__init__, argparse.ArgumentParser.parse_known_args

    @wraps(construct)
    def init(action: argparse.Action, *arguments: Any, **keywords: Any) -> None:
        construct(action, *arguments, **keywords)
        _options.append(action)

    @wraps(parse)
    def parse_known_args(*arguments: Any, **keywords: Any) -> Any:
        namespace, rest = parse(*arguments, **keywords)
        _parsed.update(vars(namespace))
        return namespace, rest

    argparse.Action.__init__ = init  # type: ignore[method-assign,assignment]
    argparse.ArgumentParser.parse_known_args = parse_known_args  # type: ignore[method-assign]


def giving(names: set[str], value: object) -> str | None:
    """Returns the text that sets one of these names to this value: `--workers ` or `data.workers=`."""
    return next((text for name, text, given in options() if name in names and given == str(value)), None)


def options() -> Iterator[tuple[str, str, str]]:
    """Yields each option's name in the code, its text on the command line, and its value."""
    for action in _options:
        if action.option_strings and action.nargs != 0 and action.dest in _parsed:
            yield action.dest, f"{max(action.option_strings, key=len)} ", str(_parsed[action.dest])
    for word, following in zip(sys.argv[1:], [*sys.argv[2:], ""], strict=False):  # Hydra's, Click's and the like
        flag, equals, value = word.partition("=")
        name = flag.lstrip("-+").rpartition(".")[2].replace("-", "_")
        if equals:
            yield name, f"{flag}=", value
        elif flag.startswith("--"):
            yield name, f"{flag} ", following


def sources(keyword: str, stack: tuple[tuple[str, int], ...]) -> set[str]:
    """Finds the names whose values may reach `keyword` of the call at the innermost line of `stack`."""
    if not stack:
        return set()
    bindings = [binding for file in dict(stack) for binding in _bindings(_tree(file))]
    file, line = stack[0]
    calls = [node for node in ast.walk(_tree(file)) if isinstance(node, ast.Call) and node.lineno == line]
    at_the_call = [source for call in calls for target, source in _bindings(call) if target == keyword]
    names = set(at_the_call or [source for target, source in bindings if target == keyword])
    while more := {source for target, source in bindings if target and target in names} - names:
        names |= more
    return {name for name in names if name}


def is_overridden(name: str, value: object, stack: tuple[tuple[str, int], ...]) -> bool:
    """Tells whether the code itself sets an attribute of that name to this value, whatever it was given."""
    assignments = [node for file in dict(stack) for node in ast.walk(_tree(file)) if isinstance(node, ast.Assign)]
    constant = [node for node in assignments if isinstance(node.value, ast.Constant) and node.value.value == value]
    return any(
        isinstance(target, ast.Attribute) and target.attr == name for node in constant for target in node.targets
    )


def _bindings(tree: ast.AST) -> Iterator[tuple[str | None, str | None]]:
    """Yields each name that is given a value, with each name that this value may come from."""
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword):
            yield from ((node.arg, source) for source in _choices(node.value))
        elif isinstance(node, ast.Assign):
            yield from ((_name(target), source) for target in node.targets for source in _choices(node.value))
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                yield from ((_text(key), source) for source in _choices(value))


def _choices(node: ast.AST) -> list[str | None]:
    """Looks through `min(workers, cores)` and `workers if training else 0`."""
    match node:
        case ast.Call(ast.Name("min"), parts):
            return [name for part in parts for name in _choices(part)]
        case ast.IfExp(_, first, second):
            return _choices(first) + _choices(second)
    return [_name(node)]


def _name(node: ast.AST) -> str | None:
    """Returns `workers` for each of workers, args.workers and config["workers"]."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    return _text(node.slice) if isinstance(node, ast.Subscript) else None


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
