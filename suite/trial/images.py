"""A trial of image files."""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.adapters import catalog
from suite.data import page_cache, remote, store
from suite.data.listing import UNLABELLED
from suite.data.manifest import Manifest
from suite.loading import datamodule
from suite.loading.image_feed import ImageFeed
from suite.system import cache
from suite.tasks.batch import Batch
from suite.tasks.catalog import recipe_named, task_for
from suite.tasks.recipes import Recipe
from suite.trial import audit, pixel_check
from suite.trial.delivery import Delivery, Fetch
from suite.trial.ledger import Ledger
from suite.trial.ranks import Group
from suite.values.errors import InputError
from suite.values.metrics import Metric
from suite.values.spec import Candidate, ImageWorkload, TrialSpec


class ImageDelivery(Delivery):
    def __init__(self, spec: TrialSpec, workload: ImageWorkload, group: Group) -> None:
        super().__init__(spec, group)
        self._workload, self._recipe = workload, recipe_named(workload.recipe)
        self.loader = self._build(spec.candidate, self._recipe)
        self.reads_remotely, self.can_validate = self.loader.reads_remotely, workload.validation is not None
        self._targets: dict[int, list[Any]] = defaultdict(list)
        self._malformed: str | None = None

    def _build(self, candidate: Candidate, recipe: Recipe) -> datamodule.Loader:
        workload = self._workload
        splits = {"train": Manifest(Path(workload.manifest))}
        if workload.validation:
            splits["val"] = Manifest(Path(workload.validation))
        task = task_for(workload.recipe, splits["train"].targets.kind)
        library = catalog.lookup(candidate.library)
        options: dict[str, Any] = {"labels": workload.labels, "store": workload.store, "task": task}
        loader = datamodule.build(library, candidate.settings, splits, recipe, self.spec.seed, **options)
        loader.prepare_data()
        return loader

    @property
    def _feed(self) -> ImageFeed:
        assert isinstance(self.epochs.feed, ImageFeed)
        return self.epochs.feed

    @cached_property
    def _local_files(self) -> list[Any]:
        """Those that an epoch reads."""
        manifest, converted = self.loader.manifest("train"), self.loader.converted("train")
        if remote.is_remote(converted or manifest.root):
            return []
        return list(cache.files(Path(converted)) if converted else map(manifest.path, range(len(manifest))))

    def prepare(self) -> None:
        if len(set(self.group.gather(self.loader.manifest("train").content_key))) > 1:
            raise InputError("The nodes hold different data. Give each the same files under --data.")
        self.loader.downloads /= f"trial-{self.spec.node}"
        if self.group.process.rank % self.group.local == 0:
            shutil.rmtree(self.loader.downloads, ignore_errors=True)
            if not self._workload.cold:
                page_cache.warm(self._local_files)

    def before_epoch(self) -> None:
        if self._workload.cold:
            page_cache.evict(self._local_files)

    def observe(self, epoch: int, batch: Batch) -> None:
        super().observe(epoch, batch)
        self._targets[epoch].append(batch.targets)
        self._malformed = self._malformed or self._form_problem(batch)

    def rate_metrics(self, rate: float, first_epoch_seconds: float | None) -> dict[str, float]:
        feed = self._feed
        metrics: dict[str, float] = {Metric.BANDWIDTH: rate * float(feed.manifest.sizes[feed.ids].mean()) / 1e6}
        if first_epoch_seconds:
            metrics[Metric.FIRST_EPOCH_RATE] = len(feed.ids) / first_epoch_seconds
        return metrics

    def problem(self, completed_epochs: int) -> str | None:
        self._note_preparation()
        shares = self.group.gather(self.ids())
        own = (
            self._coverage_problem(shares, completed_epochs)
            or self._malformed
            or self._targets_problem()
            or self._order_problem(shares, completed_epochs)
        )
        return self.first_on_any_rank(own) or self._pixel_problem()

    def _note_preparation(self) -> None:
        if location := self.loader.converted("train"):
            facts = store.facts(location)
            self.metrics[Metric.CONVERSION], self.metrics[Metric.CONVERTED] = facts["seconds"], facts["bytes"] / 1e6
        if self._workload.labels:
            self.metrics[Metric.FILTER] = self._feed.filter_seconds

    def _coverage_problem(self, shares: list[list[np.ndarray]], completed: int) -> str | None:
        """Over all ranks. Equal shares need padding, and a library's surplus on one rank is cut."""
        expected, world = self._feed.ids, self.group.process.world
        drops = max(0, world - 2)
        repeats = -len(expected) % world + drops
        for epoch, of_ranks in enumerate(zip(*shares, strict=True)):
            ids = np.concatenate(of_ranks)
            if problem := audit.each_once(ids, expected, epoch < completed, repeats, drops):
                return problem
            if epoch < completed:
                distinct = self.metrics[Metric.EPOCH_SAMPLES] = len(np.unique(ids))
                if world > 1:
                    self.metrics[Metric.PADDED] = len(ids) - distinct
                    self.metrics[Metric.DROPPED] = len(expected) - distinct
        return None

    def _targets_problem(self) -> str | None:
        for ids, targets in zip(self.ids(), self._targets.values(), strict=True):
            if problem := self._feed.task.wrong_targets(ids, targets, self._feed.manifest.targets):
                return problem
        return None

    def _order_problem(self, shares: list[list[np.ndarray]], completed: int) -> str | None:
        epochs, labels = self.ids(), self._feed.manifest.targets.labels
        together = np.column_stack([own[0] for own in shares]).ravel()  # a step learns from all ranks at once
        score = audit.mixing(together, self._feed.ids, None if labels[0] == UNLABELLED else labels)
        if completed and score is not None:
            self.metrics[Metric.MIXING] = score
            if score < audit.UNSHUFFLED:
                return f"does not shuffle: its order scores {score:.2f}, where a uniform shuffle scores 1"
        return audit.new_order(epochs[0], epochs[1]) if len(epochs) > 1 else None

    def _form_problem(self, batch: Batch) -> str | None:
        if self._recipe.custom:
            return None
        size = [self._recipe.side] * 2 if self._recipe.side else batch.inputs.shape[2:]
        inputs, shape = batch.inputs, (batch.size, 3, *size)
        if inputs.dtype != torch.float32 or inputs.shape != shape or not inputs.is_contiguous():
            return f"delivered {inputs.dtype} of shape {tuple(inputs.shape)}, not contiguous float32 of shape {shape}"
        return None

    def _pixel_problem(self) -> str | None:
        if not self.spec.check_pixels or self._recipe.custom:
            return None  # the user's recipe has no reference, and every library runs the same code for it
        started, candidate, batches = time.perf_counter(), self.spec.candidate, None
        if self.spec.timed:  # two batches are enough beside a timing, and should not wait for many more
            candidate, batches = candidate.changed(batch_size=16, num_workers=min(candidate.workers, 1), prefetch=1), 2
        loader = self._build(candidate, self._recipe.for_validation)
        loader.downloads = self.loader.downloads / "pixels"  # Mosaic's datasets cannot share a folder
        epochs = loader.epochs("train", self.group.process)
        error, file = max(self.group.gather(pixel_check.worst_error(epochs, batches)))
        self.metrics[Metric.PIXEL_ERROR], self.metrics[Metric.PIXEL_CHECK] = error, time.perf_counter() - started
        if error > pixel_check.TOLERANCE:
            allowed = f"over {pixel_check.TOLERANCE:g} allowed"
            return f"wrong pixels: {file} is {error:.1f} levels from the reference, {allowed}"
        return None

    def fetcher(self, feed: ImageFeed) -> Fetch:
        def ids() -> Iterator[int]:
            while True:
                yield from feed.order().tolist()

        waiting = ids()

        def fetch(ledger: Ledger, count: int) -> list[Any]:
            samples = []
            for id in islice(waiting, count):
                if self._workload.cold and not feed.location.is_remote:
                    page_cache.evict([feed.file(id)])
                with ledger.stage("read"):
                    stored = feed.dataset.stored(id)
                with ledger.stage("decode"):
                    image = feed.task.transform.decode(stored)
                with ledger.stage("transform"):
                    samples.append(feed.task.sample(image, feed.manifest.targets.encoded(id), id))
            return samples

        return fetch
