"""Errors that reach the user as one message, without a traceback of ours."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from suite.values.text import printable

_LISTED = 30


class InputError(ValueError):
    """The request cannot be met as stated. The message gives the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class UserCodeError(InputError):
    """The user's Dataset, transform or step raised. The message holds their traceback."""


class UnsupportedError(InputError):
    """A library cannot do what was asked of it."""


class JobError(RuntimeError):
    """A trial process gave no result. `kind` is unsupported, input, user, failed or timeout."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(printable(message))
        self.kind, self.message = kind, printable(message)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest right one."""
    choices = list(dict.fromkeys(known))
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    more = f" and {len(choices) - _LISTED:,} more" if len(choices) > _LISTED else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices[:_LISTED])}{more}.")


def check_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    misspelt = [name for name in names if name not in known]
    if misspelt:
        raise unknown(kind, misspelt[0], known)
