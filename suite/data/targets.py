"""The kinds of target that a dataset can hold: how each is listed, stored in a manifest and put in a record."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from suite.data.images import Inspection

Columns = Mapping[str, np.ndarray]
_LEAST_BOX = 1e-4  # of the image's side; detectors refuse a box without area


class Annotations:
    """What a layout says of its images, beyond one label each. This base says nothing more."""

    kind = "labels"
    reserved_classes = 0  # at the start of the list of classes, such as a detector's background

    def labels_of(self, path: str, label: int) -> Iterable[int]:
        """Those by which `--classes` keeps this image."""
        return [label]

    def content(self) -> Iterable[bytes]:
        """Differs if any annotation does."""
        return []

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


class BoxAnnotations(Annotations):
    kind = "boxes"
    reserved_classes = 1

    def __init__(self, by_path: dict[str, np.ndarray]) -> None:
        """Rows of label, left, top, right, bottom, in pixels."""
        self._by_path = by_path

    def labels_of(self, path: str, label: int) -> Iterable[int]:
        return self._by_path[path][:, 0].tolist()

    def content(self) -> Iterable[bytes]:
        return (boxes.tobytes() + b"|" for boxes in self._by_path.values())

    def columns(self, paths: Sequence[str], images: Sequence[Inspection]) -> Columns:
        boxes = [_fractions(self._by_path[path], image) for path, image in zip(paths, images, strict=True)]
        return {"boxes": np.concatenate([np.empty((0, 5)), *boxes]), "box_starts": np.cumsum([0, *map(len, boxes)])}


class BoxTargets(Targets):
    kind = "boxes"
    is_text = True

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._boxes, self._starts = columns["boxes"], columns["box_starts"]

    def encoded(self, id: int) -> str:
        """JSON rows of label, left, top, right, bottom, in fractions of the image."""
        return json.dumps(self._boxes[self._starts[id] : self._starts[id + 1]].tolist())

    def ids_with(self, labels: Collection[int]) -> np.ndarray:
        image_of_box = np.arange(len(self.labels)).repeat(np.diff(self._starts))
        return np.unique(image_of_box[np.isin(self._boxes[:, 0], list(labels))])


TARGETS = {targets.kind: targets for targets in (Targets, BoxTargets)}


def _fractions(boxes: np.ndarray, image: Inspection) -> np.ndarray:
    """Cut to the image, without those that lie outside it."""
    corners = (boxes[:, 1:] / ([image.width, image.height] * 2)).clip(0, 1).round(6)
    has_area = (corners[:, 2:] - corners[:, :2] > _LEAST_BOX).all(axis=1)
    return np.column_stack([boxes[:, 0], corners])[has_area]
