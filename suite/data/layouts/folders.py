"""Folders of images: class folders or flat, with or without train/ and val/ above them."""

from collections.abc import Iterator

from suite.data import files
from suite.data.layouts.root import Root
from suite.data.listing import IMAGE_SUFFIXES, UNLABELLED, Listing
from suite.system import progress
from suite.values.errors import InputError

_TRAIN = ("train", "training")
_VALIDATION = ("val", "valid", "validation", "test")


def recognises(root: Root) -> bool:
    return root.is_folder


def read(root: Root) -> dict[str, Listing]:
    folders = {name.lower(): path for name, path in root.folders.items()}
    train = next((folders[name] for name in _TRAIN if name in folders), None)
    validation = next((folders[name] for name in _VALIDATION if name in folders), None)
    # "train" may also be a class, beside "car" and "plane".
    if train is None or not (validation or len(folders) == 1 or files.subfolders(train)):
        return {"train": _list(root.path, root.entries)}
    splits = {"train": _list(train, files.entries(train))}
    if validation and (files.subfolders(validation) or not splits["train"].classes):
        splits["val"] = _list(validation, files.entries(validation), splits["train"].classes)
    return {name: listing for name, listing in splits.items() if name == "train" or len(listing)}


def _list(root: str, top: list[files.Entry], classes: list[str] | None = None) -> Listing:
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
    for loose in filter(_is_image, top):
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
        elif _is_image(entry):
            yield f"{folder}/{entry.name}", entry


def _is_image(entry: files.Entry) -> bool:
    return entry.name.lower().endswith(IMAGE_SUFFIXES) and not files.is_folder(entry)
