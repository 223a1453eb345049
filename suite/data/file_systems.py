"""Where files lie: on a disk or on S3. All that differs between the two is a method here, and `of` chooses."""

import io
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import IO, NamedTuple, TypeVar

from suite.data import remote
from suite.system import offline
from suite.system.forks import in_processes
from suite.values.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
Entry = os.DirEntry[str] | remote.Entry

_REQUESTS = 32  # to S3 at once, as each spends most of its time waiting
_BUFFER_BYTES = 1 << 20
_RESULTS_AHEAD = 4  # for each thread


class Version(NamedTuple):
    size: int
    stamp: int  # when it was written


class UnreadableFolderError(InputError):
    """A fault of one folder, so the others can still be read. A server's fault is never this."""


class UnusableFileError(Exception):
    """Its text says why, as in "broken link"."""


class Disk:
    is_remote = False

    def entries(self, folder: str) -> Iterable[Entry]:
        try:
            return list(os.scandir(folder))
        except OSError as error:
            raise UnreadableFolderError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def normalised(self, path: str) -> str:
        return os.path.normpath(path)

    def resolved(self, path: str) -> str:
        """Where its links lead."""
        return os.path.realpath(path)

    def size(self, path: str) -> int | None:
        """None if there is no such file."""
        return os.path.getsize(path) if os.path.isfile(path) else None

    def version(self, path: str, entry: Entry | None = None) -> Version:
        try:
            status = os.stat(path)  # an entry's own `stat` would keep a million results
        except OSError as error:
            raise UnusableFileError("broken link" if os.path.islink(path) else str(error.strerror).lower()) from None
        if not stat.S_ISREG(status.st_mode):
            raise UnusableFileError("not a regular file")
        return Version(status.st_size, status.st_mtime_ns)

    def read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.read()

    def opened(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def for_decoder(self, path: str) -> str | IO[bytes]:
        """What Pillow opens. Any error that it then meets is the file's."""
        return path

    def explained(self, path: str) -> AbstractContextManager[None]:
        """Turns a server's errors into messages."""
        return nullcontext()

    def read_each(self, read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """In order, for work that only reads."""
        return map(read, items)

    def decode_each(self, decode: Callable[[T], R], items: Sequence[T], most_requests: int = 0) -> Iterator[R]:
        """In order, for work that reads and decodes."""
        return in_processes(decode, items)

    def credentials(self) -> dict[str, str] | None:
        return None


class S3:
    """The same methods as `Disk`."""

    is_remote = True

    def __init__(self) -> None:
        self._listed: dict[str, dict[str, remote.Entry]] = {}  # one request gives the versions of a thousand objects

    def entries(self, folder: str) -> Iterable[Entry]:
        return remote.scandir(folder)

    def is_folder(self, path: str) -> bool:
        return remote.is_prefix(path) or remote.size(path) is None

    def normalised(self, path: str) -> str:
        return remote.normalised(path)

    def resolved(self, path: str) -> str:
        return path

    def size(self, path: str) -> int | None:
        return remote.size(path)

    def version(self, path: str, entry: Entry | None = None) -> Version:
        found = entry if isinstance(entry, remote.Entry) else self._entry(path)
        if found is None or found.size is None:
            raise UnusableFileError("no such file or directory")
        return Version(found.size, found.stamp)

    def _entry(self, path: str) -> remote.Entry | None:
        folder, _, name = remote.normalised(path).rpartition("/")
        if folder not in self._listed:
            self._listed[folder] = {entry.name: entry for entry in remote.scandir(folder)}
        return self._listed[folder].get(name)

    def read(self, path: str) -> bytes:
        return remote.read(path)

    def opened(self, path: str) -> IO[bytes]:
        return io.BufferedReader(remote.opened(path), _BUFFER_BYTES)

    def for_decoder(self, path: str) -> str | IO[bytes]:
        return io.BytesIO(remote.read(path))

    def explained(self, path: str) -> AbstractContextManager[None]:
        return remote.explained(path)

    def read_each(self, read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return in_threads(read, items, _REQUESTS)

    def decode_each(self, decode: Callable[[T], R], items: Sequence[T], most_requests: int = 0) -> Iterator[R]:
        return in_threads(decode, items, most_requests or _REQUESTS)

    def credentials(self) -> dict[str, str] | None:
        """For a library with a client of its own, which may then call this server and no other."""
        offline.allow_host(remote.host())
        return remote.credentials()


FileSystem = Disk | S3


def of(path: str | None) -> FileSystem:
    """None, as for no `--store`, is the disk."""
    return S3() if remote.is_remote(path) else Disk()


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int = 0) -> Iterator[R]:
    """In order, and only a little ahead of the consumer: a pool's `map` would queue a million futures."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or _RESULTS_AHEAD * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
