"""Tells the user's own code from what is installed, and reads its source."""

import ast
import dis
import linecache
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

_OURS = str(Path(__file__).resolve().parents[1]) + "/"
_INSTALLED = (_OURS, sysconfig.get_path("stdlib"), *site.getsitepackages(), "<frozen", "<string>")

_STRING_OR_COMMENT = re.compile(r"""(["'])(?:\\.|(?!\1).)*(?:\1|$)|#.*""")


def is_users(file: str) -> bool:
    if file.startswith(_INSTALLED) or "-packages/" in file or file.endswith(".pyx"):
        return False
    return not str(Path(file).resolve()).startswith(_OURS)


def is_launcher(file: str) -> bool:
    """Tell whether a file is a command that a package has installed."""
    return str(Path(file).parent) == sysconfig.get_path("scripts")


def short_name(file: str) -> str:
    """Name an installed file by its package, as many a library has a dataset.py, and any other by its own name."""
    return file.rpartition("-packages/")[2] if "-packages/" in file else Path(file).name


def users_modules() -> dict[str, ModuleType]:
    """Return the user's own modules that have been imported, by name."""
    modules = {name: module for name, module in list(sys.modules.items()) if type(module) is ModuleType}
    files = {name: vars(module).get("__file__") or "" for name, module in modules.items()}
    return {name: modules[name] for name, file in files.items() if file.endswith(".py") and is_users(file)}


def tree_of(file: str) -> ast.Module:
    """Parse a file. The tree is empty where there is no source, or it has been edited into something else."""
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def definition_of(function: FunctionType) -> ast.FunctionDef | None:
    """Find a function's definition, or return None if it has a decorator or its file no longer says what is running."""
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


class Names(NamedTuple):
    globals: list[str]  # that some code loads
    all: list[str]  # of its globals and attributes


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    parts = [code, *_nested_in(code)]
    loaded = {step.argval for part in parts for step in dis.get_instructions(part) if step.opname == "LOAD_GLOBAL"}
    return Names(sorted(loaded), sorted({name for part in parts for name in part.co_names}))


def parameters_of(file: str, name: str) -> list[str]:
    """List the positional parameters of a function or class, without importing the file that defines it."""
    linecache.checkcache(file)  # it may have been edited since it was last read
    for definition in ast.walk(tree_of(file)):
        if isinstance(definition, (ast.FunctionDef, ast.ClassDef)) and definition.name == name.rpartition(".")[2]:
            return [parameter for parameter in _parameters_in(definition) if parameter not in ("self", "cls")]
    return []


def _parameters_in(definition: ast.FunctionDef | ast.ClassDef) -> list[str]:
    if isinstance(definition, ast.FunctionDef):
        return [argument.arg for argument in (*definition.args.posonlyargs, *definition.args.args)]
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return _parameters_in(member)
    return [ast.unparse(field.target) for field in definition.body if isinstance(field, ast.AnnAssign)]  # a dataclass


def line_at(file: str, line: int) -> str:
    """Return a line as it was written. It may hold a password, so use `text_of` for what is shown or stored."""
    return linecache.getline(file, line).strip()


def text_of(file: str, line: int) -> str:
    """Return a line without its comment and the contents of its strings, which may hold a password."""
    text = line_at(file, line)
    return _STRING_OR_COMMENT.sub(lambda match: '"…"' if match[1] else "", text).strip()
