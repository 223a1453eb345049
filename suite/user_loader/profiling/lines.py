"""Shares out time and bytes read among the lines of the user's code, and names the work that is avoidable.

A line is charged with all that it calls, except for other lines of the user's. There are two ways to watch:

- A trace is exact, but each line and each call slows it, which would overstate a loop in Python.
- A timer slows nothing, but Python answers it only at a call or at the end of a loop, so the time of an operator
  such as `a @ b` falls to a later line.

So time is traced where few lines run, and sampled by the timer where many do.
"""

import inspect
import re
import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from suite.system import processes, source
from suite.user_loader import inspection
from suite.values.stages import Cause

_EVENT_SECONDS = 2e-6  # what tracing adds to a line or a call
_MOST_DISTORTION = 0.15  # of the time, added by tracing
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
_TICK_SECONDS = 5e-4
_TIME_SLICE = 1e-3  # a shorter lap has not waited for a CPU for long

_DOTTED_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+)*")
_LONGEST_TEXT = 100
_MOST_LIBRARIES = 2

_LEAST_EXCESS = 8  # times a sample's size
_LEAST_READ = 32_000  # bytes; a buffered file reads ahead by a quarter of this
_MOST_EVENTS = 20_000
_READS_MUCH = 0.2  # of the bytes, for a line to count as one that reads


class Line(NamedTuple):
    file: str
    number: int
    function: str


class Charge(NamedTuple):
    line: Line
    callee: str  # the module of the library function that it had called; empty for compiled code


class LineCosts:
    """Records what one run of some work cost, and in which lines."""

    def __init__(self, other_files: Collection[str], charges_ours: bool = False) -> None:
        """The `other_files` count as the user's, although they are installed.

        If it `charges_ours`, a line also pays for what the suite does in its place, as under the cache.
        """
        self.other_files, self._charges_ours = other_files, charges_ours
        self.charged: dict[Charge, float] = defaultdict(float)
        self.total = 0.0  # with what no line of the user's caused
        self.variables: dict[Line, dict[str, object]] = {}  # as each line first found them
        self._is_watched = cache(lambda file: file in other_files or source.is_users(file))
        self._outermost: FrameType | None = None

    def trace(self, work: Callable[[], object], lap: Callable[[], float], most_events: int) -> bool:
        """Traces `work`, and tells whether it ended within `most_events`. `lap` gives the cost since its last call."""
        current: Charge | None = None
        events = 0

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal current, events
            events += 1
            if events > most_events:
                return sys.settrace(None)
            if event == "call" and not self._is_watched(frame.f_code.co_filename):
                if not (frame.f_back and self._is_watched(frame.f_back.f_code.co_filename)):
                    return None  # deep in a library, where nothing changes who pays
                frame.f_trace_lines = False
            self._add(current, lap())
            current = self._charge_for(frame.f_back if event == "return" else frame)
            return on_event

        self._outermost, previous = sys._getframe(), sys.gettrace()
        lap()
        sys.settrace(on_event)
        try:
            work()
        finally:
            sys.settrace(previous)
        self._add(None, lap())
        return events <= most_events

    def sample(self, work: Callable[[], object], lap: Callable[[], float]) -> None:
        def on_tick(signal_number: int, frame: FrameType | None) -> None:
            self._add(self._charge_for(frame), lap())

        self._outermost, previous = sys._getframe(), signal.signal(signal.SIGALRM, on_tick)
        signal.siginterrupt(signal.SIGALRM, False)  # a library's read must not fail because of a tick
        lap()
        previous_timer = signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
        try:
            work()
        finally:
            signal.setitimer(signal.ITIMER_REAL, *previous_timer)
            signal.signal(signal.SIGALRM, previous)
        self._add(None, lap())

    def by_line(self) -> dict[Line, float]:
        totals: dict[Line, float] = defaultdict(float)
        for charge, cost in self.charged.items():
            totals[charge.line] += cost
        return totals

    def line_of(self, frame: FrameType | None) -> Line | None:
        """Finds the innermost watched line on a frame's stack."""
        while frame and not self._is_watched(frame.f_code.co_filename):
            frame = frame.f_back
        return frame and _line_of(frame)

    def _add(self, charge: Charge | None, cost: float) -> None:
        self.total += cost
        if charge:
            self.charged[charge] += cost

    def _charge_for(self, frame: FrameType | None) -> Charge | None:
        """Finds the innermost line of the user's on a frame's stack."""
        callee = ""
        while frame and frame is not self._outermost:
            if self._is_watched(frame.f_code.co_filename):
                line = _line_of(frame)
                if line not in self.variables:
                    self.variables[line] = frame.f_globals | dict(frame.f_locals)
                return Charge(line, callee)
            callee = frame.f_globals.get("__name__", "")
            if callee.startswith("suite.") and not self._charges_ours:
                return None  # our own work, although their code led to it
            frame = frame.f_back
        return None


def _line_of(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno, _function_of(frame))


def _function_of(frame: FrameType) -> str:
    """Names a frame's function. Before Python 3.12 a comprehension has a frame of its own, which is skipped."""
    while frame.f_code.co_name in _COMPREHENSIONS and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_name


def time_lines(
    work: Callable[[], object], seconds: float, other_files: Collection[str], charges_ours: bool = False
) -> LineCosts:
    """Repeats `work` for about this long, and at least once."""
    traced = LineCosts(other_files, charges_ours)

    def repeat(is_wanted: Callable[[], object]) -> None:
        deadline = time.perf_counter() + seconds
        work()
        while is_wanted() and time.perf_counter() < deadline:
            work()

    most_events = int(_MOST_DISTORTION * seconds / _EVENT_SECONDS)
    if traced.trace(lambda: repeat(sys.gettrace), _LapTimer().lap, most_events):
        return traced
    sampled = LineCosts(other_files, charges_ours)
    sampled.sample(lambda: repeat(lambda: True), _LapTimer().lap)
    return sampled


class _LapTimer:
    """Measures laps, without the wait for a CPU that another program holds."""

    def __init__(self) -> None:
        self._time, self._queued = time.perf_counter(), processes.seconds_without_a_cpu()

    def lap(self) -> float:
        before, self._time = self._time, time.perf_counter()
        seconds = self._time - before
        if seconds < _TIME_SLICE:
            return seconds
        queued_before, self._queued = self._queued, processes.seconds_without_a_cpu()
        return max(0.0, seconds - (self._queued - queued_before))


def files_of(dataset: object, method: str) -> set[str]:
    """Returns the file of the Dataset's class. If that is an installed one, it is the nearest to the user's own."""
    function = getattr(type(inspection.innermost(dataset)), method, None)
    return {function.__code__.co_filename} if inspect.isfunction(function) else set()


def place(line: Line) -> str:
    return f"{source.short_name(line.file)}:{line.number}"


def description(line: Line) -> str:
    where, text = f"{line.function} ({place(line)})", _text(line)
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + "…"
    return f"{where}: {text}" if text else where


def libraries(line: Line, costs: LineCosts) -> list[str]:
    """Names the library in which a line spends most. Compiled code leaves no trace, so then its text decides."""
    spent: dict[str, float] = defaultdict(float)
    for charge, cost in costs.charged.items():
        if charge.line == line:
            spent[_package(charge.callee)] += cost
    if costliest := max(spent, key=spent.__getitem__):
        return [costliest]
    values = (_look_up(name, costs.variables[line]) for name in _DOTTED_NAME.findall(_text(line)))
    named = Counter(filter(None, map(_library_of, values)))
    return [library for library, _ in named.most_common(_MOST_LIBRARIES)]


def _text(line: Line) -> str:
    return source.text_of(line.file, line.number)


def _look_up(dotted_name: str, variables: dict[str, object]) -> object:
    """Follows the name through the user's objects as far as a library's. It runs none of their code."""
    first, *attributes = dotted_name.split(".")
    value = variables.get(first)
    for attribute in attributes:
        if _library_of(value):
            break
        value = inspect.getattr_static(value, attribute, None)
    return value


def _library_of(value: object) -> str:
    """Names the library that a value is from. The name is empty for the user's own, and for Python's built-ins."""
    if isinstance(value, ModuleType):
        name = value.__name__
    elif inspect.isroutine(value) or inspect.isclass(value):
        name = getattr(value, "__module__", None) or ""
    else:
        name = type(value).__module__
    file = getattr(sys.modules.get(name), "__file__", None)
    if name in ("builtins", "__main__") or (file and source.is_users(file)):
        return ""
    return _package(name)


def _package(module: str) -> str:
    return module.partition(".")[0].lstrip("_")


class ReadMeter:
    """Counts the bytes that this process reads from files, whether from storage or from the page cache."""

    def __init__(self) -> None:
        self._total = 0
        self.lap()

    def lap(self) -> float:
        before = self._total
        with suppress(OSError), open("/proc/self/io", "rb", buffering=0) as file:
            counters = file.read()
            total = int(counters.split()[1])
            self._total = total + len(counters)  # reading the counters counts too
            return total - before
        return 0


def pandas_by_row(times: LineCosts, sample_seconds: float) -> Cause | None:
    """Reports the time that is spent in pandas, other than for parsing a file."""
    in_pandas = {
        charge: seconds
        for charge, seconds in times.charged.items()
        if charge.callee.startswith("pandas.") and not charge.callee.startswith("pandas.io.")
    }
    if not in_pandas:
        return None
    costliest = max(in_pandas, key=in_pandas.__getitem__)
    return Cause("pandas", sample_seconds * sum(in_pandas.values()) / times.total, place(costliest.line))


def is_excessive(read_bytes: float, sample_bytes: float) -> bool:
    return read_bytes > max(_LEAST_READ, _LEAST_EXCESS * sample_bytes)


def excess_reading(work: Callable[[], object], times: LineCosts, sample_seconds: float) -> Cause | None:
    """Finds the lines that read, in one more run of `work`, and gives their time."""
    reads = LineCosts(times.other_files)
    reads.trace(work, ReadMeter().lap, _MOST_EVENTS)
    bytes_by_line, seconds_by_line = reads.by_line(), times.by_line()
    least = _READS_MUCH * sum(bytes_by_line.values())
    readers = {line: seconds for line, seconds in seconds_by_line.items() if bytes_by_line.get(line, 0) > least}
    if not readers:
        return None
    costliest = max(readers, key=readers.__getitem__)
    seconds = sample_seconds * sum(readers.values()) / times.total
    return Cause("excess_reading", seconds, place(costliest), libraries(costliest, times))
