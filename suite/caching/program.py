"""A function as a flat list of small steps, between any two of which it can be stopped and resumed."""

import ast
from dataclasses import dataclass, field
from enum import IntEnum, auto
from types import CodeType

from suite.caching.parts import Chain

RESULT = "$result"  # our own variables have names that no Python source can have
ERROR = "$error"
ENTER = "$enter"

Operand = ast.Name | ast.Constant


class Kind(IntEnum):
    RUN = auto()  # any statement, run as it is
    LOOKUP = auto()  # target = name.attribute.attribute
    ITEM = auto()  # target = operand[operand]
    CALL = auto()  # target = operand(operand, ...)
    IMPORT = auto()
    JUMP = auto()
    JUMP_IF_FALSE = auto()
    JUMP_IF_NONE = auto()
    JUMP_IF_TRANSFORMS = auto()  # to the copy of a loop that goes step by step
    NEXT = auto()  # target = operand[operand], and count on; or jump at the end
    APPLY = auto()  # one step of a torchvision Compose
    END = auto()


@dataclass
class Label:
    position: int = -1


@dataclass(eq=False)
class Step:
    kind: Kind
    line: int = 0
    target: str = ""
    operands: tuple[Operand, ...] = ()
    keywords: tuple[str, ...] = ()  # of a call's last operands
    statement: ast.stmt | None = None
    jump: Label | None = None
    on_error: Label | None = None
    on_return: Label | None = None

    code: CodeType | None = None  # the statement, as a closure over the function's variables
    chains: tuple[Chain, ...] = ()  # all the names that it mentions
    reads: tuple[str, ...] = ()  # local variables, among them those that it may or may not assign
    assigns: tuple[str, ...] = ()
    surely_assigns: frozenset[str] = frozenset()
    alters: tuple[str, ...] = ()  # the `x` of `x[i] = ...`, of `x.a = ...` and of `x += ...`

    name: str = ""  # the same in every process
    live: tuple[str, ...] = ()  # the variables that this step or a later one may read
    spent: tuple[str, ...] = ()  # the intermediate results that Python would let go of after this step

    @property
    def mentions(self) -> tuple[Chain, ...]:
        """A jump has operands, but no code."""
        return self.chains or tuple(Chain(name, (), False) for name in self.reads)


@dataclass(eq=False)
class Program:
    name: str
    steps: list[Step]
    code: CodeType | None = None
    captured: frozenset[str] = field(default_factory=frozenset)  # by inner functions, which may read them at any time

    def __post_init__(self) -> None:
        live = [set(self.captured) for _ in self.steps]
        has_grown = True
        while has_grown:
            has_grown = False
            for position, step in reversed(list(enumerate(self.steps))):
                needed = set(step.reads)
                if step.kind not in (Kind.JUMP, Kind.END):
                    needed |= live[position + 1] - step.surely_assigns
                for label in filter(None, (step.jump, step.on_error, step.on_return)):
                    needed |= live[label.position] - ({RESULT} if label is step.on_return else set())
                has_grown |= not needed <= live[position]
                live[position] |= needed
        for position, step in enumerate(self.steps):
            step.name, step.live = f"{self.name}:{position}", tuple(sorted(live[position]))
            if step.kind is not Kind.END:
                intermediate = {name for name in step.reads if name[0] == "$" and name[1:].isdigit()}
                step.spent = tuple(intermediate - live[position + 1])


STEPS, POSITION, STEP = "$steps", "$position", "$step"
COMPOSE = Program(
    "compose",
    [
        Step(Kind.NEXT, 0, STEP, (ast.Name(STEPS), ast.Name(POSITION)), jump=Label(3), reads=(STEPS, POSITION)),
        Step(Kind.APPLY, reads=(STEP, RESULT), assigns=(RESULT,)),
        Step(Kind.JUMP, jump=Label(0)),
        Step(Kind.END, reads=(RESULT,)),
    ],
)
