"""Prints the lines of `suite run` once, however many processes the script has.

Whichever process first creates a line's marker file prints it. The outermost one removes those at its exit.
"""

import atexit
import os
import sys
from contextlib import suppress

from suite.script.inside.messages import Instructions
from suite.values.errors import printable

APPLIED, UNFIT, OTHER_LOADER, WAITED = TOPICS = ("applied", "unfit", "other-loader", "waited")
_MARKER_VARIABLE = "SUITE_RUN_MARKER"
_prefix = os.environ.get(_MARKER_VARIABLE) or f"{os.environ.get('TMPDIR') or '/tmp'}/suite-run-{os.urandom(8).hex()}"


def say_once(topic: str, line: str) -> None:
    try:
        os.close(os.open(_marker(topic), os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return
    except OSError:
        pass  # a line too many is better than none
    print_line(line)


def has_said(topic: str) -> bool:
    return os.path.exists(_marker(topic))


def warn_at_exit_if_silent(instructions: Instructions) -> None:
    if _MARKER_VARIABLE in os.environ:
        return  # an outer process does, such as torchrun
    os.environ[_MARKER_VARIABLE] = _prefix
    outermost = os.getpid()

    def warn() -> None:
        if os.getpid() != outermost:
            return
        if not any(map(has_said, TOPICS)):
            loader = instructions.targets[0].key.describe()
            print_line(f"Warning: the loader at {loader} was not found, so the script ran as it is.")
        for topic in TOPICS:
            with suppress(OSError):
                os.remove(_marker(topic))

    atexit.register(warn)


def _marker(topic: str) -> str:
    return f"{_prefix}.{topic}"


def print_line(line: str) -> None:
    print(printable(f"suite run: {line}"), file=sys.stderr, flush=True)
