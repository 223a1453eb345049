"""How a target is listed, stored in a manifest and put in a record. Each kind but labels has a file beside this."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from suite.data.images import Inspection

Columns = Mapping[str, np.ndarray]


class Annotations:
    """What a layout says of its images, beyond one label each. This base says nothing more."""

    kind = "labels"
    reserved_classes = 0  # at the start of the list of classes, such as a detector's background
    can_filter = True  # by `--classes`
    may_add_classes = False  # as its files are opened

    def labels_of(self, path: str, label: int) -> Iterable[int]:
        """Those by which `--classes` keeps this image."""
        return [label]

    def content(self) -> Iterable[bytes]:
        """Differs if any annotation does."""
        return []

    def versions(self) -> bytes:
        """Differs if a file has been rewritten that `content` does not read."""
        return b""

    def files_of(self, path: str) -> list[str]:
        """Those that are read with the image."""
        return []

    def checked(self, path: str, image: Inspection) -> Inspection:
        """With a problem, if the annotation does not fit the image."""
        return image

    def fit(self, path: str, width: int, height: int) -> bool:
        """Whether they were made for an image of just this size."""
        return True

    def columns(self, paths: Sequence[str], images: Sequence[Inspection]) -> Columns:
        """For a manifest of these images. `Targets` of the same kind reads them."""
        return {}


class Targets:
    """A manifest's targets, by id. This base has one label for each."""

    kind = "labels"
    is_text = False  # whether a record's target is a string

    def __init__(self, columns: Columns) -> None:
        self.labels = columns["targets"]

    def encoded(self, id: int) -> int | str:
        """As libraries store it."""
        return int(self.labels[id])

    def ids_with(self, labels: Collection[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.labels, list(labels)))
