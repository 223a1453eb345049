"""Lists and reads files, on a disk or on S3. All that differs between the two is a method of `Disk` and `S3`."""

import codecs
import io
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from suite.system import offline, remote
from suite.system.forks import in_processes
from suite.values.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
Entry = os.DirEntry[str] | remote.Entry

_REQUESTS = 32  # to S3 at once, as each spends most of its time waiting
_BUFFER_BYTES = 1 << 20
_RESULTS_AHEAD = 4  # for each thread
MAX_ANNOTATION_BYTES = 10**9  # twice COCO's; parsing takes several times as much memory
READERS = 8  # threads that read small files at once, to hide the wait for a disk or a server
_SNIFFED_BYTES = 1 << 16

CAN_EVICT = hasattr(os, "posix_fadvise")


class Version(NamedTuple):
    size: int
    stamp: int  # when it was written


class UnreadableFolderError(InputError):
    """One folder cannot be listed, but the others may be. A server's fault is never this error."""


class UnusableFileError(Exception):
    """A file cannot be a sample. The text says why, as in "broken link"."""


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
        """Return the path to which its links lead."""
        return os.path.realpath(path)

    def size(self, path: str) -> int | None:
        """Return the file's bytes, or None if there is no such file."""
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
        """Return something for Pillow to open. Any error that Pillow then meets is the file's."""
        return path

    def explained(self, path: str) -> AbstractContextManager[None]:
        """Turn a server's errors into messages."""
        return nullcontext()

    def read_each(self, read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Map a function that only reads over the items, in order."""
        return map(read, items)

    def decode_each(self, decode: Callable[[T], R], items: Sequence[T], most_requests: int = 0) -> Iterator[R]:
        """Map a function that reads and decodes over the items, in order."""
        return in_processes(decode, items)

    def credentials(self) -> dict[str, str] | None:
        return None


class S3:
    """This has the same methods as `Disk`."""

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
        """Return the keys for a library with a client of its own, which may then call this server and no other."""
        offline.allow_host(remote.host())
        return remote.credentials()


FileSystem = Disk | S3


def file_system(path: str | None) -> FileSystem:
    """Choose by the path. None, as for no `--store`, means the disk."""
    return S3() if remote.is_remote(path) else Disk()


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int = 0) -> Iterator[R]:
    """Map in order, and only a little ahead of the consumer: a pool's `map` would queue a million futures."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or _RESULTS_AHEAD * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def entries(folder: str) -> list[Entry]:
    """List a folder in order, without what operating systems and editors leave there."""
    found = file_system(folder).entries(folder)
    kept = [entry for entry in found if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(kept, key=lambda entry: entry.name)


def is_folder(entry: Entry) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def folders_among(found: list[Entry]) -> dict[str, str]:
    return {entry.name: entry.path for entry in found if is_folder(entry)}


def joined(folder: str, path: str) -> str:
    """Join a path to a folder, spelt as a listing of that folder would spell it."""
    full = os.path.join(folder, path).rstrip("/") or "/"
    return file_system(full).normalised(full) if "/." in full else full


def endings(path: str) -> list[str]:
    """Turn a/b/c into a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def version(entry: Entry) -> Version:
    try:
        return file_system(entry.path).version(entry.path, entry)
    except UnusableFileError as error:
        raise InputError(f"Cannot read {entry.path}: {error}. Restore it, or remove the link.") from None


def read(path: str) -> bytes:
    return file_system(path).read(path)


def opened(path: str) -> IO[bytes]:
    """Open a seekable file, wherever it lies."""
    return file_system(path).opened(path)


def size_now(path: str) -> int | None:
    """Return the file's bytes, or None if it is gone."""
    return file_system(path).size(path)


def start_of(path: str) -> bytes:
    """Read enough to tell what a text file is, without the zero bytes of UTF-16."""
    with opened(path) as file:
        return file.read(_SNIFFED_BYTES).replace(b"\0", b"")


def read_text(path: str, size: int) -> str:
    """Read a text in any encoding in which editors and spreadsheets save it."""
    raw = read_annotations(path, size)
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def text_of(entry: Entry) -> str:
    return read_text(entry.path, version(entry).size)


def read_annotations(path: str, size: int) -> bytes:
    if size > MAX_ANNOTATION_BYTES:
        raise InputError(
            f"{path} has {size / 1e9:.1f} GB of annotations, over the limit of {MAX_ANNOTATION_BYTES / 1e9:g} GB. "
            "Split it, or read it in a Dataset of your own."
        )
    try:
        return read(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check it and its permissions.") from None


def spread(items: list[T], count: int) -> list[T]:
    """Pick about `count` items, evenly apart."""
    return items[:: max(1, len(items) // count)]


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
