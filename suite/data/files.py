"""Folders and files, on a disk or on S3."""

import codecs
import os
from typing import IO, TypeVar

from suite.data import file_systems
from suite.data.file_systems import Entry as Entry
from suite.data.file_systems import UnusableFileError, Version
from suite.data.file_systems import in_threads as in_threads
from suite.values.errors import InputError

T = TypeVar("T")
MAX_ANNOTATION_BYTES = 10**9  # twice COCO's; parsing takes several times as much memory
READERS = 8  # threads that read small files at once, to hide the wait for a disk or a server
_SNIFFED_BYTES = 1 << 16


def entries(folder: str) -> list[Entry]:
    """What a folder holds, in order, without what operating systems and editors leave there."""
    found = file_systems.of(folder).entries(folder)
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
    """As a listing of that folder would spell it."""
    full = os.path.join(folder, path).rstrip("/") or "/"
    return file_systems.of(full).normalised(full) if "/." in full else full


def endings(path: str) -> list[str]:
    """a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def version(entry: Entry) -> Version:
    try:
        return file_systems.of(entry.path).version(entry.path, entry)
    except UnusableFileError as error:
        raise InputError(f"Cannot read {entry.path}: {error}. Restore it, or remove the link.") from None


def read(path: str) -> bytes:
    return file_systems.of(path).read(path)


def opened(path: str) -> IO[bytes]:
    """Seekable, wherever it lies."""
    return file_systems.of(path).opened(path)


def size_now(path: str) -> int | None:
    """None if it is gone."""
    return file_systems.of(path).size(path)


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
    """About `count` of them, evenly apart."""
    return items[:: max(1, len(items) // count)]
