"""Makes the reference pixels for the audit of image data: Pillow's, under a recipe without randomness."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

from suite.catalog.knobs import MAX_SIDE
from suite.images.epochs import Epochs
from suite.images.feed import ImageFeed
from suite.transforms import compose
from suite.transforms.decoders import PillowTransform, TensorTransform
from suite.transforms.reference import decode
from suite.trial.comparison import Difference, difference, worst

Step = Callable[[Any], Any]  # of a Compose

_COMPARED = 7


def worst_difference(epochs: Epochs, batches: int | None) -> Difference:
    """Compares the first `batches` of an epoch, or all for None, with Pillow's images."""
    feed = epochs.feed
    reference = PillowTransform(feed.recipe, as_float=True)
    found = []
    torch.set_num_threads(1)  # small operations, beside busy workers
    for batch in islice(epochs.with_ids(), batches):
        for image, id in zip(batch.inputs, batch.ids, strict=True):
            source = decode(feed.manifest.data(id), MAX_SIDE.of(feed.settings))
            found.append(difference(image.cpu(), reference.augment(source), feed.recipe.std, feed.manifest.path(id)))
    return worst(found)


def without_chance(transform: Step, seed: int) -> Step:
    """Copies a Compose so that it takes the central crop, always flips, and runs its other steps under `seed`."""
    from torchvision.transforms import Compose

    sections = compose.sections_of(compose.flattened([transform]))
    return Compose([*steady_start(sections), _Seed(seed), *sections.between, *sections.closing])


def steady_start(sections: compose.Sections) -> list[Step]:
    """Returns the steps up to the flip, with nothing left to chance."""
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

    def __call__(self, image: object) -> object:
        torch.default_generator.manual_seed(self.seed)
        return image


def difference_from(transform: Step, feed: ImageFeed) -> Difference:
    """Compares the suite's version of the user's Compose with that Compose, and returns the median error.

    The worst would mislead: a step such as solarising turns the least difference into a large one.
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
