"""The cache folder. An entry appears whole or not at all, and is built by one process at a time."""

import errno
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from suite.values.errors import InputError
from suite.values.spec import Json, digest

FORMAT = 1
ENTRY_FILE = "suite-entry.json"
REBUILDABLE = ("converted", "manifests", "generated", "downloads")
_MANY_FILES = 500


def root() -> Path:
    return Path(os.environ.get("SUITE_CACHE_DIR") or user_cache_path("dataloader-suite")).expanduser().absolute()


def folder(kind: str) -> Path:
    path = root() / kind
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Set SUITE_CACHE_DIR to another folder.") from None
    return path


def entry_name(name: str, key: object) -> str:
    return f"{name}-{digest(FORMAT, key)}"


def entry(kind: str, name: str, key: object, build: Callable[[Path], None], about: str = "") -> Path:
    """The folder that `build` fills for this key, built now if need be. `kind` may be an absolute path."""
    final = folder(kind) / entry_name(name, key)
    if (final / ENTRY_FILE).exists():
        return final / "data"
    with FileLock(f"{final}.lock"):
        if not (final / ENTRY_FILE).exists():
            _build(final, build, {"format": FORMAT, "name": name, "about": about})
    return final / "data"


def _build(final: Path, build: Callable[[Path], None], facts: Json) -> None:
    partial = final.with_name(final.name + ".partial")
    for leftover in (partial, final):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        (partial / "data").mkdir(parents=True)
        started = time.perf_counter()
        build(partial / "data")
        seconds = time.perf_counter() - started
        written = list(files(partial))
        size = sum(file.stat().st_size for file in written)
        _flush(written)
        write_json(partial / ENTRY_FILE, facts | {"seconds": seconds, "bytes": size})
        partial.rename(final)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"The disk that holds {final.parent} is full. "
            "Run `suite cache --clear`, or point SUITE_CACHE_DIR or --store at a larger disk."
        ) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _flush(written: list[Path]) -> None:
    # Also keeps the kernel from writing these pages back in the middle of a trial.
    if len(written) > _MANY_FILES:
        os.sync()
        return
    for file in written:
        with open(file, "rb") as opened:
            os.fsync(opened.fileno())


def entries() -> Iterator[tuple[Path, Json]]:
    for kind in REBUILDABLE:
        for file in sorted((root() / kind).glob(f"*/{ENTRY_FILE}")):
            yield file.parent, read_json(file)


def clear() -> None:
    """Remove all that can be built again. Studies and environments stay."""
    for kind in REBUILDABLE:
        for path in (root() / kind).glob("*"):
            if path.is_dir():
                with FileLock(f"{str(path).removesuffix('.partial')}.lock"):
                    (path / ENTRY_FILE).unlink(missing_ok=True)
                    shutil.rmtree(path, ignore_errors=True)


def files(path: Path) -> Iterator[Path]:
    return (file for file in path.rglob("*") if file.is_file())


def read_json(file: Path) -> Json:
    return json.loads(file.read_text(encoding="utf-8"))


def write_json(file: Path, document: Json, indent: int | None = None) -> None:
    """Replace `file` in one step, so that a kill leaves the old content or the new."""
    partial = file.with_name(f".{file.name}.{os.getpid()}")
    partial.write_text(json.dumps(document, indent=indent), encoding="utf-8")
    partial.replace(file)
