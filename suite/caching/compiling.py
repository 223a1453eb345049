"""From a function to its program: each step becomes a closure over the function's variables."""

import ast
import copy
import dis
import inspect
from types import CodeType, FunctionType
from typing import Any

from suite.caching import fingerprints, parts, source
from suite.caching.lowering import Lowering, root_of
from suite.caching.program import ENTER, Program, Step

_INNER_FUNCTIONS = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SEE_THE_FRAME = {"locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe"}

_programs: dict[int, tuple[CodeType, Program | None]] = {}


def program_of(function: FunctionType) -> Program | None:
    """None if it can only be run whole."""
    key = id(function.__code__)  # hashing code is slow, and two files may hold equal code
    if key not in _programs:
        try:
            _programs[key] = function.__code__, _compile(function)
        except SyntaxError:
            _programs[key] = function.__code__, None
    return _programs[key][1]


def _compile(function: FunctionType) -> Program | None:
    code = function.__code__
    if code.co_flags & _SUSPENDS or _SEE_THE_FRAME.intersection(code.co_names):
        return None
    definition = source.definition_of(code, function.__qualname__, function.__globals__)
    if definition is None or _assigns_out_of_turn(definition):
        return None
    definition.body = [_Explicit(code).visit(statement) for statement in definition.body]
    global_names = {chain.root for chain in parts.chains_of(code) if chain.is_global}
    used_here = {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}
    lowering = Lowering(definition, {*code.co_varnames, *code.co_cellvars} - used_here)
    variables = {*lowering.local_names, *code.co_freevars, ENTER}
    closures = [
        _closure(str(number), step, variables, global_names - variables) for number, step in enumerate(lowering.steps)
    ]
    compiled = source.compile_inside(sorted(variables), closures, code)
    for number, step in enumerate(lowering.steps):
        step.code = compiled[str(number)].replace(co_name=code.co_name)
        _note_variables(step, step.code, lowering.local_names)
    inner = [node for line in definition.body for node in ast.walk(line) if isinstance(node, _INNER_FUNCTIONS)]
    captured = {name for node in inner for name in _names_in(node)} & set(code.co_cellvars)
    return Program(fingerprints.name_of_code(code), lowering.steps, code, frozenset(captured))


def _assigns_out_of_turn(definition: ast.FunctionDef) -> bool:
    """Steps are cut on the assumption that no variable changes while an expression is being evaluated."""
    for node in (node for statement in definition.body for node in ast.walk(statement)):
        is_function = isinstance(node, ast.FunctionDef)
        if is_function and any(isinstance(inner, (ast.Nonlocal, ast.Global)) for inner in ast.walk(node)):
            return True
        if isinstance(node, (ast.NamedExpr, ast.ClassDef, ast.AsyncFunctionDef)):
            return True
    return False


def _closure(name: str, step: Step, variables: set[str], global_names: set[str]) -> ast.FunctionDef:
    function = source.empty_function(name)
    if step.statement:
        mentioned = _names_in(step.statement)
        for declaration, names in ((ast.Nonlocal, variables), (ast.Global, global_names)):
            if mentioned & names:
                function.body.append(declaration(sorted(mentioned & names)))
        function.body.append(_Returning().visit(copy.deepcopy(step.statement)) if step.on_return else step.statement)
    for node in ast.walk(function):  # for tracebacks
        if "lineno" in node._attributes:
            vars(node).update(lineno=step.line, end_lineno=step.line, col_offset=0, end_col_offset=0)
    return function


def _note_variables(step: Step, code: CodeType, local_names: set[str]) -> None:
    stores = (each.argval for each in dis.get_instructions(code) if each.opname in ("STORE_DEREF", "DELETE_DEREF"))
    step.assigns = tuple(sorted(local_names.intersection(stores)))
    is_simple = isinstance(step.statement, (ast.Assign, ast.Import, ast.ImportFrom))
    step.surely_assigns = frozenset(step.assigns if is_simple else ())
    chains = parts.chains_of(code, unmentioned=step.surely_assigns)
    step.chains = tuple(chain for chain in chains if chain.root != ENTER)
    operands = [operand.id for operand in step.operands if isinstance(operand, ast.Name)]
    step.reads = tuple(sorted(local_names.intersection([*operands, *(chain.root for chain in chains)])))
    altered = [root_of(target, ast.Attribute, ast.Subscript) for target in _altered_by(step.statement or ast.Pass())]
    step.alters = tuple(root.id for root in altered if isinstance(root, ast.Name))


def _altered_by(statement: ast.stmt) -> list[ast.expr]:
    nodes = list(ast.walk(statement))
    places = [node for node in nodes if isinstance(node, (ast.Subscript, ast.Attribute))]
    written = [place for place in places if not isinstance(place.ctx, ast.Load)]
    return [*written, *(node.target for node in nodes if isinstance(node, ast.AugAssign))]


def _names_in(tree: ast.AST) -> set[str]:
    """Of variables, also where `import`, `def`, `except` or `case` binds them."""
    names = (getattr(node, field, None) for node in ast.walk(tree) for field in ("id", "name", "asname", "rest"))
    return {name.partition(".")[0] for name in names if isinstance(name, str)}


class _Explicit(ast.NodeTransformer):
    """Spells out what means something only in the function as a whole."""

    def __init__(self, code: CodeType) -> None:
        self._code = code

    def visit_FunctionDef(self, node: ast.AST) -> Any:
        return node

    visit_Lambda = visit_FunctionDef

    def visit_Call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args:
            node.args = [ast.Name(name, ast.Load()) for name in ("__class__", *self._code.co_varnames[:1])]
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        plain = ast.Assign([node.target], self.visit(node.value)) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def visit_Global(self, node: ast.stmt) -> Any:
        return ast.copy_location(ast.Pass(), node)  # each step declares what it needs

    visit_Nonlocal = visit_Global


class _Returning(ast.NodeTransformer):
    """A step that returns from its function gives the value in a tuple; any other gives None."""

    def visit_FunctionDef(self, node: ast.AST) -> Any:
        return node

    def visit_Return(self, node: ast.Return) -> Any:
        return ast.Return(ast.Tuple([node.value or ast.Constant(None)], ast.Load()))
