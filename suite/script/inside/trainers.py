"""Asks the framework that runs a script's loop about its epochs and its validation."""

import ast
import inspect
import math
from collections.abc import Iterator
from numbers import Integral
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader

from suite.system import internals, source
from suite.system.source import is_users
from suite.user_loader import inspection, origins


class Loop:
    """This is a training loop. The base class is the script's own loop, which can be asked nothing."""

    framework: str | None = None
    trainer: Any = None

    @property
    def is_validating(self) -> bool:
        return False

    @property
    def is_checking_sanity(self) -> bool:
        return False

    @property
    def will_validate(self) -> bool:
        return False

    def batches(self, loader: DataLoader, trains: bool) -> int | None:
        """Counts the batches that a pass over the loader draws."""
        return inspection.length(loader)

    def validations_per_epoch(self, training_batches: int | None) -> float:
        return 1.0

    @property
    def seconds_between_validations(self) -> float | None:
        return None

    def end_epoch(self) -> bool:
        """Makes the loop go on to validation, and tells whether the training loader must also end for that."""
        return True

    def log_folders(self) -> list[str]:
        return []


class Lightning(Loop):
    framework = "lightning"

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer

    @property
    def is_validating(self) -> bool:
        return not self.trainer.training

    @property
    def is_checking_sanity(self) -> bool:
        return self.trainer.sanity_checking

    @property
    def will_validate(self) -> bool:
        return self.trainer.enable_validation

    def batches(self, loader: DataLoader, trains: bool) -> int | None:
        if trains:
            return _finite(self.trainer.num_training_batches)
        held = self.trainer.val_dataloaders
        loaders = list(held.values()) if isinstance(held, dict) else held if isinstance(held, (list, tuple)) else [held]
        limits = [limit for other, limit in zip(loaders, self.trainer.num_val_batches, strict=False) if other is loader]
        return _finite(limits[0]) if limits else inspection.length(loader)

    def validations_per_epoch(self, training_batches: int | None) -> float:
        between, every_epochs = _finite(self.trainer.val_check_batch), self.trainer.check_val_every_n_epoch
        if not (between and training_batches):
            return 1 / (every_epochs or 1)
        return training_batches // between / every_epochs if every_epochs else training_batches / between

    @property
    def seconds_between_validations(self) -> float | None:
        return internals.seconds_between_validations(self.trainer)

    def end_epoch(self) -> bool:
        self.trainer.should_stop = True  # it validates once more before it stops
        return False

    def log_folders(self) -> list[str]:
        return [logger.log_dir for logger in self.trainer.loggers if logger.log_dir]


class HuggingFace(Loop):
    framework = "transformers"

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self._strategy = getattr(trainer.args, "eval_strategy", "no")

    @property
    def will_validate(self) -> bool:
        return self._strategy != "no"

    def validations_per_epoch(self, training_batches: int | None) -> float:
        if self._strategy != "steps":
            return 1.0
        between = self.trainer.state.eval_steps * self.trainer.args.gradient_accumulation_steps
        return (training_batches or 0) / between

    def end_epoch(self) -> bool:
        if self.will_validate:
            self.trainer.args.eval_strategy = type(self._strategy)("epoch")
        return True


def running() -> Loop:
    """Finds the loop that is on this thread's stack."""
    for frame in origins.frames():
        package, function = frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_name
        if package in ("lightning", "pytorch_lightning") and function == "_run":
            if hasattr(trainer := frame.f_locals.get("self"), "fit_loop"):
                return Lightning(trainer)
        elif package == "transformers" and function == "train":
            return HuggingFace(frame.f_locals["self"])
    return Loop()


def _finite(count: float | None) -> int | None:
    return None if count is None or math.isinf(count) else int(count)


_WRAPPERS = ("tqdm", "enumerate", "track")  # which give as many items as their first argument


def planned_epochs(loop: Loop) -> int | None:
    """Counts the epochs that the script plans, as it begins a training pass. Early stopping may make them fewer."""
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


def _length(node: ast.expr, variables: dict[str, object]) -> int | None:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [inner, *_]) if name in _WRAPPERS:
            return _length(inner, variables)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments) if name in ("range", "trange"):
            bounds = [_value(argument, variables) for argument in arguments]
            return len(range(*bounds)) if all(isinstance(bound, Integral) for bound in bounds) else None
    return None


def _value(node: ast.expr, variables: dict[str, object]) -> Any:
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
