"""Defines how a target is listed, stored in a manifest and put in a record. Boxes and masks each extend this."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from suite.data.images import Inspection

Columns = Mapping[str, np.ndarray]
StoredTarget = int | str  # as libraries store it: a label, or boxes or a mask as text


class Annotations:
    """This holds what a layout says of its images beyond one label each. The base class holds nothing more."""

    kind = "labels"
    reserved_classes = 0  # at the start of the list of classes, such as a detector's background
    can_filter = True  # by `--classes`
    may_add_classes = False  # as its files are opened

    def labels_of(self, path: str, label: int) -> Iterable[int]:
        """Return the labels by which `--classes` keeps this image."""
        return [label]

    def content(self) -> Iterable[bytes]:
        """Return bytes that differ if any annotation does."""
        return []

    def versions(self) -> bytes:
        """Return bytes that differ if a file has been rewritten that `content` does not read."""
        return b""

    def files_of(self, path: str) -> list[str]:
        """Return the other files that are read with the image."""
        return []

    def checked(self, path: str, image: Inspection) -> Inspection:
        """Return the inspection, with a problem if the annotation does not fit the image."""
        return image

    def fit(self, path: str, width: int, height: int) -> bool:
        """Tell whether the annotations were made for an image of just this size."""
        return True

    def columns(self, paths: Sequence[str], images: Sequence[Inspection]) -> Columns:
        """Return the columns for a manifest of these images. `Targets` of the same kind reads them."""
        return {}


class Targets:
    """This holds a manifest's targets, by id. The base class has one label for each."""

    kind = "labels"
    is_text = False  # whether a record's target is a string

    def __init__(self, columns: Columns) -> None:
        self.labels = columns["targets"]

    def encoded(self, id: int) -> StoredTarget:
        """Return a sample's target as libraries store it."""
        return int(self.labels[id])

    def ids_with(self, labels: Collection[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.labels, list(labels)))
