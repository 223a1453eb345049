"""Names from the data, made safe to show."""

import re

# Control characters but the line end and the tab, marks that reverse the text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ASCII_SIGNS = str.maketrans({"±": "+/-", "×": "x", "–": "-", "…": "...", "µ": "u", "·": "-", "→": "->"})


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def encodable(text: str, encoding: str) -> str:
    """As a stream of that encoding can take it, such as a terminal under an ASCII locale."""
    if not encoding.lower().startswith("utf"):
        text = text.translate(_ASCII_SIGNS)
    return text.encode(encoding, "backslashreplace").decode(encoding)
