"""Has the kernel pause each system call that may change a file, and tell us of it. See seccomp_unotify(2)."""

import ctypes
import errno
import fcntl
import os
import platform
import re
import select
import struct
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import BinaryIO, NamedTuple

LIBC = ctypes.CDLL(None, use_errno=True)
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# Name: its number on x86-64 and on ARM64, its effect, and a letter for each argument that matters:
# d, the descriptor of a folder; p, a path; f, flags; h, a structure that starts with flags.
CALLS = {
    "open": (2, None, "open", "pf"),
    "creat": (85, None, "open", "p"),
    "openat": (257, 56, "open", "dpf"),
    "openat2": (437, 437, "open", "dph"),
    "truncate": (76, 45, "truncate", "p"),
    "unlink": (87, None, "remove", "p"),
    "rmdir": (84, None, "remove", "p"),
    "unlinkat": (263, 35, "remove", "dp"),
    "rename": (82, None, "rename", "pp"),
    "renameat": (264, 38, "rename", "dpdp"),
    "renameat2": (316, 276, "rename", "dpdpf"),
    "link": (86, None, "link", "pp"),
    "linkat": (265, 37, "link", "dpdp"),
    "symlink": (88, None, "create", "-p"),
    "symlinkat": (266, 36, "create", "-dp"),
    "mkdir": (83, None, "create", "p"),
    "mkdirat": (258, 34, "create", "dp"),
    "mknod": (133, None, "create", "p"),
    "mknodat": (259, 33, "create", "dp"),
    "chmod": (90, None, "attributes", "p"),
    "fchmod": (91, 52, "attributes", "d"),
    "fchmodat": (268, 53, "attributes", "dp"),
    "fchmodat2": (452, 452, "attributes", "dp"),
    "chown": (92, None, "attributes", "p"),
    "fchown": (93, 55, "attributes", "d"),
    "lchown": (94, None, "attributes", "p"),
    "fchownat": (260, 54, "attributes", "dp"),
    "utime": (132, None, "attributes", "p"),
    "utimes": (235, None, "attributes", "p"),
    "futimesat": (261, None, "attributes", "dp"),
    "utimensat": (280, 88, "attributes", "dp"),
    # These reach files past the filter. Libraries do without them, as on a kernel that lacks them.
    "io_uring_setup": (425, 425, "missing", ""),
    "open_by_handle_at": (304, 265, "missing", ""),
}
MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}  # column above, AUDIT_ARCH, seccomp(2)

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _MISSING = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT, _X32_BIT = 0, 4, 16, 0x40000000
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 38, 1, 4, 8, 32
_RECEIVE, _SEND, _IS_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x80082102, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_NOTIFICATION, _REPLY = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI")
_EMPTY = bytes(_NOTIFICATION.size)
_AT_FDCWD, _RESOLVE_IN_ROOT, _PATH_MAX, _MOST_MEMORIES = -100, 0x10, 4096, 256
# The shared memory of a batch, a semaphore, or a path in a given folder.
_HARMLESS = rb"(/dev/shm/(torch_[\d_]+( \(deleted\))?|sem\.[^/\0]+)|%s/(?![^\0]*\.\.)[^\0]*)\0"


class Call(NamedTuple):
    id: int
    thread: int
    number: int
    effect: str
    paths: list[str]  # relative ones start at the thread's entry in /proc
    flags: int
    problem: str = ""  # why its paths are not known


def program(machine: str) -> list[tuple[int, int, int, int]]:
    """Builds the filter in classic BPF, where an instruction is its code, two jumps and a value."""
    column, architecture, _ = MACHINES[machine]
    code = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 0, 2, architecture), (_LOAD, 0, 0, _NUMBER_AT)]
    code += [(_IF_ANY_BIT, 0, 1, _X32_BIT), (_RETURN, 0, 0, _MISSING)]  # 32-bit programs have other numbers
    for *numbers, effect, layout in CALLS.values():
        body = [(_RETURN, 0, 0, _MISSING if effect == "missing" else _NOTIFY)]
        if effect == "open" and "f" in layout:  # reads do not stop
            flags = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * layout.index("f"))
            body = [flags, (_IF_ANY_BIT, 1, 0, WRITING), (_RETURN, 0, 0, _ALLOW), *body]
        if (number := numbers[column]) is not None:
            code += [(_IF_EQUAL, 0, len(body), number), *body]
    return [*code, (_RETURN, 0, 0, _ALLOW)]


def install() -> int:
    """Filters this process and all that it starts, and gives the descriptor on which their calls arrive."""
    code = program(platform.machine())
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
    header = struct.pack("HP", len(code), ctypes.addressof(instructions))
    LIBC.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = _NEW_LISTENER | _SPEC_ALLOW  # or older kernels would slow the script down with Spectre mitigations
    for extra in (_WAIT_KILLABLE_RECV, 0):  # from Linux 5.19, a signal does not fail a call that we hold
        if (listener := LIBC.syscall(MACHINES[platform.machine()][2], _SET_MODE_FILTER, flags | extra, header)) >= 0:
            return listener
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def forward(listener: int, calls: Connection, ours: str) -> None:
    """Sends on each call until no process is left, but resumes those on batches, and those in the folder `ours`."""
    column = MACHINES[platform.machine()][0]
    kinds = {row[column]: row[2:] for row in CALLS.values()}
    path_at = {number: 3 + layout.index("p") for number, (_, layout) in kinds.items() if layout.count("p") == 1}
    is_harmless = re.compile(_HARMLESS % re.escape(os.fsencode(ours))).match
    memories: dict[int, BinaryIO] = {}  # of the threads that make batches
    with suppress(OSError):  # from Linux 6.6, we and the caller hand one CPU to each other
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
    hang_up = select.poll()
    hang_up.register(listener, select.POLLHUP)
    while True:
        try:
            fields = _NOTIFICATION.unpack(fcntl.ioctl(listener, _RECEIVE, _EMPTY))
            id, thread, number = fields[:3]
            # A worker waits for this twice for each tensor of a batch, so it does as little as it can.
            memory = memories.get(thread)
            if memory and number in path_at and is_harmless(os.pread(memory.fileno(), 256, fields[path_at[number]])):
                fcntl.ioctl(listener, _SEND, _REPLY.pack(id, 0, 0, _CONTINUE))
                continue
        except (FileNotFoundError, InterruptedError):  # the caller was killed
            if any(events & select.POLLHUP for _, events in hang_up.poll(0)):
                return calls.close()
            continue
        except (OSError, OverflowError):  # its argument is no path
            pass
        call = Call(id, thread, number, kinds[number][0], [], 0)
        try:
            memory = open(f"/proc/{thread}/mem", "rb", buffering=0)  # noqa: SIM115
            call = _with_paths(call, memory.fileno(), kinds[number][1], fields[3:])
        except (OSError, OverflowError) as error:
            call = call._replace(problem=str(error))
        if memory and call.paths and all(is_harmless(os.fsencode(path) + b"\0") for path in call.paths):
            memories = {**(memories if len(memories) < _MOST_MEMORIES else {}), thread: memory}
            resume(listener, id)
        else:
            calls.send(call)


def is_waiting(listener: int, id: int) -> bool:
    with suppress(FileNotFoundError):
        return fcntl.ioctl(listener, _IS_VALID, bytearray(struct.pack("Q", id))) == 0
    return False


def resume(listener: int, id: int) -> bool:
    """Lets a call go on, and says whether its thread was still waiting."""
    with suppress(FileNotFoundError):
        return bool(fcntl.ioctl(listener, _SEND, _REPLY.pack(id, 0, 0, _CONTINUE)))
    return False


def _with_paths(call: Call, memory: int, layout: str, arguments: tuple[int, ...]) -> Call:
    paths, folder = [], f"/proc/{call.thread}/cwd"
    flags = os.O_WRONLY | os.O_CREAT if layout == "p" else 0  # those of creat(2)
    for letter, argument in zip(layout, arguments, strict=False):
        if letter == "d":
            descriptor = ctypes.c_int(argument).value
            folder = f"/proc/{call.thread}/" + ("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}")
        elif letter == "p":
            path = os.fsdecode(os.pread(memory, _PATH_MAX, argument).partition(b"\0")[0]) if argument else ""
            if call.effect == "open" and re.fullmatch(r"/proc/self/fd/\d+", path):  # as a batch is opened again
                with suppress(OSError):
                    path = os.readlink(path.replace("self", str(call.thread)))
            paths.append(os.path.join(folder, path))
        elif letter == "f":
            flags = argument
        elif letter == "h":
            flags, _, resolve = struct.unpack("QQQ", os.pread(memory, 24, argument))
            if resolve & _RESOLVE_IN_ROOT and flags & WRITING:
                raise OSError(errno.ENOTSUP, "it resolves them under another root")
    return call._replace(paths=paths or [folder], flags=flags)
