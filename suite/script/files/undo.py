"""Undoes the changes in a record, and words what it did. Whatever is in the way is moved to a folder, never deleted."""

import filecmp
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from suite.script.files.changes import database_of, is_under
from suite.script.files.record import Entry, Record, State
from suite.system import cache
from suite.values.errors import printable

_NAMED = 20  # paths in a sentence; changes.txt has them all
_WARNINGS = ("theirs", "failed")
_SENTENCES = {
    "put back": "Put back as they were: {paths}. The script's versions are in {kept}/displaced.",
    "recreated": "Removed by the script, and put back: {paths}.",
    "set aside": "New from the script, and moved to {kept}/new: {paths}.",
    "start-up": "New from the script's start-up, and left, as its data may need them: {paths}.",
    "theirs": "Changed by the script, but left, as another program has changed them too or has them open for "
    "writing: {paths}. Any earlier versions are in {kept}/earlier.",
    "failed": "Changed by the script, and could NOT be put back: {paths}. Any earlier versions are in {kept}/earlier.",
}


def undo(record: Record, find_in_use: Callable[[], set[str]], logs: list[str] | None = None) -> None:
    """Undoes the recorded changes. Given `logs`, new files elsewhere stay for the trials, which may read them."""
    entries = sorted(record.entries.values(), key=lambda entry: entry.path)  # a folder before its files
    for entry in entries:
        if entry.left.is_folder and entry.left.mode != entry.original.mode and not entry.is_theirs():
            with suppress(OSError):
                os.chmod(entry.path, entry.left.mode | stat.S_IRWXU)
                record.end(entry.path)
    changed = [entry for entry in entries if _has_changed(record, entry)]
    in_use = find_in_use() if changed else set()
    theirs = {database_of(entry.path) for entry in changed if entry.is_theirs() or entry.path in in_use}
    ours = [entry for entry in changed if database_of(entry.path) not in theirs]
    their_inodes = {State.of(entry.path).inode for entry in changed if database_of(entry.path) in theirs}
    for entry in ours:  # if we are killed, half an undoing is not another program's work
        entry.is_busy = True
        record.save(entry)
    outcomes = {
        entry.path: "theirs" if entry.is_busy or not entry.left.matches(entry.original) else "" for entry in changed
    }
    outcomes |= _remove_new(record, ours, logs)
    for entry in (entry for entry in ours if entry.original.mode):
        try:
            outcomes[entry.path] = _put_back(record, entry, may_link=entry.original.inode not in their_inodes)
        except OSError:
            outcomes[entry.path] = "failed"
    for entry in reversed(ours):  # last, as a folder may be read-only
        if entry.original.is_folder and outcomes[entry.path] != "failed":
            _restore_attributes(entry)
    _close(record, entries, outcomes)


def _has_changed(record: Record, entry: Entry) -> bool:
    now, copy = State.of(entry.path), record.kept(entry.original, "copy")
    if now.matches(entry.original) and now != entry.original and copy.exists():  # its time may have been set back
        with suppress(OSError):
            return not filecmp.cmp(entry.path, copy, shallow=False)
    return not now.matches(entry.original)


def _remove_new(record: Record, ours: list[Entry], logs: list[str] | None) -> dict[str, str]:
    """Gives each new path's outcome, which is "later" for those that stay for the trials."""
    replaced = {entry.path for entry in record.entries.values() if entry.original.mode and not entry.original.is_folder}
    moved = {entry.original.inode for entry in ours if entry.original.inode}
    outcomes = {}
    for entry in (entry for entry in reversed(ours) if not entry.original.is_folder):
        path, now = entry.path, State.of(entry.path)
        is_output = entry.is_output or now.inode in moved or now.is_folder
        is_in_the_way = not replaced.isdisjoint([database_of(path), *map(str, Path(path).parents)])
        is_due = (
            is_in_the_way or is_under(database_of(path), logs or []) or (is_output and (logs is None or now.links > 1))
        )
        if not is_due:
            outcomes[path] = "later" if is_output else "start-up"
        elif now.is_folder:
            outcomes[path] = ""
            with suppress(OSError):  # it holds files that stay
                os.rmdir(path)
        elif not entry.original.mode:
            try:
                _move(path, _place(record, "new", path))
                outcomes[path] = "set aside"
            except OSError:
                outcomes[path] = "failed"
    return outcomes


def _put_back(record: Record, entry: Entry, may_link: bool) -> str:
    path, original, now = entry.path, entry.original, State.of(entry.path)
    link, copy = record.kept(original, "link"), record.kept(original, "copy")
    if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
        return "failed"
    if not ((original.is_folder and now.is_folder) or (original.inode and original.inode == now.inode)):
        if os.path.lexists(path):
            _move(path, _place(record, "displaced", path))
        os.makedirs(path if original.is_folder else os.path.dirname(path), exist_ok=True)
        if original.target:
            os.symlink(original.target, path)
        elif link.exists() and (may_link or not copy.exists()):
            os.link(link, path)
        elif original.inode:
            Path(path).touch(0o600)
            shutil.copyfile(copy, path)
    if original.inode and State.of(path).inode == original.inode and copy.exists():
        with suppress(PermissionError):
            os.chmod(path, original.mode | stat.S_IRUSR | stat.S_IWUSR)
        if not filecmp.cmp(path, copy, shallow=False):
            with suppress(OSError):  # a full disk must not keep the original from coming back
                shutil.copyfile(path, _place(record, "displaced", path))
            shutil.copyfile(copy, path)  # in place, for its hard links and for those who have it open
    if original.is_folder:
        return ""
    _restore_attributes(entry)
    return "put back" if now.mode else "recreated"


def _restore_attributes(entry: Entry) -> None:
    path, original = entry.path, entry.original
    with suppress(OSError):  # only its owner, or root, may
        os.chown(path, original.user, original.group, follow_symlinks=False)
    with suppress(OSError):
        if original.inode:
            os.utime(path, ns=(os.stat(path).st_atime_ns, original.modified_ns))
        if not original.target:
            os.chmod(path, stat.S_IMODE(original.mode))


def _close(record: Record, entries: list[Entry], outcomes: dict[str, str]) -> None:
    for entry in entries:
        outcome = outcomes.get(entry.path, "")
        if outcome == "later":
            entry.is_busy, entry.is_output = False, True
        else:
            entry.outcome = outcome
        record.save(entry)
    needed = {entry.original for entry in record.closed if entry.outcome in _WARNINGS}
    for entry in entries:  # a copy serves the next run too, under the file's new time of change
        now, copy = State.of(entry.path), record.kept(entry.original, "copy")
        if entry.original not in needed:
            record.kept(entry.original, "link").unlink(missing_ok=True)
            if now.matches(entry.original) and copy.exists():
                copy.rename(record.kept(State.of(entry.path), "copy"))


def conclude(record: Record) -> list[tuple[str, bool]]:
    """Removes the study's folder. Gives a sentence for each outcome, and whether it is a warning."""
    paths: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in record.closed:
        paths[str(entry.outcome)][entry.path] = None
        versions = [file for how in ("copy", "link") if (file := record.kept(entry.original, how)).exists()]
        if versions and entry.outcome in _WARNINGS:
            _move(str(versions[0]), _place(record, "earlier", entry.path))
    kept, whole, sentences = _kept_folder(record), [], []
    for outcome in filter(paths.get, _SENTENCES):
        names = [os.path.relpath(path) if is_under(path, [os.getcwd()]) else path for path in paths[outcome]]
        more = f" and {len(names) - _NAMED:,} more (see {kept}/changes.txt)" if len(names) > _NAMED else ""
        sentence = _SENTENCES[outcome].format(paths=", ".join(names[:_NAMED]) + more, kept=kept)
        sentences.append((printable(sentence), outcome in _WARNINGS))
        whole.append(_SENTENCES[outcome].format(paths=", ".join(paths[outcome]), kept=kept))
    if kept.exists() or any(len(names) > _NAMED for names in paths.values()):
        with suppress(OSError):
            _place(record, "", "changes.txt").write_text("\n\n".join(whole) + "\n", errors="backslashreplace")
    shutil.rmtree(record.folder)
    return sentences


def _kept_folder(record: Record) -> Path:
    return record.folder.parents[1] / cache.KEPT / record.folder.name


def _place(record: Record, kind: str, path: str) -> Path:
    """Makes a private, empty file for a version of a path. Later versions get .2, .3 and so on."""
    _kept_folder(record).mkdir(0o700, parents=True, exist_ok=True)
    place, parts = _kept_folder(record) / kind, path.strip("/").split("/")
    for count, part in enumerate(parts, 1):
        place.mkdir(0o700, exist_ok=True)
        place, version = place / part, 1
        while os.path.lexists(place) and (count == len(parts) or place.is_symlink() or not place.is_dir()):
            version += 1
            place = place.with_name(f"{part}.{version}")
    place.touch(0o600)
    return place


def _move(path: str, place: Path) -> None:
    state = State.of(path)
    if state.target:
        place.unlink()
        place.symlink_to(state.target)
    elif state.mode:
        with suppress(OSError):  # it is on another disk
            if state.links == 1:
                os.chmod(path, 0o600)
                os.rename(path, place)
                return
        shutil.copyfile(path, place)
    os.unlink(path)
