"""The published study's two models. Weights are random unless the user asks for a download."""

from typing import Any

import lightning
import torch
from torchvision import models
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor

from suite.errors import InputError
from suite.tasks import step_names
from suite.tasks.recipes import RECIPES


def build(step: str, classes: int) -> lightning.LightningModule:
    kind = ResNet18 if step_names.model(step) == "resnet18" else FasterRcnn
    try:
        return kind(classes, "DEFAULT" if step_names.is_pretrained(step) else None)
    except OSError as error:
        raise InputError(f"Could not download the weights ({error}). Use --step {step_names.model(step)}.") from None


class ResNet18(lightning.LightningModule):
    def __init__(self, classes: int, weights: str | None) -> None:
        super().__init__()
        self.network = models.resnet18(weights=weights)
        self.network.fc = torch.nn.Linear(self.network.fc.in_features, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images)

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        # Batch norm refuses a single small image, which an epoch's last batch may be: it then teaches nothing.
        learns = len(images) > 1 or max(images.shape[2:]) > 32
        self.network.train(learns)
        loss = torch.nn.functional.cross_entropy(self(images), labels)
        return loss if learns else loss.detach() + 0 * loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)


class FasterRcnn(lightning.LightningModule):
    def __init__(self, classes: int, weights: str | None) -> None:
        super().__init__()
        side = RECIPES["detection"].resize
        as_delivered = {"min_size": side, "max_size": side, "image_mean": [0.0] * 3, "image_std": [1.0] * 3}
        self.network = models.detection.fasterrcnn_resnet50_fpn(weights=weights, weights_backbone=None, **as_delivered)
        heads = self.network.roi_heads
        heads.box_predictor = FastRCNNPredictor(heads.box_predictor.cls_score.in_features, classes)

    def training_step(self, batch: tuple[Any, list[dict[str, torch.Tensor]]]) -> torch.Tensor:
        return sum(self.network(list(batch[0]), batch[1]).values())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.SGD(trained, lr=0.001, momentum=0.9, weight_decay=5e-4)
