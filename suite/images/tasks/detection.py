"""A batch for detection is one tensor of images, and for each a dictionary of boxes and labels, as in torchvision."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import cast

import lightning
import numpy as np
import torch
from torchvision.models.detection import fasterrcnn_resnet50_fpn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

from suite.catalog.tasks import RECIPES
from suite.images.dataset.targets import StoredTarget, Targets
from suite.images.tasks.batch import BatchTargets, Inputs
from suite.images.tasks.task import MovedByTheUser, MovesTargets, Sample, Target
from suite.transforms.decoders import Decoded, Input

BoxesAndLabels = dict[str, torch.Tensor]
MovesBoxes = Callable[[Decoded, BoxesAndLabels], tuple[Decoded, BoxesAndLabels]]


class Detection(MovesTargets):
    """Until its batch is finished, a sample's target is one array with rows of label, left, top, right, bottom."""

    @cached_property
    def _geometry(self) -> v2.Compose:
        flip = [v2.RandomHorizontalFlip()] if self.recipe.flip else []
        return v2.Compose([v2.Resize([self.recipe.resize] * 2), *flip])

    def sample(self, image: Decoded, stored: StoredTarget, id: int) -> Sample:
        image, rows = self._moved(self._geometry, image, stored)
        return self.transform.augment(image), rows, int(id)

    def _moved(self, geometry: MovesBoxes, image: Decoded, stored: StoredTarget) -> tuple[Decoded, np.ndarray]:
        rows, (height, width) = torch.from_numpy(self._rows(stored)), v2.functional.get_size(image)
        corners = rows[:, 1:] * torch.tensor([width, height] * 2)
        boxes = BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
        image, moved = geometry(image, {"boxes": boxes, "labels": rows[:, 0].long()})
        return image, torch.column_stack([moved["labels"], moved["boxes"].as_subclass(torch.Tensor)]).numpy()

    def target_after(self, stored: StoredTarget, mirrored: bool) -> np.ndarray:
        rows = self._rows(stored)
        if mirrored:
            rows[:, [1, 3]] = 1 - rows[:, [3, 1]]
        rows[:, 1:] *= self.recipe.resize
        return rows

    def labels(self, stored: StoredTarget) -> list[int]:
        return [int(row[0]) for row in json.loads(cast(str, stored))]

    def collate_targets(self, targets: Sequence[Target]) -> list[np.ndarray]:
        return list(map(np.asarray, targets))

    def finish_targets(self, targets: BatchTargets, device: torch.device) -> list[BoxesAndLabels]:
        moved = (torch.as_tensor(rows).to(device, non_blocking=device.type == "cuda") for rows in targets)
        return [{"boxes": rows[:, 1:].clone(), "labels": rows[:, 0].long()} for rows in moved]

    def wrong_targets(self, ids: np.ndarray, finished: Sequence[BatchTargets], truth: Targets) -> str | None:
        mirrorings = [False, True] if self.recipe.flip else [False]
        for id, target in zip(ids, chain(*finished), strict=True):
            delivered = torch.column_stack([target["labels"], target["boxes"]]).cpu().numpy()
            possible = [self.target_after(truth.encoded(id), mirrored) for mirrored in mirrorings]
            if not any(_same_boxes(delivered, expected) for expected in possible):
                count = len(possible[0])
                return f"wrong boxes: the {len(delivered)} of id {id} are not its {count}, moved with the image"
        return None

    @staticmethod
    def model(name: str, classes: int, weights: str | None) -> "FasterRcnn":
        return FasterRcnn(classes, weights)

    def _rows(self, stored: StoredTarget) -> np.ndarray:
        rows = np.array(json.loads(cast(str, stored)), np.float32).reshape(-1, 5)
        return rows[np.isin(rows[:, 0], self.kept_labels)] if self.kept_labels else rows


class DetectionByUsersRecipe(MovedByTheUser, Detection):
    def sample(self, image: Decoded, stored: StoredTarget, id: int) -> Sample:
        return *self._moved(self.users_recipe, image, stored), int(id)

    def collate_images(self, images: list[Input]) -> Inputs:
        return images  # their sizes may differ


def _same_boxes(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, rtol=0, atol=0.5)


class FasterRcnn(lightning.LightningModule):
    def __init__(self, classes: int, weights: str | None) -> None:
        super().__init__()
        side = RECIPES["detection"].resize
        as_delivered = {"min_size": side, "max_size": side, "image_mean": [0.0] * 3, "image_std": [1.0] * 3}
        self.network = fasterrcnn_resnet50_fpn(weights=weights, weights_backbone=None, **as_delivered)
        heads = self.network.roi_heads
        heads.box_predictor = FastRCNNPredictor(heads.box_predictor.cls_score.in_features, classes)

    def training_step(self, batch: tuple[Inputs, list[BoxesAndLabels]]) -> torch.Tensor:
        return sum(self.network(list(batch[0]), batch[1]).values())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.SGD(trained, lr=0.001, momentum=0.9, weight_decay=5e-4)
