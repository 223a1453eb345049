"""The results on disk: a file for each, and an SQLite index that says how large it is and who stored it.

Reading takes no lock and does not touch the index. A file has checksums, so one that is torn or damaged is
a miss. Nothing is mapped into memory, where a file that is cut short would end the training process with SIGBUS.
"""

import fcntl
import io
import math
import os
import shutil
import sqlite3
import struct
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xxhash

from suite.system import cache
from suite.system.machine import free_memory

T = TypeVar("T")

FORMAT = 1
_SHARE_OF_FREE = 0.5  # of memory, in which the kernel keeps the files, and of the disk
_SPARED_SHARE, _MOST_SPARED_BYTES = 0.05, 2 << 30  # of the disk, for the user's own files, whatever the cap
_BLOCK = 4096
_HEADER = struct.Struct("QQ")
_LOCK_SECONDS = 0.25  # to wait for another writer
_PAUSE_SECONDS = 1.0  # without writing, after there was no room or an error
_TOUCH_SECONDS = 2.0  # between two notes that an owner's entries are in use

# An owner is one line of code in one run. Entries are found by their key alone, so a later run uses them too.
_TABLES = (
    "owners (owner BLOB PRIMARY KEY, bytes INTEGER, used REAL)",
    "entries (owner BLOB, key BLOB, bytes INTEGER, PRIMARY KEY (owner, key))",
)
_ADD_TO_OWNER = "INSERT INTO owners VALUES (?1, ?2, ?3) ON CONFLICT (owner) DO UPDATE SET bytes = bytes + ?2, used = ?3"

_rehearsal: str | None = None


class Pieces:
    """Reads the pieces of one entry in turn. Each follows its length and its checksum."""

    def __init__(self, file: io.FileIO, key: bytes) -> None:
        self._file, self._key, self._number, self._status = file, key, 0, os.fstat(file.fileno())
        if self._status.st_uid != os.geteuid():
            raise PermissionError("another user's entry, which may be any pickle")

    def read(self, into: Any = None) -> Any:
        header = self._file.read(_HEADER.size).ljust(_HEADER.size)
        if into is None:
            into = np.empty(min(_HEADER.unpack(header)[0], self._status.st_size), np.uint8)
        if self._file.readinto(into) != len(into) or header != _header(self._key, self._number, into):
            raise OSError("a damaged entry")
        self._number += 1
        return into


class Store:
    def __init__(self, room: int | None = None) -> None:
        """`room` is the cap, in bytes, on all that the store holds."""
        self.folder = _new_rehearsal() if _rehearsal is not None else _lasting_folder()
        self.room = room or default_room()
        self.folder.parent.chmod(0o700)
        self._opened = time.time()  # what has been used since then is in use, and is never evicted
        self._touched: dict[bytes, float] = {}
        self._paused_until = 0.0
        self._connections: dict[tuple[int, int], sqlite3.Connection] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_connections": {}}

    def get(self, key: bytes, restore: Callable[[Pieces], T]) -> T | None:
        """Returns what `restore` makes of an entry, or None if that is missing or damaged."""
        try:
            with open(f"{self.folder}/{key.hex()}", "rb", buffering=0) as file:
                pieces = Pieces(file, key)
                self._touch(bytes(pieces.read()))
                return restore(pieces)
        except (OSError, ImportError, AttributeError):  # the last two if a class in it has since been renamed
            return None

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def put(self, key: bytes, owner: bytes, pieces: Sequence[Any]) -> None:
        """Stores an entry if there is room. It is in the index first, so that a kill leaves no file uncounted."""
        parts = [part for number, piece in enumerate([owner, *pieces]) for part in (_header(key, number, piece), piece)]
        size = math.ceil(sum(map(len, parts)) / _BLOCK) * _BLOCK
        with self._pausing_at_errors():
            with self._index() as index:
                if not (self._disk_has_room(size) and self._make_room(index, size)):
                    self._paused_until = time.monotonic() + _PAUSE_SECONDS
                    return
                is_new = index.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", (owner, key, size)).rowcount
                index.execute(_ADD_TO_OWNER, (owner, size * is_new, time.time()))
            with open(self.folder / key.hex(), "wb", opener=_privately) as file:
                file.writelines(parts)

    def drop(self, owner: bytes) -> None:
        with self._pausing_at_errors(), self._index() as index:
            self._evict(index, owner, math.inf)

    def _make_room(self, index: sqlite3.Connection, size: int) -> bool:
        (lacking,) = index.execute("SELECT total(bytes) + ? FROM owners", (size - self.room,)).fetchone()
        if lacking > 0 and size <= self.room:
            idle = index.execute("SELECT owner FROM owners WHERE used < ? ORDER BY used", (self._opened,))
            for (owner,) in idle.fetchall():
                lacking -= self._evict(index, owner, lacking)
        return lacking <= 0

    def _evict(self, index: sqlite3.Connection, owner: bytes, wanted: float) -> int:
        """Removes an owner's entries until the wanted bytes are free, and returns how many it has freed."""
        freed, oldest = 0, "SELECT key, bytes FROM entries WHERE owner = ? LIMIT 1"
        while freed < wanted and (entry := index.execute(oldest, (owner,)).fetchone()):
            (self.folder / entry[0].hex()).unlink(missing_ok=True)
            index.execute("DELETE FROM entries WHERE owner = ? AND key = ?", (owner, entry[0]))
            freed += entry[1]
        index.execute("UPDATE owners SET bytes = bytes - ? WHERE owner = ?", (freed, owner))
        index.execute("DELETE FROM owners WHERE owner = ? AND bytes <= 0", (owner,))
        return freed

    def _touch(self, owner: bytes) -> None:
        if time.time() > self._touched.get(owner, 0.0) + _TOUCH_SECONDS:
            self._touched[owner] = time.time()
            with self._pausing_at_errors(), self._index() as index:
                index.execute("UPDATE owners SET used = ? WHERE owner = ?", (time.time(), owner))

    def _disk_has_room(self, size: int) -> bool:
        disk = os.statvfs(self.folder)
        spared = min(_SPARED_SHARE * disk.f_blocks * disk.f_frsize, _MOST_SPARED_BYTES)
        return disk.f_bavail * disk.f_frsize - size > spared and disk.f_favail >= _SPARED_SHARE * disk.f_files

    @contextmanager
    def _index(self) -> Iterator[sqlite3.Connection]:
        """Makes one transaction, on a connection of this process and thread."""
        user = os.getpid(), threading.get_ident()
        index = self._connections.pop(user, None)  # and is put back only if all goes well
        if index is None or not os.path.exists(f"{self.folder}/index"):  # it may have been cleared
            index = self._connect()
        with index:
            index.execute("BEGIN IMMEDIATE")
            yield index
        self._connections[user] = index

    def _connect(self) -> sqlite3.Connection:
        for folder in (self.folder.parent, self.folder):  # but never the cache's own, which needs its marker
            folder.mkdir(0o700, exist_ok=True)
        with suppress(FileExistsError):
            (self.folder / "index").touch(0o600, exist_ok=False)
        index = sqlite3.connect(self.folder / "index", _LOCK_SECONDS, isolation_level=None, check_same_thread=False)
        with index:
            # A journal on disk would be opened twice for each entry. If a kill tears the index, it starts afresh.
            index.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE")
            if not index.execute("SELECT 1 FROM sqlite_master").fetchone():
                for file in self.folder.glob("[0-9a-f]*"):  # if an index was lost, nothing could evict its entries
                    file.unlink(missing_ok=True)
                for table in _TABLES:
                    index.execute(f"CREATE TABLE {table} WITHOUT ROWID")
        return index

    @contextmanager
    def _pausing_at_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError):  # such as a full disk, or a lock that is held
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
        except (sqlite3.DatabaseError, AttributeError, TypeError):  # the index is damaged, so start afresh
            shutil.rmtree(self.folder, ignore_errors=True)


def _header(key: bytes, number: int, piece: Any) -> bytes:
    checksum = xxhash.xxh3_64_intdigest(piece, xxhash.xxh3_64_intdigest(key, number))
    return _HEADER.pack(len(piece), checksum)


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _lasting_folder() -> Path:
    return cache.folder("calls") / f"format-{FORMAT}"


def used_bytes(folder: Path) -> int:
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{(folder / 'index').as_uri()}?mode=ro", uri=True)) as index:
        return int(index.execute("SELECT total(bytes) FROM owners").fetchone()[0])
    return 0


def default_room() -> int:
    """Returns the cap, in bytes, where the user has set none."""
    disk = shutil.disk_usage(cache.folder("calls")).free + used_bytes(_lasting_folder())
    return int(_SHARE_OF_FREE * min(free_memory(), disk))


def rehearse(shared_name: str = "") -> None:
    """Gives each later Store of this process an empty folder, so that a measurement leaves the user's store alone."""
    global _rehearsal
    _rehearsal = shared_name


def _new_rehearsal() -> Path:
    remove_rehearsals()
    folder = cache.folder("calls") / f"rehearsal-{_rehearsal or uuid.uuid4().hex}"
    fcntl.flock(_privately(f"{folder}.lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_SH)  # held until this process ends
    return folder


def remove_rehearsals() -> None:
    """Removes those whose processes have ended."""
    for lock in (cache.root() / "calls").glob("rehearsal-*.lock"):
        with suppress(OSError), open(lock, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
            lock.unlink()
