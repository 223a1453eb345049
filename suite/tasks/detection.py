"""Object detection: one tensor of images, and for each a dictionary of boxes and labels, as torchvision has it."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

from suite import references
from suite.spec import Settings
from suite.tasks import transforms
from suite.tasks.batch import Batch
from suite.tasks.classification import Sample
from suite.tasks.finish import Finisher
from suite.tasks.recipes import Recipe


class Detection:
    """Until the finish line a sample's target is one array: rows of label, left, top, right, bottom."""

    def __init__(self, recipe: Recipe, settings: Settings, kept_labels: Sequence[int] = ()) -> None:
        self._recipe, self._kept = recipe, list(kept_labels)
        # It only decodes and converts: the geometry has to move the boxes too.
        self.transform = transforms.for_settings(Recipe(), {"decoder": "pillow"} if recipe.custom else settings)
        flip = [v2.RandomHorizontalFlip()] if recipe.flip else []
        self._geometry = (
            references.build(recipe.custom) if recipe.custom else v2.Compose([v2.Resize([recipe.resize] * 2), *flip])
        )
        self._finish = Finisher(recipe)

    def sample(self, image: Any, target: Any, id: int) -> Sample:
        """From a decoded image."""
        rows, (height, width) = torch.from_numpy(self._rows(target)), v2.functional.get_size(image)
        corners = rows[:, 1:] * torch.tensor([width, height] * 2)
        boxes = BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
        image, moved = self._geometry(image, {"boxes": boxes, "labels": rows[:, 0].long()})
        rows = torch.column_stack([moved["labels"], moved["boxes"].as_subclass(torch.Tensor)])
        return image if self._recipe.custom else self.transform.augment(image), rows.numpy(), int(id)

    def moved(self, target: Any, mirrored: bool) -> np.ndarray:
        """The target of an image that a library has resized, and perhaps mirrored, with its own operators."""
        rows = self._rows(target)
        if mirrored:
            rows[:, [1, 3]] = 1 - rows[:, [3, 1]]
        rows[:, 1:] *= self._recipe.resize
        return rows

    def labels(self, target: Any) -> list[int]:
        return [int(row[0]) for row in json.loads(target)]

    def batch(self, inputs: Any, targets: Sequence[Any], ids: Sequence[int]) -> Batch:
        return Batch(inputs, list(targets), np.array(ids))

    def collate(self, samples: Sequence[Sample]) -> Batch:
        inputs, targets, ids = map(list, zip(*samples, strict=True))
        return self.batch(inputs if self._recipe.custom else default_collate(inputs), targets, ids)

    def finish(self, batch: Batch, device: torch.device) -> Batch:
        moved = (torch.as_tensor(rows).to(device, non_blocking=device.type == "cuda") for rows in batch.targets)
        targets = [{"boxes": rows[:, 1:].clone(), "labels": rows[:, 0].long()} for rows in moved]
        return Batch(self._finish(batch.inputs, device), targets, batch.ids)

    def _rows(self, target: Any) -> np.ndarray:
        rows = np.array(json.loads(target), np.float32).reshape(-1, 5)
        return rows[np.isin(rows[:, 0], self._kept)] if self._kept else rows
