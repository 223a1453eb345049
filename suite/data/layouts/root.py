"""What `--data` points at, as a layout's reader sees it."""

import os
import unicodedata
from collections import deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from suite.data import file_systems, files, remote
from suite.data.file_systems import FileSystem, UnreadableFolderError
from suite.data.files import Entry
from suite.data.listing import is_image
from suite.data.roles import Roles
from suite.values.errors import InputError

_DEEPEST, _MOST_FOLDERS = 4, 200  # of the folders that a layout is told by
_MANY_SUBFOLDERS, _LOOKED_INTO = 24, 3  # so many are classes, and a few speak for all


def folded(name: str) -> str:
    """Equal for the spellings of one name, whatever the letter case, the system and its locale."""
    text = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return unicodedata.normalize("NFC", text).casefold()


def stem(path: str) -> str:
    return folded(os.path.splitext(os.path.basename(path))[0])


@dataclass(frozen=True)
class Folder:
    path: str
    parts: tuple[str, ...]  # below the root
    images: list[Entry]
    others: list[Entry]  # its other files

    def files(self, *suffixes: str) -> list[Entry]:
        return [entry for entry in self.others if entry.name.lower().endswith(suffixes)]


@dataclass
class Root:
    path: str  # a file, a folder or s3://
    enough: int | None = None  # samples, where listing all is slow and a study needs no more
    roles: Roles = field(default_factory=dict)
    is_stated: bool = False  # the user has named the layout, so it needs no more evidence than reading it takes
    accounted: set[str] = field(default_factory=set)  # files that are no samples, but were read or have a note
    _listed: dict[str, list[Entry]] = field(default_factory=dict)
    _names: dict[str, dict[str, Entry]] = field(default_factory=dict)

    @cached_property
    def file_system(self) -> FileSystem:
        return file_systems.of(self.path)

    @cached_property
    def is_folder(self) -> bool:
        return self.file_system.is_folder(self.path)

    @property
    def home(self) -> str:
        return self.path if self.is_folder else os.path.dirname(self.path)

    def listed(self, folder: str) -> list[Entry]:
        """Once for all readers: a folder may hold a million files, or be on S3."""
        if folder not in self._listed:
            self._listed[folder] = files.entries(folder)
        return self._listed[folder]

    def readable(self, folder: str) -> list[Entry]:
        """Nothing, for a folder that is not there or is closed to us."""
        try:
            return self.listed(folder)
        except UnreadableFolderError:
            return []
        except InputError:
            if f"{folder}/".startswith(f"{self.home}/"):
                raise
            return self._listed.setdefault(folder, [])  # keys may be allowed to list the data, and nothing above it

    @cached_property
    def entries(self) -> list[Entry]:
        return self.listed(self.path) if self.is_folder else []

    @cached_property
    def folders(self) -> dict[str, str]:
        return files.folders_among(self.entries)

    @cached_property
    def nearby(self) -> list[Folder]:
        """Itself and the folders just below it, the upper ones first: enough to tell a layout by."""
        if not self.is_folder:
            file = self.find(os.path.basename(self.path))
            return [Folder(self.home, (), [], [file] if file else [])]
        found: list[Folder] = []
        waiting: deque[tuple[str, tuple[str, ...]]] = deque([(self.path, ())])
        while waiting and len(found) < _MOST_FOLDERS:
            path, parts = waiting.popleft()
            entries = self.readable(path) if parts else self.entries
            others = [entry for entry in entries if not is_image(entry)]
            below = list(files.folders_among(others).items())
            plain = [entry for entry in others if not files.is_folder(entry)]
            found.append(Folder(path, parts, list(filter(is_image, entries)), plain))
            if len(parts) < _DEEPEST:
                below = below[:_LOOKED_INTO] if len(below) > _MANY_SUBFOLDERS else below
                waiting += [(inner, (*parts, name)) for name, inner in below]
        return found

    def files(self, *suffixes: str) -> list[Entry]:
        """Among those nearby."""
        return [entry for folder in self.nearby for entry in folder.files(*suffixes)]

    def walk(self, folder: str, above: frozenset[str] = frozenset(), without: Container[str] = ()) -> Iterator[Entry]:
        """The files at any depth, in order, but for the files and folders in `without`."""
        real = self.file_system.resolved(folder)
        if real in above:  # a link to a folder that contains it
            return
        for entry in self.readable(folder):
            if entry.path in without:
                continue
            if files.is_folder(entry):
                yield from self.walk(entry.path, above | {real}, without)
            else:
                yield entry

    def images(self, folder: str) -> dict[str, Entry]:
        """Those at any depth, by their path from `home`."""
        return {self.relative(entry.path): entry for entry in self.walk(folder) if is_image(entry)}

    def find(self, relative: str) -> Entry | None:
        """A file or folder, from `home`, whatever its letter case."""
        found: Entry | None = remote.Entry("/" if os.path.isabs(relative) else self.home)
        for part in os.path.normpath(relative).split("/"):
            if found and part == "..":
                found = remote.Entry(os.path.dirname(found.path))
            elif found and part not in ("", "."):
                names = self._names_in(found.path)
                found = names.get(part) or names.get(folded(part))
        return found

    def _names_in(self, folder: str) -> dict[str, Entry]:
        if folder not in self._names:
            exact = {entry.name: entry for entry in self.readable(folder)}
            self._names[folder] = {folded(name): entry for name, entry in exact.items()} | exact
        return self._names[folder]

    def relative(self, path: str) -> str:
        return path.removeprefix(f"{self.home}/")

    def text(self, entry: Entry) -> str:
        """Of a file that the layout uses."""
        self.accounted.add(entry.path)
        return files.text_of(entry)

    def lines(self, entry: Entry) -> list[str]:
        """Those that hold anything."""
        stripped = (line.strip(" \t\x1a\xa0") for line in self.text(entry).splitlines())
        return list(filter(None, stripped))

    def account_for(self, paths: Iterable[str]) -> None:
        self.accounted.update(files.joined(self.home, path) for path in paths)
