"""A task takes a decoded image and its stored target to the batch that a training step receives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from suite.catalog.recipes import Recipe
from suite.images.dataset.targets import StoredTarget, Targets
from suite.images.tasks.batch import Batch, BatchTargets, Inputs
from suite.images.tasks.finish import Finisher
from suite.system import references
from suite.transforms import decoders
from suite.transforms.decoders import Decoded, Input

if TYPE_CHECKING:
    from lightning import LightningModule

Target: TypeAlias = int | np.ndarray  # a label, rows of boxes, or a mask
Sample: TypeAlias = tuple[Input, Target, int]  # the last is its id


class Task(ABC):
    """Targets leave the workers as NumPy arrays, and become tensors when the batch is finished."""

    def __init__(self, recipe: Recipe, decoding: decoders.Decoding, kept_labels: Sequence[int] = ()) -> None:
        self.recipe, self.kept_labels = recipe, list(kept_labels)
        self.transform = decoders.for_recipe(recipe, decoding)
        self.finish_images = Finisher(recipe, decoding.cpus, decoding.pins)
        self._decodes_on_device = type(self.transform) is decoders.Transform

    @abstractmethod
    def sample(self, image: Decoded, stored: StoredTarget, id: int) -> Sample:
        """Run the recipe on a decoded image and its target."""

    @abstractmethod
    def target_after(self, stored: StoredTarget, mirrored: bool) -> Target:
        """Return the target of an image that a library has resized, and perhaps mirrored, with its own operators."""

    @abstractmethod
    def labels(self, stored: StoredTarget) -> list[int]:
        """Return the labels by which `--classes` keeps the sample."""

    @abstractmethod
    def finish_targets(self, targets: BatchTargets, device: torch.device) -> BatchTargets:
        """Return a batch's targets as the step receives them."""

    @abstractmethod
    def wrong_targets(self, ids: np.ndarray, finished: Sequence[BatchTargets], truth: Targets) -> str | None:
        """Audit an epoch's batches of finished targets, and say what is wrong with them, if anything."""

    def for_audit(self, finished: BatchTargets) -> BatchTargets:
        """Return what `wrong_targets` needs of a batch's targets. It is kept until the trial ends."""
        return finished

    @staticmethod
    def model(name: str, classes: int, weights: str | None) -> "LightningModule":
        """Build one of the models that the task's catalog entry lists."""
        raise NotImplementedError

    def collate(self, samples: Sequence[Sample]) -> Batch:
        inputs, targets, ids = map(list, zip(*samples, strict=True))
        return Batch(self.collate_images(inputs), self.collate_targets(targets), np.array(ids))

    def collate_images(self, images: list[Input]) -> Inputs:
        if self._decodes_on_device and any(isinstance(image, bytes) or image.dtype == torch.uint8 for image in images):
            return _packed(images)
        return default_collate(images)  # in a worker, this stacks straight into shared memory

    def collate_targets(self, targets: Sequence[Target]) -> BatchTargets:
        return np.array(targets)

    def finish(self, batch: Batch, device: torch.device) -> Batch:
        return Batch(self.finish_images(batch.inputs, device), self.finish_targets(batch.targets, device), batch.ids)


class MovesTargets(Task):
    """Such a task resizes and flips by itself, to move the targets along. Its transform only decodes and converts."""

    def __init__(self, recipe: Recipe, decoding: decoders.Decoding, kept_labels: Sequence[int] = ()) -> None:
        super().__init__(recipe, decoding, kept_labels)
        self.transform = decoders.for_recipe(Recipe(), decoding)


class MovedByTheUser(Task):
    """The user's recipe takes the image with its target. Only it knows where that moves, so targets have no audit."""

    def __init__(self, recipe: Recipe, decoding: decoders.Decoding, kept_labels: Sequence[int] = ()) -> None:
        super().__init__(recipe, decoding, kept_labels)
        self.transform = decoders.PillowTransform(Recipe(), as_float=False)
        self.users_recipe = references.build(recipe.custom)

    def for_audit(self, finished: BatchTargets) -> None:
        return None

    def wrong_targets(self, ids: np.ndarray, finished: Sequence[BatchTargets], truth: Targets) -> None:
        return None


def _packed(images: list[Input]) -> list[torch.Tensor]:
    """Make the files views of one tensor, which leaves a worker as one block of shared memory, not by a pipe."""
    files = [image for image in images if isinstance(image, bytes)]
    block = torch.empty(sum(map(len, files)), dtype=torch.uint8)
    if get_worker_info():
        block.share_memory_()
    views = block.split(list(map(len, files))) if files else ()
    for view, file in zip(views, files, strict=True):
        view.numpy()[:] = np.frombuffer(file, np.uint8)
    waiting = iter(views)
    return [next(waiting) if isinstance(image, bytes) else image for image in images]
