"""Lists images that are packed many to a file, for the readers of tar shards and Parquet."""

from __future__ import annotations

import io
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from suite.images.dataset import roles
from suite.images.dataset.listing import NOT_IN_TRAINING, UNLABELLED, Listing
from suite.images.dataset.packings import BLOCK, SIZE, Packing, by_block
from suite.images.dataset.targets import Columns
from suite.images.layouts import labels, splits
from suite.images.layouts.root import Root
from suite.system import files
from suite.system.files import Entry, Version
from suite.transforms import reference
from suite.values.errors import InputError
from suite.values.spec import Json, digest

_LEAST_BLOCKS = 8  # that a sample comes from, if there are so many
_MOST_REQUESTS = 8  # at once, as each holds a large part of a file in memory
_GROWTH = 1.2  # of what is taken from each block, until the blocks give enough
Label = int | str | None
_STRAY_IMAGES = 5  # such as a preview
_MOST_CLASSES = 200_000  # a higher number is a name


@dataclass(kw_only=True)
class PackedListing(Listing):
    """This listing is known by its files, not its samples, so that a part of it has the fingerprint of the whole."""

    packed: Packing
    places: np.ndarray  # in stored order
    split: str
    versions: dict[str, Version]  # of each file
    listed_share: float = 1.0
    selection: str = ""  # differs with what `keeping` has left out

    @property
    def packing(self) -> str:
        return self.packed.format

    @property
    def share(self) -> float:
        return self.listed_share

    def image_files(self) -> list[str]:
        return []

    def keeping(self, kept: Sequence[bool]) -> PackedListing:
        fewer = super().keeping(kept)
        selection = digest(self.selection, np.packbits(kept).tobytes().hex())
        return replace(fewer, places=self.places[np.array(kept)], selection=selection)

    def choose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Take the first samples of a few blocks. Scattered ones could be reached only by reading all the rest."""
        starts = np.flatnonzero(np.diff(self.places[:, BLOCK], prepend=-1))
        lengths, order = np.diff(starts, append=len(self)), rng.permutation(len(starts))
        most = math.ceil(count / _LEAST_BLOCKS)
        while np.minimum(lengths, most).sum() < count:
            most = math.ceil(_GROWTH * most)
        taken = (range(starts[block], starts[block] + min(most, lengths[block])) for block in order)
        return np.sort(np.fromiter(chain.from_iterable(taken), np.int64, count))

    def inspections(self, chosen: np.ndarray) -> Iterator[reference.Inspection]:
        blocks = by_block(self.places[chosen])
        return chain.from_iterable(self.file_system.decode_each(self._inspect_block, blocks, _MOST_REQUESTS))

    def _inspect_block(self, places: np.ndarray) -> list[reference.Inspection]:
        file = self.packed.file(places[0, BLOCK])
        try:
            with self.file_system.explained(file):
                return [
                    reference.inspect(io.BytesIO(data))._replace(size=len(data)) for data in self.packed.read(places)
                ]
        except InputError:
            raise
        except Exception as error:  # zlib and Arrow each have their own
            raise InputError(f"{file} is damaged ({error}). Fetch it again, or move it away.") from None

    def for_manifest(self, kept: np.ndarray) -> tuple[Columns, Json]:
        return {"places": self.places[kept]}, {"packing": asdict(self.packed)}

    def has_changed(self, index: int) -> bool:
        block = self.places[index, BLOCK]
        name, _ = self.packed.blocks[block]
        return files.size_now(self.packed.file(block)) != self.versions[name].size

    @cached_property
    def content_key(self) -> str:
        return digest(self.split, self.selection, {name: size for name, (size, _) in self.versions.items()})

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.root, self.content_key, self.versions)

    @property
    def manifest_key(self) -> str:
        return digest(self.fingerprint, len(self), self.classes)


@dataclass
class Samples:
    """These are one split's samples, in stored order."""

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
    """Tell whether the files with these suffixes are the dataset. Beside many images, they are only its archive."""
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
    root: Root, packing: Packing, entries: list[Entry], chosen: dict[str, Samples], class_names: Sequence[str] = ()
) -> dict[str, PackedListing]:
    """Build each split's listing. Whole numbers stay the labels that they are, as in the format's own library."""
    train = chosen[splits.TRAIN]
    occurring = {label for samples in chosen.values() for label in samples.labels} - {None}
    numbers: dict[Label, int]
    if all(isinstance(label, int) and label < _MOST_CLASSES for label in occurring):
        count = max([len(class_names), *(int(label) + 1 for label in occurring if label is not None)])
        names = [*class_names, *map(str, range(len(class_names), count))]
        numbers = {number: number for number in range(count)}
    else:
        first = dict(zip(reversed(train.labels), reversed(train.paths), strict=True))  # each label's first sample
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
    fewer.selection = listing.selection  # it follows from the files, whichever part of them is listed
    return fewer
