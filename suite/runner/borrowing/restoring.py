"""Puts one path back as it was. Nothing is deleted: what is in the way is moved to a folder of kept versions."""

import filecmp
import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path

from suite.system.originals import Original, State


def has_same_content(path: str, original: Original) -> bool:
    before, now = original.state, State.of(path)
    if not (before.is_file and now.is_file):
        return (now.mode, now.target) == (before.mode, before.target)
    if (now.mode, now.size) != (before.mode, before.size):
        return False
    if original.content is None:  # a new hard link to it, for one, changes nothing else
        return now._replace(changed_ns=0) == before._replace(changed_ns=0)
    filecmp.clear_cache()
    return filecmp.cmp(path, original.content, shallow=False)


def put_back(path: str, original: Original, kept: Path) -> None:
    before, now = original.state, State.of(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if before.is_folder:
        if not now.is_folder:
            set_aside(path, kept)
            os.mkdir(path)
    elif original.content is None:
        set_aside(path, kept)
        os.symlink(before.target, path)
        return
    elif now.is_file and now.inode == before.inode:  # written in place, and so is this: its hard links share that
        shutil.copy2(path, place_for(path, kept))
        os.chmod(path, now.mode | stat.S_IWUSR)
        shutil.copyfile(original.content, path)
    else:
        # The copy is whole before anything is moved.
        partial = os.path.join(os.path.dirname(path), f".suite-{uuid.uuid4().hex}")
        try:
            link_or_copy(original.content, Path(partial))
            set_aside(path, kept)
            os.rename(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
    restore_attributes(path, before)


def restore_attributes(path: str, before: State) -> None:
    with suppress(PermissionError):  # only its owner, or root, may
        if before.is_file:
            os.utime(path, ns=(before.modified_ns, before.modified_ns))
        os.chmod(path, stat.S_IMODE(before.mode))
        os.chown(path, before.user, before.group)


def set_aside(path: str, kept: Path) -> None:
    if os.path.lexists(path):
        shutil.move(path, place_for(path, kept))


def place_for(path: str, kept: Path) -> Path:
    """Under its whole path. Later versions of it get .2, .3 and so on."""
    place = first = kept / path.lstrip(os.sep)
    place.parent.mkdir(parents=True, exist_ok=True)
    version = 1
    while os.path.lexists(place):
        version += 1
        place = first.with_name(f"{first.name}.{version}")
    return place


def link_or_copy(file: Path, destination: Path) -> None:
    try:
        os.link(file, destination)
    except OSError:  # on another disk
        shutil.copyfile(file, destination)
