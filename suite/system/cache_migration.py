"""Brings up to date what releases before 0.4 stored. They wrote straight into SUITE_CACHE_DIR, among the user's files.

Only what carries one of their marks is moved. A link stays in its place, as their results and journals name that path.
"""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from suite.system import checksums

_ENTRY = r".+-[0-9a-f]{16}", "suite-entry.json"
_STUDY_OF_A_SCRIPT = r"\d{8}-\d{6}-[0-9a-f]{6}"
# A kind of folder, the names of its members, and a file that each holds.
_MARKS = [
    ("converted", *_ENTRY),
    ("manifests", *_ENTRY),
    ("generated", *_ENTRY),
    ("environments", r"[0-9a-f]{16}", "suite-entry.json"),
    ("environments", r"lent-[0-9a-f]{16}", "catalog.json"),
    ("studies", r"[0-9a-f]{32}", "study.json"),
    ("kept", _STUDY_OF_A_SCRIPT, "changes.txt"),
    ("borrowed", _STUDY_OF_A_SCRIPT, "ledger.pickle"),
]
_KINDS = {"objects", *(kind for kind, _, _ in _MARKS)}


def move_in(old: Path, root: Path) -> None:
    """Move what earlier releases stored into `root`. This can be cut short and run again."""
    for path in list(_stored_in(old)):
        is_unfinished = path.parent.name == "borrowed"
        new = root / ("kept" if is_unfinished else path.parent.name) / path.name
        if is_unfinished:
            new = new.with_name(f"{new.name}-unfinished")
            warnings.warn(
                f"A study of release 0.3 was killed before it had put your files back. Their contents are in {new}: "
                "each folder of notes/ has one with its path, and copies/ has the others.",
                stacklevel=2,
            )
        if path.parent.name == "kept":
            with suppress(PermissionError):  # it is another user's
                path.chmod(0o700)
        if os.path.lexists(new):
            continue
        new.parent.mkdir(exist_ok=True)
        is_elsewhere = path.is_symlink() or path.parent.is_symlink() or path.stat().st_dev != root.stat().st_dev
        if is_elsewhere or not os.access(path, os.W_OK):
            new.symlink_to(path)
        else:
            path.rename(new)
            path.symlink_to(os.path.relpath(new, path.parent))


def _stored_in(old: Path) -> Iterator[Path]:
    for kind, names, mark in _MARKS:
        yield from (file.parent for file in old.glob(f"{kind}/*/{mark}") if re.fullmatch(names, file.parent.name))
    for file in old.glob(f"objects/{'[0-9a-f]' * 16}.pickle"):  # each is named after its content
        with suppress(OSError):
            if hashlib.sha256(file.read_bytes()).hexdigest().startswith(file.stem):
                yield file


def remove_dead_links(root: Path) -> None:
    for link in (path for kind in _KINDS for path in root.parent.glob(f"{kind}/*")):
        if link.is_symlink() and not link.exists() and link.resolve().is_relative_to(root.resolve()):
            link.unlink()


def add_checksums(entry_file: Path, checksums_file: Path) -> None:
    """Give checksums to an entry of release 0.1, also in a --store, if it still has the size that it recorded."""
    facts, data = json.loads(entry_file.read_bytes()), entry_file.with_name("data")
    if not facts.get("has_checksums"):
        recorded = checksums.record(data, (file for file in data.rglob("*") if file.is_file()))
        if sum(file.size for file in recorded) >= facts["bytes"]:
            for file, document in (
                (checksums_file, {"files": recorded}),
                (entry_file, facts | {"has_checksums": True}),
            ):
                partial = file.with_name(f".{file.name}.{os.getpid()}")
                partial.write_text(json.dumps(document))
                partial.replace(file)
