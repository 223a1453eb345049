"""Folders of images: class folders or flat, with or without train/ and val/ above them."""

import os
from collections.abc import Iterator

from suite.data import files
from suite.data.file_systems import UnreadableFolderError
from suite.data.layouts import labels, split_lists, splits
from suite.data.layouts.root import Root
from suite.data.listing import NOT_IN_TRAINING, UNLABELLED, Listing, is_image
from suite.system import progress
from suite.values.errors import InputError


def recognises(root: Root) -> bool:
    """What confirms the classes is known only once they are listed: see `class_checks`."""
    return root.is_folder


def read(root: Root) -> dict[str, Listing]:
    by_split = _split_folders(root)
    if not by_split:
        return _divided_by_lists(root, root.path)
    chosen = splits.chosen(by_split)
    train = list_folder(root, _unwrapped(root, chosen[splits.TRAIN]))
    if splits.TRAIN not in by_split:
        train.notes.append(f"{root.relative(train.root)}/ serves to train.")
    if splits.VAL not in chosen:
        return {splits.TRAIN: train}
    validation = _unwrapped(root, chosen[splits.VAL])
    classes = files.folders_among(root.listed(validation))
    if train.classes and not classes:
        train.notes.append(f"{root.relative(validation)}/ has no class folders, so it is not used.")
        return {splits.TRAIN: train}
    train.notes += labels.only_in_validation(classes.keys() - set(train.classes))
    if chosen[splits.VAL] != by_split.get(splits.VAL):
        train.notes.append(f"{root.relative(validation)}/ serves to validate.")
    return {splits.TRAIN: train, splits.VAL: list_folder(root, validation, train.classes)}


def _divided_by_lists(root: Root, folder: str) -> dict[str, Listing]:
    whole = list_folder(root, folder)
    names, notes = split_lists.splits_of(root, whole.paths)
    if not notes:
        return {splits.TRAIN: whole}
    if whole.classes == ["images"] and all(path.count("/") > 1 for path in whole.paths):  # as Food-101 has them
        return _divided_by_lists(root, f"{folder}/images")
    whole.notes += notes
    return splits.divided(whole, names)


def _split_folders(root: Root) -> dict[str | None, str]:
    """Empty unless the root's folders are splits: "train" may also be a class, beside "car" and "plane"."""
    named = splits.among(root.folders)
    by_split = {split: splits.plainest(names) for split, names in splits.grouped(named, named.values()).items()}
    training = [root.folders[name] for name in by_split.get(splits.TRAIN, [])]
    has_classes = any(files.folders_among(root.listed(folder)) for folder in training)
    is_confirmed = has_classes or len(named) == len(root.folders) or (training and len(by_split) > 1)
    if not (named and is_confirmed):
        return {}
    if len(training) > 1:
        raise InputError(f"Both {training[0]} and {training[1]} could be the training data. Give --data one of them.")
    return {split: root.folders[names[0]] for split, names in by_split.items()}


def _unwrapped(root: Root, folder: str) -> str:
    """Archives often unpack to train/train/."""
    inner, name = files.folders_among(root.listed(folder)), os.path.basename(folder)
    return inner[name] if list(inner) == [name] else folder


def list_folder(root: Root, path: str, classes: list[str] | None = None) -> Listing:
    """With `classes`, the labels follow those."""
    listing = Listing(path, list(classes or []))
    subfolders = list(filter(files.is_folder, root.listed(path)))
    for folder in progress.track(subfolders, "Listing folders", len(subfolders), quiet_for=1):
        if classes is not None and folder.name not in classes:
            listing.skip(folder.name, NOT_IN_TRAINING)
            continue
        label = len(listing.classes) if classes is None else classes.index(folder.name)
        before = len(listing)
        for relative, entry in _walk(root, listing, folder.name, {root.file_system.resolved(path)}):
            listing.add(relative, label, entry)
        if classes is None and len(listing) > before:
            listing.classes.append(folder.name)
    for loose in filter(is_image, root.listed(path)):
        if listing.classes:
            listing.skip(loose.name, "not inside a class folder")
        else:
            listing.add(loose.name, UNLABELLED, loose)
    return listing


def _walk(root: Root, listing: Listing, folder: str, above: set[str]) -> Iterator[tuple[str, files.Entry]]:
    path = f"{listing.root}/{folder}"
    real = root.file_system.resolved(path)
    if real in above:
        return listing.skip(folder, "link to a folder that contains it")
    try:
        entries = root.listed(path)
    except UnreadableFolderError:
        return listing.skip(folder, "folder cannot be read")
    for entry in entries:
        if files.is_folder(entry):
            yield from _walk(root, listing, f"{folder}/{entry.name}", above | {real})
        elif is_image(entry):
            yield f"{folder}/{entry.name}", entry
