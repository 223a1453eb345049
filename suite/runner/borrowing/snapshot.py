"""The state of the folders that a script may write to, and copies of their files, made before it starts.

These catch what the script's audit hook cannot see: native code and other programs.
"""

import os
import tempfile
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from suite.system.originals import Originals, State, copy_file, is_under

# Each takes a few seconds at its limit.
COPIED_BYTES = 2_000_000_000
COPIED_FILES = 5_000
COMPARED_PATHS = 100_000

_CROWD = 200  # files in one folder, beyond which it is more likely data than results
_SQLITE_SIDE_FILES = ("-wal", "-shm", "-journal")
_SYSTEM_FOLDERS = ("/dev", "/proc", "/sys", "/run", "/var/log", "/var/run")


@dataclass(frozen=True)
class Scope:
    places: list[str]  # folders and files
    spared: list[str]  # those that the suite itself writes to

    def spares(self, path: str) -> bool:
        return any(is_under(database_of(path), place) for place in (*self.spared, *_SYSTEM_FOLDERS))


@dataclass
class Snapshot:
    states: dict[str, State] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)  # the folders whose entries are all in `states`
    is_whole: bool = True


def database_of(path: str) -> str:
    """The SQLite database of which this is a side file, or else the path itself."""
    return path.rpartition("-")[0] if path.endswith(_SQLITE_SIDE_FILES) else path


def places_named_by(words: list[str]) -> list[str]:
    """The working folder, and each path that exists among these words, also as in --out=runs or out=runs."""
    values = [value for word in words for value in (word, word.partition("=")[2]) if value]
    paths = [os.path.realpath(os.path.expanduser(value)) for value in [os.getcwd(), *values]]
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def is_shared(folder: str) -> bool:
    """Whether all sorts of programs write below it, so that a change there says nothing about the script."""
    return folder in (os.sep, os.path.realpath(tempfile.gettempdir()), os.path.realpath("/tmp"))


def take(scope: Scope) -> Snapshot:
    """Breadth first, so that a large dataset cannot crowd out what lies beside it."""
    snapshot, waiting = Snapshot(), deque(scope.places)
    while waiting:
        path = waiting.popleft()
        if path in snapshot.states or scope.spares(path):
            continue
        state = State.of(path)
        if not state.exists or state.is_special:
            continue
        snapshot.states[path] = state
        if state.target:
            waiting.append(os.path.realpath(path))
        elif state.is_folder and (found := entries(path)) is not None:
            if len(snapshot.states) + len(waiting) + len(found) > COMPARED_PATHS:
                snapshot.is_whole = False
                continue
            waiting.extend(found)
            snapshot.listed.add(path)
    return snapshot


def entries(folder: str) -> list[str] | None:
    """None for a folder that cannot be read, or that other tools look after."""
    try:
        names = os.listdir(folder)
    except OSError:
        return None
    if os.path.basename(folder) in (".git", "__pycache__"):
        return None
    if ("pyvenv.cfg" in names or "conda-meta" in names) and folder != os.getcwd():
        return None
    if folder == os.path.realpath(Path.home()):  # the hidden ones are other programs' settings and caches
        names = [name for name in names if not name.startswith(".")]
    paths = [os.path.join(folder, name) for name in names]
    return [path for path in paths if not os.path.isdir(path)] if is_shared(folder) else paths


def copy(snapshot: Snapshot, originals: Originals) -> int:
    """Copies what fits, unless it has an unchanged copy. Gives the number of files left without one."""
    files = {path: state for path, state in snapshot.states.items() if state.is_file}
    siblings = Counter(map(os.path.dirname, files))

    def priority(path: str) -> tuple[bool, int]:
        return siblings[os.path.dirname(path)] > _CROWD, -files[path].modified_ns

    room = COPIED_BYTES
    copies: set[Path] = set()
    for path in sorted(files, key=priority):
        if files[path].size > room or len(copies) == COPIED_FILES:
            continue
        file = originals.copy_of(path, files[path])
        with suppress(OSError):
            if not file.exists():
                copy_file(path, originals.copies / "partial")
                (originals.copies / "partial").rename(file)
            room -= files[path].size
            copies.add(file)
    for outdated in set(originals.copies.iterdir()) - copies:
        outdated.unlink()
    return len(files) - len(copies)
