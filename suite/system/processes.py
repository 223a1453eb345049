"""Cheap readings of a process tree."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

# psutil finds children by reading every process on the machine; Linux can list them directly.
_LISTS_CHILDREN = Path(f"/proc/self/task/{os.getpid()}/children").exists()


def tree(pid: int) -> list[int]:
    """`pid` and its living descendants, parents first."""
    pids = [pid]
    if not _LISTS_CHILDREN:
        with suppress(psutil.Error):
            pids += [child.pid for child in psutil.Process(pid).children(recursive=True)]
        return pids
    for parent in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                with suppress(OSError), open(f"/proc/{parent}/task/{thread}/children", "rb", buffering=0) as children:
                    pids += map(int, children.read().split())
    return pids


def cpu_seconds(pid: int) -> float:
    """CPU time of the tree, with that of workers that have already ended."""
    total = 0.0
    for member in tree(pid):
        with suppress(psutil.Error):
            total += sum(psutil.Process(member).cpu_times()[:4])
    return total


def proportional_memory(pid: int) -> int:
    """PSS, which divides shared pages among their users; RSS where there is none. Takes milliseconds."""
    try:
        memory = psutil.Process(pid).memory_full_info()
    except psutil.Error:
        return 0
    return int(getattr(memory, "pss", memory.rss))


def seconds_without_a_cpu() -> float:
    """For how long this thread has been ready to run while others had the CPUs. 0 where the system does not say."""
    with suppress(OSError), open("/proc/thread-self/schedstat", "rb", buffering=0) as statistics:
        return int(statistics.read().split()[1]) / 1e9
    return 0.0
