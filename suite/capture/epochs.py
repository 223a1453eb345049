"""The number of epochs for which a script will train, as far as its Trainer or its loops show that."""

import ast
import inspect
import math
from collections.abc import Iterator
from numbers import Integral
from types import FrameType
from typing import Any

from suite.capture.trainers import Loop
from suite.system import source
from suite.system.authorship import is_users
from suite.trial.user import origins

_WRAPPERS = ("tqdm", "enumerate", "track")  # which give as many items as their first argument


def planned(loop: Loop) -> int | None:
    """Call it as the script begins a pass over its training loader. Early stopping may make the true number smaller."""
    if loop.framework == "lightning":
        trainer, limits = loop.trainer, []
        if (trainer.max_epochs or -1) > 0:
            limits.append(trainer.max_epochs)
        if trainer.max_steps > 0 and 0 < trainer.num_training_batches < math.inf:
            limits.append(trainer.max_steps * trainer.accumulate_grad_batches / trainer.num_training_batches)
        return math.ceil(min(limits)) if limits else None
    if loop.framework == "transformers":
        return loop.trainer.state.num_train_epochs or None
    frames = (frame for frame in origins.frames() if is_users(frame.f_code.co_filename))
    lengths = [length for frame in frames for length in _lengths_of_loops(frame)]
    return math.prod(filter(None, lengths)) if lengths and all(lengths) else None


def _lengths_of_loops(frame: FrameType) -> Iterator[int | None]:
    """Yields the length of each loop in whose body this frame is, or None where that cannot be read off."""
    for node in ast.walk(source.tree_of(frame.f_code.co_filename)):
        is_a_loop = (
            isinstance(node, (ast.For, ast.While)) and frame.f_code.co_firstlineno <= node.lineno < frame.f_lineno
        )
        if is_a_loop and node.body[0].lineno <= frame.f_lineno <= node.body[-1].end_lineno:  # type: ignore[attr-defined]
            yield _length(node.iter, {**frame.f_globals, **frame.f_locals}) if isinstance(node, ast.For) else None


def _length(node: ast.expr, variables: dict[str, Any]) -> int | None:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [inner, *_]) if name in _WRAPPERS:
            return _length(inner, variables)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments) if name in ("range", "trange"):
            bounds = [_value(argument, variables) for argument in arguments]
            return len(range(*bounds)) if all(isinstance(bound, Integral) for bound in bounds) else None
    return None


def _value(node: ast.expr, variables: dict[str, Any]) -> Any:
    """Evaluates an expression such as `args.epochs + 1` without running any of the script's code."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return variables.get(name)
        case ast.Attribute(owner, name):
            return inspect.getattr_static(_value(owner, variables), name, None)
        case ast.Subscript(owner, ast.Constant(key)) if isinstance(table := _value(owner, variables), dict):
            return dict.get(table, key)
        case ast.BinOp(left, ast.Add(), right):
            terms = _value(left, variables), _value(right, variables)
            return sum(terms) if all(isinstance(term, Integral) for term in terms) else None
    return None
