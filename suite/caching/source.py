"""The syntax tree of a function, provided that its file still says what is running."""

import __future__

import ast
import dis
import inspect
import linecache
import tokenize
from collections.abc import Iterable
from types import CodeType
from typing import Any

# How a method is called depends on the imports of the whole file, of which we compile one function.
_VARYING = ("PUSH_NULL", "NOP", "EXTENDED_ARG")
_SAME_AS = {"LOAD_METHOD": "LOAD_ATTR", "CALL_METHOD": "CALL_FUNCTION"}
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


def definition_of(code: CodeType, qualified_name: str, module_globals: dict[str, Any]) -> ast.FunctionDef | None:
    lines = linecache.getlines(code.co_filename, module_globals)[code.co_firstlineno - 1 :]
    try:
        text = "".join(inspect.getblock(lines))
        is_indented = text[:1].isspace()
        (definition,) = ast.parse("if True:\n" + text).body[0].body if is_indented else ast.parse(text).body  # type: ignore[attr-defined]
        if not isinstance(definition, ast.FunctionDef):
            return None
        ast.increment_lineno(definition, code.co_firstlineno - 1 - is_indented)
        _mangle(definition, qualified_name)
        compiled = compile_inside(code.co_freevars, [definition], code)[definition.name]
    except (SyntaxError, ValueError, tokenize.TokenError):
        return None
    return definition if meaning_of(compiled) == meaning_of(code) else None


def compile_inside(variables: Iterable[str], functions: list[ast.FunctionDef], like: CodeType) -> dict[str, CodeType]:
    """The functions' code, by name, as closures over those variables."""
    outer = empty_function("outer")
    outer.args.args = [ast.arg(name) for name in variables]
    outer.body += functions
    module = ast.fix_missing_locations(ast.Module([outer], []))
    flags = like.co_flags & __future__.annotations.compiler_flag
    (compiled,) = nested_in(compile(module, like.co_filename, "exec", flags, dont_inherit=True))
    return {code.co_name: code for code in nested_in(compiled)}


def empty_function(name: str) -> ast.FunctionDef:
    function: Any = ast.parse("def function(): pass").body[0]
    function.name = name
    return function


def nested_in(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def meaning_of(code: CodeType) -> list[Any]:
    """Its instructions, in a form that is the same wherever it was compiled."""
    instructions: list[dis.Instruction] = []
    positions = {}
    for instruction in dis.get_instructions(code):
        positions[instruction.offset] = len(instructions)
        if instruction.opname not in _VARYING:
            instructions.append(instruction)
    meaning = []
    for instruction in instructions:
        argument = instruction.argval
        if instruction.opcode in _JUMPS:
            argument = positions[argument]
        elif isinstance(argument, CodeType):
            argument = meaning_of(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        elif isinstance(argument, str) and "<locals>" in argument:  # Python 3.10 loads an inner function's full name
            argument = None
        meaning.append((_SAME_AS.get(instruction.opname, instruction.opname), repr(argument)))
    return meaning


def _mangle(definition: ast.FunctionDef, qualified_name: str) -> None:
    """Inside a class, `self.__load` stands for `self._Class__load`."""
    class_name = qualified_name.rpartition(".")[0].rpartition(".")[2].lstrip("_")
    for node in ast.walk(definition):
        if class_name and isinstance(node, ast.Attribute) and node.attr[:2] == "__" and node.attr[-2:] != "__":
            node.attr = f"_{class_name}{node.attr}"
