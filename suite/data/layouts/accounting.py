"""After any layout has been read: no sample is in two splits, and each file is used or named as left out."""

import os
from collections.abc import Mapping

from suite.data.layouts import splits
from suite.data.layouts.root import Root
from suite.data.listing import NOT_IN_TRAINING, Listing, is_image
from suite.values import units
from suite.values.errors import InputError

_NAMED_FOLDERS = 3


def apart(found: Mapping[str, Listing]) -> dict[str, Listing]:
    """The same splits without a sample in common, and with all notes in the training listing."""
    train, val = found[splits.TRAIN], found.get(splits.VAL)
    if val is None:
        return {splits.TRAIN: train}
    train.notes += val.notes
    if not len(val):
        train.skipped += val.skipped
        if not val.skipped:  # skipped files get a note of their own
            train.notes.append("Nothing validates, as the held-out data has no labelled sample.")
        return {splits.TRAIN: train}
    held_out = set(val.image_files())
    is_apart = [file not in held_out for file in train.image_files()]
    if is_apart and not any(is_apart):
        train.notes.append("Nothing validates, as the validation data is the training data.")
        return {splits.TRAIN: train}
    if not all(is_apart):
        train = train.keeping(is_apart)
        train.notes.append(f"Not trained on: {is_apart.count(False):,} of the images, which also validate.")
    return {splits.TRAIN: train, splits.VAL: val}


def left_out(root: Root, found: Mapping[str, Listing]) -> list[str]:
    """Notes on each file that is neither a sample nor was read for one."""
    used = {use: listing.image_files() for use, listing in found.items()}
    skipped = [file for listing in found.values() for file in listing.skipped]
    notes = []
    if unread := [file for file in skipped if file["reason"] != NOT_IN_TRAINING]:  # those have a note
        example = f"{root.relative(unread[0]['path'])} ({unread[0]['reason']})"
        notes.append(f"Skipped: {units.counted(len(unread), 'file')}, such as {example}.")
    known = root.accounted.union(*used.values(), (file["path"] for file in skipped))
    return notes + _unused(root, known, used[splits.TRAIN])


def _unused(root: Root, known: set[str], training: list[str]) -> list[str]:
    if root.is_folder:
        entries = root.walk(root.path, without=known)
    else:  # a table or a data.yaml may lie anywhere, so only its images' folders belong to it
        folders = sorted({os.path.dirname(file) for file in training})
        entries = (entry for folder in folders for entry in root.readable(folder) if is_image(entry))
    unused = [entry for entry in entries if entry.path not in known]
    images = [root.relative(entry.path) for entry in unused if is_image(entry)]
    others = [root.relative(entry.path) for entry in unused if not is_image(entry)]
    if root.is_folder and training and images:
        _refuse_training_on_held_out(root, root.relative(training[0]), images)
    notes = []
    if images:
        notes.append(f"Not used: {len(images):,} of the images, {_where(images, root.is_folder)}.")
    if others:
        notes.append(f"Not read: {units.counted(len(others), 'other file')}, such as {others[0]}.")
    return notes


def _where(paths: list[str], may_name_folders: bool) -> str:
    folders = [os.path.dirname(path) for path in paths]
    by_top = splits.grouped(folders, [folder.partition("/")[0] for folder in folders])
    if not may_name_folders or "" in by_top or len(by_top) > _NAMED_FOLDERS:
        return f"such as {paths[0]}"
    return "in " + ", ".join(f"{os.path.commonpath(below)}/" for below in by_top.values())


def _refuse_training_on_held_out(root: Root, sample: str, unused: list[str]) -> None:
    """As where only test/ has annotations that can be read."""
    of_sample, *of_unused = splits.of_files([sample, *unused])
    if of_sample in splits.HELD_OUT and splits.TRAIN in of_unused:
        raise InputError(
            f"{root.path}/{sample} is held out, and would be trained on: {unused[of_unused.index(splits.TRAIN)]} "
            "has no annotations of the same kind. Add those, or give --data the folder of one split."
        )
