"""How much the cache may take. The study asks too, so this imports no PyTorch."""

import shutil

from suite.system import cache
from suite.system.machine import free_memory

_SHARE_OF_FREE = 0.5  # of memory, in which the kernel keeps the file, and of the disk


def default_room() -> int:
    """In bytes."""
    return int(_SHARE_OF_FREE * min(free_memory(), shutil.disk_usage(cache.folder("objects")).free))
