"""Compares a batch with its reference. Every audit of content does so here.

Each part of a batch must have the same type and bytes as in the reference, with two exceptions. A part that no seed
repeats needs only the same type. An image that another decoder or resampler has made needs only to be close.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d

from suite.catalog.recipes import STD
from suite.trial import digests

# Mean error in levels of 255, after averaging over a 14 x 14 grid: resamplers differ in fine
# detail, while a wrong image, crop, channel order or normalisation differs everywhere.
TOLERANCE = 3.0
_GRID = 14


class Difference(NamedTuple):
    """This says how far an image is from its reference, in levels of 255."""

    error: float = 0.0  # on a coarse grid, where it shows a wrong image
    change: float = 0.0  # pixel by pixel, as the model sees it
    file: str = ""


def differing_parts(batch: Mapping[str, object], reference: Mapping[str, object]) -> set[str]:
    """Returns the paths under which the digests of two batches differ, or which only one of them has."""
    return {path for path in batch.keys() | reference.keys() if batch.get(path) != reference.get(path)}


@dataclass
class Comparison:
    """Compares whole batches, and collects the differences of their resampled images."""

    is_resampled: bool  # so images may differ, and are measured
    differences: list[Difference] = field(default_factory=list)

    def wrong_part(self, batch: object, reference: object, random_parts: Collection[str] = ()) -> str | None:
        """Describes the first part that is wrong, in words that follow "batch"."""
        if type(batch) is not type(reference):
            return "'s type"
        ours, theirs = _parts_by_path(batch), _parts_by_path(reference)
        for path in sorted(differing_parts(digests.of(batch), digests.of(reference))):
            parts, expected = ours.get(path, []), theirs.get(path, [])
            if any(map(path.startswith, random_parts)):
                if parts and expected and _kind(parts[0]) != _kind(expected[0]):
                    return f"{path}'s type"
            elif list(map(_kind, parts)) != list(map(_kind, expected)):
                return f"{path}'s type or length"
            elif self.is_resampled and all(map(_are_images, parts, expected)):
                for images, expected_images in zip(parts, expected, strict=True):
                    self._measure(_channels_first(images), _channels_first(expected_images))
            else:
                return path
        return None

    def _measure(self, images: torch.Tensor, expected: torch.Tensor) -> None:
        # Their normalisation is unknown, so the range of their values stands for the 255 levels.
        spread = float((expected.amax((0, 2, 3)) - expected.amin((0, 2, 3))).max()) or 1.0
        for image, expected_image in zip(images, expected, strict=True):
            self.differences.append(difference(image, expected_image, [1 / spread]))


def _parts_by_path(batch: object) -> dict[str, list[object]]:
    found: dict[str, list[object]] = {}
    for path, part in digests.parts(batch):
        found.setdefault(path, []).append(part)
    return found


def _kind(part: object) -> object:
    return type(part), getattr(part, "dtype", None)


def _are_images(part: Any, expected: Any) -> bool:
    shape = np.shape(expected)
    return np.shape(part) == shape and len(shape) >= 3


def _channels_first(part: object) -> torch.Tensor:
    images = part if isinstance(part, torch.Tensor) else torch.tensor(np.asarray(part))
    images = images.float().reshape(-1, *images.shape[-3:])
    return images.permute(0, 3, 1, 2) if images.shape[3] < images.shape[1] else images


def worst(differences: Sequence[Difference]) -> Difference:
    """Returns the largest error with its file, and the largest change, which may be another image's."""
    largest_change = max((difference.change for difference in differences), default=0.0)
    return max(differences, default=Difference())._replace(change=largest_change)


def difference(image: torch.Tensor, expected: torch.Tensor, std: Sequence[float], file: str = "") -> Difference:
    """Measures two images that were normalised with `std`."""
    coarse = error(image, expected, std)
    if image.shape != expected.shape:
        return Difference(coarse, coarse, file)
    levels = 255 * torch.tensor(std).view(-1, 1, 1)
    return Difference(coarse, float(((image.float() - expected.float()) * levels).abs().nan_to_num(255).mean()), file)


def error(image: torch.Tensor, expected: torch.Tensor, std: Sequence[float] = STD) -> float:
    """Returns the mean error on the coarse grid, which `TOLERANCE` bounds."""
    if image.shape != expected.shape or not image.isfinite().all():
        return 255.0
    levels = 255 * torch.tensor(std).view(-1, 1, 1)
    least = _grid_error(image, expected, levels)
    if least > 1 and min(image.shape[1:]) > 2 * _GRID:  # libraries round a crop's corner differently
        inner = expected[:, 1:-1, 1:-1]
        height, width = inner.shape[1:]
        shifted = (image[:, top : top + height, left : left + width] for top in range(3) for left in range(3))
        least = min(least, *(_grid_error(view, inner, levels) for view in shifted))
    return least


def _grid_error(image: torch.Tensor, expected: torch.Tensor, levels: torch.Tensor) -> float:
    return float((adaptive_avg_pool2d(image.float() - expected.float(), _GRID) * levels).abs().mean())
