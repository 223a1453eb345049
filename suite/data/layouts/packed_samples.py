"""What the readers of packed images share: finding their files, and turning their labels into classes."""

import re
from array import array
from dataclasses import dataclass, field

import numpy as np

from suite.data import files, roles
from suite.data.files import Entry
from suite.data.layouts import labels, splits
from suite.data.layouts.root import Root
from suite.data.listing import NOT_IN_TRAINING, UNLABELLED
from suite.data.packed import PackedListing
from suite.data.packings import SIZE, Packing
from suite.values.spec import digest

Label = int | str | None
_STRAY_IMAGES = 5  # such as a preview
_MOST_CLASSES = 200_000  # a higher number is a name


@dataclass
class Samples:
    """Of one split, in stored order."""

    paths: list[str] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    places: list[np.ndarray] = field(default_factory=list)
    share: float = 1.0

    def __len__(self) -> int:
        return len(self.paths)


def label(value: object) -> Label:
    text = labels.whole_number(str(value).strip())
    if value is None or text == "nan":  # pandas writes that for a missing one
        return None
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def are_the_data(root: Root, suffixes: tuple[str, ...]) -> bool:
    """Beside many images, such a file is only the archive that they came in."""
    images = [len(folder.images) for folder in root.nearby if folder.images]
    has_few_images = len(images) <= 1 and sum(images) <= _STRAY_IMAGES
    return bool(root.files(*suffixes)) and (has_few_images or root.is_stated)


def files_by_split(root: Root, suffixes: tuple[str, ...]) -> dict[str | None, list[Entry]]:
    entries = root.walk(root.path) if root.is_folder else root.files(*suffixes)
    by_path = {root.relative(entry.path): entry for entry in entries if entry.name.lower().endswith(suffixes)}
    splits.refuse_several_datasets(root.home, by_path)
    root.account_for(by_path)
    return splits.grouped(by_path.values(), [splits.named_in(path) if root.is_folder else None for path in by_path])


def listings(
    root: Root, packing: Packing, entries: list[Entry], chosen: dict[str, Samples], names: list[str] | None = None
) -> dict[str, PackedListing]:
    """Whole numbers stay the labels that they are, as in the format's own library."""
    train = chosen[splits.TRAIN]
    occurring = {label for samples in chosen.values() for label in samples.labels} - {None}
    numbers: dict[Label, int]
    if all(isinstance(label, int) and label < _MOST_CLASSES for label in occurring):
        count = max([len(names or []), *(int(label) + 1 for label in occurring if label is not None)])
        names = [*(names or []), *map(str, range(len(names or []), count))]
        numbers = {number: number for number in range(count)}
    else:
        first = dict(zip(train.labels[::-1], train.paths[::-1], strict=True))
        missing = labels.missing_among(set(map(str, first)))
        first.pop(None, None)
        where = {str(name): f"at {path}" for name, path in first.items() if str(name) not in missing}
        names = labels.classes(root.path, where, len(train.labels), are_names=roles.LABEL in root.roles)
        positions = {name: number for number, name in enumerate(names)}
        numbers = {label: positions[str(label)] for label in occurring if str(label) in positions}
    versions = {root.relative(entry.path): files.version(entry) for entry in entries}
    found = {}
    for split, samples in chosen.items():
        places = np.concatenate([np.empty((0, 4), np.int64), *samples.places])
        listing = PackedListing(
            root.home,
            names,
            samples.paths,
            array("q", [numbers.get(label, UNLABELLED) for label in samples.labels]),
            array("q", places[:, SIZE].tobytes()),
            array("q", [0]) * len(places),
            packed=packing,
            places=places,
            split=split,
            versions=versions,
            listed_share=samples.share,
            selection=digest(root.roles) if root.roles else "",
        )
        found[split] = _labelled(listing, samples) if names else listing
    unknown = {label for label in occurring - numbers.keys() - set(train.labels) if isinstance(label, str)}
    found[splits.TRAIN].notes += labels.renumbering(names) + labels.only_in_validation(unknown)
    return found


def _labelled(listing: PackedListing, samples: Samples) -> PackedListing:
    kept = np.asarray(listing.labels) != UNLABELLED
    if kept.all():
        return listing
    if listing.split == splits.TRAIN or kept.any():  # a test split often has no labels at all
        for index in np.flatnonzero(~kept):
            is_named = listing.split != splits.TRAIN and isinstance(samples.labels[index], str)
            listing.skip(samples.paths[index], NOT_IN_TRAINING if is_named else "no label")
    fewer = listing.keeping(kept.tolist())
    assert isinstance(fewer, PackedListing)
    fewer.selection = listing.selection  # it follows from the files, whichever part of them is listed
    return fewer
