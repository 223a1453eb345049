"""Keeps converted data in the cache, in a folder of the user's, or on S3."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import IO

from filelock import FileLock

from suite.system import cache, files, progress, remote
from suite.system.files import FileSystem
from suite.values.spec import Json, digest

_UPLOAD_THREADS = 16


@dataclass(frozen=True)
class Location:
    """A library reads its data from here."""

    url: str  # a folder, or s3://
    downloads_root: Path
    holds: str = "source"  # or "files" or "shrunk" (copies, named by id), "decoded", or "format" (the library's own)

    @property
    def file_system(self) -> FileSystem:
        return files.file_system(self.url)

    @property
    def is_remote(self) -> bool:
        return self.file_system.is_remote

    @property
    def downloads(self) -> Path:
        """What is fetched from here goes into this local folder."""
        folder = self.downloads_root / digest(self.url)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def open(self, name: str) -> IO[bytes]:
        return files.opened(f"{self.url}/{name}")

    def local(self, name: str) -> Path:
        """Return the file on a disk, and download it once if need be."""
        if not self.is_remote:
            return Path(self.url, name)
        file = self.downloads / name
        with FileLock(f"{file}.lock"):
            if not file.exists():
                remote.download(f"{self.url}/{name}", str(file))
        return file


def entry(store: str | None, name: str, key: object, build: Callable[[Path], None], about: str) -> str:
    """Return the folder or prefix that holds what `build` writes, and build and upload it if need be."""
    if not files.file_system(store).is_remote:
        return str(cache.entry(store or "converted", name, key, build, about))
    url = f"{store}/{cache.entry_name(name, key)}"
    if not _is_whole(url):
        local = cache.entry("converted", name, key, build, about)
        with FileLock(f"{local.parent}.lock"), remote.explained(url):
            if not _is_whole(url):
                _upload(local, url)
    return f"{url}/{_marker(url)['data']}"


def facts(location: str) -> Json:
    """Return what an entry's marker says, such as its build time and size."""
    return _marker(location.rpartition("/")[0])


def _marker(url: str) -> Json:
    return json.loads(files.read(f"{url}/{cache.ENTRY_FILE}"))


def _is_whole(url: str) -> bool:
    if remote.size(f"{url}/{cache.ENTRY_FILE}") is None:
        return False
    marker = _marker(url)
    return remote.size_under(f"{url}/{marker['data']}") >= marker["bytes"]


def _upload(local: Path, url: str) -> None:
    """S3 cannot rename, so the marker comes last, and names a prefix that no other machine writes to."""
    started, data, found = perf_counter(), f"data-{uuid.uuid4().hex[:8]}", list(cache.files(local))

    def upload(file: Path) -> None:
        remote.upload(str(file), f"{url}/{data}/{file.relative_to(local)}")

    for _ in progress.track(files.in_threads(upload, found, _UPLOAD_THREADS), "Uploading", len(found)):
        pass
    built = facts(str(local))
    marker = built | {"data": data, "seconds": built["seconds"] + perf_counter() - started}
    remote.put(f"{url}/{cache.ENTRY_FILE}", json.dumps(marker).encode())
