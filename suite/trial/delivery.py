"""Notes what arrives during a trial, and holds it to the audit afterwards."""

from collections import defaultdict
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch

from suite.data.listing import UNLABELLED
from suite.loaders.image_feed import ImageFeed
from suite.loaders.user_feed import UserFeed
from suite.spec import Workload
from suite.tasks.batch import Batch
from suite.trial import audit
from suite.trial.ranks import Group


class Delivery:
    def __init__(self, feed: ImageFeed | UserFeed, workload: Workload, group: Group) -> None:
        self._feed, self._workload, self._group = feed, workload, group
        self._ids: dict[int, list[np.ndarray]] = defaultdict(list)
        self._targets: dict[int, list[Any]] = defaultdict(list)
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

    @cached_property
    def _shares(self) -> list[list[np.ndarray]]:
        """The ids by rank and epoch."""
        return self._group.gather(self.ids())

    def problem(self, completed_epochs: int) -> str | None:
        """The same on every rank."""
        feed = self._feed
        if isinstance(feed, UserFeed):
            own = self._users_problem(feed, completed_epochs)
        else:
            own = self._coverage_problem(feed, completed_epochs) or self._malformed
            for ids, targets in zip(self.ids(), self._targets.values(), strict=True):
                own = own or self._targets_problem(feed, ids, targets)
            own = own or self._order_problem(feed, completed_epochs)
        return next(filter(None, self._group.gather(own)), None)

    def _coverage_problem(self, feed: ImageFeed, completed: int) -> str | None:
        """Over all ranks. Equal shares need padding, and a library's surplus on one rank is cut."""
        expected, world = feed.manifest.ids_with(self._workload.labels), self._group.place.world
        drops = max(0, world - 2)
        repeats = -len(expected) % world + drops
        for epoch, shares in enumerate(zip(*self._shares, strict=True)):
            ids = np.concatenate(shares)
            if problem := audit.each_once(ids, expected, epoch < completed, repeats, drops):
                return problem
            if epoch < completed:
                distinct = self.metrics["epoch_samples"] = len(np.unique(ids))
            if epoch < completed and world > 1:
                self.metrics |= {"padded_samples": len(ids) - distinct, "dropped_samples": len(expected) - distinct}
        return None

    def _targets_problem(self, feed: ImageFeed, ids: np.ndarray, targets: list[Any]) -> str | None:
        if not feed.manifest.has_boxes:
            return audit.right_labels(ids, torch.cat(targets).cpu().numpy(), feed.manifest.targets)
        for id, target in zip(ids, chain(*targets), strict=True) if not feed.recipe.custom else ():
            delivered, truth = torch.column_stack([target["labels"], target["boxes"]]), feed.manifest.boxes(id)
            truth = truth[np.isin(truth[:, 0], self._workload.labels)] if self._workload.labels else truth
            if problem := audit.right_boxes(id, delivered.cpu().numpy(), truth, feed.recipe.side, feed.recipe.flip):
                return problem
        return None

    def _order_problem(self, feed: ImageFeed, completed: int) -> str | None:
        epochs, truth = self.ids(), feed.manifest.targets
        together = np.column_stack([own[0] for own in self._shares]).ravel()  # a step learns from all ranks at once
        score = audit.mixing(together, feed.ids, None if truth[0] == UNLABELLED else truth) if completed else None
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
        size = [feed.recipe.side] * 2 if feed.recipe.side else batch.inputs.shape[2:]
        inputs, shape = batch.inputs, (batch.size, 3, *size)
        if inputs.dtype != torch.float32 or inputs.shape != shape or not inputs.is_contiguous():
            return f"delivered {inputs.dtype} of shape {tuple(inputs.shape)}, not contiguous float32 of shape {shape}"
        return None
