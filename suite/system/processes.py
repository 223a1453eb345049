"""Reads, starts and ends a process tree, and holds back signals from work that must come to its end."""

import os
import signal
import stat
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# psutil finds children by reading every process on the machine; Linux can list them directly.
_LISTS_CHILDREN = Path(f"/proc/self/task/{os.getpid()}/children").exists()
_HAS_ROLLUP = Path("/proc/self/smaps_rollup").exists()
_DYING_SECONDS = 10  # a process with many GB, or a GPU, takes a while

_HELD_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PATIENCE = 3  # held signals, after which the user means it; `mlflow run` sends two for one Ctrl-C


def start(
    command: list[str], environment: dict[str, str], descriptors: list[int], prepare: Callable[[], None] | None = None
) -> subprocess.Popen[bytes]:
    """Start a process with these descriptors: its input, its output, and any others, whose numbers it gets as
    arguments.

    It gets a session of its own, as Ctrl-C is for the suite, which then ends things in order.
    """
    stdin, output, *others = descriptors
    return subprocess.Popen(
        [*command, *map(str, others)],
        stdin=stdin,
        stdout=output,
        stderr=output,
        env=environment,
        pass_fds=others,
        start_new_session=True,
        preexec_fn=prepare,
    )


def tree(pid: int) -> list[int]:
    """List `pid` and its living descendants, parents first."""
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


def marked(variable: str, value: str) -> list[int]:
    """List the processes that were started with this environment variable."""
    everyone = psutil.process_iter(["environ"], ad_value=None)
    return [process.pid for process in everyone if (process.info["environ"] or {}).get(variable) == value]


def bytes_written() -> dict[int, int]:
    """Return how much each process has written to disks so far."""
    counters = {process.pid: process.info["io_counters"] for process in psutil.process_iter(["io_counters"])}
    return {pid: counter.write_bytes for pid, counter in counters.items() if counter}


def files_in_use(ignored: Collection[int], written_before: dict[int, int]) -> set[str]:
    """List the files that processes are writing. A database does not count if its process has written nothing new."""
    paths = set()
    for pid, written in bytes_written().items():
        with suppress(psutil.Error, OSError):
            for file in psutil.Process(pid).open_files() if pid not in ignored else ():
                is_idle = file.flags & os.O_RDWR and not file.position and written == written_before.get(pid)
                paths |= set() if file.mode == "r" or is_idle else {file.path}
    return paths


def files_being_written(pids: Iterable[int]) -> set[str]:
    """List the files that these processes have open for writing, in a tenth of psutil's time, as a script may wait."""
    paths = set()
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        paths.add(os.readlink(descriptor))
    return paths


def freeze(find: Callable[[], list[int]]) -> set[int]:
    """Stop the processes that `find` gives, and any that they start meanwhile."""
    frozen: set[int] = set()
    while running := set(find()) - frozen:
        _signal(running, signal.SIGSTOP)
        frozen |= running
    return frozen


def end(find: Callable[[], list[int]]) -> set[str]:
    """Kill the processes at one stroke, so that none can react to another's death. Return the files being written."""
    frozen = freeze(find)
    were_open = files_being_written(frozen)
    _signal(frozen, signal.SIGKILL)
    deadline = time.monotonic() + _DYING_SECONDS
    while any(map(is_alive, frozen)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return were_open


def _signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def cpu_seconds(pid: int) -> float:
    """Return the CPU time of the tree, with that of workers that have already ended."""
    total = 0.0
    for member in tree(pid):
        with suppress(psutil.Error):
            total += sum(psutil.Process(member).cpu_times()[:4])
    return total


class Memory(NamedTuple):
    """These are bytes of PSS, which divides each page among the processes that map it."""

    total: int = 0
    shared: int = 0  # of the total, what is shared memory
    files: int = 0  # and what is mapped files


def memory_of(pid: int) -> Memory:
    """This takes milliseconds. Without Linux's summary it gives only the total, and without any PSS the RSS."""
    with suppress(OSError, psutil.Error):
        if not _HAS_ROLLUP:
            memory = psutil.Process(pid).memory_full_info()
            return Memory(int(getattr(memory, "pss", memory.rss)))
        with open(f"/proc/{pid}/smaps_rollup") as lines:
            sizes = {words[0]: int(words[1]) * 1024 for words in map(str.split, lines) if words[0].startswith("Pss")}
        return Memory(sizes.get("Pss:", 0), sizes.get("Pss_Shmem:", 0), sizes.get("Pss_File:", 0))
    return Memory()


def seconds_without_a_cpu() -> float:
    """Return for how long this thread has waited for a CPU that others held, or 0 if the system does not say."""
    with suppress(OSError), open("/proc/thread-self/schedstat", "rb", buffering=0) as statistics:
        return int(statistics.read().split()[1]) / 1e9
    return 0.0


@contextmanager
def held() -> Iterator[list[int]]:
    """Hold back Ctrl-C and SIGTERM for the length of a `with` block, and yield a list of those that come."""
    came: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # no other gets any
        yield came
        return

    def note(number: int, frame: object) -> None:
        came.append(number)
        if len(came) > _PATIENCE:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, note) for number in _HELD_SIGNALS}
    try:
        yield came
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
