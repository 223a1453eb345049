"""A batch for image classification is one tensor of images and one of labels."""

from collections.abc import Sequence

import lightning
import numpy as np
import torch
from torchvision import models

from suite.images.dataset.targets import StoredTarget, Targets
from suite.images.tasks.batch import BatchTargets
from suite.images.tasks.task import Sample, Task
from suite.transforms.decoders import Decoded
from suite.transforms.device import to_device


class Classification(Task):
    def sample(self, image: Decoded, stored: StoredTarget, id: int) -> Sample:
        return self.transform.augment(image), int(stored), int(id)

    def target_after(self, stored: StoredTarget, mirrored: bool) -> int:
        return int(stored)

    def labels(self, stored: StoredTarget) -> list[int]:
        return [int(stored)]

    def finish_targets(self, targets: BatchTargets, device: torch.device) -> torch.Tensor:
        return to_device(torch.tensor(targets, dtype=torch.int64), device)

    def wrong_targets(self, ids: np.ndarray, finished: Sequence[BatchTargets], truth: Targets) -> str | None:
        labels = torch.cat(list(finished)).cpu().numpy()
        wrong = np.flatnonzero(labels != truth.labels[ids])
        if not len(wrong):
            return None
        id, label = ids[wrong[0]], labels[wrong[0]]
        return f"mislabelled {len(wrong)} of {len(ids)} samples: id {id} came as {label}, not {truth.labels[id]}"

    @staticmethod
    def model(name: str, classes: int, weights: str | None) -> "ResNet":
        return ResNet(name, classes, weights)


class ResNet(lightning.LightningModule):
    def __init__(self, name: str, classes: int, weights: str | None) -> None:
        super().__init__()
        self.network = models.get_model(name, weights=weights)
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
