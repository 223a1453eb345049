"""Reads masks as targets. A mask is an image whose values are each pixel's class."""

import base64
import io
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from suite.images.dataset.targets import Annotations, Columns, StoredTarget, Targets
from suite.system import files
from suite.transforms.reference import Inspection, same_shape, swaps_sides, turns_back
from suite.values.errors import InputError

IGNORED = 255  # a pixel that has no class, as in Pascal VOC and Cityscapes
_WHITE, _MID_GREY = 255, 127
_GREY = 24  # how far from black or white JPEG takes nearly all pixels of a two-class mask
_LEAST_TWO_TONE = 0.9  # of a JPEG mask's pixels
_MOST_EDGE = 0.5  # of a mask's pixels may be soft edges
_MOST_GREY_AREAS = 0.25  # of those may lie in areas of one value
_DAMAGED = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_MOST_STRAY_VALUES = 32  # a few classes may be only specks or lines
_FEW_VALUES = 16  # no photograph has so few
_DRAWN_SHARE = 0.9  # of a mask's pixels, at least, lie inside areas of one value; of a photograph's, few
_SNIFFED_ROWS = 32
_SNIFFED_SIZE = (512, 512)  # a larger JPEG is decoded at a fraction of its size


class MaskFile(NamedTuple):
    path: str
    size: int
    stamp: int


class Mask(NamedTuple):
    values: np.ndarray
    is_lossy: bool
    is_palette: bool = False

    @property
    def is_black_and_white(self) -> bool:
        if self.is_lossy:
            return bool(np.mean((self.values < _GREY) | (self.values > _WHITE - _GREY)) > _LEAST_TWO_TONE)
        between = (self.values != 0) & (self.values != _WHITE)
        if not between.any():
            return True
        # Resizing leaves greys along the edges. A class, even a small one beside the ignored 255, fills an area.
        has_greys = self.values.max() > _WHITE - _GREY and (self.values[between] > _GREY).any()
        if self.is_palette or not has_greys or self.values.max() > _WHITE or between.mean() > _MOST_EDGE:
            return False
        return bool((_in_areas(self.values) & between[1:, 1:]).sum() < _MOST_GREY_AREAS * between.sum())

    @property
    def is_blurred(self) -> bool:
        """A blurred mask has areas of one value, and many values that fill no area."""
        in_areas = _in_areas(self.values)
        strays = np.setdiff1d(self.values, self.values[1:, 1:][in_areas])
        return bool(in_areas.sum() > in_areas.size / 2) and len(strays) > _MOST_STRAY_VALUES

    @property
    def top_label(self) -> int:
        return int(self.values[self.values != IGNORED].max(initial=0))


def read(content: bytes) -> Mask:
    """Decode a mask, whose palette indices or greys are the classes. Raise a ValueError for colours."""
    with Image.open(io.BytesIO(content)) as image:
        is_lossy, is_palette = image.format == "JPEG", image.mode == "P" and image.format != "GIF"
        values = np.asarray(image.convert("L") if is_lossy or image.mode in ("1", "LA") else image)
    if values.ndim == 3:
        if (values[..., 1:3] != values[..., :1]).any():
            raise ValueError("it is in colour")
        values = values[..., 0]
    return Mask(values if values.dtype == np.uint8 else values.astype(np.int32), is_lossy, is_palette)


def is_drawn(path: str) -> bool:
    """Tell whether an image looks like a mask, grey or in colour, and not like a photograph."""
    try:
        with Image.open(io.BytesIO(files.read(path))) as image:
            is_lossy, is_colour = image.format == "JPEG", image.mode.startswith("RGB")
            image.draft("L", _SNIFFED_SIZE)
            values = np.asarray(image.convert("L") if len(image.getbands()) > 1 else image).astype(np.int32)
    except _DAMAGED:
        return False
    if is_lossy:
        is_two_tone = Mask(values, is_lossy).is_black_and_white and int(np.ptp(values)) > _WHITE - _GREY
        return is_two_tone and bool(_in_areas(values > _MID_GREY).mean() > _DRAWN_SHARE)
    if is_colour and not np.ptp(values):
        return False
    some_rows = values[:: max(1, len(values) // _SNIFFED_ROWS)]
    return len(np.unique(some_rows)) <= _FEW_VALUES or bool(_in_areas(values).mean() > _DRAWN_SHARE)


def _in_areas(values: np.ndarray) -> np.ndarray:
    """Mark each pixel that equals the three above and left of it. The first row and column are left out."""
    inner = values[1:, 1:]
    return (inner == values[:-1, 1:]) & (inner == values[1:, :-1]) & (inner == values[:-1, :-1])


def decoded(stored: StoredTarget) -> np.ndarray:
    """Return each stored pixel's class, from a record's target."""
    content = base64.b64decode(cast(str, stored))
    is_binary, orientation, values = content[0], content[1], read(content[2:]).values
    mirrors_x, mirrors_y, swaps = turns_back(orientation)
    values = values[:: -1 if mirrors_y else 1, :: -1 if mirrors_x else 1]
    values = np.ascontiguousarray(values.T if swaps else values)
    return (values > _MID_GREY).astype(np.uint8) if is_binary else values


class MaskAnnotations(Annotations):
    kind = "masks"
    can_filter = False
    may_add_classes = True

    def __init__(self, by_path: dict[str, MaskFile], is_binary: bool) -> None:
        self._by_path, self._is_binary = by_path, is_binary

    def content(self) -> Iterable[bytes]:
        return [np.array([self._is_binary, *(file.size for file in self._by_path.values())]).tobytes()]

    def versions(self) -> bytes:
        return os.fsencode(repr(list(self._by_path.values())))

    def files_of(self, path: str) -> list[str]:
        return [self._by_path[path].path]

    def checked(self, path: str, image: Inspection) -> Inspection:
        file = self._by_path[path].path
        try:
            mask = read(files.read(file))
        except _DAMAGED as error:
            return image._replace(problem=f"its mask {file} cannot be read: {error}")
        if (self._is_binary or mask.is_lossy) and not mask.is_black_and_white:
            raise InputError(f"{file} has greys, where others are black and white. Save all as PNGs of class numbers.")
        size, stored = mask.values.shape[::-1], (image.width, image.height)
        is_turned = swaps_sides(image.orientation) and same_shape(size, stored[::-1])
        if not (is_turned or same_shape(size, stored)):
            return image._replace(problem=f"it is {stored[0]} x {stored[1]}, and its mask {size[0]} x {size[1]}")
        # Masks are painted on what a viewer shows, unless their shape says otherwise.
        orientation = image.orientation if is_turned or not swaps_sides(image.orientation) else 1
        return image._replace(orientation=orientation, top_label=1 if self._is_binary else mask.top_label)

    def columns(self, paths: Sequence[str], images: Sequence[Inspection]) -> Columns:
        return {
            "mask_paths": np.array([os.fsencode(self._by_path[path].path) for path in paths], bytes),
            "mask_readings": np.array([(self._is_binary, image.orientation) for image in images], np.uint8),
        }


class MaskTargets(Targets):
    kind = "masks"
    is_text = True

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._paths, self._readings = columns["mask_paths"], columns["mask_readings"]

    def encoded(self, id: int) -> str:
        """Return two bytes on how to read the mask, and then its file, in base64."""
        return base64.b64encode(self._readings[id].tobytes() + files.read(os.fsdecode(self._paths[id]))).decode()
