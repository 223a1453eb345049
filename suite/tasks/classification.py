"""Image classification: one tensor of images and one of labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from suite.spec import Settings
from suite.tasks import transforms
from suite.tasks.batch import Batch
from suite.tasks.finish import Finisher
from suite.tasks.recipes import Recipe

Sample = tuple[Any, Any, int]  # input, target, id


class Classification:
    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        self.transform = transforms.for_settings(recipe, settings)
        self._finish = Finisher(recipe)

    def sample(self, image: Any, target: Any, id: int) -> Sample:
        """From a decoded image."""
        return self.transform.augment(image), int(target), int(id)

    def labels(self, target: Any) -> list[int]:
        return [int(target)]

    def batch(self, inputs: Any, targets: Sequence[Any], ids: Sequence[int]) -> Batch:
        return Batch(inputs, np.array(targets), np.array(ids))

    def collate(self, samples: Sequence[Sample]) -> Batch:
        inputs, targets, ids = map(list, zip(*samples, strict=True))
        # In a worker, default_collate stacks straight into shared memory.
        stacked = inputs if isinstance(inputs[0], bytes) else default_collate(inputs)
        return self.batch(stacked, targets, ids)

    def finish(self, batch: Batch, device: torch.device) -> Batch:
        targets = torch.tensor(batch.targets, dtype=torch.int64).to(device, non_blocking=device.type == "cuda")
        return Batch(self._finish(batch.inputs, device), targets, batch.ids)
