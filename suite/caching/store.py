"""One file without a name, which all workers and ranks of a machine share, and which goes when the last of them ends.

It holds a header, notes, a hash table, and then the entries. No place in it is ever used twice, even after `clear`.
So a reader needs no lock: an entry that ends with its own key is whole.
"""

import ctypes
import fcntl
import os
import shutil
import struct
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from suite.system import cache
from suite.system.machine import free_memory

_SHARE_OF_FREE = 0.5  # of memory, in which the kernel keeps the file, and of the disk

_HEADER = struct.Struct("16s8q")
_SLOT = struct.Struct("16sqq")  # key, start, length
_NOTES_START, _TABLE_START = 4096, 1 << 18
_PROBES = 16  # slots that a key may take, after which it is not kept
_MOST_BUFFERS = os.sysconf("SC_IOV_MAX")
ALIGNMENT = 64  # PyTorch's. The last bit of what MKL computes may depend on it

_threads_turn = threading.Lock()  # a lock on the file keeps out only other processes
os.register_at_fork(
    before=_threads_turn.acquire, after_in_parent=_threads_turn.release, after_in_child=_threads_turn.release
)


@dataclass
class Header:
    token: bytes
    slots: int
    room: int
    start: int  # of the entries
    end: int
    stale_bytes: int = 0
    notes_bytes: int = 0
    epoch: int = 0
    is_full: int = 0

    @property
    def used(self) -> int:
        return self.end - self.start


class Store:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._descriptor = file, file.fileno()
        self._slots = self.header().slots

    @classmethod
    def create(cls, folder: Path, slots: int, room: int) -> "Store":
        file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        start = _TABLE_START + (slots + _PROBES) * _SLOT.size
        file.write(_HEADER.pack(*astuple(Header(uuid.uuid4().bytes, slots, room, start, start))))
        return cls(file)

    @property
    def address(self) -> str:
        """By which another process opens it, for as long as this one lives."""
        return f"{os.getpid()} {self._descriptor} {self.header().token.hex()}"

    @classmethod
    def at(cls, address: str) -> "Store | None":
        with suppress(OSError, ValueError):
            process, descriptor, token = address.split()
            path = f"/proc/{int(process)}/fd/{int(descriptor)}"
            if os.path.isfile(path) and not os.stat(path).st_nlink:  # the number may be another file's by now
                file = open(path, "r+b", buffering=0)  # noqa: SIM115
                if file.read(16).hex() == token:
                    return cls(file)
                file.close()
        return None

    def __del__(self) -> None:
        self._file.close()

    def header(self) -> Header:
        return Header(*_HEADER.unpack(os.pread(self._descriptor, _HEADER.size, 0)))

    @contextmanager
    def editing(self) -> Iterator[Header]:
        """A full disk ends the edit in silence: what is not stored is read from the Dataset."""
        with _threads_turn:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
            header = self.header()
            try:
                yield header
            except OSError:
                header.is_full = True
            finally:
                with suppress(OSError):
                    os.pwrite(self._descriptor, _HEADER.pack(*vars(header).values()), 0)
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def get(self, key: bytes) -> np.ndarray | None:
        """A copy of the entry, which the caller may write to."""
        slots = os.pread(self._descriptor, _PROBES * _SLOT.size, self._first_slot(key))
        found = slots.find(key)
        if found < 0 or found + _SLOT.size > len(slots):
            return None
        _, start, length = _SLOT.unpack_from(slots, found)
        memory = np.empty(length + len(key) + ALIGNMENT, np.uint8)
        padding = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % ALIGNMENT  # type: ignore[arg-type]
        content = memory.data[padding : padding + length + len(key)]
        is_whole = os.preadv(self._descriptor, [content], start) == len(content) and content[length:] == key
        return memory[padding : padding + length] if is_whole else None

    def put(self, key: bytes, buffers: Sequence[Any]) -> None:
        """Unless there is no room: nothing is evicted. The place is taken first, as the writer may be killed."""
        length = sum(map(len, buffers))
        with self.editing() as header:
            start = header.end
            if header.used + length + len(key) > header.room:
                header.is_full = True
                return
            header.end += length + len(key)
        pieces = [*buffers, key] if len(buffers) < _MOST_BUFFERS else [b"".join(buffers), key]
        with suppress(OSError):
            if os.pwritev(self._descriptor, pieces, start) == length + len(key):
                if slot := self._free_slot(key):  # where two take the same, one entry is computed again
                    os.pwrite(self._descriptor, _SLOT.pack(key, start, length), slot)
                return
        with self.editing() as header:
            header.is_full = True

    def clear(self) -> None:
        """Notes stay."""
        with self.editing() as header:
            os.ftruncate(self._descriptor, _TABLE_START)
            header.start, header.stale_bytes, header.is_full = header.end, 0, False

    def add_note(self, note: bytes) -> None:
        with self.editing() as header:
            if _NOTES_START + header.notes_bytes + len(note) < _TABLE_START:
                written = os.pwrite(self._descriptor, note + b"\n", _NOTES_START + header.notes_bytes)
                header.notes_bytes += written if written > len(note) else 0

    def notes(self, start: int, end: int) -> list[bytes]:
        return os.pread(self._descriptor, end - start, _NOTES_START + start).splitlines()

    def _first_slot(self, key: bytes) -> int:
        return _TABLE_START + int.from_bytes(key[:8], "little") % self._slots * _SLOT.size

    def _free_slot(self, key: bytes) -> int | None:
        first, size = self._first_slot(key), _PROBES * _SLOT.size
        slots = os.pread(self._descriptor, size, first).ljust(size, b"\0")
        for number, (holder, _, length) in enumerate(_SLOT.iter_unpack(slots)):
            if holder == key or not length:
                return first + number * _SLOT.size
        return None


def default_room() -> int:
    """In bytes."""
    return int(_SHARE_OF_FREE * min(free_memory(), shutil.disk_usage(cache.folder("objects")).free))
