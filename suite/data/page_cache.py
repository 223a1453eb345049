"""Taking files out of the page cache, which needs no privileges."""

import os
from collections.abc import Iterable
from pathlib import Path

CAN_EVICT = hasattr(os, "posix_fadvise")


def evict(files: Iterable[str | Path]) -> None:
    """Pages that a process has mapped stay, as do files on a RAM disk."""
    for file in files:
        with open(file, "rb", buffering=0) as opened:
            os.fdatasync(opened.fileno())  # the kernel keeps pages that it has yet to write
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
