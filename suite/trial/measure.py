"""One trial: build the loader, time it, audit what it delivered."""

import math
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from suite import cache, processes
from suite.data import page_cache
from suite.loaders.base import Loader
from suite.loaders.image_feed import ImageFeed
from suite.loaders.user_feed import UserFeed
from suite.machine import allowed_cores, cpu_quota
from suite.spec import Json, TrialSpec
from suite.tasks import step_names
from suite.trial import assembly, pixel_check, steps
from suite.trial.delivery import Delivery
from suite.trial.rate import Timeline
from suite.trial.stopwatch import Stopwatch

_WARM_UP_STEPS = 2
_PLOTTED_BATCHES = 400


def measure(spec: TrialSpec, prepared: Callable[[], None]) -> Json:
    """The fields of a `Trial`. Calls `prepared` when conversion, which has no time limit, is over."""
    assembly.seed_everything(spec.seed)
    loader = assembly.loader(spec.workload, spec.candidate, spec.seed)
    files = _files(loader) if not spec.workload.opaque else []
    if not spec.workload.cold:
        page_cache.warm(files)
    prepared()
    started = time.perf_counter()
    epochs = loader.epochs("train", assembly.place())
    metrics = {"construction_s": time.perf_counter() - started}
    feed = epochs.feed
    assert isinstance(feed, (ImageFeed, UserFeed))
    delivery = Delivery(feed, spec.workload)
    outcome: Json = {"metrics": metrics}
    if spec.timed:
        evict = partial(page_cache.evict, files) if spec.workload.cold else None
        stopwatch = Stopwatch(epochs, spec, _timeline(loader, feed), delivery.observe, evict)
        _consume(stopwatch, spec, loader, feed)
        metrics["peak_memory_mb"] = sum(map(processes.proportional_memory, processes.tree(os.getpid()))) / 1e6
        completed = stopwatch.completed_epochs
        if spec.check_pixels:
            stopwatch.stop_loader()
    else:
        completed = 2
        for epoch in range(completed):
            for batch in epochs.with_ids():
                delivery.observe(epoch, batch)
    problem = delivery.problem(completed)
    metrics |= delivery.metrics
    if isinstance(feed, ImageFeed):
        metrics |= _conversion(loader)
        if spec.check_pixels and not problem:
            started = time.perf_counter()
            problem = _check_pixels(spec, feed, metrics)
            metrics["pixel_check_s"] = time.perf_counter() - started
    if problem:
        return outcome | {"status": "invalid", "reason": problem}
    return outcome | (_figures(stopwatch, spec, feed, metrics) if spec.timed else {})


def _timeline(loader: Loader, feed: ImageFeed | UserFeed) -> Timeline:
    if loader.library.shares_batches:  # it may have filled its queue before the clock started
        return Timeline(lead=feed.prefetch + 2, round=1)
    together = min(max(1, feed.workers), feed.steps or math.inf)
    return Timeline(max(2, int(together)), int(together), feed.workers * feed.prefetch, loader.held_back())


def _consume(stopwatch: Stopwatch, spec: TrialSpec, loader: Loader, feed: ImageFeed | UserFeed) -> None:
    name = spec.workload.step
    step = steps.build(name, feed.batch_size, len(loader.classes), assembly.place())
    warm_up: Any = ()
    if name != "none" and step_names.emulated_seconds(name, 1) is None:
        # During a model's slow first steps the loader would fill its buffers, and seem faster afterwards.
        example = assembly.examples(feed)
        warm_up = (example() for _ in range(_WARM_UP_STEPS))
    step(chain(warm_up, stopwatch))


def _files(loader: Loader) -> list[Any]:
    """What an epoch reads."""
    converted, manifest = loader.converted("train"), loader.manifest("train")
    return list(cache.files(converted)) if converted else [manifest.path(id) for id in range(len(manifest))]


def _conversion(loader: Loader) -> dict[str, float]:
    folder = loader.converted("train")
    if folder is None:
        return {}
    facts = cache.facts(folder)
    return {"conversion_s": facts["seconds"], "converted_mb": facts["bytes"] / 1e6}


def _check_pixels(spec: TrialSpec, feed: ImageFeed, metrics: dict[str, float]) -> str | None:
    if feed.recipe.custom:
        return None  # it has no reference, and every library runs the same code for it
    # Two batches are enough beside a timing, and should not wait for many more to be prefetched.
    brief = spec.candidate.changed(batch_size=16, num_workers=min(feed.workers, 1), prefetch=1)
    small = brief if spec.timed else spec.candidate
    loader = assembly.loader(spec.workload, small, spec.seed, feed.recipe.for_validation)
    error, file = pixel_check.worst_error(loader.epochs("train", assembly.place()), 2 if spec.timed else None)
    metrics["pixel_error"] = error
    if error > pixel_check.TOLERANCE:
        return f"wrong pixels: {file} is {error:.1f} levels from the reference, over {pixel_check.TOLERANCE:g} allowed"
    return None


def _figures(stopwatch: Stopwatch, spec: TrialSpec, feed: ImageFeed | UserFeed, metrics: dict[str, float]) -> Json:
    line = stopwatch.timeline
    first, last = line.window()
    inside = slice(first.batch, last.batch)
    samples, seconds = sum(line.sizes[inside]), last.time - first.time
    rate = line.predict(spec.workload.population or math.inf)
    spare_cores = len(allowed_cores()) - cpu_quota()
    metrics |= {
        "first_batch_s": line.waits[0],
        "batch_wait_p50_ms": 1e3 * float(np.percentile(line.waits[inside], 50)),
        "batch_wait_p99_ms": 1e3 * float(np.percentile(line.waits[inside], 99)),
        "cpu_s_per_1000": 1e3 * (last.cpu - first.cpu) / samples,
        "other_load": max(0.0, (last.other_cpu - first.other_cpu) / seconds - spare_cores) / cpu_quota(),
        "window_s": seconds,
        "window_samples": samples,
    }
    if isinstance(feed, ImageFeed):
        metrics["mb_per_s"] = rate * float(feed.manifest.sizes[feed.ids].mean()) / 1e6
    if spec.workload.step != "none":
        computing = sum(line.steps[inside])
        metrics |= {"computing_s": computing, "waiting_s": seconds - computing}
        running = np.diff(line.epochs, prepend=-1)[inside] == 0  # all but an epoch's first batch
        metrics["steady_utilisation"] = computing / (computing + float(np.array(line.waits[inside])[running].sum()))
        metrics["utilisation"] = min(1.0, rate * computing / samples)
    plotted = slice(_PLOTTED_BATCHES)
    timeline = {
        "seconds": np.round(line.times[plotted], 4).tolist(),
        "wait_ms": np.round(1e3 * np.array(line.waits[plotted]), 3).tolist(),
    }
    return {"samples_per_s": rate, "stopped_early": stopwatch.stopped_early, "timeline": timeline}
