"""Carries out `dataset[key]` step by step, and follows which values are fixed."""

import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from suite.caching import calls, fingerprints, parts
from suite.caching.fingerprints import Obstacle
from suite.caching.frames import FRESH, KEY, Frame, Made, Origin, Part
from suite.caching.keeper import Keeper
from suite.caching.lessons import Objection
from suite.caching.parts import MISSING, Absent, Link
from suite.caching.program import ERROR, POSITION, RESULT, STEPS, Kind, Step
from suite.caching.stretches import Recording

ApplySteps = Callable[[Sequence[Any], Any], Any]

_FILE_NAME = re.compile(rf"[^\n]*({os.sep}\S+|\.\w{{2,5}})")
_SHORTEST_FILE_CONTENT = 256  # bytes
_SEQUENCES = (list, tuple, torch.nn.Sequential, torch.nn.ModuleList)
_MOST_TRANSFORMS = 64
_LEAVE_UNFILLED = (np.empty, np.empty_like, torch.empty, torch.empty_like)


class Interpreter:
    """Reads one sample at a time."""

    def __init__(self, keeper: Keeper, apply_steps: ApplySteps) -> None:
        self._keeper, self._lessons, self._apply_steps = keeper, keeper.lessons, apply_steps
        self._frames: list[Frame] = []
        self._recording: Recording | None = None
        self._generators_state: object = None
        self._is_fixed = False  # whether the present step may be

    def read(self, dataset: Any, key: Any) -> Any:
        return self._carry_out([calls.first_frame(dataset, key)], _PERFORM, is_watching=True)

    def finish(self, frames: list[Frame]) -> Any:
        """Goes on from there, and looks for nothing fixed."""
        return self._carry_out(frames, _PERFORM_UNWATCHED, is_watching=False)

    def _carry_out(self, frames: list[Frame], perform: dict[Kind, Any], is_watching: bool) -> Any:
        self._frames, self._is_fixed, first = frames, False, frames[0]
        while frames:
            frame = frames[-1]
            step = frame.program.steps[frame.position]
            try:
                if step.kind is Kind.JUMP:
                    self._jump(frame, step)
                elif step.kind is Kind.END:
                    self._return(frame)
                elif not (is_watching and self._replays(frame, step)):
                    perform[step.kind](self, frame, step)
            except BaseException as error:
                if not self._catches(error):
                    raise
        return first.get(RESULT)

    # Beginning and ending a stretch

    def _replays(self, frame: Frame, step: Step) -> bool:
        self._is_fixed = FRESH not in map(frame.origins.get, step.reads) and not (
            step.name in self._lessons.doubted_steps and frame.use in self._lessons.not_fixed
        )
        if not self._is_fixed:
            self._finish()
        elif self._recording is None:
            outcome = self._keeper.arrive(self._frames)
            if isinstance(outcome, bool):
                return outcome
            self._recording = outcome
            self._generators_state = self._keeper.generators.state()
        if self._recording:
            self._recording.steps.append(step.name)
        return False

    def _finish(self) -> None:
        if self._recording:
            self._keeper.finish(self._recording)
            self._abandon()

    def _abandon(self) -> None:
        """From here on anything may change what the stretch made."""
        if self._recording:
            self._recording = None
            for frame in self._frames:
                frame.origins.update({name: FRESH for name, origin in frame.origins.items() if type(origin) is Made})

    def _refuse(self, step_at_fault: Made, reason: str) -> None:
        self._lessons.refuse(step_at_fault.use, Objection(*step_at_fault.place, reason))
        self._is_fixed = False

    def _here(self, frame: Frame, step: Step) -> Made:
        assert self._recording
        place = frame.place if frame.function else self._frames[-2].place
        return Made(frame.use, place, len(self._recording.steps))

    def _guard(self, frame: Frame, step: Step, part: Part, value: Any, is_whole: bool = False) -> None:
        if self._recording:
            self._recording.guard(part, value, is_whole, self._here(frame, step))

    def _set(self, frame: Frame, name: str, value: Any, origin: Origin) -> None:
        frame.set(name, value, origin)
        if self._recording and frame is self._frames[self._recording.start.depth - 1]:
            self._recording.assigned.add(name)

    # Steps whose inside we do not see

    def _run(self, frame: Frame, step: Step) -> None:
        returned, origin = self._compute(frame, step, lambda: frame.run(step))
        for name in step.assigns:
            value = frame.get(name)
            self._set(frame, name, value, self._origin_of(value, origin))
            if value is MISSING:
                frame.unbind(name)
        for name in step.spent:
            frame.cells[name].cell_contents = None
        frame.position += 1
        if returned and step.on_return:
            self._set(frame, RESULT, returned[0], self._origin_of(returned[0], origin))
            frame.position = step.on_return.position

    def _run_unwatched(self, frame: Frame, step: Step) -> None:
        returned = frame.run(step)
        frame.mark_as_fresh(step)
        frame.position += 1
        if returned and step.on_return:
            frame.set(RESULT, returned[0], FRESH)
            frame.position = step.on_return.position

    def _compute(self, frame: Frame, step: Step, action: Callable[[], Any]) -> tuple[Any, Origin]:
        """Its result, and the origin of what it has made."""
        if not self._recording:
            return action(), FRESH
        recording, here, generators = self._recording, self._here(frame, step), self._keeper.generators
        try:
            self._guard_all_that_it_reads(recording, frame, step, here)
        except Obstacle as obstacle:
            self._refuse(here, str(obstacle))
            self._finish()
            return action(), FRESH
        generators.watch_for_new_ones()
        started = time.perf_counter()
        try:
            result = action()
        finally:
            recording.took(time.perf_counter() - started, here.place)
            generators.stop_watching()
        if generators.state() == self._generators_state:
            return result, here
        self._refuse(here, "draws at random")
        self._abandon()  # it may have changed its inputs, so only the next sample can stop before it
        return result, FRESH

    def _guard_all_that_it_reads(self, recording: Recording, frame: Frame, step: Step, here: Made) -> None:
        for name in step.alters:
            is_global = name not in step.reads and any(chain.root == name for chain in step.chains)
            if is_global or type(frame.origins.get(name)) is Part:
                raise Obstacle("changes the Dataset or a global")
        if step.code:
            fingerprints.check_imports(step.code)
        for chain in step.mentions:
            value, origin = frame.root(step, chain)
            if type(origin) is Made:
                recording.unfilled.discard(origin)
            elif type(origin) is Part:
                if any(value is maker for maker in _LEAVE_UNFILLED):
                    recording.unfilled.add(here)
                reached = origin.then(("reach", chain.attributes), parts.is_library(value))
                reached = reached if chain.attributes else origin
                recording.guard(reached, parts.reach(value, chain.attributes), True, here)

    def _origin_of(self, value: Any, otherwise: Origin) -> Origin:
        """A fresh file name or content is a key too: entries are found by value, and these tend to come again."""
        if self._is_fixed:
            return KEY if parts.is_plain(value) else otherwise
        if isinstance(value, PurePath) or (type(value) is str and _FILE_NAME.fullmatch(value)):
            return KEY
        return KEY if type(value) is bytes and len(value) >= _SHORTEST_FILE_CONTENT else FRESH

    # Steps that reach a part without reading all of it

    def _lookup(self, frame: Frame, step: Step) -> None:
        (chain,) = step.chains
        value, origin = frame.root(step, chain)
        if type(origin) is Part:
            self._follow(frame, step, value, origin, [("attribute", name) for name in chain.attributes])
        elif chain.attributes or origin is None:
            self._run(frame, step)
        else:
            self._set(frame, step.target, value, origin)
            frame.position += 1

    def _follow(self, frame: Frame, step: Step, value: Any, part: Part, links: list[Link]) -> None:
        for link in links:
            part, value = part.then(link, parts.is_library(value)), parts.follow(value, link)
        if type(value) is Absent:
            self._run(frame, step)
        else:
            self._take(frame, step, step.target, value, part)
            frame.position += 1

    def _take(self, frame: Frame, step: Step, name: str, value: Any, part: Part) -> None:
        if parts.is_plain(value):
            self._guard(frame, step, part, value)
            self._set(frame, name, value, self._origin_of(value, FRESH))
        else:
            self._set(frame, name, value, part)

    def _item(self, frame: Frame, step: Step) -> None:
        (container, origin), (key, key_origin) = map(frame.operand, step.operands)
        if type(origin) is not Part:
            self._run(frame, step)
        elif key_origin is KEY and parts.follow(container, ("length", None)) is not parts.COMPUTED:
            self._follow(frame, step, container, origin, [("item", key)])
        elif not self._enters(frame, step, container, origin, "__getitem__"):
            self._run(frame, step)

    def _import(self, frame: Frame, step: Step) -> None:
        frame.run(step)
        for name, links in calls.imported_by(step):
            part = frame.home
            for link in links:
                part = part.then(link)
            self._take(frame, step, name, frame.get(name), part)
        frame.position += 1

    # Calls

    def _call(self, frame: Frame, step: Step) -> None:
        (callee, origin), *arguments = map(frame.operand, step.operands)
        subject, subject_origin = arguments[-1] if arguments else (None, FRESH)
        if type(origin) is not Part:
            self._run(frame, step)
        elif callee is len and type(subject_origin) is Part:
            if not self._enters(frame, step, subject, subject_origin, "__len__", arguments=[]):
                self._follow(frame, step, subject, subject_origin, [("length", None)])
        elif callee is super and type(subject_origin) is Part and arguments[0][0] in type(subject).__mro__:
            self._guard(frame, step, subject_origin, subject)
            self._follow(
                frame, step, subject, subject_origin, [("super", type(subject).__mro__.index(arguments[0][0]))]
            )
        elif origin.is_in_library or not self._enters(frame, step, callee, origin, "__call__"):
            self._run(frame, step)

    def _enters(self, frame: Frame, step: Step, callee: Any, part: Part, method: str, arguments: Any = None) -> bool:
        """Goes into the call, if it can and if something fixed may be found there."""
        arguments = list(map(frame.operand, step.operands[1:])) if arguments is None else arguments
        if len(arguments) == 1 and type(arguments[0][0]) is int and calls.is_dataset_method(callee, method):
            arguments = [(arguments[0][0], KEY)]  # a second sample that was drawn, as for mixup
        if arguments and not self._recording and all(origin is FRESH for _, origin in arguments):
            return False
        call = calls.prepare(callee, part, method, arguments, step.keywords)
        if call is None:
            return False
        for each, value in call.decided_by:
            self._guard(frame, step, each, value)
        self._frames.append(call.frame)
        return True

    def _return(self, frame: Frame) -> None:
        if self._recording and self._recording.start.depth == len(self._frames):
            self._finish()
        self._frames.pop()
        if self._frames:
            caller = self._frames[-1]
            self._set(caller, caller.step.target, frame.get(RESULT), frame.origins[RESULT])
            caller.position += 1

    def _apply(self, frame: Frame, step: Step) -> None:
        """One step of a Compose while they are fixed, and then all the rest together, so that they can be fused."""
        first, steps = frame.get(POSITION) - 1, frame.get(STEPS)

        def action() -> Any:
            last = first + 1 if self._recording else len(steps)
            self._set(frame, POSITION, last, KEY)
            return self._apply_steps(steps[first:last], frame.get(RESULT))

        result, origin = self._compute(frame, step, action)
        self._is_fixed = origin is not FRESH
        self._set(frame, RESULT, result, self._origin_of(result, origin))
        frame.position += 1

    def _catches(self, error: BaseException) -> bool:
        self._abandon()  # the next attempt may succeed
        while self._frames:
            frame = self._frames[-1]
            if frame.step.on_error:
                frame.mark_as_fresh(frame.step)  # it may have got as far as assigning
                frame.set(ERROR, error, FRESH)
                frame.position = frame.step.on_error.position
                return True
            self._frames.pop()
        return False

    # Jumps

    def _jump(self, frame: Frame, step: Step, if_so: bool = True) -> None:
        frame.position = step.jump.position if if_so and step.jump else frame.position + 1

    def _jump_if_none(self, frame: Frame, step: Step) -> None:
        value, origin = frame.operand(step.operands[0])
        if type(origin) is Part:
            self._guard(frame, step, origin, value)
        self._jump(frame, step, value is None)

    def _jump_if_false(self, frame: Frame, step: Step) -> None:
        value, origin = frame.operand(step.operands[0])
        decides_for_itself = hasattr(type(value), "__bool__") or hasattr(type(value), "__len__")
        if decides_for_itself and origin is not KEY and type(value) not in (dict, *_SEQUENCES):
            self._jump(frame, step, not self._compute(frame, step, lambda: bool(value))[0])
            return
        if type(origin) is Part:
            self._guard(frame, step, origin, value)
        self._jump(frame, step, not value)

    def _jump_if_transforms(self, frame: Frame, step: Step) -> None:
        """Both ways give the same, so nothing needs guarding."""
        sequence, origin = frame.operand(step.operands[0])
        is_short = type(origin) is Part and type(sequence) in _SEQUENCES and len(sequence) <= _MOST_TRANSFORMS
        self._jump(frame, step, is_short and all(map(callable, sequence)))

    def _next(self, frame: Frame, step: Step) -> None:
        (sequence, part), (position, _) = map(frame.operand, step.operands)
        assert type(part) is Part
        is_over = position >= len(sequence)
        if is_over:
            self._guard(frame, step, part.then(("length", None)), len(sequence))
        else:
            self._take(frame, step, step.target, sequence[position], part.then(("item", position)))
            self._set(frame, step.operands[1].id, position + 1, KEY)  # type: ignore[union-attr]
        self._jump(frame, step, is_over)


_PERFORM = {
    Kind.RUN: Interpreter._run,
    Kind.LOOKUP: Interpreter._lookup,
    Kind.ITEM: Interpreter._item,
    Kind.CALL: Interpreter._call,
    Kind.IMPORT: Interpreter._import,
    Kind.JUMP_IF_FALSE: Interpreter._jump_if_false,
    Kind.JUMP_IF_NONE: Interpreter._jump_if_none,
    Kind.JUMP_IF_TRANSFORMS: Interpreter._jump_if_transforms,
    Kind.NEXT: Interpreter._next,
    Kind.APPLY: Interpreter._apply,
}
_PERFORM_UNWATCHED = _PERFORM | dict.fromkeys(
    [Kind.RUN, Kind.LOOKUP, Kind.ITEM, Kind.CALL, Kind.IMPORT], Interpreter._run_unwatched
)
