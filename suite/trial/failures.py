"""Says whose fault an exception is."""

import re
import site
import sysconfig
import traceback
from pathlib import Path

from suite.errors import InputError, UnsupportedError

_OURS = str(Path(__file__).parents[1]) + "/"
_FRAME = re.compile(r'^\s*File "([^"]+)", line (\d+),? in (.+)$', re.MULTILINE)


def describe(error: BaseException) -> dict[str, str]:
    """`kind` is unsupported, input, user (their code raised) or failed."""
    if isinstance(error, InputError):
        return {"kind": "unsupported" if isinstance(error, UnsupportedError) else "input", "message": str(error)}
    # As text, because that is how a worker's traceback arrives.
    text = "".join(traceback.format_exception(error)).strip()
    last_line = text.splitlines()[-1]
    start = text.rfind("Original Traceback")
    frames = [frame for frame in _FRAME.finditer(text, max(start, 0)) if is_users(frame[1])]
    if not frames or isinstance(error, MemoryError) or "DataLoader worker (pid" in last_line:
        summary = traceback.format_exception_only(error)[0].strip().splitlines()[0]
        return {"kind": "failed", "message": last_line if start >= 0 else summary}
    return {"kind": "user", "message": "Traceback (most recent call last):\n" + text[frames[0].start() :]}


def is_users(file: str) -> bool:
    installed = (_OURS, sysconfig.get_path("stdlib"), *site.getsitepackages(), "<frozen", "<string>")
    ours = file.startswith(installed) or "-packages/" in file or str(Path(file).resolve()).startswith(_OURS)
    return not ours and not file.endswith(".pyx")


def where_stuck(stack_dumps: str) -> str | None:
    """The innermost frame of the user's code in faulthandler's output, or else the innermost of all."""
    frames = _FRAME.findall(stack_dumps)
    for file, line, function in [frame for frame in frames if is_users(frame[0])] or frames:
        return f"{function} ({file}:{line})"
    return None
