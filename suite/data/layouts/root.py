"""What `--data` points at, as a layout's reader sees it."""

import os
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property

from suite.data import files, remote
from suite.data.files import Entry
from suite.data.listing import is_image
from suite.data.roles import Roles
from suite.values.errors import InputError

_DEEPEST, _MOST_FOLDERS = 3, 200
_MANY_SUBFOLDERS, _LOOKED_INTO = 24, 3  # so many are classes, and a few speak for all


@dataclass(frozen=True)
class Folder:
    path: str
    parts: tuple[str, ...]  # below the root
    images: int
    others: list[Entry]  # its other files

    def files(self, *suffixes: str) -> list[Entry]:
        return [entry for entry in self.others if entry.name.lower().endswith(suffixes)]


@dataclass
class Root:
    path: str  # a file, a folder or s3://
    enough: int | None = None  # samples, where listing all is slow and a study needs no more
    roles: Roles = field(default_factory=dict)
    _names: dict[str, dict[str, Entry]] = field(default_factory=dict)

    @cached_property
    def is_folder(self) -> bool:
        return remote.is_prefix(self.path) if remote.is_remote(self.path) else os.path.isdir(self.path)

    @property
    def home(self) -> str:
        return self.path if self.is_folder else os.path.dirname(self.path)

    @cached_property
    def entries(self) -> list[Entry]:
        """Listed once for all readers: a folder may hold a million files."""
        return files.entries(self.path) if self.is_folder else []

    @cached_property
    def folders(self) -> dict[str, str]:
        return files.folders_among(self.entries)

    @cached_property
    def nearby(self) -> list[Folder]:
        """Itself and the folders just below it, the upper ones first: enough to tell a layout by."""
        if not self.is_folder:
            file = self.find(os.path.basename(self.path))
            return [Folder(self.home, (), 0, [file] if file else [])]
        found: list[Folder] = []
        waiting: deque[tuple[str, tuple[str, ...]]] = deque([(self.path, ())])
        while waiting and len(found) < _MOST_FOLDERS:
            path, parts = waiting.popleft()
            entries = self._readable(path) if parts else self.entries
            others = [entry for entry in entries if not is_image(entry)]
            below = list(files.folders_among(others).items())
            plain = [entry for entry in others if not files.is_folder(entry)]
            found.append(Folder(path, parts, len(entries) - len(others), plain))
            if len(parts) < _DEEPEST:
                below = below[:_LOOKED_INTO] if len(below) > _MANY_SUBFOLDERS else below
                waiting += [(inner, (*parts, name)) for name, inner in below]
        return found

    def files(self, *suffixes: str) -> list[Entry]:
        """Among those nearby."""
        return [entry for folder in self.nearby for entry in folder.files(*suffixes)]

    def find(self, relative: str) -> Entry | None:
        """A file or folder under `home`, whatever its letter case."""
        folder, found = "/" if os.path.isabs(relative) else self.home, None
        for part in filter(None, os.path.normpath(relative).split("/")):
            if part in (".", ".."):
                folder = os.path.dirname(folder) if part == ".." else folder
                continue
            if folder not in self._names:
                entries = self._readable(folder)
                self._names[folder] = {own.name.casefold(): own for own in entries} | {own.name: own for own in entries}
            found = self._names[folder].get(part) or self._names[folder].get(part.casefold())
            if found is None:
                return None
            folder = found.path
        return found

    def relative(self, path: str) -> str:
        return path.removeprefix(f"{self.home}/")

    @staticmethod
    def _readable(folder: str) -> list[Entry]:
        try:
            return files.entries(folder)
        except InputError:
            if remote.is_remote(folder):  # the server's fault, not this folder's
                raise
            return []
