"""Breaks a function into steps. What is not taken apart here, such as a `while` loop, stays one step."""

import ast
import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from suite.caching.program import ENTER, ERROR, RESULT, Kind, Label, Operand, Step

# Expressions that evaluate all of these fields, in this order.
_EAGER_FIELDS: dict[type, tuple[str, ...]] = {
    ast.Attribute: ("value",),
    ast.BinOp: ("left", "right"),
    ast.UnaryOp: ("operand",),
    ast.Subscript: ("value", "slice"),
    ast.Slice: ("lower", "upper", "step"),
    ast.Tuple: ("elts",),
    ast.List: ("elts",),
}


class Lowering:
    def __init__(self, definition: ast.FunctionDef, local_names: set[str]) -> None:
        self.steps: list[Step] = []
        self.local_names = local_names | {RESULT, ERROR}
        self._line = definition.lineno
        self._on_error: Label | None = None
        self._on_return = end = Label()
        self._block([*definition.body, ast.Return(None, lineno=self._line)])
        self._place(end)
        self._emit(Kind.END, operands=(_load(RESULT),))

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._line = statement.lineno
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.Expr(value=ast.Constant()):
                pass
            case ast.Expr():
                self._operand(node.value)
            case ast.Assign(targets=[target]):
                self._assign(target, node.value)
            case ast.AugAssign(target=ast.Name(id=name)) if name in self.local_names:
                self._run(ast.AugAssign(node.target, node.op, self._operand(node.value)))
            case ast.Return():
                self._evaluate(node.value or ast.Constant(None), RESULT)
                self._emit(Kind.JUMP, jump=self._on_return)
            case ast.If():
                otherwise, end = Label(), Label()
                self._jump_unless(node.test, otherwise)
                self._block(node.body)
                self._emit(Kind.JUMP, jump=end)
                self._place(otherwise)
                self._block(node.orelse)
                self._place(end)
            case ast.With():
                self._with(node.items, node.body)
            case ast.Try(finalbody=[]):
                self._try(node)
            case ast.For(orelse=[]) if not _contains(node, ast.Break, ast.Continue):
                self._for(node)
            case ast.Import(names=[_]) | ast.ImportFrom(level=0):
                self._emit(Kind.IMPORT, statement=node)
            case _:
                self._run(node)

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name) and target.id in self.local_names:
            self._evaluate(value, target.id)
        else:
            self._run(ast.Assign([target], self._operand(value)))

    def _with(self, items: list[ast.withitem], body: list[ast.stmt]) -> None:
        if not items:
            self._block(body)
            return
        block, value = self._temporary(), self._temporary()
        entering = ast.Call(_load(ENTER), [self._operand(items[0].context_expr)], [])
        self._run(ast.Assign([ast.Tuple([_store(block), _store(value)], ast.Store())], entering))
        failed, returned, end = Label(), Label(), Label()
        with self._leaving_to(failed, returned):
            if items[0].optional_vars:
                self._assign(items[0].optional_vars, _load(value))
            self._with(items[1:], body)
        self._call_method(block, "leave")
        self._emit(Kind.JUMP, jump=end)
        self._place(returned)
        self._call_method(block, "leave")
        self._emit(Kind.JUMP, jump=self._on_return)
        self._place(failed)
        self._call_method(block, "fail", _load(ERROR))
        self._place(end)

    def _try(self, node: ast.Try) -> None:
        failed, end = Label(), Label()
        with self._leaving_to(failed, self._on_return):
            self._block(node.body)
        self._block(node.orelse)
        self._emit(Kind.JUMP, jump=end)
        self._place(failed)
        self._run(ast.Try([ast.Raise(_load(ERROR), None)], node.handlers, [], []))
        self._place(end)

    def _for(self, node: ast.For) -> None:
        """Twice: whole, which is fast, and in steps, for a loop over transforms of which only the first are fixed."""
        sequence, position, item = self._temporary(), self._temporary(), self._temporary()
        in_steps, again, end = Label(), Label(), Label()
        self._evaluate(node.iter, sequence)
        self._emit(Kind.JUMP_IF_TRANSFORMS, operands=(_load(sequence),), jump=in_steps)
        self._run(ast.For(node.target, _load(sequence), node.body, []))
        self._emit(Kind.JUMP, jump=end)
        self._place(in_steps)
        self._evaluate(ast.Constant(0), position)
        self._place(again)
        self._emit(Kind.NEXT, target=item, operands=(_load(sequence), _load(position)), jump=end)
        self._assign(node.target, _load(item))
        self._block(node.body)
        self._emit(Kind.JUMP, jump=again)
        self._place(end)

    def _jump_unless(self, test: ast.expr, label: Label) -> None:
        """Taken apart so that `if self.transform is not None` does not depend on what the transform holds."""
        match test:
            case ast.BoolOp(op=ast.And()):
                for part in test.values:
                    self._jump_unless(part, label)
            case ast.Compare(ops=[ast.IsNot()], comparators=[ast.Constant(value=None)]):
                self._emit(Kind.JUMP_IF_NONE, operands=(self._operand(test.left),), jump=label)
            case ast.Compare(ops=[ast.Is()], comparators=[ast.Constant(value=None)]):
                self._jump_if(ast.Compare(test.left, [ast.IsNot()], test.comparators), label)
            case ast.UnaryOp(op=ast.Not()):
                self._jump_if(test.operand, label)
            case _:
                self._emit(Kind.JUMP_IF_FALSE, operands=(self._operand(test),), jump=label)

    def _jump_if(self, test: ast.expr, label: Label) -> None:
        self._jump_unless(test, onward := Label())
        self._emit(Kind.JUMP, jump=label)
        self._place(onward)

    def _operand(self, node: ast.expr) -> Operand:
        if isinstance(node, ast.Constant) or (isinstance(node, ast.Name) and node.id in self.local_names):
            return node
        self._evaluate(node, name := self._temporary())
        return _load(name)

    def _evaluate(self, node: ast.expr, target: str) -> None:
        def emit(kind: Kind, value: ast.expr, **fields: Any) -> None:
            self._line = getattr(node, "lineno", self._line)
            self._emit(kind, target=target, statement=ast.Assign([_store(target)], value), **fields)

        match node:
            case ast.Name() | ast.Attribute() if isinstance(root_of(node, ast.Attribute), ast.Name):
                emit(Kind.LOOKUP, node)
            case ast.IfExp():
                self._statement(ast.If(node.test, [_let(target, node.body)], [_let(target, node.orelse)]))
            case ast.BoolOp(op=ast.Or(), values=[first, *others]):
                self._first_true(first, others, target)
            case ast.Call() if not _unpacks(node):
                operands = [self._operand(part) for part in (node.func, *node.args, *(k.value for k in node.keywords))]
                count, names = 1 + len(node.args), tuple(keyword.arg for keyword in node.keywords)
                keywords = [ast.keyword(name, value) for name, value in zip(names, operands[count:], strict=True)]
                call = ast.Call(operands[0], list(operands[1:count]), keywords)
                emit(Kind.CALL, call, operands=tuple(operands), keywords=names)
            case ast.Subscript() if not _contains(node.slice, ast.Slice):
                container, key = self._operand(node.value), self._operand(node.slice)
                emit(Kind.ITEM, ast.Subscript(container, key, ast.Load()), operands=(container, key))
            case ast.Dict() if None not in node.keys:
                pairs = [(self._operand(k), self._operand(v)) for k, v in zip(node.keys, node.values, strict=True) if k]
                emit(Kind.RUN, ast.Dict([key for key, _ in pairs], [value for _, value in pairs]))
            case _:
                emit(Kind.RUN, self._over_operands(node))

    def _first_true(self, first: ast.expr, others: list[ast.expr], target: str) -> None:
        """Taken apart so that `self.file or open(path)` is seen to give a part of the Dataset."""
        if not others:
            self._evaluate(first, target)
            return
        value, otherwise, end = self._operand(first), Label(), Label()
        self._emit(Kind.JUMP_IF_FALSE, operands=(value,), jump=otherwise)
        self._evaluate(value, target)
        self._emit(Kind.JUMP, jump=end)
        self._place(otherwise)
        self._first_true(others[0], others[1:], target)
        self._place(end)

    def _over_operands(self, node: ast.expr) -> ast.expr:
        """The same operation, on values that earlier steps have computed."""

        def simplify(child: Any) -> Any:
            if isinstance(child, list):
                return list(map(simplify, child))
            has_slices = isinstance(child, ast.Tuple) and any(isinstance(part, ast.Slice) for part in child.elts)
            if isinstance(child, ast.Slice) or has_slices:  # these cannot stand alone
                return self._over_operands(child)
            return child and self._operand(child)

        if type(node) not in _EAGER_FIELDS or _unpacks(node):
            return node
        node = copy.copy(node)
        for name in _EAGER_FIELDS[type(node)]:
            setattr(node, name, simplify(getattr(node, name)))
        return node

    @contextmanager
    def _leaving_to(self, on_error: Label, on_return: Label) -> Iterator[None]:
        outer = self._on_error, self._on_return
        self._on_error, self._on_return = on_error, on_return
        yield
        self._on_error, self._on_return = outer

    def _call_method(self, variable: str, method: str, *arguments: ast.expr) -> None:
        self._run(ast.Expr(ast.Call(ast.Attribute(_load(variable), method, ast.Load()), list(arguments), [])))

    def _run(self, statement: ast.stmt) -> None:
        on_return = self._on_return if _contains(statement, ast.Return) else None
        self._emit(Kind.RUN, statement=statement, on_return=on_return)

    def _emit(self, kind: Kind, **fields: Any) -> None:
        self.steps.append(Step(kind, self._line, on_error=self._on_error, **fields))

    def _place(self, label: Label) -> None:
        label.position = len(self.steps)

    def _temporary(self) -> str:
        self.local_names.add(name := f"${len(self.local_names)}")
        return name


def root_of(node: Any, *through: type) -> ast.expr:
    while isinstance(node, through):
        node = node.value  # type: ignore[attr-defined]
    return node


def _contains(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(inner, kinds) for inner in ast.walk(node))


def _unpacks(node: ast.expr) -> bool:
    """As in `f(*args, **kwargs)` and `(*head, last)`."""
    children = ast.iter_child_nodes(node)
    return any(isinstance(child, ast.Starred) or getattr(child, "arg", "") is None for child in children)


def _let(target: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([_store(target)], value, lineno=value.lineno)


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())
