"""What a path held before a borrowed script changed it. The script's processes write these notes; the suite reads them.

This runs in every Python process that the script starts, so it imports only the standard library.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SPARE_BYTES = 100_000_000  # a copy leaves this much of its disk free


class State(NamedTuple):
    """Of one path. Any write changes it, since no program can set `changed_ns`."""

    mode: int = 0  # 0: there is nothing
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    inode: int = 0
    user: int = 0
    group: int = 0
    target: str = ""  # of a symbolic link

    @classmethod
    def of(cls, path: str) -> State:
        try:
            status = os.lstat(path)
            target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
        except OSError:
            return cls()
        if stat.S_ISDIR(status.st_mode):  # its times follow its entries, which have states of their own
            return cls(status.st_mode, user=status.st_uid, group=status.st_gid)
        times = (status.st_mtime_ns, status.st_ctime_ns)
        return cls(status.st_mode, status.st_size, *times, status.st_ino, status.st_uid, status.st_gid, target)

    @property
    def exists(self) -> bool:
        return self.mode != 0

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_special(self) -> bool:
        """A device, pipe or socket, which has no content to keep."""
        return self.exists and not (self.is_file or self.is_folder or self.target)


class Original(NamedTuple):
    state: State
    content: Path | None  # a copy, if it is a file and one was made


class Originals:
    """A folder of copies made beforehand, and of notes made just before a change."""

    def __init__(self, folder: Path) -> None:
        self.copies, self.notes = folder / "copies", folder / "notes"

    def copy_of(self, path: str, state: State) -> Path:
        """Where a copy made beforehand lies, if there is one."""
        return self.copies / _digest(f"{path} {tuple(state)}")

    def note(self, path: str, is_being_unlinked: bool = False) -> None:
        """Keeps `path` as it is now, unless an earlier note does. Raises OSError if that cannot be done."""
        note = self._note_of(path)
        if note.exists():
            if not is_being_unlinked:
                _stop_sharing(note / "content", path)
            return
        state = State.of(path)
        if state.is_special or self._is_in_a_new_folder(path):
            return
        draft = self.notes / f".{uuid.uuid4().hex}"
        draft.mkdir()
        try:
            if state.is_file:
                self._keep(path, state, draft / "content", is_being_unlinked)
            else:
                (draft / ("present" if state.exists else "absent")).touch()
            (draft / "note.json").write_text(json.dumps([path, state]))
            # Of several processes the first wins, and none changes the file before one has.
            with suppress(OSError):
                draft.rename(note)
        except OSError:
            if not note.exists():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def noted(self) -> dict[str, Original]:
        originals = {}
        for note in self.notes.glob("[!.]*"):
            path, fields = json.loads((note / "note.json").read_text())
            state = State(*fields)
            originals[path] = Original(state, note / "content" if state.is_file else None)
        return originals

    def forget(self, path: str) -> None:
        shutil.rmtree(self._note_of(path), ignore_errors=True)

    def _note_of(self, path: str) -> Path:
        return self.notes / _digest(path)

    def _is_in_a_new_folder(self, path: str) -> bool:
        return any((self._note_of(str(folder)) / "absent").exists() for folder in Path(path).parents)

    def _keep(self, path: str, state: State, content: Path, is_being_unlinked: bool) -> None:
        """By a hard link where that is safe, which takes neither time nor room."""
        keeps_its_content = is_being_unlinked and os.stat(path).st_nlink == 1
        try:
            os.link(path if keeps_its_content else self.copy_of(path, state), content)
        except OSError:
            copy_file(path, content)


def copy_file(path: str, copy: Path) -> None:
    if os.path.getsize(path) + _SPARE_BYTES > shutil.disk_usage(copy.parent).free:
        raise OSError(errno.ENOSPC, f"no room for a copy in {copy.parent}")
    shutil.copyfile(path, copy)


def _stop_sharing(content: Path, path: str) -> None:
    """A file that was to be unlinked, and was not, is about to be written: the link would not keep it."""
    if content.exists() and os.path.exists(path) and content.samefile(path):
        copy = content.with_name(uuid.uuid4().hex)
        copy_file(path, copy)
        copy.replace(content)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def is_under(path: str, folder: str) -> bool:
    """Or is that folder itself."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
