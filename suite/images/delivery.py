"""Builds the loader for a trial of image files, and audits what it delivers."""

import math
import shutil
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.catalog.tasks import recipe_named, task_for
from suite.images import datamodule, pixel_check
from suite.images.dataset import store
from suite.images.dataset.listing import UNLABELLED
from suite.images.dataset.manifest import Manifest
from suite.images.feed import ImageFeed
from suite.images.tasks.batch import Batch
from suite.system import cache, files, references
from suite.trial import audit, comparison
from suite.trial.delivery import Delivery, Fetch, StageTimer
from suite.trial.ranks import Group
from suite.values.errors import InputError
from suite.values.metrics import Metric
from suite.values.spec import Candidate, ImageWorkload, TrialSpec

_CHECKED_BYTES = 5e6
_LONGEST_STRETCH = 4_000_000  # samples; no window comes near its end


@dataclass
class _Epoch:
    """Holds the ids and targets that arrived in one epoch."""

    batches_of_ids: list[np.ndarray] = field(default_factory=list)
    targets: list[Any] = field(default_factory=list)
    is_stretched: bool = False  # so samples come again and again
    is_whole: bool = False

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate(self.batches_of_ids)


class ImageDelivery(Delivery):
    def __init__(self, spec: TrialSpec, workload: ImageWorkload, group: Group) -> None:
        super().__init__(spec, group)
        self._workload, self._process = workload, group.process
        self.loader = self._build(spec.candidate)
        self._recipe = self.loader.recipe
        self.classes, self.held_back = len(self.loader.classes), self.loader.held_back()
        self.reads_remotely, self.can_validate = self.loader.reads_remotely, workload.validation is not None
        self.can_end_epochs = self.library.can_stretch(workload, self.reads_remotely) and spec.timed and not spec.epochs
        self.evicts = workload.cold
        self._epochs: list[_Epoch] = []
        self._malformed: str | None = None
        self._running: Iterator[Batch] | None = None

    def _build(self, candidate: Candidate, without_chance: bool = False) -> datamodule.Loader:
        workload = self._workload
        splits = {"train": Manifest(Path(workload.manifest))}
        if workload.validation:
            splits["val"] = Manifest(Path(workload.validation))
        task = task_for(workload.recipe, splits["train"].targets.kind)
        recipe = recipe_named(workload.recipe)
        val_recipe = recipe_named(workload.val_recipe) if workload.val_recipe else None
        images = datamodule.Images(splits, recipe, task, val_recipe, workload.labels, workload.store, self.spec.seed)
        images = replace(images, without_chance=without_chance)
        loader = datamodule.build(self.library, candidate.settings, images)
        loader.prepare_data()
        return loader

    def start(self) -> None:
        started = time.perf_counter()
        self._loader = self.loader.epochs("train", self._process)
        self._construction = time.perf_counter() - started
        self._feed, self.end = self._loader.feed, self._loader.feed.end

    def before_timing(self) -> None:
        if not self.can_end_epochs:
            return
        if self.spec.audited:  # a stretched epoch cannot show that each sample comes once
            started = time.perf_counter()
            for _ in self.epoch():
                pass
            self.metrics[Metric.AUDIT] = time.perf_counter() - started
        share = math.ceil((self._workload.population or len(self._feed.ids)) / self.group.process.world)
        self._feed.stretched.set(min(share, _LONGEST_STRETCH))

    def epoch(self) -> Iterator[tuple[Any, int]]:
        noted, asked = _Epoch(), time.perf_counter()
        self.end.after, self.end.issued = None, 0
        self._epochs.append(noted)
        self._running = self._loader.with_ids()
        for batch in self._running:
            if not noted.targets and len(self._epochs) == 1:
                self.metrics[Metric.FIRST_BATCH] = time.perf_counter() - asked
            noted.batches_of_ids.append(batch.ids)
            noted.targets.append(self._feed.task.for_audit(batch.targets))
            # A plug-in may have an order of its own, which goes round the sample only once.
            noted.is_stretched = self.end.issued > 0 and self._feed.stretched.get() > self._feed.share
            self._malformed = self._malformed or self._form_problem(batch)
            yield batch[:2], batch.size
        noted.is_whole = not noted.is_stretched and (self.end.after is None or self.end.issued < self.end.after)
        if noted.is_whole and len(self._epochs) == 1:  # construction included: that is when some libraries download
            seconds = self._construction + time.perf_counter() - asked
            self.metrics[Metric.FIRST_EPOCH_RATE] = len(self._feed.ids) / seconds

    @property
    def restarts(self) -> bool:
        return self._feed.ahead is None

    def validation(self) -> Iterator[Batch]:
        return self.loader.epochs("val", self.group.process).with_ids()

    @cached_property
    def _local_files(self) -> list[Any]:
        """Lists the files on this machine that an epoch reads."""
        if self.reads_remotely:
            return []
        manifest, converted = self.loader.manifest("train"), self.loader.converted("train")
        return list(cache.files(Path(converted)) if converted else manifest.source_files())

    def prepare(self) -> str | None:
        if len(set(self.group.gather(self.loader.manifest("train").content_key))) > 1:
            raise InputError("The nodes hold different data. Give each the same files under --data.")
        self.loader.downloads /= f"trial-{self.spec.node}"
        if self.group.process.rank % self.group.local == 0:
            shutil.rmtree(self.loader.downloads, ignore_errors=True)
            if not self._workload.cold and self._local_files:
                self._warm()
        return None

    def _warm(self) -> None:
        if self.loader.converted("train"):
            files.warm(self._local_files)
        else:
            self.loader.manifest("train").warm()

    def before_epoch(self) -> None:
        files.evict(self._local_files)

    def rate_metrics(self, rate: float) -> dict[str, float]:
        return {Metric.BANDWIDTH: rate * float(self._feed.manifest.sizes[self._feed.ids].mean()) / 1e6}

    def problem(self) -> str | None:
        self._note_preparation()
        self._epochs = [epoch for epoch in self._epochs if epoch.targets]
        shares = self.group.gather([epoch.ids for epoch in self._epochs])
        of_this_rank = (
            self._coverage_problem(shares) or self._malformed or self._targets_problem() or self._order_problem(shares)
        )
        return self.first_on_any_rank(of_this_rank) or self._pixel_problem()

    def _note_preparation(self) -> None:
        if location := self.loader.converted("train"):
            facts = store.facts(location)
            self.metrics[Metric.CONVERSION], self.metrics[Metric.CONVERTED] = facts["seconds"], facts["bytes"] / 1e6
        if self._workload.labels:
            self.metrics[Metric.FILTER] = self._feed.filter_seconds

    def _coverage_problem(self, shares: list[list[np.ndarray]]) -> str | None:
        """Checks that each sample came once over all ranks, but for the padding and cutting that even them out."""
        expected, world = self._feed.ids, self.group.process.world
        drops = max(0, world - 2)
        for epoch, *of_ranks in zip(self._epochs, *shares, strict=True):
            ids = np.concatenate(of_ranks)
            repeats = len(ids) if epoch.is_stretched else -len(expected) % world + drops
            if problem := audit.each_once(ids, expected, epoch.is_whole, repeats, drops):
                return problem
            if epoch.is_whole:
                distinct = self.metrics[Metric.EPOCH_SAMPLES] = len(np.unique(ids))
                if world > 1:
                    self.metrics[Metric.PADDED] = len(ids) - distinct
                    self.metrics[Metric.DROPPED] = len(expected) - distinct
        return None

    def _targets_problem(self) -> str | None:
        for epoch in self._epochs:
            if problem := self._feed.task.wrong_targets(epoch.ids, epoch.targets, self._feed.manifest.targets):
                return problem
        return None

    def _order_problem(self, shares: list[list[np.ndarray]]) -> str | None:
        feed, labels = self._feed, self._feed.manifest.targets.labels
        # A stretched epoch mixes as a real one does; one of a small sample gives each worker too little to mix.
        judged = next((number for number, epoch in enumerate(self._epochs) if epoch.is_stretched), 0)
        together = np.column_stack([share[judged] for share in shares]).ravel()  # a step learns from all ranks at once
        delivered, stored = together[: len(feed.ids)], feed.ids
        if feed.manifest.packing and feed.location.holds == "source":  # there, ids are not the stored order
            order = feed.manifest.in_stored_order(np.arange(len(labels)))
            positions = np.argsort(order)
            delivered, stored, labels = positions[delivered], np.sort(positions[stored]), labels[order]
        score = audit.mixing(delivered, stored, None if labels[0] == UNLABELLED else labels)
        if score is not None:
            self.metrics[Metric.MIXING] = score
            if score < audit.UNSHUFFLED:
                return f"does not shuffle: its order scores {score:.2f}, where a uniform shuffle scores 1"
        if len(self._epochs) < 2:
            return None
        return audit.new_order(*(epoch.ids[: feed.share] for epoch in self._epochs[:2]))

    def _form_problem(self, batch: Batch) -> str | None:
        if self._recipe.is_opaque or self._recipe.between:
            return None
        inputs = batch.inputs
        if isinstance(inputs, list):
            return "delivered a list of images, not one tensor"
        shape = (batch.size, 3, *(self._recipe.shape or inputs.shape[2:]))
        if inputs.dtype != torch.float32 or inputs.shape != shape or not inputs.is_contiguous():
            return f"delivered {inputs.dtype} of shape {tuple(inputs.shape)}, not contiguous float32 of shape {shape}"
        return None

    def _checked_batch(self) -> int:
        """Gives the audit's batch size, which is smaller for large photographs, as Pillow takes long over those."""
        return int(np.clip(_CHECKED_BYTES // self._feed.manifest.sizes.mean(), 2, 16))

    def _pixel_problem(self) -> str | None:
        if not self.spec.audited or self._recipe.custom:
            return None  # the user's recipe has no reference, and every library runs the same code for it
        if isinstance(self._running, Generator):
            self._running.close()  # its workers would compete
        started, candidate, batches = time.perf_counter(), self.spec.candidate, None
        if self.spec.timed:  # two batches are enough beside a timing, and should not wait for many more
            workers, batches = min(candidate.workers, 1), 2
            candidate = candidate.changed(batch_size=self._checked_batch(), num_workers=workers, prefetch=1)
        if self._recipe.between and not self._recipe.shape:  # only the user's steps, left out here, make sizes equal
            candidate, batches = candidate.changed(batch_size=1), batches and batches * candidate.batch_size
        loader = self._build(candidate, without_chance=True)
        loader.downloads = self.loader.downloads / "pixels"  # Mosaic's datasets cannot share a folder
        epochs = loader.epochs("train", self._process)
        found = [pixel_check.worst_difference(epochs, batches)]
        if theirs := recipe_named(self._workload.recipe).custom:
            found.append(pixel_check.difference_from(references.build(theirs), self._feed))
        error, self.metrics[Metric.PIXEL_CHANGE], file = comparison.worst(self.group.gather(comparison.worst(found)))
        self.metrics[Metric.PIXEL_ERROR], self.metrics[Metric.PIXEL_CHECK] = error, time.perf_counter() - started
        if error > comparison.TOLERANCE:
            allowed = f"over {comparison.TOLERANCE:g} allowed"
            return audit.WrongContent(f"wrong pixels: {file} is {error:.1f} levels from the reference, {allowed}")
        return None

    @cached_property
    def _own_feed(self) -> ImageFeed:
        return self.loader.feed("train", self._process)

    def finish(self, batch: Batch) -> tuple[Any, Any]:
        return self._own_feed.finish(batch)[:2]

    def fetcher(self) -> Fetch:
        feed = self._own_feed

        def ids() -> Iterator[int]:
            while True:
                yield from feed.order().tolist()

        waiting = ids()

        def fetch(timer: StageTimer, count: int) -> tuple[Batch, int]:
            samples = []
            for id in islice(waiting, count):
                if self._workload.cold and not self.reads_remotely:
                    files.evict([feed.file(id)])
                with timer.stage("read"):
                    stored = feed.dataset.stored(id)
                with timer.stage("decode"):
                    image = feed.task.transform.decode(stored)
                with timer.stage("transform"):
                    samples.append(feed.task.sample(image, feed.manifest.targets.encoded(id), id))
            with timer.stage("collate"):
                return feed.collate(samples), count

        return fetch
