"""Defines the errors that reach the user as one message, and makes names from the data safe to show."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

# Control characters but the line end and the tab, marks that reverse the text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ASCII_SIGNS = str.maketrans({"±": "+/-", "×": "x", "–": "-", "…": "...", "µ": "u", "·": "-", "→": "->"})

_LISTED = 30  # choices in a message, at most


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def encodable(text: str, encoding: str) -> str:
    """Replace what a stream of this encoding cannot take, such as a terminal under an ASCII locale."""
    if not encoding.lower().startswith("utf"):
        text = text.translate(_ASCII_SIGNS)
    return text.encode(encoding, "backslashreplace").decode(encoding)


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
    """Make the error for a misspelt name, which suggests the nearest right one."""
    choices = list(dict.fromkeys(known))
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    more = f" and {len(choices) - _LISTED:,} more" if len(choices) > _LISTED else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices[:_LISTED])}{more}.")


def check_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    misspelt = [name for name in names if name not in known]
    if misspelt:
        raise unknown(kind, misspelt[0], known)
