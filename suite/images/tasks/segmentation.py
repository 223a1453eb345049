"""A batch for semantic segmentation is one tensor of images, and one with each pixel's class."""

from collections.abc import Sequence

import lightning
import numpy as np
import torch
from PIL import Image
from torchvision.models.segmentation import lraspp_mobilenet_v3_large
from torchvision.transforms import v2
from torchvision.tv_tensors import Mask

from suite.images.dataset import masks
from suite.images.dataset.targets import StoredTarget, Targets
from suite.images.tasks.batch import BatchTargets
from suite.images.tasks.task import MovedByTheUser, MovesTargets, Sample
from suite.system import draws
from suite.transforms.decoders import Decoded
from suite.transforms.device import to_device

_AUDITED = slice(3, None, 8)  # rows and columns: an epoch's whole masks would fill the memory


class Segmentation(MovesTargets):
    def sample(self, image: Decoded, stored: StoredTarget, id: int) -> Sample:
        mirrored = draws.generator().random() < self.recipe.flip
        image = v2.functional.resize(image, [self.recipe.resize] * 2)
        image = v2.functional.horizontal_flip(image) if mirrored else image
        return self.transform.augment(image), self.target_after(stored, mirrored), int(id)

    def target_after(self, stored: StoredTarget, mirrored: bool) -> np.ndarray:
        mask = _resized(masks.decoded(stored), (self.recipe.resize, self.recipe.resize))
        return np.ascontiguousarray(mask[:, ::-1]) if mirrored else mask

    def labels(self, stored: StoredTarget) -> list[int]:
        return np.unique(masks.decoded(stored)).tolist()

    def finish_targets(self, targets: BatchTargets, device: torch.device) -> torch.Tensor:
        if device.type == "cpu":  # in NumPy, because PyTorch's threads would spin on the workers' cores
            return torch.from_numpy(np.asarray(targets).astype(np.int64))
        return to_device(torch.tensor(targets), device).long()

    def for_audit(self, finished: torch.Tensor) -> torch.Tensor:
        return finished[:, _AUDITED, _AUDITED].short()

    def wrong_targets(self, ids: np.ndarray, finished: Sequence[BatchTargets], truth: Targets) -> str | None:
        delivered = torch.cat(list(finished)).cpu().numpy()
        for id in np.unique(ids):
            mask, of_this_id = self.target_after(truth.encoded(id), mirrored=False), delivered[ids == id]
            possible = [mask, mask[:, ::-1]] if self.recipe.flip else [mask]
            audited = [whole[_AUDITED, _AUDITED] for whole in possible]
            if not all(any(np.array_equal(one, right) for right in audited) for one in of_this_id):
                return f"wrong mask: that of id {id} is not its own, moved with the image"
        return None

    @staticmethod
    def model(name: str, classes: int, weights: str | None) -> "Lraspp":
        return Lraspp(classes, weights)


class SegmentationByUsersRecipe(MovedByTheUser, Segmentation):
    def sample(self, image: Decoded, stored: StoredTarget, id: int) -> Sample:
        height, width = v2.functional.get_size(image)
        image, mask = self.users_recipe(image, Mask(_resized(masks.decoded(stored), (width, height)).copy()))
        return image, np.asarray(mask), int(id)


def _resized(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))


class Lraspp(lightning.LightningModule):
    def __init__(self, classes: int, weights: str | None) -> None:
        super().__init__()
        self.network = lraspp_mobilenet_v3_large(weights=weights, weights_backbone=None)
        head = self.network.classifier
        head.low_classifier = torch.nn.Conv2d(head.low_classifier.in_channels, classes, 1)
        head.high_classifier = torch.nn.Conv2d(head.high_classifier.in_channels, classes, 1)

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        images, targets = batch
        return torch.nn.functional.cross_entropy(self.network(images)["out"], targets, ignore_index=masks.IGNORED)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
