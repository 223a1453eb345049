"""Puts files into the page cache and takes them out, which needs no privileges."""

import os
from collections.abc import Iterable
from pathlib import Path

CAN_EVICT = hasattr(os, "posix_fadvise")


def warm(files: Iterable[str | Path]) -> None:
    """Read the files. If the kernel has dropped them since the last trial, the next library would pay for it."""
    buffer = bytearray(1 << 18)
    for file in files:
        with open(file, "rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass


def evict(files: Iterable[str | Path]) -> None:
    """Drop the files from the page cache. Pages that a process has mapped stay, as do files on a RAM disk."""
    for file in files:
        with open(file, "rb", buffering=0) as opened:
            os.fdatasync(opened.fileno())  # the kernel keeps pages that it has yet to write
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
