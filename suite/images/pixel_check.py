"""Compares a library's pixels with Pillow's, under a recipe without randomness."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch.nn.functional import adaptive_avg_pool2d

from suite.catalog.knobs import MAX_SIDE
from suite.catalog.recipes import STD
from suite.images.epochs import Epochs
from suite.images.feed import ImageFeed
from suite.transforms import compose
from suite.transforms.decoders import PillowTransform, TensorTransform
from suite.transforms.reference import decode

# Mean error in levels of 255, after averaging over a 14 x 14 grid: resamplers differ in fine
# detail, while a wrong image, crop, channel order or normalisation differs everywhere.
TOLERANCE = 3.0
_GRID = 14
_COMPARED = 7


class Difference(NamedTuple):
    """Between an image and its reference, in levels of 255."""

    error: float = 0.0  # on a coarse grid, where it shows a wrong image
    change: float = 0.0  # pixel by pixel, as the model sees it
    file: str = ""


def worst(differences: Sequence[Difference]) -> Difference:
    """The largest error with its file, and the largest change."""
    return max(differences, default=Difference())._replace(change=max((own.change for own in differences), default=0.0))


def worst_difference(epochs: Epochs, batches: int | None) -> Difference:
    """Among the first `batches`, or all for None."""
    feed = epochs.feed
    reference = PillowTransform(feed.recipe, as_float=True)
    found = []
    torch.set_num_threads(1)  # small operations, beside busy workers
    for batch in islice(epochs.with_ids(), batches):
        for image, id in zip(batch.inputs, batch.ids, strict=True):
            source = decode(feed.manifest.data(id), MAX_SIDE.of(feed.settings))
            found.append(difference(image.cpu(), reference.augment(source), feed.recipe.std, feed.manifest.path(id)))
    return worst(found)


def without_chance(transform: Any, seed: int) -> Any:
    """A copy that takes the central crop, always flips, and then seeds the rest: for comparing it with our reading."""
    from torchvision.transforms import Compose

    sections = compose.sections_of(compose.flattened([transform]))
    return Compose([*steady_start(sections), _Seed(seed), *sections.between, *sections.closing])


def steady_start(sections: compose.Sections) -> list[Any]:
    """The steps up to the flip, with nothing left to chance."""
    from torchvision.transforms import CenterCrop

    resize, cut, flip = map(copy.copy, (sections.resize, sections.cut, sections.flip))
    if compose.kind(resize) == "RandomResizedCrop":
        resize.scale = (9.0, 9.0)  # no such box fits, which leaves the central one
    if cut:
        cut = CenterCrop(cut.size)
    if flip:
        flip.p = float(flip.p > 0)
    return [step for step in (sections.to_tensor, resize, cut, flip) if step is not None]


@dataclass
class _Seed:
    seed: int

    def __call__(self, image: Any) -> Any:
        torch.default_generator.manual_seed(self.seed)
        return image


def difference_from(transform: Any, feed: ImageFeed) -> Difference:
    """The median error of our reading of the user's Compose, against that Compose itself.

    Not the worst: a step such as solarising turns the least difference into a large one.
    """
    errors = []
    for id in range(min(_COMPARED, len(feed.manifest))):
        theirs, data = without_chance(transform, seed=id), feed.manifest.data(id)
        expected = theirs(decode(data))
        if isinstance(expected, torch.Tensor) and torch.equal(expected, theirs(decode(data))):
            recipe = compose.recognise(theirs)
            ours = TensorTransform(recipe, feed.decoding._replace(as_float=True))(data)
            errors.append(
                difference(ours, expected, recipe.std, f"{feed.manifest.path(id)}, against your own transform,")
            )
    return sorted(errors)[len(errors) // 2]._replace(change=worst(errors).change) if errors else Difference()


def difference(image: torch.Tensor, expected: torch.Tensor, std: Sequence[float], file: str = "") -> Difference:
    coarse = error(image, expected, std)
    if image.shape != expected.shape:
        return Difference(coarse, coarse, file)
    levels = 255 * torch.tensor(std).view(-1, 1, 1)
    return Difference(coarse, float(((image.float() - expected.float()) * levels).abs().nan_to_num(255).mean()), file)


def error(image: torch.Tensor, expected: torch.Tensor, std: Sequence[float] = STD) -> float:
    if image.shape != expected.shape or not image.isfinite().all():
        return 255.0
    levels = 255 * torch.tensor(std).view(-1, 1, 1)
    least = _difference(image, expected, levels)
    if least > 1 and min(image.shape[1:]) > 2 * _GRID:  # libraries round a crop's corner differently
        inner = expected[:, 1:-1, 1:-1]
        height, width = inner.shape[1:]
        shifted = (image[:, top : top + height, left : left + width] for top in range(3) for left in range(3))
        least = min(least, *(_difference(view, inner, levels) for view in shifted))
    return least


def _difference(image: torch.Tensor, expected: torch.Tensor, levels: torch.Tensor) -> float:
    return float((adaptive_avg_pool2d(image.float() - expected.float(), _GRID) * levels).abs().mean())
