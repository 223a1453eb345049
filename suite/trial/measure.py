"""One trial, as each of its ranks runs it: build the loader, time it, audit what it delivered."""

import shutil
import time
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from suite import cache, processes
from suite.data import page_cache, remote, store
from suite.errors import InputError
from suite.loaders.base import Loader
from suite.loaders.image_feed import ImageFeed
from suite.loaders.user_feed import UserFeed
from suite.spec import Json, TrialSpec
from suite.tasks import step_names
from suite.trial import assembly, figures, host, pixel_check, steps
from suite.trial.delivery import Delivery
from suite.trial.learning import Learning
from suite.trial.ranks import Group
from suite.trial.stopwatch import Stopwatch

_WARM_UP_STEPS = 2


def measure(spec: TrialSpec, group: Group) -> Json:
    """The fields of a `Trial`."""
    assembly.seed_everything(spec.seed * group.place.world + group.place.rank)
    loader = assembly.loader(spec.workload, spec.candidate, spec.seed, validation=spec.validation)
    files = _prepare(spec, loader, group)
    stopwatch = Stopwatch(loader, spec, group)
    feed = stopwatch.feed
    assert isinstance(feed, (ImageFeed, UserFeed))
    delivery = Delivery(feed, spec.workload, group)
    metrics, outcome = {"construction_s": stopwatch.construction}, {}
    if spec.timed:
        stopwatch.observe = delivery.observe
        stopwatch.before_epoch = partial(page_cache.evict, files) if spec.workload.cold else None
        learning = _consume(stopwatch, spec, loader, group)
        metrics["peak_memory_mb"] = sum(map(processes.proportional_memory, processes.tree(group.leader))) / 1e6
        completed, outcome = stopwatch.completed_epochs, figures.of_group(stopwatch, spec, group)
        if learning:
            outcome["epochs"] = learning.series
            outcome["metrics"] |= learning.metrics()
        if spec.check_pixels:
            stopwatch.stop_loader()
    else:
        completed = 2
        for epoch in range(completed):
            for batch in stopwatch.epochs.with_ids():
                delivery.observe(epoch, batch)
    problem = delivery.problem(completed)
    metrics |= delivery.metrics
    if isinstance(feed, ImageFeed):
        metrics |= _conversion(loader) | ({"filter_s": feed.filter_seconds} if feed.labels else {})
        if spec.check_pixels and not problem:
            started = time.perf_counter()
            problem = _check_pixels(spec, feed, group, metrics)
            metrics["pixel_check_s"] = time.perf_counter() - started
    if problem:
        return {"metrics": metrics, "status": "invalid", "reason": problem}
    return outcome | {"metrics": metrics | outcome.get("metrics", {})}


def _prepare(spec: TrialSpec, loader: Loader, group: Group) -> list[Any]:
    """Puts the caches in the state that the trial starts from. Gives the local files that an epoch reads."""
    files: list[Any] = []
    if not spec.workload.opaque:
        manifest, converted = loader.manifest("train"), loader.converted("train")
        if len(set(group.gather(manifest.content_key))) > 1:
            raise InputError("The nodes hold different data. Give each the same files under --data.")
        if not remote.is_remote(converted or manifest.root):
            files = list(cache.files(Path(converted)) if converted else map(manifest.path, range(len(manifest))))
    loader.downloads /= f"trial-{spec.node}"
    if group.place.rank % group.local == 0:
        shutil.rmtree(loader.downloads, ignore_errors=True)
        if not spec.workload.cold:
            page_cache.warm(files)
    group.wait()
    host.send("prepared")
    return files


def _consume(stopwatch: Stopwatch, spec: TrialSpec, loader: Loader, group: Group) -> Learning | None:
    name = spec.workload.step
    step = steps.build(name, stopwatch.feed.batch_size, len(loader.classes), group)
    learning, warm_up = None, iter(list[object]())
    if spec.epochs:
        learning = Learning(spec, loader, step, group)
        stopwatch.after_epoch = learning.after_epoch
    elif step_names.may_be_model(name):
        # During a model's slow first steps the loader would fill its buffers, and seem faster afterwards.
        example = assembly.examples(stopwatch.feed)
        warm_up = (example() for _ in range(_WARM_UP_STEPS))
    step(chain(warm_up, stopwatch))
    return learning


def _conversion(loader: Loader) -> dict[str, float]:
    location = loader.converted("train")
    if location is None:
        return {}
    facts = store.facts(location)
    return {"conversion_s": facts["seconds"], "converted_mb": facts["bytes"] / 1e6}


def _check_pixels(spec: TrialSpec, feed: ImageFeed, group: Group, metrics: dict[str, float]) -> str | None:
    if feed.recipe.custom:
        return None  # it has no reference, and every library runs the same code for it
    # Two batches are enough beside a timing, and should not wait for many more to be prefetched.
    brief = spec.candidate.changed(batch_size=16, num_workers=min(feed.workers, 1), prefetch=1)
    small = brief if spec.timed else spec.candidate
    loader = assembly.loader(spec.workload, small, spec.seed, feed.recipe.for_validation)
    loader.downloads = feed.location.downloads_root / "pixels"  # Mosaic's datasets cannot share a folder
    epochs = loader.epochs("train", group.place)
    error, file = max(group.gather(pixel_check.worst_error(epochs, 2 if spec.timed else None)))
    metrics["pixel_error"] = error
    if error > pixel_check.TOLERANCE:
        return f"wrong pixels: {file} is {error:.1f} levels from the reference, over {pixel_check.TOLERANCE:g} allowed"
    return None
