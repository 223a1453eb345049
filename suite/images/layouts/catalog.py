"""Recognises a dataset's layout and reads it. Of two layouts that the data confirms for one task, the earlier is read.

Afterwards no sample is in two splits, and each file is either used or named as left out.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from suite.images.dataset.listing import IMAGE_SUFFIXES, NOT_IN_TRAINING, Listing, is_image
from suite.images.dataset.roles import LABEL, PATH, ROLES, SPLIT
from suite.images.layouts import cifar, coco, folders, masks, metadata, parquet, splits, table, tar, tiny_imagenet, yolo
from suite.images.layouts.root import Root
from suite.values import units
from suite.values.errors import InputError

_NAMED_FOLDERS = 3
_RARE_SUFFIXES = (".jpe", ".jfif")  # read, but not worth naming in a message
_BESIDE_AN_ARCHIVE = re.compile(r"(?i)^(readme|licen)|\.(zip|tar|t?gz)$")


class Reader(Protocol):
    """Each layout's module has these two functions."""

    def recognises(self, root: Root) -> bool: ...

    def read(self, root: Root) -> Mapping[str, Listing]:
        """List the files of "train" and, if there is one, of "val"."""


@dataclass(frozen=True)
class Layout:
    name: str  # for --layout
    title: str
    reader: Reader
    needs: str  # for when it is not there, or holds no image
    recipe: str = "imagenet"  # the default
    roles: tuple[str, ...] = ROLES  # that --columns may name
    task: str = "classification"


_LAYOUTS = (
    Layout("table", "a table", table, "a CSV or TSV file, with paths relative to it"),
    Layout("cifar", "CIFAR-10", cifar, "its Python or binary batches", "paper", ()),
    Layout(
        "tiny_imagenet", "Tiny ImageNet", tiny_imagenet, "train/, val/images/ and val/val_annotations.txt", roles=()
    ),
    Layout("yolo", "YOLO", yolo, "a data.yaml, or images/ and labels/", "detection", (SPLIT,), "detection"),
    Layout(
        "coco",
        "COCO",
        coco,
        "a JSON file of annotations, whose file_name each finds an image",
        "detection",
        (),
        "detection",
    ),
    Layout("masks", "images and masks", masks, "a mask of each image's name", "segmentation", task="segmentation"),
    Layout(
        "metadata",
        "images with metadata",
        metadata,
        "a metadata.csv, .jsonl or .parquet whose file_name each finds an image",
    ),
    Layout("parquet", "Parquet", parquet, ".parquet files with a column of images"),
    Layout("tar", "tar shards", tar, ".tar files with an image in each sample", roles=(PATH, LABEL)),
    Layout("folders", "folders", folders, "one folder of images for each class", roles=(SPLIT,)),
)
LAYOUTS = {layout.name: layout for layout in _LAYOUTS}
_CLASS_FOLDERS = LAYOUTS["folders"]


def read(name: str, root: Root, stated: Layout | None) -> tuple[Layout, dict[str, Listing], list[str]]:
    """Return the layout, the files of each split, and a note on each kind of file that was left out."""
    if stated:
        layout, root.is_stated = stated, True
        if not layout.reader.recognises(root):
            raise InputError(f"{name} is not laid out as {layout.name}, which needs {layout.needs}.")
    else:
        root, layout = _recognised(root)
    if misplaced := [role for role in root.roles if role not in layout.roles]:
        raise InputError(
            f"{name} is read as {layout.title}, where --columns cannot name the {misplaced[0]}. "
            "Give --data the table itself, or choose with --layout."
        )
    found = _without_overlap(layout.reader.read(root))
    if not stated and layout is _CLASS_FOLDERS:
        folders.refuse_unless_confirmed(root, found[splits.TRAIN])
    train = found[splits.TRAIN]
    if not len(train):
        example = f" ({train.skipped[0]['path']}: {train.skipped[0]['reason']})" if train.skipped else ""
        kinds = ", ".join(suffix for suffix in IMAGE_SUFFIXES if suffix not in _RARE_SUFFIXES)
        raise InputError(f"Found no images in {name}{example}. It needs {layout.needs}; these are read: {kinds}.")
    return layout, found, _left_out(root, found)


def _recognised(root: Root) -> tuple[Root, Layout]:
    others = [layout for layout in LAYOUTS.values() if layout is not _CLASS_FOLDERS]
    first = next((layout for layout in others if layout.reader.recognises(root)), None)
    if first is None:
        if not root.is_folder:
            raise _unreadable(Path(root.path))
        if _only_wraps(root):
            (inner,) = root.folders.values()
            return _recognised(replace(root, path=inner))
        return root, _CLASS_FOLDERS
    for rival in others[others.index(first) :]:
        if rival.task != first.task and rival.reader.recognises(root):
            raise InputError(
                f"{root.path} can be read as {first.title}, for {first.task}, or as {rival.title}, for {rival.task}. "
                f"Choose with --layout {first.name} or --layout {rival.name}."
            )
    return root, first


def _only_wraps(root: Root) -> bool:
    """Tell whether the data is one folder further down, as in an unpacked archive. A folder with images is a class."""
    beside = [entry for entry in root.entries if not _BESIDE_AN_ARCHIVE.search(entry.name)]
    if len(beside) != 1 or len(root.folders) != 1:
        return False
    _, inner, *below = root.nearby
    is_training_split = inner.parts[0].lower() in ("train", "training")
    return not inner.images and not is_training_split and len(below) > 1


def _unreadable(file: Path) -> InputError:
    if file.suffix == ".py":
        return InputError(f"Say which function of {file.name} gives the data, as in {file}:make_dataset.")
    if file.suffix == ".json":
        return InputError(f"{file} has no COCO annotations. For those, give the folder that holds them and the images.")
    return InputError(f"{file} is neither a folder nor a CSV or TSV table. Unpack an archive; save a sheet as CSV.")


def _without_overlap(found: Mapping[str, Listing]) -> dict[str, Listing]:
    """Drop the training samples that also validate, and gather all notes in the training listing."""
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


def _left_out(root: Root, found: Mapping[str, Listing]) -> list[str]:
    """Return notes on the files that are neither a sample nor were read for one."""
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
    """Raise if held-out images would be trained on, as where only test/ has annotations that can be read."""
    of_sample, *of_unused = splits.of_files([sample, *unused])
    if of_sample in splits.HELD_OUT and splits.TRAIN in of_unused:
        raise InputError(
            f"{root.path}/{sample} is held out, and would be trained on: {unused[of_unused.index(splits.TRAIN)]} "
            "has no annotations of the same kind. Add those, or give --data the folder of one split."
        )
