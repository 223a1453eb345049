"""Compares a library's pixels with Pillow's, under a recipe without randomness."""

from itertools import islice

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d

from suite.data import images
from suite.loaders.epochs import Epochs
from suite.loaders.image_feed import ImageFeed
from suite.tasks.recipes import STD
from suite.tasks.transforms import PillowTransform

# Mean error in levels of 255, after averaging over a 14 x 14 grid: resamplers differ in fine
# detail, while a wrong image, crop, channel order or normalisation differs everywhere.
TOLERANCE = 3.0
_GRID = 14


def worst_error(epochs: Epochs, batches: int | None) -> tuple[float, str]:
    """The largest error among the first `batches` (None: all), and the file that has it."""
    feed = epochs.feed
    assert isinstance(feed, ImageFeed)
    reference = PillowTransform(feed.recipe, as_float=True)
    levels = 255 * torch.tensor(STD).view(3, 1, 1)
    worst = (0.0, "")
    for batch in islice(epochs.with_ids(), batches):
        for image, id in zip(batch.inputs, batch.ids, strict=True):
            source = images.decode(feed.manifest[id].data, int(feed.settings.get("max_side", 0)))
            expected, error = reference.augment(source), np.inf
            if image.shape == expected.shape:
                error = float(adaptive_avg_pool2d((image.cpu() - expected) * levels, _GRID).abs().mean())
            worst = max(worst, (float(np.nan_to_num(error, nan=255, posinf=255)), feed.manifest.path(id)))
    return worst
