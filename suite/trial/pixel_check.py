"""Compares a library's pixels with Pillow's, under a recipe without randomness."""

from itertools import islice

import torch
from torch.nn.functional import adaptive_avg_pool2d

from suite.data import images
from suite.loading.epochs import Epochs
from suite.loading.knobs import MAX_SIDE
from suite.tasks.recipes import STD
from suite.tasks.transforms import PillowTransform

# Mean error in levels of 255, after averaging over a 14 x 14 grid: resamplers differ in fine
# detail, while a wrong image, crop, channel order or normalisation differs everywhere.
TOLERANCE = 3.0
_GRID = 14


def worst_error(epochs: Epochs, batches: int | None) -> tuple[float, str]:
    """The largest error among the first `batches` (None: all), and the file that has it."""
    feed = epochs.feed
    reference = PillowTransform(feed.recipe, as_float=True)
    worst = (0.0, "")
    torch.set_num_threads(1)  # small operations, beside busy workers
    for batch in islice(epochs.with_ids(), batches):
        for image, id in zip(batch.inputs, batch.ids, strict=True):
            source = images.decode(feed.manifest[id].data, MAX_SIDE.of(feed.settings))
            worst = max(worst, (error(image.cpu(), reference.augment(source)), feed.manifest.path(id)))
    return worst


def error(image: torch.Tensor, expected: torch.Tensor) -> float:
    if image.shape != expected.shape or not image.isfinite().all():
        return 255.0
    least = _difference(image, expected)
    if least > 1 and min(image.shape[1:]) > 2 * _GRID:  # libraries round a crop's corner differently
        inner = expected[:, 1:-1, 1:-1]
        height, width = inner.shape[1:]
        shifted = (image[:, top : top + height, left : left + width] for top in range(3) for left in range(3))
        least = min(least, *(_difference(view, inner) for view in shifted))
    return least


def _difference(image: torch.Tensor, expected: torch.Tensor) -> float:
    levels = 255 * torch.tensor(STD).view(3, 1, 1)
    return float((adaptive_avg_pool2d(image - expected, _GRID) * levels).abs().mean())
