"""A call in progress: its variables, and where each of them came from."""

import ast
import io
from collections import defaultdict
from types import CellType, FunctionType
from typing import Any, NamedTuple

from suite.caching.parts import MISSING, Chain, Link, Path, follow
from suite.caching.program import ENTER, Operand, Program, Step

_ONLY_CLOSE = ("PIL.", "h5py.", "numpy.lib.", "zipfile", "tarfile", "gzip", "wave", "soundfile", "tifffile", "rasterio")


class Part(NamedTuple):
    """Something that outlives the sample: the Dataset, what it holds, or a global."""

    trail: str  # from the Dataset, to tell it from others
    path: Path  # from where the present stretch began, to find it again
    is_in_library: bool = False

    def then(self, link: Link, is_in_library: bool = False) -> "Part":
        return Part(f"{self.trail}/{link[1]}", (*self.path, link), is_in_library)


Use = tuple[str, ...]  # a step's name, and the kind of each part that it is used on


class Made(NamedTuple):
    """Something that the present stretch has computed, at this step."""

    use: Use
    place: tuple[str, int]
    order: int


KEY = "a plain value that is the same whenever this sample is read"
FRESH = "anything else"
Origin = Part | Made | str


class Frame:
    __slots__ = ("program", "function", "home", "position", "cells", "origins")

    def __init__(self, program: Program, function: Any, home: Part) -> None:
        self.program, self.function, self.home = program, function, home  # `home` is the function, as a part
        self.position = 0
        self.cells: dict[str, CellType] = defaultdict(CellType)
        self.cells[ENTER] = _ENTER
        self.origins: dict[str, Origin] = {}  # of the local variables that are bound
        if function and function.__closure__:
            self.cells.update(zip(function.__code__.co_freevars, function.__closure__, strict=True))

    @property
    def step(self) -> Step:
        return self.program.steps[self.position]

    @property
    def place(self) -> tuple[str, int]:
        """File and line. A Compose has none."""
        return self.program.code.co_filename if self.program.code else "", self.step.line

    @property
    def use(self) -> Use:
        """`step(image)` is fixed for a Resize and not for a RandomCrop, so lessons are about a step and its parts."""
        step = self.step
        use = [step.name]
        for name in step.reads:
            origin = self.origins.get(name)
            if type(origin) is Part:
                value = self.get(name)
                use.append(type(value).__name__ + (origin.trail.rpartition("/")[2] if callable(value) else ""))
        return tuple(use)

    def root(self, step: Step, chain: Chain) -> tuple[Any, Origin | None]:
        """The variable with which the chain begins."""
        if chain.root in step.reads and not chain.is_global:
            return self.get(chain.root), self.origins.get(chain.root)
        if not chain.is_global and chain.root not in self.function.__code__.co_freevars:
            return MISSING, None  # a comprehension's own variable
        link = "global" if chain.is_global else "enclosed", chain.root
        is_built_in = chain.is_global and chain.root not in self.function.__globals__
        return follow(self.function, link), self.home.then(link, is_built_in)

    def get(self, name: str) -> Any:
        try:
            return self.cells[name].cell_contents
        except ValueError:
            return MISSING

    def set(self, name: str, value: Any, origin: Origin) -> None:
        self.cells[name].cell_contents = value
        self.origins[name] = origin

    def unbind(self, name: str) -> None:
        del self.cells[name].cell_contents
        self.origins.pop(name, None)

    def mark_as_fresh(self, step: Step) -> None:
        """Whatever the step has assigned."""
        for name in step.assigns:
            self.origins[name] = FRESH
            if self.get(name) is MISSING:
                del self.origins[name]

    def operand(self, operand: Operand) -> tuple[Any, Origin]:
        if type(operand) is ast.Name:
            if operand.id not in self.origins:
                raise UnboundLocalError(f"local variable '{operand.id}' referenced before assignment")
            return self.cells[operand.id].cell_contents, self.origins[operand.id]
        return operand.value, KEY  # type: ignore[union-attr]

    def run(self, step: Step) -> Any:
        return self.closure_of(step)()

    def closure_of(self, step: Step) -> FunctionType:
        code, cells = step.code, self.cells
        assert code
        closure = tuple([cells[name] for name in code.co_freevars])
        return FunctionType(code, self.function.__globals__, None, None, closure)


class Block:
    """A `with` block that has been entered. One that only closes a file need not be entered again on a replay."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self.only_closes = isinstance(manager, io.IOBase) or type(manager).__module__.startswith(_ONLY_CLOSE)

    def leave(self) -> None:
        if self._manager is not None:
            type(self._manager).__exit__(self._manager, None, None, None)

    def fail(self, error: BaseException) -> None:
        manager = self._manager
        if manager is None or not type(manager).__exit__(manager, type(error), error, error.__traceback__):
            raise error


def _enter(manager: Any) -> tuple[Block, Any]:
    return Block(manager), type(manager).__enter__(manager)


_ENTER = CellType(_enter)
