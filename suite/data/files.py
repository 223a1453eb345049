"""Folders and files, on a disk or on S3."""

import codecs
import io
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, TypeVar

from suite.data import remote
from suite.values.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
Entry = os.DirEntry[str] | remote.Entry
MAX_ANNOTATION_BYTES = 10**9  # twice COCO's; parsing takes several times as much memory
READERS = 8  # threads that read small files at once, to hide the wait for a disk or a server
_SNIFFED_BYTES = 1 << 16


def entries(folder: str) -> list[Entry]:
    """What a folder holds, in order, without what operating systems and editors leave there."""
    try:
        found: list[Entry] = list(remote.scandir(folder) if remote.is_remote(folder) else os.scandir(folder))
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from None
    kept = [entry for entry in found if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(kept, key=lambda entry: entry.name)


def is_folder(entry: Entry) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def folders_among(found: list[Entry]) -> dict[str, str]:
    return {entry.name: entry.path for entry in found if is_folder(entry)}


def is_folder_at(path: str) -> bool:
    if remote.is_remote(path):
        return remote.is_prefix(path) or remote.size(path) is None
    return os.path.isdir(path)


def joined(folder: str, path: str) -> str:
    """As a listing of that folder would spell it."""
    full = os.path.join(folder, path).rstrip("/") or "/"
    if "/." not in full:
        return full
    return remote.normalised(full) if remote.is_remote(full) else os.path.normpath(full)


def resolved(path: str) -> str:
    return path if remote.is_remote(path) else os.path.realpath(path)


def version(entry: Entry) -> tuple[int, int]:
    """A file's size, and when it was written."""
    if isinstance(entry, remote.Entry):
        return entry.size or 0, entry.stamp
    try:
        return entry.stat().st_size, entry.stat().st_mtime_ns
    except OSError as error:
        raise InputError(f"Cannot read {entry.path}: {error.strerror}. Restore it, or remove the link.") from None


def read(path: str) -> bytes:
    if remote.is_remote(path):
        return remote.read(path)
    with open(path, "rb", buffering=0) as file:
        return file.read()


def opened(path: str) -> IO[bytes]:
    """Seekable, wherever it lies."""
    return io.BufferedReader(remote.opened(path), 1 << 20) if remote.is_remote(path) else open(path, "rb")


def size_now(path: str) -> int | None:
    """None if it is gone."""
    if remote.is_remote(path):
        return remote.size(path)
    return os.path.getsize(path) if os.path.isfile(path) else None


def start_of(path: str) -> bytes:
    """Enough to tell what a text file is, without the zero bytes of UTF-16."""
    with opened(path) as file:
        return file.read(_SNIFFED_BYTES).replace(b"\0", b"")


def read_text(path: str, size: int) -> str:
    """As editors and spreadsheets save it."""
    raw = read_annotations(path, size)
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def text_of(entry: Entry) -> str:
    return read_text(entry.path, version(entry)[0])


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
    """About `count` of them, evenly apart."""
    return items[:: max(1, len(items) // count)]


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int = 0) -> Iterator[R]:
    """In order, and only a little ahead of the consumer: a pool's `map` would queue a million futures."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or 4 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
