"""Reads class folders or a flat folder of images, with or without train/ and val/ above them.

Any folders of images could be read as classes. They are only if no file or folder calls for another reading.
"""

import os
import random
import re
from collections.abc import Iterator
from itertools import compress

from suite.images.dataset import masks
from suite.images.dataset.listing import NOT_IN_TRAINING, UNLABELLED, Listing, is_image, is_image_name
from suite.images.layouts import labels, mask_names, splits, table
from suite.images.layouts.root import Root, stem
from suite.system import files, progress
from suite.system.files import Entry, UnreadableFolderError
from suite.values.errors import InputError

# Folders whose names have only these words hold a part of each sample, not a class.
_PART_WORDS = mask_names.IMAGE_WORDS | {
    *("annotations", "labels", "masks", "data", "gt", "ground", "truth", "groundtruth"),
    *("target", "targets", "output", "rgb", "depth", "disp", "flow", "hr", "lr"),
}
_FEW_CLASSES = 3  # among more, one that is called `label` is just a class
_NAMED_CLASSES = 5
_ENOUGH_NAMES = 3  # of images in a text, to take it for annotations
_TEXTS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".geojson")
_UNREADABLE = (".mat", ".xlsx", ".xls", ".parquet")
_OTHER_FORMATS = (".tfrecord", ".tfrecords", ".h5", ".hdf5", ".arrow", ".beton", ".mdb", ".mds", ".rec", ".npy", ".zip")
_SNIFFED_FILES, _SNIFFED_IMAGES, _TRIED_NAMESAKES = 20, 24, 3
_LEAST_MASKS = 1 / 8  # of the sniffed images; a dataset with masks has about a half
_EXPORT = "Export COCO or YOLO, or use a Dataset."


def recognises(root: Root) -> bool:
    """Any folder will do. `refuse_unless_confirmed` judges the classes once they are listed."""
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
    names, notes = splits.of_images(root, whole.paths)
    if not notes:
        return {splits.TRAIN: whole}
    if whole.classes == ["images"] and all(path.count("/") > 1 for path in whole.paths):  # as Food-101 has them
        return _divided_by_lists(root, f"{folder}/images")
    whole.notes += notes
    return splits.divided(whole, names)


def _split_folders(root: Root) -> dict[str | None, str]:
    """Find each split's folder, if the root's folders are splits: "train" may also be a class, beside "car"."""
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
    """Return the inner folder where an archive has unpacked to train/train/."""
    inner, name = files.folders_among(root.listed(folder)), os.path.basename(folder)
    return inner[name] if list(inner) == [name] else folder


def list_folder(root: Root, path: str, classes: list[str] | None = None) -> Listing:
    """List one split's images. Given `classes`, the labels follow those."""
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
        listing.skip(folder, "link to a folder that contains it")
        return
    try:
        entries = root.listed(path)
    except UnreadableFolderError:
        listing.skip(folder, "folder cannot be read")
        return
    for entry in entries:
        if files.is_folder(entry):
            yield from _walk(root, listing, f"{folder}/{entry.name}", above | {real})
        elif is_image(entry):
            yield f"{folder}/{entry.name}", entry


def refuse_unless_confirmed(root: Root, train: Listing) -> None:
    """Raise if masks, annotation files or the folders' names speak against reading the folders as classes."""
    if not len(train):
        if other := root.files(*_OTHER_FORMATS):
            raise InputError(f"{other[0].path} is in a format that cannot be read. Unpack it, or use your own Dataset.")
        return
    if doubt := _sign_of_masks(root, train) or _sign_of_annotations(root, train) or _sign_of_other_folders(root, train):
        raise InputError(f"{doubt} To read the folders as classes all the same, use --layout folders.")


def _sign_of_masks(root: Root, train: Listing) -> str | None:
    """Look for masks that are named like photographs. Without classes, those beside the training folder count too."""
    nearby = [entry.path for folder in root.nearby for entry in folder.images]
    paths = train.image_files() if train.classes else nearby
    sniffed = random.Random(0).sample(paths, min(len(paths), _SNIFFED_IMAGES))
    drawn = sorted(compress(sniffed, files.in_threads(masks.is_drawn, sniffed, files.READERS)))
    names = {path: mask_names.bare(stem(path)) for path in paths} if drawn else {}
    found = [(image, mask) for mask in drawn if (image := _photograph_of(mask, names))]
    if not found or len(found) < _LEAST_MASKS * len(sniffed):
        return None
    image, mask = map(root.relative, found[0])
    return (
        f"{root.path}/{mask} looks like the mask of {image}. If its values are classes, and not numbers of objects, "
        f"use --layout masks --columns 'label={mask_names.mark(mask, image)}'."
    )


def _photograph_of(mask: str, names: dict[str, str]) -> str | None:
    """Find a photograph whose name has the mask's numbers (scan_7, lesion_7) or begins alike (7_0000, 7)."""
    name = mask_names.bare(stem(mask))
    numbers = re.findall(r"\d+", name)

    def is_namesake(other: str) -> bool:
        shorter, longer = sorted([name, other], key=len)
        begins_alike = longer.startswith(shorter) and not longer[len(shorter) :][:1].isalnum()
        return begins_alike or (bool(numbers) and numbers == re.findall(r"\d+", other))

    namesakes = [path for path, other in names.items() if path != mask and is_namesake(other)]
    namesakes.sort(key=lambda path: (mask_names.could_be_a_mask(path), os.path.dirname(path) != os.path.dirname(mask)))
    return next((path for path in namesakes[:_TRIED_NAMESAKES] if not masks.is_drawn(path)), None)


def _sign_of_annotations(root: Root, train: Listing) -> str | None:
    """Look for files of annotations that reading the folders as classes would ignore."""
    others = [entry for folder in root.nearby for entry in folder.others]
    if not others:
        return None
    stems = set(map(stem, train.paths))
    has_classes = bool(train.classes) and not any(map(_holds_a_part, train.classes))
    image_folders = {folder.path for folder in root.nearby if folder.images}

    def is_annotation(entry: Entry) -> bool:  # beside an image, a caption or a raw file says nothing against its class
        is_beside = os.path.dirname(entry.path) in image_folders
        return not is_beside or entry.name.lower().endswith((".xml", ".json") if has_classes else _TEXTS + _UNREADABLE)

    namesakes = [entry for entry in others if stems & {stem(entry.name), stem(stem(entry.name))}]
    namesakes = list(filter(is_annotation, namesakes))
    if namesakes and 2 * len(namesakes) >= min(len(train), sum(len(folder.images) for folder in root.nearby)):
        return f"{namesakes[0].path} looks like annotations, which would be ignored. {_EXPORT}"
    if has_classes:  # a stray table says nothing against them
        return None
    for entry in root.files(*_TEXTS, *_UNREADABLE)[:_SNIFFED_FILES]:
        if _speaks_of(entry, stems):
            is_table = entry.name.lower().endswith(table.SUFFIXES) and stem(entry.name) not in stems
            remedy = "If it is a table of labels, give it as --data." if is_table else _EXPORT
            return f"{entry.path} looks like annotations, which would be ignored. {remedy}"
    return None


def _speaks_of(entry: Entry, stems: set[str]) -> bool:
    name = entry.name.lower()
    if name.endswith(_UNREADABLE) or stem(name) in stems:
        return True
    if not files.size_now(entry.path) or name.startswith(("readme", "licen")):
        return False
    words = re.findall(r"[\w.-]+", files.start_of(entry.path).decode(errors="replace"))
    named = {stem(word) for word in words if is_image_name(word) or name.endswith(table.SUFFIXES)}
    return len(named & stems) >= min(_ENOUGH_NAMES, len(stems))


def _sign_of_other_folders(root: Root, train: Listing) -> str | None:
    """Look for folders that are splits, parts of samples or domains rather than classes."""
    folders = {path.rpartition("/")[0] for path in train.paths}
    by_folder = splits.of_folders(folders)
    held_out = sorted(folder for folder in folders if by_folder[folder] in splits.HELD_OUT)
    if held_out and not splits.named_in(root.relative(f"{train.root}/")):  # inside train/, `test` is a class
        return f"{train.root}/{held_out[0]} looks like held-out data. Put the splits' folders above those of classes."
    if _are_parts(train.classes, folders) or _are_domains(train.classes, folders):
        return (
            f"The classes of {train.root} would be {', '.join(train.classes[:_NAMED_CLASSES])}. "
            "Give --data the folder that holds one folder for each class."
        )
    return None


def _are_parts(classes: list[str], folders: set[str]) -> bool:
    """Tell whether these are like input/ and target/. A flat images/ is harmless, and `label` may be one class."""
    parts = list(filter(_holds_a_part, classes))
    return len(parts) > 1 or (len(parts) == 1 and len(classes) <= _FEW_CLASSES and folders != set(parts))


def _are_domains(classes: list[str], folders: set[str]) -> bool:
    """Tell whether these are like Office-Home's Art/ and Clipart/, which hold the same, more numerous, folders."""
    if len(classes) < 2 or not folders.isdisjoint(classes):
        return False
    first, second = ({path.split("/")[1] for path in folders if path.startswith(f"{name}/")} for name in classes[:2])
    shared = [name for name in first & second if not re.search(r"\d", name)]
    return len(shared) > len(classes)


def _holds_a_part(name: str) -> bool:
    words = [word for word in splits.words(name) if word not in ("left", "bit", "fine") and not splits.named_in(word)]
    return bool(words) and (_PART_WORDS.issuperset(words) or bool(splits.named_in(name) and _PART_WORDS & set(words)))
