"""Reads segmentation data, in which each image has a mask of its name, in a folder of masks or beside it."""

import os

import numpy as np

from suite.images.dataset import masks
from suite.images.dataset.listing import UNLABELLED, Listing
from suite.images.dataset.masks import MaskAnnotations, MaskFile
from suite.images.layouts import mask_names, splits
from suite.images.layouts.root import Root, stem
from suite.system import files
from suite.system.files import Entry
from suite.values.errors import InputError

_PROBED = 128  # masks, to tell what their values mean
_NAMED_VALUES = 6
_SNIFFED = 16  # masks, to tell them from photographs


def recognises(root: Root) -> bool:
    if root.is_stated:
        return root.is_folder
    images = {root.relative(entry.path): entry for folder in root.nearby for entry in folder.images}
    if not any(map(mask_names.could_be_a_mask, images)):
        return False
    by_image = mask_names.masks_by_image(images, root.roles)
    paired = [(image, mask) for image, found in by_image.items() for mask in found]
    if not paired:  # a folder of masks whose names do not fit gets a message of its own
        firsts = [root.relative(folder.images[0].path) for folder in root.nearby if folder.images]
        return any(
            mask_names.are_named_as_a_pair(image, mask) and "mask" in mask for image in firsts for mask in firsts
        )
    if any(mask_names.are_named_as_a_pair(image, mask) for image, mask in paired):
        return True
    # Not labelme's img.png and label.png, whose classes are numbered anew for each image.
    named = [(image, mask) for image, mask in paired if stem(mask) != "label"]
    beside = [images[mask] for image, mask in named if os.path.dirname(image) == os.path.dirname(mask)]
    is_usual = 2 * len(beside) >= len(by_image)
    return is_usual and any(masks.is_drawn(entry.path) for entry in files.spread(beside, _SNIFFED))


def read(root: Root) -> dict[str, Listing]:
    entries = root.images(root.path)
    by_image = mask_names.masks_by_image(entries, root.roles)
    annotated_folders = {os.path.dirname(image) for image, found in by_image.items() if found}
    if not annotated_folders:
        raise InputError(
            f"No mask in {root.path} is named as an image is. Name them alike, or say what marks the masks' paths, "
            "as in --columns label=_road."
        )
    paths = [image for image in by_image if os.path.dirname(image) in annotated_folders]
    names, notes = splits.of_images(root, paths, topic="segmentation", needs_held_out=False)
    by_split = splits.grouped(paths, names)
    chosen = {
        use: {image: _only_mask(root, image, by_image[image], entries) for image in images}
        for use, images in splits.chosen(by_split).items()
    }
    root.account_for(paths)
    root.account_for(by_image[image][0] for image in paths if len(by_image[image]) == 1)
    is_binary, top, note = _probe(files.spread(list(filter(None, chosen[splits.TRAIN].values())), _PROBED))
    classes = _class_names(root)
    classes += list(map(str, range(len(classes), top + 1)))
    found = {use: _list(root, paired, classes, is_binary) for use, paired in chosen.items()}
    found[splits.TRAIN].notes += [note, *notes, *splits.left_out(by_split, "images")]
    return found


def _only_mask(root: Root, image: str, found: list[str], entries: dict[str, Entry]) -> Entry | None:
    if len(found) > 1:
        mark = mask_names.mark(found[1], found[0])
        raise InputError(
            f"Both {found[0]} and {found[1]} could be the mask of {root.path}/{image}. "
            f"Choose by a part of their paths, as in --layout masks --columns 'label={mark}'."
        )
    return entries[found[0]] if found else None


def _probe(entries: list[Entry]) -> tuple[bool, int, str]:
    """Return whether the masks are black and white, their highest class, and a note on that."""

    def values(entry: Entry) -> tuple[bool, set[int]]:
        try:
            mask = masks.read(files.read(entry.path))
            if not (mask.is_black_and_white or mask.is_lossy) and mask.is_blurred:
                raise ValueError("its edges are blurred, or it holds measurements")
        except ValueError as error:
            raise InputError(
                f"The mask {entry.path} cannot be read as classes: {error}. "
                "Save each mask as a grey or palette PNG of class numbers."
            ) from None
        except (OSError, SyntaxError):
            return True, set()  # it is skipped, and named, with the other damaged files
        return mask.is_black_and_white, set(np.unique(mask.values).tolist())

    probed = list(files.in_threads(values, entries, files.READERS))
    if all(is_binary for is_binary, _ in probed):
        return True, 1, "In the masks, black is class 0 and white is class 1."
    used = sorted({value for _, found in probed for value in found})
    labels = [value for value in used if value != masks.IGNORED]
    listed = ", ".join(map(str, labels)) if len(labels) <= _NAMED_VALUES else f"{labels[0]} to {labels[-1]}"
    ignored = f"; {masks.IGNORED} is left as it is, to be ignored" if masks.IGNORED in used else ""
    return False, labels[-1], f"The masks' values are the classes: {listed}{ignored}."


def _class_names(root: Root) -> list[str]:
    listed = [entry for entry in root.nearby[0].others if entry.name.lower() in ("classes.txt", "class_names.txt")]
    return root.lines(listed[0]) if listed else []


def _list(root: Root, paired: dict[str, Entry | None], classes: list[str], is_binary: bool) -> Listing:
    by_path = {path: MaskFile(entry.path, *files.version(entry)) for path, entry in paired.items() if entry}
    listing = Listing(root.path, classes, annotations=MaskAnnotations(by_path, is_binary))
    for path in paired:
        if path in by_path:
            listing.add(path, UNLABELLED)
        else:
            listing.skip(path, "no mask of its name")
    return listing
