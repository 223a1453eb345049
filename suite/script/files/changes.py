"""Follows each of the script's calls from its start, which seccomp tells, to its end, which inotify does.

Whatever happens to a path while none of the script's calls or open files is at work on it is another program's doing.
Where the end is missed, later changes count as the script's, and so the original comes back.
"""

import os
import re
import struct
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from suite.script.files.record import Keep, Record, State
from suite.script.files.seccomp import LIBC, WRITING, Call
from suite.system import processes

_ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_ENDED_BY = {"attributes": _ATTRIB, "rename": _MOVED_TO, "create": _CREATE, "link": _CREATE, "remove": _DELETE}
_EVENT = struct.Struct("iI4xI")
_RENAME_EXCHANGE, _MOST_LINKS = 2, 40


@dataclass(eq=False)
class _Work:
    call: Call
    paths: list[str]  # the last is the one that inotify will name
    may_create: bool


class Changes:
    def __init__(self, record: Record) -> None:
        self._record, self.events = record, LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.events < 0:
            raise OSError(0, "this user has too many inotify instances")
        self._folders: dict[int, str] = {}
        self._calls: dict[int, _Work] = {}  # by thread
        self._open_files: list[_Work] = []
        self._busy: Counter[str] = Counter()
        self.opened: set[str] = set()  # for writing, at any time

    def begin(self, call: Call, exempt: list[str]) -> _Work | None:
        """Keeps all that a call may change. Raises OSError, with the path, if that cannot be done."""
        if call.thread in self._calls:
            self.end(self._calls[call.thread])
        if call.problem:
            raise OSError(0, f"the paths that process {call.thread} writes to cannot be read ({call.problem})")
        wanted, moves = _effects(call)
        wanted = {path: keep for path, keep in wanted.items() if not is_under(path, ["/proc", "/sys", *exempt])}
        for path, keep in wanted.items():
            try:
                _check_same_view(call.thread, os.path.dirname(path))
                self._record.begin(path, keep)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
        if not wanted:
            return None
        for file in self._open_files if moves else ():
            new_names = [moves[path] for path in file.paths if path in moves]
            file.paths += new_names
            self._busy.update(new_names)
        for folder in set(map(os.path.dirname, wanted)):
            if folder != "/dev/shm":  # where each batch would wake us
                mask = _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
                self._folders[LIBC.inotify_add_watch(self.events, os.fsencode(folder), mask)] = folder
        work = _Work(call, list(wanted), any(path in self._busy or not os.path.lexists(path) for path in wanted))
        self._busy.update(work.paths)
        if call.effect == "open" and call.flags & (os.O_WRONLY | os.O_RDWR):
            self._open_files.append(work)
            self.opened.update(work.paths)
        else:
            self._calls[call.thread] = work
        return work

    def update(self) -> None:
        ended = {work for work in self._calls.values() if _has_returned(work.call)}
        for mask, path in self._read_events():
            calls = [work for work in self._calls.values() if path in work.paths]
            if mask & _CLOSE_WRITE:
                self._closed(path)
            elif mask & (_MOVED_FROM | _MOVED_TO | _DELETE) and not calls:
                self._share(database_of(path))
            elif mask & _CREATE and not calls:
                self._created(path)
            elif len(calls) == 1 and path == calls[0].paths[-1] and mask & _ending_event(calls[0].call):
                ended.add(calls[0])
        for work in ended:
            self.end(work)

    def end(self, work: _Work) -> None:
        if work in self._open_files:
            self._open_files.remove(work)
        else:
            del self._calls[work.call.thread]
        self._busy -= Counter(work.paths)
        for names in map(self._record.names_of, dict.fromkeys(work.paths)):
            for name in () if any(name in self._busy for name in names) else names:
                self._record.end(name)

    def end_all(self) -> None:
        self.update()
        for work in [*self._calls.values(), *self._open_files]:
            self.end(work)

    def _closed(self, path: str) -> None:
        files = [work for work in self._open_files if path in work.paths]
        if len(files) == 1 and processes.files_being_written([files[0].call.thread]).intersection(files[0].paths):
            self._share(path)
        elif files:
            self.end(max(files, key=lambda work: work.paths[-1] == path))

    def _created(self, path: str) -> None:
        if file := next((work for work in self._open_files if work.may_create and path in work.paths), None):
            file.may_create = False
        else:  # the script may have removed a file that it still has open
            self._share(path)

    def _share(self, path: str) -> None:
        for entry in filter(None, map(self._record.entries.get, self._record.names_of(path))):
            if entry.is_busy:
                entry.is_shared = True
                self._record.save(entry)

    def _read_events(self) -> list[tuple[int, str]]:
        events, data, position = [], b"", 0
        with suppress(BlockingIOError):
            while True:
                data += os.read(self.events, 65536)
        while position < len(data):
            watch, mask, length = _EVENT.unpack_from(data, position)
            position += _EVENT.size + length
            name = os.fsdecode(data[position - length : position].rstrip(b"\0"))
            events.append((mask, os.path.join(self._folders.get(watch, ""), name)))
        return events


def is_under(path: str, places: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{place.rstrip('/')}/") for place in places)


def database_of(path: str) -> str:
    """SQLite's side files share the fate of their database, which they would otherwise corrupt."""
    return re.sub("-(wal|shm|journal)$", "", path)


def _effects(call: Call) -> tuple[dict[str, Keep], dict[str, str]]:
    """Gives what must be kept of each path that a call may change, and the new name of each that it may move."""
    resolved = [_resolve(call.thread, path, False) for path in call.paths]
    entry, last = resolved[0], resolved[-1]
    file = _resolve(call.thread, call.paths[0], True) if os.path.islink(entry) else entry
    if call.effect == "open":
        file = entry if call.flags & os.O_NOFOLLOW else file
        return ({file: "copy"} if _can_write(file, call.flags) else {}), {}
    if call.effect == "rename":
        moves = _moves(entry, last) | (_moves(last, entry) if call.flags & _RENAME_EXCHANGE else {})
        wanted: dict[str, Keep] = {path: "link" if State.of(path).links > 1 else "copy" for path in moves}
        return wanted | {path: wanted.get(path, "link") for path in moves.values()}, moves
    if call.effect == "remove":
        return {entry: "link"}, {}
    if call.effect == "truncate":
        return {file: "copy"}, {}
    return dict.fromkeys([entry, file, last], "state"), {}


def _moves(source: str, destination: str) -> dict[str, str]:
    walk = () if os.path.islink(source) else os.walk(source)
    paths = [os.path.join(parent, name) for parent, folders, files in walk for name in folders + files]
    return {path: destination + path.removeprefix(source) for path in [*paths, source]}


def _can_write(path: str, flags: int) -> bool:
    """Foresees failure, as no event would end such a call."""
    if not os.path.lexists(path):
        folder = os.path.dirname(path)
        return bool(flags & os.O_CREAT) and os.path.isdir(folder) and os.access(folder, os.W_OK)
    is_changed = flags & WRITING & ~os.O_CREAT and not (flags & os.O_CREAT and flags & os.O_EXCL)
    return bool(is_changed and State.of(path).inode) and os.access(path, os.W_OK)


def _resolve(thread: int, path: str, follows_last: bool) -> str:
    """Works as os.path.realpath would in that thread, to which /proc/self and so /dev/stdout mean something else."""
    follows_last |= path.removeprefix(f"/proc/{thread}/").rstrip("/").removeprefix("fd/").isdigit()  # a descriptor
    resolved, parts, links = "/", path.rstrip("/").split("/"), 0
    while parts:
        resolved = os.path.normpath(os.path.join(resolved, parts.pop(0)))
        if resolved in ("/proc/self", "/proc/thread-self"):
            resolved = f"/proc/{thread}"
        elif (parts or follows_last) and links < _MOST_LINKS:
            with suppress(OSError):  # it is no link
                target = os.readlink(resolved)
                parts[:0], links = target.rstrip("/").split("/"), links + 1
                resolved = "/" if target.startswith("/") else os.path.dirname(resolved)
    return resolved


def _check_same_view(thread: int, folder: str) -> None:
    if any(os.readlink(f"/proc/{thread}/{view}") != os.readlink(f"/proc/self/{view}") for view in ("root", "ns/mnt")):
        views = [view for view in (folder, f"/proc/{thread}/root{folder}") if os.path.exists(view)]
        if len(views) == 1 or (views and not os.path.samefile(*views)):
            raise OSError(0, "the script sees other disks than the suite, as in a container")


def _ending_event(call: Call) -> int:
    is_exchange = call.effect == "rename" and call.flags & _RENAME_EXCHANGE  # which sends two pairs of events
    return 0 if is_exchange else _ENDED_BY.get(call.effect, 0)


def _has_returned(call: Call) -> bool:
    """Tells the end of a call that has no event, or has failed."""
    try:
        return Path(f"/proc/{call.thread}/syscall").read_text().split()[0] not in ("running", str(call.number))
    except OSError:
        return not os.path.exists(f"/proc/{call.thread}")
