"""Segmentation: images/ and masks/ with files of the same names, above or below the splits."""

import os
import re
from collections import defaultdict

import numpy as np

from suite.data import files, masks
from suite.data.files import Entry
from suite.data.layouts import splits
from suite.data.layouts.root import Folder, Root
from suite.data.listing import UNLABELLED, Listing, is_image
from suite.data.masks import MaskAnnotations, MaskFile
from suite.values.errors import InputError

_IMAGE_WORDS = {"images", "image", "imgs", "img"}
_MASK_WORDS = {"masks", "mask", "annotations", "ann", "labels", "label", "gt", "seg", "segmentation", "segmentations"}
_AFFIX = re.compile(r"^(mask|seg|gt|label|image|img)[-_]?|[-_.](mask|seg|segmentation|gt|label|labels|image|img|sat)$")
_PROBED = 128


def recognises(root: Root) -> bool:
    return bool(_pairs(root))


def _pairs(root: Root) -> list[tuple[Folder, Folder]]:
    """Siblings whose names differ only in what they hold: images and masks, train and train_masks."""

    def rest(folder: Folder) -> tuple[object, ...]:
        words = re.findall(r"[a-z]+|\d+", folder.parts[-1].lower())
        return folder.parts[:-1], [word for word in words if word not in _IMAGE_WORDS | _MASK_WORDS]

    def has_images(folder: Folder) -> bool:
        return any(own.images for own in root.nearby if own.parts[: len(folder.parts)] == folder.parts)

    below = [folder for folder in root.nearby if folder.parts and has_images(folder)]
    of_masks = [folder for folder in below if _MASK_WORDS & set(splits.words(folder.parts[-1]))]
    pairs = [(own, folder) for folder in of_masks for own in below if own not in of_masks and rest(own) == rest(folder)]
    # "face" and "face_mask" are classes.
    return [pair for pair in pairs if _IMAGE_WORDS & set(splits.words(pair[0].parts[-1])) or _is_split(pair[0])]


def _is_split(folder: Folder) -> bool:
    return splits.named_in(folder.parts[-1]) is not None


def read(root: Root) -> dict[str, Listing]:
    by_split: dict[str | None, dict[str, Entry | None]] = defaultdict(dict)
    pairs = _pairs(root)
    for images, of_masks in pairs:
        if rival := next((other for own, other in pairs if own is images and other is not of_masks), None):
            raise InputError(f"Both {of_masks.path} and {rival.path} could hold the masks. Move one away.")
        index = _index(of_masks)
        for entry in filter(is_image, files.walk(images.path)):
            matches = next(filter(None, map(index.get, _keys(images, entry))), [])
            if len(matches) > 1:
                raise InputError(f"Both {matches[0].path} and {matches[1].path} could be the mask of {entry.path}.")
            path = root.relative(entry.path)
            by_split[splits.named_in(os.path.dirname(path))][path] = matches[0] if matches else None
    chosen = splits.chosen(by_split)
    paired = [entry for entry in chosen[splits.TRAIN].values() if entry]
    if not paired:
        raise InputError(f"No file in {pairs[0][1].path} is named as an image in {pairs[0][0].path}. Name them alike.")
    is_binary, top, note = _probe(paired[:: max(1, len(paired) // _PROBED)])
    names = _names(root)
    names += list(map(str, range(len(names), top + 1)))
    found = {split: _list(root, own, names, is_binary) for split, own in chosen.items()}
    found[splits.TRAIN].notes += [note, *splits.left_out({name: len(own) for name, own in by_split.items()}, "images")]
    return found


def _keys(folder: Folder, entry: Entry) -> list[tuple[str | None, str]]:
    """From the closest likeness of two names to the loosest."""
    inner, stem = os.path.split(os.path.splitext(entry.path.removeprefix(folder.path))[0].casefold())
    bare = _AFFIX.sub("", stem)
    return [(inner, stem), (f"{inner}/", bare), (splits.named_in(inner), bare)]


def _index(folder: Folder) -> dict[tuple[str | None, str], list[Entry]]:
    index = defaultdict(list)
    for entry in filter(is_image, files.walk(folder.path)):
        for key in _keys(folder, entry):
            index[key].append(entry)
    return index


def _probe(entries: list[Entry]) -> tuple[bool, int, str]:
    """Whether the masks are black and white, their highest class, and a note on that."""

    def values(entry: Entry) -> tuple[bool, set[int]]:
        try:
            mask = masks.read(files.read(entry.path))
        except ValueError as error:
            raise InputError(
                f"The mask {entry.path} cannot be read as classes: {error}. "
                "Save each mask as a grey or palette PNG of class numbers."
            ) from None
        except (OSError, SyntaxError):
            return True, set()  # it is skipped, and named, with the other damaged files
        return mask.is_black_and_white, set(np.unique(mask.values).tolist())

    binary, seen = zip(*files.in_threads(values, entries, 8), strict=True)
    used = sorted(set().union(*seen))
    if all(binary):
        return True, 1, "In the masks, black is class 0 and white is class 1."
    labels = [value for value in used if value != masks.IGNORED]
    listed = ", ".join(map(str, labels)) if len(labels) <= 6 else f"{labels[0]} to {labels[-1]}"
    ignored = f"; {masks.IGNORED} is left as it is, to be ignored" if masks.IGNORED in used else ""
    return False, labels[-1], f"The masks' values are the classes: {listed}{ignored}."


def _names(root: Root) -> list[str]:
    listed = [entry for entry in root.nearby[0].others if entry.name.lower() in ("classes.txt", "class_names.txt")]
    return list(filter(None, map(str.strip, files.text_of(listed[0]).splitlines()))) if listed else []


def _list(root: Root, paired: dict[str, Entry | None], names: list[str], is_binary: bool) -> Listing:
    by_path = {path: MaskFile(entry.path, *files.version(entry)) for path, entry in paired.items() if entry}
    listing = Listing(root.path, names, annotations=MaskAnnotations(by_path, is_binary))
    for path in paired:
        if path in by_path:
            listing.add(path, UNLABELLED)
        else:
            listing.skip(path, "no mask of its name")
    return listing
