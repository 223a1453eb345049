"""Putting files into the page cache and taking them out, which needs no privileges."""

import os
from collections.abc import Iterable
from pathlib import Path

CAN_EVICT = hasattr(os, "posix_fadvise")


def warm(files: Iterable[str | Path]) -> None:
    """The kernel may have dropped them since the last trial, and then the next library would pay for it."""
    buffer = bytearray(1 << 18)
    for file in files:
        with open(file, "rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass


def evict(files: Iterable[str | Path]) -> None:
    """Pages that a process has mapped stay, as do files on a RAM disk."""
    for file in files:
        with open(file, "rb", buffering=0) as opened:
            os.fdatasync(opened.fileno())  # the kernel keeps pages that it has yet to write
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
