"""Reads the user's source code: the syntax tree of a file or a function, and the text of a line."""

import ast
import linecache
import re
from collections.abc import Iterator
from types import CodeType, FunctionType

_STRING_OR_COMMENT = re.compile(r"""(["'])(?:\\.|(?!\1).)*(?:\1|$)|#.*""")


def tree_of(file: str) -> ast.Module:
    """Returns an empty tree where there is no source, or it has been edited into something else."""
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def definition_of(function: FunctionType) -> ast.FunctionDef | None:
    """Returns None if the function has a decorator, or its file no longer says what is running."""
    code = function.__code__
    tree = tree_of(code.co_filename)
    try:
        if code not in _nested_in(compile(tree, code.co_filename, "exec", dont_inherit=True)):
            return None
    except SyntaxError:  # such as a notebook's cell with an `await`
        return None
    named = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == code.co_name)
    return next((node for node in named if node.lineno == code.co_firstlineno), None)


def _nested_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_in(constant)


def text_of(file: str, line: int) -> str:
    """Returns a line without its comment and the contents of its strings, which may hold a password."""
    text = linecache.getline(file, line).strip()
    return _STRING_OR_COMMENT.sub(lambda match: '"…"' if match[1] else "", text).strip()
