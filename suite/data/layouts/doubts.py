"""Any folders of images can be read as classes. They are only if no file or folder calls for another reading."""

import os
import re
from collections import defaultdict

from suite.data import files, masks
from suite.data.files import Entry
from suite.data.layouts import pairs, splits, table
from suite.data.layouts.root import Root, stem
from suite.data.listing import IMAGE_SUFFIXES, Listing
from suite.values.errors import InputError

# Folders whose names have only these words hold a part of each sample, not a class.
_PART_WORDS = pairs.IMAGE_WORDS | {
    *("annotations", "labels", "masks", "data", "gt", "ground", "truth", "groundtruth"),
    *("target", "targets", "output", "rgb", "depth", "disp", "flow", "hr", "lr"),
}
_FEW_CLASSES = 3
_TEXTS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".geojson")
_UNREADABLE = (".mat", ".xlsx", ".xls", ".parquet")
_OTHER_FORMATS = (".tfrecord", ".tfrecords", ".h5", ".hdf5", ".arrow", ".beton", ".mdb", ".mds", ".rec", ".npy", ".zip")
_SNIFFED_FILES, _SNIFFED_PAIRS = 20, 6
_EXPORT = "Export COCO or YOLO, or use a Dataset."
_JUDGED_IMAGES = 2000  # of each folder
_LAST_WORD = re.compile(r"[-_. ]\d?[a-z][a-z\d]*$")  # as in 0001_L or Image_01_1stHO


def refuse_unless_confirmed(root: Root, train: Listing) -> None:
    if not len(train):
        if other := root.files(*_OTHER_FORMATS):
            raise InputError(f"{other[0].path} is in a format that cannot be read. Unpack it, or use your own Dataset.")
        return
    if doubt := _masks(root) or _annotations(root, train) or _not_classes(train):
        raise InputError(f"{doubt} To read the folders as classes all the same, use --layout folders.")


def _masks(root: Root) -> str | None:
    """Files of one name, of which one is a photograph and another is drawn."""
    entries = [entry for folder in root.nearby for entry in folder.images[:_JUDGED_IMAGES]]
    stems = {stem(entry.name) for entry in entries}
    namesakes = defaultdict(list)
    for entry in entries:
        name = pairs.bare(stem(entry.name))
        shorter = _LAST_WORD.sub("", name)
        namesakes[shorter if shorter in stems else name].append(entry.path)
    groups = files.spread([paths[:3] for paths in namesakes.values() if len(paths) > 1], _SNIFFED_PAIRS)
    found = []
    for paths in groups:
        is_drawn = {path: masks.is_drawn(path) or pairs.is_mask_beside(path, paths) for path in paths}
        if len(set(is_drawn.values())) == 2:
            found.append(sorted(paths, key=is_drawn.__getitem__))
    if not found or 2 * len(found) < len(groups):
        return None
    image, mask = root.relative(found[0][0]), root.relative(found[0][-1])
    return (
        f"{root.path}/{mask} looks like the mask of {image}. If its values are classes, and not numbers of objects, "
        f"use --layout masks --columns 'label={pairs.mark(mask, image)}'."
    )


def _annotations(root: Root, train: Listing) -> str | None:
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
    # A stray table says nothing against real classes.
    for entry in [] if has_classes else root.files(*_TEXTS, *_UNREADABLE)[:_SNIFFED_FILES]:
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
    named = {stem(word) for word in words if word.lower().endswith(IMAGE_SUFFIXES) or name.endswith(table.SUFFIXES)}
    return len(named & stems) >= min(3, len(stems))


def _not_classes(train: Listing) -> str | None:
    folders = {path.rpartition("/")[0] for path in train.paths}
    by_folder = splits.of_folders(folders)
    if held_out := sorted(folder for folder in folders if by_folder[folder] in splits.HELD_OUT):
        return f"{train.root}/{held_out[0]} looks like held-out data. Put the splits' folders above those of classes."
    parts = list(filter(_holds_a_part, train.classes))
    inner = [
        {folder.split("/")[1] for folder in folders if folder.startswith(f"{name}/")} for name in train.classes[:2]
    ]
    is_flat = len(train.classes) == 1 and not inner[0]
    are_parts = len(parts) > 1 or (parts and len(train.classes) <= _FEW_CLASSES and not is_flat)
    # As in Office-Home, whose Art/ and Clipart/ each have Bed/ and Bike/.
    shared = [name for name in set.intersection(*inner or [set()]) if not re.search(r"\d", name)]
    if are_parts or (len(shared) > 1 and folders.isdisjoint(train.classes)):
        return (
            f"The classes of {train.root} would be {', '.join(train.classes[:5])}. "
            "Give --data the folder that holds one folder for each class."
        )
    return None


def _holds_a_part(name: str) -> bool:
    words = [word for word in splits.words(name) if word not in ("left", "bit", "fine") and not splits.named_in(word)]
    return bool(words) and (_PART_WORDS.issuperset(words) or bool(splits.named_in(name) and _PART_WORDS & set(words)))
