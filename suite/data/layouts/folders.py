"""Folders of images: class folders or flat, with or without train/ and val/ above them."""

import os
from collections.abc import Iterator

from suite.data import files
from suite.data.layouts import labels, splits
from suite.data.layouts.root import Root
from suite.data.listing import UNLABELLED, Listing, is_image
from suite.system import progress
from suite.values.errors import InputError

_PLAIN = ("test", "validation", "valid", "val", "training", "train")  # the later one wins


def recognises(root: Root) -> bool:
    return root.is_folder


def read(root: Root) -> dict[str, Listing]:
    by_split = _split_folders(root)
    if not by_split:
        return {splits.TRAIN: list_folder(root.path, top=root.entries)}
    chosen = splits.chosen(by_split)
    train = list_folder(_unwrapped(chosen[splits.TRAIN]))
    if splits.VAL not in chosen:
        return {splits.TRAIN: train}
    validation = _unwrapped(chosen[splits.VAL])
    names = files.subfolders(validation)
    if train.classes and not names:
        train.notes.append(f"{root.relative(validation)}/ has no class folders, so it is not used.")
        return {splits.TRAIN: train}
    train.notes += labels.only_in_validation(names.keys() - set(train.classes))
    train.notes += [f"{root.relative(validation)}/ serves to validate."] if splits.VAL not in by_split else []
    return {splits.TRAIN: train, splits.VAL: list_folder(validation, train.classes)}


def _split_folders(root: Root) -> dict[str | None, str]:
    """Empty unless the root's folders are splits: "train" may also be a class, beside "car" and "plane"."""
    folders = {name.lower(): path for name, path in root.folders.items()}
    by_split: dict[str | None, str] = {splits.named_in(name): folders[name] for name in _PLAIN if name in folders}
    if splits.TRAIN in by_split:
        are_splits = len(by_split) > 1 or len(folders) == 1 or bool(files.subfolders(by_split[splits.TRAIN]))
        return by_split if are_splits else {}
    named = [(splits.named_in(name), path) for name, path in root.folders.items() if splits.named_in(name)]
    by_split = dict(named)  # such as train2017 and seg_test
    are_splits = splits.TRAIN in by_split and len(named) == len(by_split) > 1 and len(folders) <= len(named) + 1
    return by_split if are_splits else {}


def _unwrapped(folder: str) -> str:
    """Archives often unpack to train/train/."""
    inner = files.subfolders(folder)
    return inner[os.path.basename(folder)] if list(inner) == [os.path.basename(folder)] else folder


def list_folder(root: str, classes: list[str] | None = None, top: list[files.Entry] | None = None) -> Listing:
    """With `classes`, the labels follow those."""
    top = files.entries(root) if top is None else top
    listing = Listing(root, list(classes or []))
    subfolders = list(filter(files.is_folder, top))
    for folder in progress.track(subfolders, "Listing folders", len(subfolders), quiet_for=1):
        if classes is not None and folder.name not in classes:
            listing.skip(folder.name, "this class is not in the training data")
            continue
        label = len(listing.classes) if classes is None else classes.index(folder.name)
        before = len(listing)
        for path, entry in _walk(listing, folder.name, {files.resolved(root)}):
            listing.add(path, label, entry)
        if classes is None and len(listing) > before:
            listing.classes.append(folder.name)
    for loose in filter(is_image, top):
        if listing.classes:
            listing.skip(loose.name, "not inside a class folder")
        else:
            listing.add(loose.name, UNLABELLED, loose)
    return listing


def _walk(listing: Listing, folder: str, above: set[str]) -> Iterator[tuple[str, files.Entry]]:
    real = files.resolved(f"{listing.root}/{folder}")
    if real in above:
        return listing.skip(folder, "link to a folder that contains it")
    try:
        entries = files.entries(real)
    except InputError:
        if listing.is_remote:  # the server's fault, not this folder's
            raise
        return listing.skip(folder, "folder cannot be read")
    for entry in entries:
        if files.is_folder(entry):
            yield from _walk(listing, f"{folder}/{entry.name}", above | {real})
        elif is_image(entry):
            yield f"{folder}/{entry.name}", entry
