"""Tells which files are masks, and of which image, by the names of files and folders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache

from suite.images.dataset import roles
from suite.images.layouts import splits
from suite.images.layouts.root import folded, stem

IMAGE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "pngimages", "input", "inputs"}
_MASK_WORDS = {
    *("masks", "mask", "annotations", "annotation", "ann", "annot", "labels", "label", "gt", "truth", "groundtruth"),
    *("seg", "segmentation", "segmentations", "semantic", "instance", "manual"),
}
_FILLERS = {"class", "ground", "fine", "left", "bit", "dir", "png"}  # as in SegmentationClass, gtFine and img_dir
_NOT_CLASSES = {"color", "colour", "rgb", "instance", "object", "panoptic", "visualization", "viz"}
_MASK_AFFIX = re.compile(
    r"^(mask|seg|gt|label)[-_]?|[-_. ](mask|seg|segmentation|gt|labels?|anno|manual\d|gt(fine|coarse)_[a-z]+)$"
)
_IMAGE_AFFIX = re.compile(r"^(image|img)[-_]?|[-_.](image|img|sat|leftimg8bit|training|test)$")


def masks_by_image(paths: Collection[str], stated: roles.Roles) -> dict[str, list[str]]:
    """Map every image among `paths` to the masks of its name."""
    masks = _masks(paths, stated.get(roles.LABEL))
    wanted = folded(stated.get(roles.PATH, ""))
    not_images = masks | _masks(paths, None)
    keys = {path: _keys(path, "") for path in paths if path not in not_images and wanted in folded(path)}
    namesakes = Counter(key for alike in keys.values() for key in alike)
    index = defaultdict(list)
    for mask in filter(masks.__contains__, paths):
        if roles.LABEL in stated or _holds_classes(mask):
            for key in _keys(mask, stated.get(roles.LABEL, "")):
                index[key].append(mask)
    found = {}
    for image, alike in keys.items():
        loosest = next((key for key in alike if namesakes[key] == 1), alike[-1])
        found[image] = index.get(loosest, [])
    return found


def are_named_as_a_pair(image: str, mask: str) -> bool:
    """Tell whether two folders differ only in what they hold, as images and masks, or train and train_masks, do."""
    for ours, theirs in zip(image.split("/")[:-1], mask.split("/")[:-1], strict=False):
        if ours != theirs:  # but "face" and "face_mask" are classes
            holds_images = IMAGE_WORDS & _words(ours) or splits.named_in(ours)
            return bool(holds_images and _MASK_WORDS & _words(theirs)) and _topic(ours) == _topic(theirs)
    return False


def mark(path: str, other: str) -> str:
    """Return a part of one path that the other lacks, for `--columns label=`."""
    *folders, name = path.split("/")
    if stem(path) != stem(other) and stem(path).startswith(stem(other)):
        return os.path.splitext(name)[0][len(stem(other)) :]
    parts = [f"{folder}/" for folder in reversed(folders)] + re.findall(r"[-_.][^-_.]+", name)
    return next((part for part in parts if part not in other), name)


def could_be_a_mask(path: str) -> bool:
    return _is_mask_folder(os.path.dirname(path)) or bool(_MASK_AFFIX.search(stem(path)))


def _masks(paths: Collection[str], stated: str | None) -> set[str]:
    if stated:
        return {path for path in paths if folded(stated) in folded(path)}
    beside = _beside(paths)
    shared_folders = set(map(os.path.dirname, beside))
    elsewhere = (path for path in paths if os.path.dirname(path) not in shared_folders)
    return beside | {path for path in elsewhere if _is_mask_folder(os.path.dirname(path))}


def _beside(paths: Collection[str]) -> set[str]:
    """Find the masks that lie beside their images, as x_mask.png does beside x.jpg."""
    marked = {path for path in paths if _MASK_AFFIX.search(stem(path))}
    unmarked = {(os.path.dirname(path), bare(stem(path))) for path in paths if path not in marked}
    return {path for path in marked if (os.path.dirname(path), bare(stem(path))) in unmarked}


@lru_cache(1024)
def _is_mask_folder(folder: str) -> bool:
    """The deepest part of the path that names images or masks decides what the folder holds."""
    said = [words for words in map(_words, folder.split("/")) if words & (IMAGE_WORDS | _MASK_WORDS)]
    return bool(said and said[-1] & _MASK_WORDS)


def _holds_classes(mask: str) -> bool:
    """Tell a mask of classes from one of instances, or from a coloured one to look at."""
    names = [part for part in mask.split("/")[:-1] if _MASK_WORDS & _words(part)][-1:]
    affix = _MASK_AFFIX.search(stem(mask))
    is_other_kind = affix is not None and affix[0].endswith(("color", "instanceids"))
    return not is_other_kind and not any(_NOT_CLASSES & _words(name) for name in names)


def _words(name: str) -> set[str]:
    return set(splits.words(name.replace("annot", "_annot")))  # CamVid has trainannot/


def _topic(name: str) -> frozenset[str]:
    return frozenset(_words(name) - IMAGE_WORDS - _MASK_WORDS - _FILLERS)


def bare(name: str) -> str:
    """Strip the prefix or suffix that marks a name as an image's or a mask's."""
    return _IMAGE_AFFIX.sub("", _MASK_AFFIX.sub("", name))


def _keys(path: str, ending: str) -> list[tuple[object, ...]]:
    """Return keys by which an image and its mask may match, from the loosest to the strictest."""
    name = stem(path)
    if ending and not _MASK_AFFIX.search(name):
        name = name.removesuffix(stem(ending)).rstrip("-_. ") or name
    split, place = _place(os.path.dirname(path))
    return [(bare(name),), (bare(name), split), (bare(name), split, place), (name, split, place, "exact")]


@lru_cache(1024)
def _place(folder: str) -> tuple[str | None, tuple[object, ...]]:
    """Return a folder's split, and its names without the words that say what they hold."""
    names = [(_topic(name), re.findall(r"\d+", name)) for name in folder.split("/")]
    place = tuple((topic, *numbers) for topic, numbers in names if topic or numbers)
    return splits.named_in(folder.replace("annot", "_annot")), place
