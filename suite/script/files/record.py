"""Records what each path held before the script changed it, and how it was left. This is on disk before a change."""

import json
import os
import shutil
import stat
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from suite.system import study_folder

LOG = "record-1.jsonl"  # the number is its format
Keep = Literal["state", "link", "copy"]


class State(NamedTuple):
    mode: int = 0  # 0: there is nothing, or a device, pipe or socket
    user: int = 0
    group: int = 0
    target: str = ""  # of a symbolic link
    inode: str = ""  # this and the rest are for regular files
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    links: int = 0

    @classmethod
    def of(cls, path: str) -> "State":
        with suppress(OSError):
            found = os.lstat(path)
            mode, owner = found.st_mode, (found.st_uid, found.st_gid)
            if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):  # a link has taken a folder's place
                return cls()
            if stat.S_ISREG(mode):
                inode = f"{found.st_dev}-{found.st_ino}"
                return cls(mode, *owner, "", inode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_nlink)
            if stat.S_ISDIR(mode) or stat.S_ISLNK(mode):
                return cls(mode, *owner, os.readlink(path) if stat.S_ISLNK(mode) else "")
        return cls()

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def matches(self, other: "State") -> bool:
        """Compares all but what a new hard link changes."""
        return self._replace(changed_ns=0, links=0) == other._replace(changed_ns=0, links=0)


@dataclass
class Entry:
    path: str
    original: State
    left: State  # by the script
    is_busy: bool = False  # the script has it open, or is in a call on it
    is_shared: bool = False  # another program changed it while it was busy
    is_output: bool = False  # the script changed it after its start-up
    outcome: str | None = None  # once it has been dealt with

    def is_theirs(self) -> bool:
        return self.is_shared or not (self.is_busy or self.left.matches(State.of(self.path)))


class Record:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: dict[str, Entry] = {}
        self.closed: list[Entry] = []
        self._paths_of_inode: dict[str, set[str]] = defaultdict(set)
        with open(folder / LOG, "a+") as log:
            log.seek(0)
            for line in log:
                with suppress(json.JSONDecodeError):  # a kill or a full disk has cut it short
                    fields = json.loads(line)
                    self._apply(Entry(**fields | {name: State(*fields[name]) for name in ("original", "left")}))

    def kept(self, state: State, how: Keep) -> Path:
        return self.folder / f"{state.inode}-{state.modified_ns}-{state.changed_ns}.{how}"

    def save(self, entry: Entry) -> None:
        """Notes a later state of an entry. A full disk must not keep its file from being put back."""
        with suppress(OSError):
            self._log(entry)
        self._apply(entry)

    def _log(self, entry: Entry) -> None:
        with open(self.folder / LOG, "a") as log:
            log.write("\n" + json.dumps(vars(entry)))

    def _apply(self, entry: Entry) -> None:
        self.entries[entry.path] = entry
        if entry.outcome is not None:
            del self.entries[entry.path]
            self.closed += [entry] if entry.outcome else []

    def names_of(self, path: str) -> list[str]:
        """Lists the path, after the hard links to it that the script has used."""
        now = State.of(path)
        others = self._paths_of_inode[now.inode] - {path} if now.links > 1 else ()
        return [*(other for other in others if other in self.entries and State.of(other).inode == now.inode), path]

    def begin(self, path: str, keep: Keep) -> None:
        """Prepares for a change by the script. Raises OSError if the original cannot be kept."""
        names, now = self.names_of(path), State.of(path)
        for entry in filter(None, map(self.entries.get, names)):
            if entry.is_theirs():  # their version is now the one to go back to
                entry.outcome = "theirs" if entry.is_busy or not entry.left.matches(entry.original) else ""
                self.save(entry)
                if self.kept(entry.original, "copy").exists():  # its other names must not get their version
                    self.kept(entry.original, "link").unlink(missing_ok=True)
        original = self._original_of(now, names)
        was_copied = original and keep != "state" and self._keep(path, original, keep)
        for name in names:
            entry = self.entries.get(name) or Entry(name, original or now, now)
            entry.is_busy = True
            self._paths_of_inode[now.inode].add(name)
            self._log(entry)
            self._apply(entry)
        if was_copied:
            _flush(self.folder / LOG)

    def end(self, path: str) -> None:
        """Notes how the script has left a path."""
        if entry := self.entries.get(path):
            now = State.of(path)
            entry.is_output |= not now.matches(entry.left) and (self.folder / study_folder.TRAINING_MARK).exists()
            entry.left, entry.is_busy = now, False
            entry.outcome = None if now.mode or entry.original.mode else ""
            self._paths_of_inode[now.inode].add(path)
            self.save(entry)

    def _original_of(self, now: State, names: list[str]) -> State | None:
        """Finds the state in which the script first met this file, under any name. A file of its own has none."""
        if not now.inode:
            return None
        for entry in filter(None, map(self.entries.get, self._paths_of_inode[now.inode])):
            # A link of ours keeps the inode's number from being used again.
            if entry.original.inode == now.inode and (
                entry.path in names or self.kept(entry.original, "link").exists()
            ):
                return entry.original
        return None if any(name in self.entries for name in names) else now

    def _keep(self, path: str, original: State, keep: Keep) -> bool:
        """Keeps the original by a link or a copy, and tells whether that took a new copy."""
        link, copy, partial = self.kept(original, "link"), self.kept(original, "copy"), self.folder / "partial"
        if keep == "link":
            with suppress(OSError):  # it is on another disk, or another user's
                os.link(path, link)
        if copy.exists() or (keep == "link" and link.exists()):
            return False
        try:
            partial.touch(0o600)
            shutil.copyfile(path, partial)
            _flush(partial)
            partial.rename(copy)
        finally:
            partial.unlink(missing_ok=True)
        return True


def _flush(file: Path) -> None:
    """Makes sure that a power cut cannot take both a file and its copy."""
    with open(file, "rb") as opened:
        os.fsync(opened.fileno())
