"""Notes what arrives during a trial, and holds it to the audit afterwards."""

from collections import defaultdict

import numpy as np
import torch

from suite.data.listing import UNLABELLED
from suite.loaders.image_feed import ImageFeed
from suite.loaders.user_feed import UserFeed
from suite.spec import Workload
from suite.tasks.batch import Batch
from suite.tasks.recipes import SIZE
from suite.trial import audit


class Delivery:
    def __init__(self, feed: ImageFeed | UserFeed, workload: Workload) -> None:
        self._feed, self._workload = feed, workload
        self._ids: dict[int, list[np.ndarray]] = defaultdict(list)
        self._targets: dict[int, list[torch.Tensor]] = defaultdict(list)
        self._issued: dict[int, int] = {}
        self._malformed: str | None = None
        self.metrics: dict[str, float] = {}

    def observe(self, epoch: int, batch: Batch) -> None:
        """Runs inside the window, so it only keeps references."""
        self._ids[epoch].append(batch.ids)
        if isinstance(self._feed, UserFeed):
            self._issued[epoch] = self._feed.issued
        else:
            self._targets[epoch].append(batch.targets)
            self._malformed = self._malformed or self._check_form(batch, self._feed)

    def ids(self) -> list[np.ndarray]:
        return [np.concatenate(batches) for batches in self._ids.values()]

    def problem(self, completed_epochs: int) -> str | None:
        if isinstance(self._feed, UserFeed):
            return self._users_problem(self._feed, completed_epochs)
        return self._malformed or self._images_problem(self._feed, completed_epochs)

    def _images_problem(self, feed: ImageFeed, completed: int) -> str | None:
        epochs, truth = self.ids(), feed.manifest.targets
        for epoch, ids in enumerate(epochs):
            labels = torch.cat(self._targets[epoch]).cpu().numpy()
            problem = audit.each_once(ids, feed.ids, epoch < completed) or audit.right_labels(ids, labels, truth)
            if problem:
                return problem
        score = audit.mixing(epochs[0], feed.ids, None if truth[0] == UNLABELLED else truth) if completed else None
        if score is not None:
            self.metrics["mixing"] = score
            if score < audit.UNSHUFFLED:
                return f"does not shuffle: its order scores {score:.2f}, where a uniform shuffle scores 1"
        return audit.new_order(epochs[0], epochs[1]) if len(epochs) > 1 else None

    def _users_problem(self, feed: UserFeed, completed: int) -> str | None:
        for epoch, ids in enumerate(self.ids()):
            if feed.sampler is None:
                delivered = len(ids) if epoch < completed else None
                problem = audit.sharded(ids, delivered, self._workload.population, feed.worker_init is not None)
            else:
                problem = audit.each_once(ids, np.arange(self._issued[epoch]), epoch < completed)
            if problem:
                return problem
        return None

    @staticmethod
    def _check_form(batch: Batch, feed: ImageFeed) -> str | None:
        if feed.recipe.custom:
            return None
        size = (SIZE, SIZE) if feed.recipe.crop else batch.inputs.shape[2:]
        inputs, shape = batch.inputs, (batch.size, 3, *size)
        if inputs.dtype != torch.float32 or inputs.shape != shape or not inputs.is_contiguous():
            return f"delivered {inputs.dtype} of shape {tuple(inputs.shape)}, not contiguous float32 of shape {shape}"
        return None
