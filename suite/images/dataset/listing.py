"""Lists the files of a dataset, before any of them is opened."""

from __future__ import annotations

import hashlib
import os
from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TypeVar

import numpy as np

from suite.images.dataset.targets import Annotations, Columns
from suite.system import files
from suite.system.files import Entry, FileSystem, UnusableFileError
from suite.transforms import reference
from suite.values.spec import Json

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
UNLABELLED = -1
NOT_IN_TRAINING = "this class is not in the training data"
_SAMPLES_TRIED = 20

AnyListing = TypeVar("AnyListing", bound="Listing")


@dataclass
class Listing:
    """This holds one split's files, with the label, size and modification time of each."""

    root: str  # a folder, or s3://
    classes: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # relative to `root`, or absolute
    labels: array[int] = field(default_factory=lambda: array("q"))
    sizes: array[int] = field(default_factory=lambda: array("q"))
    stamps: array[int] = field(default_factory=lambda: array("q"))
    skipped: list[dict[str, str]] = field(default_factory=list)
    annotations: Annotations = field(default_factory=Annotations)
    notes: list[str] = field(default_factory=list)  # sentences on what its reader decided

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def file_system(self) -> FileSystem:
        return files.file_system(self.root)

    @property
    def is_remote(self) -> bool:
        return self.file_system.is_remote

    @property
    def packing(self) -> str | None:
        """The images are packed in large files of this format. It is None if each is a file."""
        return None

    @property
    def share(self) -> float:
        """This fraction of the split is listed."""
        return 1.0

    @property
    def population(self) -> int:
        return round(len(self) / self.share)

    @property
    def total_bytes(self) -> int:
        return round(sum(self.sizes) / self.share)

    def add(self, path: str, label: int, entry: Entry | None = None) -> None:
        try:
            size, stamp = self.file_system.version(os.path.join(self.root, path), entry)
        except UnusableFileError as error:
            self.skip(path, str(error))
            return
        if not size:
            self.skip(path, "empty file")
            return
        self.paths.append(path)
        self.labels.append(label)
        self.sizes.append(size)
        self.stamps.append(stamp)

    def skip(self, path: str, reason: str) -> None:
        self.skipped.append(skipped_file(os.path.join(self.root, path), reason))

    def image_files(self) -> list[str]:
        """Return the whole path of each sample that is a file."""
        return [files.joined(self.root, path) for path in self.paths]

    def only(self, labels: Collection[int]) -> Listing:
        """Keep the files that show one of these labels, or all if none is given."""
        if not labels:
            return self
        wanted = set(labels)
        shown = map(self.annotations.labels_of, self.paths, self.labels)
        return self.keeping([not wanted.isdisjoint(labels) for labels in shown])

    def keeping(self: AnyListing, kept: Sequence[bool]) -> AnyListing:
        return replace(
            self,
            paths=list(compress(self.paths, kept)),
            labels=array("q", compress(self.labels, kept)),
            sizes=array("q", compress(self.sizes, kept)),
            stamps=array("q", compress(self.stamps, kept)),
        )

    def choose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of a sample, in ascending order."""
        return np.sort(stratified(np.asarray(self.labels), np.asarray(self.sizes), count, rng))

    def inspections(self, chosen: np.ndarray) -> Iterator[reference.Inspection]:
        return self.file_system.decode_each(self._inspect, [self.paths[index] for index in chosen])

    def _inspect(self, path: str) -> reference.Inspection:
        file = os.path.join(self.root, path)
        with self.file_system.explained(file):  # a lost server is no damaged file
            found = reference.inspect(self.file_system.for_decoder(file))
            return found if found.problem else self.annotations.checked(path, found)

    def for_manifest(self, kept: np.ndarray) -> tuple[Columns, Json]:
        """Return the further columns and facts that a manifest needs to find these images again."""
        return {}, {}

    def has_changed(self, index: int) -> bool:
        """Tell whether a sample's files are gone, or its size differs, since it was listed."""
        path = self.paths[index]
        is_gone = any(files.size_now(file) is None for file in self.annotations.files_of(path))
        return is_gone or files.size_now(os.path.join(self.root, path)) != self.sizes[index]

    @cached_property
    def content_key(self) -> str:
        """This key is equal for copies of a dataset, wherever they lie."""
        hashed = hashlib.sha256("\0".join([*self.classes, *self.paths]).encode(errors="surrogateescape"))
        hashed.update(self.labels.tobytes() + self.sizes.tobytes())
        for part in self.annotations.content():
            hashed.update(part)
        return hashed.hexdigest()[:16]

    @cached_property
    def fingerprint(self) -> str:
        """This key changes when a file is added, removed, renamed, relabelled or rewritten."""
        versions = self.stamps.tobytes() + self.annotations.versions()
        return hashlib.sha256(os.fsencode(self.root + self.content_key) + versions).hexdigest()[:16]

    @property
    def manifest_key(self) -> str:
        return self.fingerprint


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image(entry: Entry) -> bool:
    return is_image_name(entry.name) and not files.is_folder(entry)


def stratified(labels: np.ndarray, sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` positions, with each class in proportion.

    Large files are slow, so of several such samples this is the one whose mean size is nearest to the dataset's.
    """
    by_class = np.lexsort((rng.random(len(labels)), labels))
    offsets = rng.random(_SAMPLES_TRIED if count < len(labels) else 1)
    evenly_apart = ((np.arange(count) + offset) * len(labels) / count for offset in offsets)
    samples = (by_class[positions.astype(np.int64)] for positions in evenly_apart)
    mean = sizes.mean()
    return min(samples, key=lambda sample: abs(sizes[sample].mean() - mean))


def skipped_file(path: str, reason: str) -> dict[str, str]:
    # A file name need not be valid Unicode, but a report must.
    return {"path": os.fsencode(path).decode(errors="replace"), "reason": reason}
