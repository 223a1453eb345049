"""Says whose fault an exception is."""

import re
import traceback

from suite.system.authorship import is_users
from suite.trial.messages import Failed
from suite.values.errors import InputError, UnsupportedError

_FRAME = re.compile(r'^\s*File "([^"]+)", line (\d+),? in (.+)$', re.MULTILINE)


def describe(error: BaseException) -> Failed:
    if isinstance(error, InputError):
        return Failed("unsupported" if isinstance(error, UnsupportedError) else "input", str(error))
    # As text, because that is how a worker's traceback arrives.
    text = "".join(traceback.format_exception(error)).strip()
    last_line = text.splitlines()[-1]
    start = text.rfind("Original Traceback")
    frames = [frame for frame in _FRAME.finditer(text, max(start, 0)) if is_users(frame[1])]
    if not frames or isinstance(error, MemoryError) or "DataLoader worker (pid" in last_line:
        summary = traceback.format_exception_only(error)[0].strip().splitlines()[0]
        return Failed("failed", last_line if start >= 0 else summary)
    return Failed("user", "Traceback (most recent call last):\n" + text[frames[0].start() :])


def where_stuck(stack_dumps: str) -> str | None:
    """The innermost frame of the user's code in faulthandler's output, or else the innermost of all."""
    frames = _FRAME.findall(stack_dumps)
    if not frames:
        return None
    file, line, function = next((frame for frame in frames if is_users(frame[0])), frames[0])
    return f"{function} ({file}:{line})"
