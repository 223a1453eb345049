"""What the readers of packed images share: finding their files, and turning their labels into classes."""

import re
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from suite.data import files
from suite.data.files import Entry
from suite.data.layouts import labels, splits
from suite.data.layouts.root import Root
from suite.data.listing import UNLABELLED
from suite.data.packed import PackedListing
from suite.data.packings import SIZE, Packing

Label = int | str | None
_STRAY_IMAGES = 5  # such as a preview
_MOST_CLASSES = 200_000  # a higher number is a name


@dataclass
class Members:
    """Of one split, in stored order."""

    paths: list[str] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    places: list[np.ndarray] = field(default_factory=list)
    share: float = 1.0


def label(value: object) -> Label:
    text = labels.whole_number(str(value).strip())
    if value is None or text == "nan":  # pandas writes that for a missing one
        return None
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def are_the_data(root: Root, suffixes: tuple[str, ...]) -> bool:
    """Beside many images, such a file is only the archive that they came in."""
    images = [folder.images for folder in root.nearby if folder.images]
    return bool(root.files(*suffixes)) and len(images) <= 1 and sum(images) <= _STRAY_IMAGES


def files_by_split(root: Root, suffixes: tuple[str, ...]) -> dict[str | None, list[Entry]]:
    by_split = defaultdict(list)
    for entry in files.walk(root.path) if root.is_folder else root.files(*suffixes):
        if entry.name.lower().endswith(suffixes):
            by_split[splits.named_in(root.relative(entry.path)) if root.is_folder else None].append(entry)
    return by_split


def listings(
    root: Root, packing: Packing, entries: list[Entry], chosen: dict[str, Members], names: list[str] | None = None
) -> dict[str, PackedListing]:
    """Whole numbers stay the labels that they are, as in the format's own library."""
    train = chosen[splits.TRAIN]
    seen = {label for members in chosen.values() for label in members.labels} - {None}
    numbers: dict[Label, int]
    if all(isinstance(label, int) and label < _MOST_CLASSES for label in seen):
        count = max([len(names or []), *(int(label) + 1 for label in seen if label is not None)])
        names = [*(names or []), *map(str, range(len(names or []), count))]
        numbers = {number: number for number in range(count)}
    else:
        first = dict(zip(train.labels[::-1], train.paths[::-1], strict=True))
        missing = labels.missing_among(set(map(str, first)))
        where = {str(own): f"at {path}" for own, path in first.items() if own is not None and str(own) not in missing}
        names = labels.classes(root.path, where, len(train.labels))
        positions = {name: number for number, name in enumerate(names)}
        numbers = {label: positions[str(label)] for label in seen if str(label) in positions}
    versions = {root.relative(entry.path): files.version(entry) for entry in entries}
    found = {}
    for split, members in chosen.items():
        places = np.concatenate([np.empty((0, 4), np.int64), *members.places])
        listing = PackedListing(
            root.home,
            names,
            members.paths,
            array("q", [numbers.get(label, UNLABELLED) for label in members.labels]),
            array("q", places[:, SIZE].tobytes()),
            array("q", bytes(8 * len(places))),
            packed=packing,
            places=places,
            split=split,
            versions=versions,
            listed_share=members.share,
        )
        found[split] = _labelled(listing, members) if names else listing
    unknown = {label for label in seen - numbers.keys() - set(train.labels) if isinstance(label, str)}
    found[splits.TRAIN].notes += labels.renumbering(names) + labels.only_in_validation(unknown)
    return found


def _labelled(listing: PackedListing, members: Members) -> PackedListing:
    kept = np.asarray(listing.labels) != UNLABELLED
    if kept.all():
        return listing
    if listing.split == splits.TRAIN or kept.any():  # a test split often has no labels at all
        for index in np.flatnonzero(~kept):
            is_named = listing.split != splits.TRAIN and isinstance(members.labels[index], str)
            listing.skip(members.paths[index], "this class is not in the training data" if is_named else "no label")
    fewer = listing.keeping(kept.tolist())
    assert isinstance(fewer, PackedListing)
    fewer.selection = ""  # it follows from the files, whichever part of them is listed
    return fewer
