"""Any folder of images can be read as class folders. This stops that where the data shows that it is something else."""

import os
import re

from suite.data import files
from suite.data.files import Entry
from suite.data.layouts import labels, splits, table
from suite.data.layouts.root import Root
from suite.data.listing import IMAGE_SUFFIXES, Listing
from suite.values.errors import InputError

_NO_CLASS = {"images", "image", "imgs", "img", "jpegimages", "annotations", "labels", "data", "leftimg8bit", "gtfine"}
_TEXTS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".geojson")
_UNREADABLE = (".mat", ".xlsx", ".xls", ".parquet")
_OTHER_FORMATS = (".tfrecord", ".tfrecords", ".h5", ".hdf5", ".arrow", ".beton", ".mdb", ".mds", ".rec", ".npy", ".zip")
_SNIFFED_FILES, _SNIFFED_BYTES = 20, 1 << 16
_OVERRIDE = "To read the folders as classes all the same, use --layout folders."


def refuse_if_misread(root: Root, train: Listing) -> None:
    if not len(train):
        if other := root.files(*_OTHER_FORMATS):
            raise InputError(f"{other[0].path} is in a format that cannot be read. Unpack it, or use your own Dataset.")
        return
    containers = [name for name in train.classes if _is_container(name)]
    has_classes = bool(train.classes) and not containers
    if sign := _annotation_file(root, train, has_classes):
        is_table = sign.name.lower().endswith(table.SUFFIXES) and _stem(sign.name) not in _stems(train)
        remedy = (
            "If it is a table of labels, give it as --data." if is_table else "Export COCO or YOLO, or use a Dataset."
        )
        raise InputError(f"{sign.path} looks like annotations, which would be ignored. {remedy} {_OVERRIDE}")
    if containers and len(train.classes) <= 3:
        nested = [path for path in train.paths if path.startswith(f"{containers[0]}/") and path.count("/") > 1]
        if nested or len(train.classes) > 1:
            raise InputError(
                f"The classes of {train.root} would be {', '.join(train.classes)}. "
                f"Give --data the folder that holds one folder for each class. {_OVERRIDE}"
            )


def _is_container(name: str) -> bool:
    words = splits.words(name)
    return labels.plain_name(name) in _NO_CLASS or (splits.named_in(name) is not None and bool(_NO_CLASS & set(words)))


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0].casefold()


def _stems(train: Listing) -> set[str]:
    return set(map(_stem, train.paths))


def _annotation_file(root: Root, train: Listing, has_classes: bool) -> Entry | None:
    """Beside real classes, only a file for each image counts: a stray table says nothing against them."""
    candidates = root.files(".xml", ".json") if has_classes else root.files(*_TEXTS, *_UNREADABLE)
    if not candidates:
        return None
    stems = _stems(train)
    namesakes = [entry for entry in candidates if _stem(entry.name) in stems or _stem(_stem(entry.name)) in stems]
    if namesakes and 2 * len(namesakes) >= min(len(train), sum(folder.images for folder in root.nearby)):
        return namesakes[0]
    if has_classes:
        return None
    return next((entry for entry in candidates[:_SNIFFED_FILES] if _speaks_of(entry, stems)), None)


def _speaks_of(entry: Entry, stems: set[str]) -> bool:
    name = entry.name.lower()
    if name.endswith(_UNREADABLE) or _stem(name) in stems:
        return True
    if not files.size_now(entry.path) or name.startswith(("readme", "licen")):
        return False
    with files.opened(entry.path) as file:
        words = re.findall(
            r"[\w.-]+", file.read(_SNIFFED_BYTES).replace(b"\0", b"").decode(errors="replace").casefold()
        )
    named = {_stem(word) for word in words if word.endswith(IMAGE_SUFFIXES) or name.endswith(table.SUFFIXES)}
    return len(named & stems) >= min(3, len(stems))
