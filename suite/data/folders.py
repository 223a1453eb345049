"""Folders of images: class folders or flat, with or without train/ and val/ above them."""

import os
from collections.abc import Iterator
from pathlib import Path

from suite import progress
from suite.data.listing import IMAGE_SUFFIXES, UNLABELLED, Listing
from suite.errors import InputError

_TRAIN = ("train", "training")
_VALIDATION = ("val", "valid", "validation", "test")


def read(root: Path) -> dict[str, Listing]:
    folders = {entry.name.lower(): Path(entry.path) for entry in _entries(str(root)) if entry.is_dir()}
    train = next((folders[name] for name in _TRAIN if name in folders), None)
    validation = next((folders[name] for name in _VALIDATION if name in folders), None)
    # "train" may also be a class, beside "car" and "plane".
    if train is None or not (validation or len(folders) == 1 or _has_subfolders(train)):
        return {"train": _list(root)}
    splits = {"train": _list(train)}
    if validation and (_has_subfolders(validation) or not splits["train"].classes):
        splits["val"] = _list(validation, splits["train"].classes)
    return {name: listing for name, listing in splits.items() if name == "train" or len(listing)}


def _list(root: Path, classes: list[str] | None = None) -> Listing:
    listing = Listing(root, list(classes or []))
    top = _entries(str(root))
    subfolders = list(filter(_is_folder, top))
    for folder in progress.track(subfolders, "Listing folders", len(subfolders), quiet_for=1):
        if classes is not None and folder.name not in classes:
            listing.skip(folder.name, "this class is not in the training data")
            continue
        label = len(listing.classes) if classes is None else classes.index(folder.name)
        before = len(listing)
        for path in _walk(listing, folder.name, {os.path.realpath(root)}):
            listing.add(path, label)
        if classes is None and len(listing) > before:
            listing.classes.append(folder.name)
    for loose in (entry.name for entry in top if _is_image(entry)):
        if listing.classes:
            listing.skip(loose, "not inside a class folder")
        else:
            listing.add(loose, UNLABELLED)
    return listing


def _walk(listing: Listing, folder: str, above: set[str]) -> Iterator[str]:
    real = os.path.realpath(listing.root / folder)
    if real in above:
        return listing.skip(folder, "link to a folder that contains it")
    try:
        entries = _entries(real)
    except InputError:
        return listing.skip(folder, "folder cannot be read")
    for entry in entries:
        if _is_folder(entry):
            yield from _walk(listing, f"{folder}/{entry.name}", above | {real})
        elif _is_image(entry):
            yield f"{folder}/{entry.name}"


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """What a folder holds, in order, without what operating systems and editors leave there."""
    try:
        with os.scandir(folder) as found:
            kept = [entry for entry in found if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from None
    return sorted(kept, key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _is_image(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(IMAGE_SUFFIXES) and not _is_folder(entry)


def _has_subfolders(folder: Path) -> bool:
    return any(map(_is_folder, _entries(str(folder))))
