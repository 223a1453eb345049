"""Shows a layout's reader the files that `--data` points at, and lists each folder only once."""

import os
import unicodedata
from collections import deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from suite.images.dataset.listing import is_image
from suite.images.dataset.roles import Roles
from suite.system import files, remote
from suite.system.files import Entry, FileSystem, UnreadableFolderError
from suite.values.errors import InputError

_DEEPEST, _MOST_FOLDERS = 4, 200  # of the folders that a layout is told by
_MANY_SUBFOLDERS, _LOOKED_INTO = 24, 3  # so many are classes, and a few speak for all


def folded(name: str) -> str:
    """Spell a name in one way, whatever its letter case, the system and its locale."""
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
        return files.file_system(self.path)

    @cached_property
    def is_folder(self) -> bool:
        return self.file_system.is_folder(self.path)

    @property
    def home(self) -> str:
        return self.path if self.is_folder else os.path.dirname(self.path)

    def listed(self, folder: str) -> list[Entry]:
        """List a folder once for all readers: it may hold a million files, or be on S3."""
        if folder not in self._listed:
            self._listed[folder] = files.entries(folder)
        return self._listed[folder]

    def readable(self, folder: str) -> list[Entry]:
        """List a folder, or return nothing if it is not there or is closed to us."""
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
        """These are the root and the folders just below it, upper ones first. They are enough to tell a layout by."""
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
        """Return the nearby files that have one of these suffixes."""
        return [entry for folder in self.nearby for entry in folder.files(*suffixes)]

    def walk(self, folder: str, above: frozenset[str] = frozenset(), without: Container[str] = ()) -> Iterator[Entry]:
        """Yield the files at any depth, in order, but for the files and folders in `without`."""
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
        """Return the images at any depth, by their path from `home`."""
        return {self.relative(entry.path): entry for entry in self.walk(folder) if is_image(entry)}

    def find(self, relative: str) -> Entry | None:
        """Find a file or folder by its path from `home`, whatever its letter case."""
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
        """Read a text file, and note that the layout uses it."""
        self.accounted.add(entry.path)
        return files.text_of(entry)

    def lines(self, entry: Entry) -> list[str]:
        """Read the lines of a text file that are not blank."""
        stripped = (line.strip(" \t\x1a\xa0") for line in self.text(entry).splitlines())
        return list(filter(None, stripped))

    def account_for(self, paths: Iterable[str]) -> None:
        """Note that the summary need not name these files as left out."""
        self.accounted.update(files.joined(self.home, path) for path in paths)
