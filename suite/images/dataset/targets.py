"""Defines how labels and boxes are listed, stored in a manifest and put in a record."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from suite.transforms.reference import Inspection, same_shape, swaps_sides, turns_back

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


BACKGROUND = "__background__"  # label 0, as torchvision's detectors expect
_LEAST_BOX = 1e-4  # of the image's side; detectors refuse a box without area

Size = tuple[float, float]


class BoxAnnotations(Annotations):
    """Each box is a row of label, left, top, right, bottom, in fractions of the picture as a viewer shows it."""

    kind = "boxes"
    reserved_classes = 1

    def __init__(self, by_path: dict[str, np.ndarray]) -> None:
        self._by_path = by_path

    def labels_of(self, path: str, label: int) -> Iterable[int]:
        return self._by_path[path][:, 0].tolist()

    def content(self) -> Iterable[bytes]:
        return (boxes.tobytes() + b"|" for boxes in self._by_path.values())

    def columns(self, paths: Sequence[str], images: Sequence[Inspection]) -> Columns:
        frames = self._frames(paths, images)
        boxes = [_on_stored_pixels(self._by_path[path], *frame) for path, frame in zip(paths, frames, strict=True)]
        return {"boxes": np.concatenate([np.empty((0, 5)), *boxes]), "box_starts": np.cumsum([0, *map(len, boxes)])}

    def _frames(self, paths: Sequence[str], images: Sequence[Inspection]) -> list[tuple[Size, int]]:
        """Return the size in which each image's boxes are given, and the orientation in which they were drawn."""
        return [((1, 1), image.orientation) for image in images]


class PixelBoxAnnotations(BoxAnnotations):
    """These boxes are in pixels. The size that the annotator saw tells whether the picture was turned or resized."""

    def __init__(self, by_path: dict[str, np.ndarray], sizes: Mapping[str, Size]) -> None:
        super().__init__(by_path)
        self._sizes = sizes

    def fit(self, path: str, width: int, height: int) -> bool:
        return self._sizes.get(path, (width, height)) == (width, height)

    def checked(self, path: str, image: Inspection) -> Inspection:
        stored = image.width, image.height
        size = self._sizes.get(path, stored)
        if same_shape(size, stored) or (swaps_sides(image.orientation) and same_shape(size, stored[::-1])):
            return image
        return image._replace(problem=f"annotated as {size[0]:g} x {size[1]:g}, but it is {stored[0]} x {stored[1]}")

    def _frames(self, paths: Sequence[str], images: Sequence[Inspection]) -> list[tuple[Size, int]]:
        shown = list(map(self._was_turned, paths, images))
        usually_turned = False not in shown  # most tools do, so where the size cannot tell, the other images decide
        frames = []
        for path, image, turned in zip(paths, images, shown, strict=True):
            if turned is None:
                turned = usually_turned and path in self._sizes
            frames.append((self._sizes.get(path, (image.width, image.height)), image.orientation if turned else 1))
        return frames

    def _was_turned(self, path: str, image: Inspection) -> bool | None:
        stored = image.width, image.height
        if not swaps_sides(image.orientation) or path not in self._sizes or same_shape(stored, stored[::-1]):
            return None
        return not same_shape(self._sizes[path], stored)


class BoxTargets(Targets):
    kind = "boxes"
    is_text = True

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._boxes, self._starts = columns["boxes"], columns["box_starts"]

    def encoded(self, id: int) -> str:
        """Return JSON rows of label, left, top, right, bottom, in fractions of the image."""
        return json.dumps(self._boxes[self._starts[id] : self._starts[id + 1]].tolist())

    def ids_with(self, labels: Collection[int]) -> np.ndarray:
        image_of_box = np.arange(len(self.labels)).repeat(np.diff(self._starts))
        return np.unique(image_of_box[np.isin(self._boxes[:, 0], list(labels))])


def _on_stored_pixels(boxes: np.ndarray, size: Size, orientation: int) -> np.ndarray:
    """Convert boxes to fractions of the stored image, clip them, and drop those that lie outside it."""
    corners = (boxes[:, 1:] / [*size, *size]).clip(0, 1)
    mirrors_x, mirrors_y, swaps = turns_back(orientation)
    if mirrors_x:
        corners[:, [0, 2]] = 1 - corners[:, [2, 0]]
    if mirrors_y:
        corners[:, [1, 3]] = 1 - corners[:, [3, 1]]
    corners = (corners[:, [1, 0, 3, 2]] if swaps else corners).round(6)
    has_area = (corners[:, 2:] - corners[:, :2] > _LEAST_BOX).all(axis=1)
    return np.column_stack([boxes[:, 0], corners])[has_area]
