"""Tells the user's own code from what is installed, and reads its source."""

import ast
import linecache
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

_OURS = str(Path(__file__).resolve().parents[1]) + "/"
_INSTALLED = (_OURS, sysconfig.get_path("stdlib"), *site.getsitepackages(), "<frozen", "<string>")


def is_users(file: str) -> bool:
    if file.startswith(_INSTALLED) or "-packages/" in file or file.endswith(".pyx"):
        return False
    return not str(Path(file).resolve()).startswith(_OURS)


def users_modules() -> dict[str, ModuleType]:
    """Those that have been imported."""
    modules = {name: module for name, module in list(sys.modules.items()) if type(module) is ModuleType}
    files = {name: vars(module).get("__file__") or "" for name, module in modules.items()}
    return {name: modules[name] for name, file in files.items() if file.endswith(".py") and is_users(file)}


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
