"""Manages the cache folder. An entry appears whole or not at all, and is built by one process at a time."""

import errno
import json
import os
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from suite.system import cache_migration, checksums
from suite.values.errors import InputError, printable
from suite.values.spec import Json, digest

FORMAT = 1
NAME, MARKER = "dataloader-suite-cache", "suite-cache.json"
ENTRY_FILE = "suite-entry.json"
REBUILDABLE = ("converted", "manifests", "generated", "downloads")
_LOOSE = {"objects": "given to studies", "calls": "results that cache=true remembers"}  # plain files, not entries
KEPT = "kept"  # versions of the user's files, which only they may delete
_CHECKSUMS = "suite-checksums.json"
_MANY_FILES = 500
_NO_ROOM = 1 << 20  # bytes


def root() -> Path:
    """Return the folder that is ours alone: the default one, or one inside SUITE_CACHE_DIR."""
    place = _place()
    # The processes that we start are given the marked folder itself.
    ours = place / NAME if os.environ.get("SUITE_CACHE_DIR") and not (place / MARKER).exists() else place
    if place.is_dir() and not (ours / MARKER).exists():
        _mark(ours, place)
    return ours


def _place() -> Path:
    return Path(os.environ.get("SUITE_CACHE_DIR") or _default_place()).expanduser().absolute()


def _default_place() -> Path:
    from platformdirs import user_cache_path  # the user's Python may lack it, and is always told the folder

    return user_cache_path("dataloader-suite")


def _mark(ours: Path, place: Path) -> None:
    lock = ours / f"{MARKER}.lock"
    with _explaining_errors(ours):
        ours.mkdir(exist_ok=True)
        if ours != place and (names := os.listdir(ours)) and not {MARKER, lock.name}.intersection(names):
            raise InputError(f"{ours} was not made by the suite. Move it, or set SUITE_CACHE_DIR to another folder.")
        with FileLock(lock):
            cache_migration.move_in(place, ours)
            write_json(ours / MARKER, {"format": FORMAT})


def folder(kind: str) -> Path:
    with _explaining_errors(_place()):
        _place().mkdir(parents=True, exist_ok=True)
        (path := root() / kind).mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        with explaining_a_full_disk(path):
            yield
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Set SUITE_CACHE_DIR to another folder.") from None


def entry_name(name: str, key: object) -> str:
    return f"{name}-{digest(FORMAT, key)}"


def entry(kind: str, name: str, key: object, build: Callable[[Path], None], about: str = "") -> Path:
    """Return the folder that `build` fills for this key, building it unless it is whole.

    `kind` may be an absolute path.
    """
    final = folder(kind) / entry_name(name, key)
    if (final / ENTRY_FILE).exists() and not _damage(final):
        return final / "data"
    with explaining_a_full_disk(final.parent), FileLock(f"{final}.lock"):
        if (final / ENTRY_FILE).exists():
            if not (damage := _damage(final)):
                return final / "data"
            warnings.warn(printable(f"{final} is damaged ({damage}), so it is built again."), stacklevel=2)
        _build(final, build, {"format": FORMAT, "name": name, "about": about})
    return final / "data"


def _damage(final: Path) -> str | None:
    try:
        cache_migration.add_checksums(final / ENTRY_FILE, final / _CHECKSUMS)
        recorded = [checksums.File(*row) for row in read_json(final / _CHECKSUMS)["files"]]
        damage, now = checksums.verify(final / "data", recorded)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return "its record cannot be read"
    if now != recorded:  # it was copied, and need not be read in full again
        with suppress(OSError):
            write_json(final / _CHECKSUMS, {"files": now})
    return damage


@contextmanager
def explaining_a_full_disk(place: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # libraries report it in their own ways
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if not (is_full or (place.exists() and shutil.disk_usage(place).free < _NO_ROOM)):
            raise
        raise InputError(
            f"The disk that holds {place} is full. "
            "Run `suite cache --clear`, or point SUITE_CACHE_DIR or --store at a larger disk."
        ) from None


def _build(final: Path, build: Callable[[Path], None], facts: Json) -> None:
    partial = final.with_name(final.name + ".partial")
    for leftover in (partial, final):
        _remove(leftover)
    try:
        with explaining_a_full_disk(final.parent):  # while it is still full
            (partial / "data").mkdir(parents=True)
            started = time.perf_counter()
            build(partial / "data")
            written = list(files(partial / "data"))
            recorded = checksums.record(partial / "data", written)
            seconds, size = time.perf_counter() - started, sum(file.size for file in recorded)
            _flush(written)
            write_json(partial / _CHECKSUMS, {"files": recorded})
            write_json(partial / ENTRY_FILE, facts | {"seconds": seconds, "bytes": size, "has_checksums": True})
            partial.rename(final)
    finally:
        _remove(partial)


def _remove(path: Path) -> None:
    """Delete the marker first, so that what a kill leaves behind is not taken for an entry."""
    for file in (path / ENTRY_FILE, path):
        with suppress(OSError):
            file.unlink()
    shutil.rmtree(path, ignore_errors=True)


def _flush(written: list[Path]) -> None:
    # Also keeps the kernel from writing these pages back in the middle of a trial.
    if len(written) > _MANY_FILES:
        os.sync()
        return
    for file in written:
        with open(file, "rb") as opened:
            os.fsync(opened.fileno())


def entries() -> Iterator[Json]:
    """Yield the name, source and size of each thing in the cache."""
    for kind in REBUILDABLE:
        for file in sorted((root() / kind).glob(f"*/{ENTRY_FILE}")):
            try:
                facts = read_json(file)
                yield {"name": str(facts["name"]), "about": str(facts["about"]), "bytes": int(facts["bytes"])}
            except (OSError, ValueError, KeyError, TypeError):
                yield {"name": file.parent.name, "about": "damaged", "bytes": 0}
    for kind, about in _LOOSE.items():
        if size := _size(root() / kind):
            yield {"name": kind, "about": about, "bytes": size}
    for study in sorted((root() / KEPT).glob("*")):
        about = "versions of your files; --clear leaves them"
        yield {"name": f"{KEPT}/{study.name}", "about": about, "bytes": _size(study)}


def _size(path: Path) -> int:
    size = 0
    for file in files(path):
        with suppress(FileNotFoundError):  # a training run has evicted it
            size += file.stat().st_size
    return size


def clear() -> None:
    """Remove all that can be built again. Studies and environments stay."""
    for kind in REBUILDABLE:
        for path in (root() / kind).glob("*"):
            if path.suffix != ".lock":
                with FileLock(f"{str(path).removesuffix('.partial')}.lock"):
                    _remove(path)
    for kind in _LOOSE:
        _remove(root() / kind)
    cache_migration.remove_dead_links(root())


def files(path: Path) -> Iterator[Path]:
    return (file for file in path.rglob("*") if file.is_file())


def read_json(file: Path) -> Json:
    return json.loads(file.read_bytes())  # which allows for a byte-order mark, as Windows' tools write one


def write_json(file: Path, document: Json, indent: int | None = None) -> None:
    """Replace `file` in one step, so that a kill leaves the old content or the new."""
    text = json.dumps(document, indent=indent)
    if file.is_symlink() or (file.exists() and not (file.is_file() and os.access(file.parent, os.W_OK))):
        file.write_text(text, encoding="utf-8")  # a link or a device must stay one
        return
    partial = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
