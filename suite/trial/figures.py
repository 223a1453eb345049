"""From a stopwatch's readings to the figures of a trial."""

import math

import numpy as np

from suite.loaders.image_feed import ImageFeed
from suite.machine import allowed_cores, cpu_quota
from suite.spec import Json, TrialSpec
from suite.trial.ranks import Group
from suite.trial.stopwatch import Stopwatch

_PLOTTED_BATCHES = 400
_PAPER_BATCHES = 10


def of_group(stopwatch: Stopwatch, spec: TrialSpec, group: Group) -> Json:
    """Ranks take equal shares, so all samples over the slowest one's time is its rate times their number."""
    ranks = group.gather(_of_rank(stopwatch, spec, group))
    slowest = min(ranks, key=lambda figures: figures["samples_per_s"])
    if len(ranks) > 1:
        own = {
            f"rank_{rank}_samples_per_s": figures["samples_per_s"] / len(ranks) for rank, figures in enumerate(ranks)
        }
        slowest["metrics"] |= own
    return slowest


def _of_rank(stopwatch: Stopwatch, spec: TrialSpec, group: Group) -> Json:
    line, feed, world = stopwatch.timeline, stopwatch.feed, group.place.world
    first, last = line.window()
    inside = slice(first.batch, last.batch)
    samples, seconds = sum(line.sizes[inside]), last.time - first.time
    rate = line.predict((spec.workload.population or math.inf) / world)
    spare_cores = len(allowed_cores()) - cpu_quota()
    metrics = {
        "first_batch_s": line.waits[0],
        "batch_wait_p50_ms": 1e3 * float(np.percentile(line.waits[inside], 50)),
        "batch_wait_p99_ms": 1e3 * float(np.percentile(line.waits[inside], 99)),
        "cpu_s_per_1000": 1e3 * (last.cpu - first.cpu) / (samples * group.local),
        "other_load": max(0.0, (last.other_cpu - first.other_cpu) / seconds - spare_cores) / cpu_quota(),
        "window_s": seconds,
        "window_samples": samples * world,
    }
    if early := np.diff(line.times[: _PAPER_BATCHES + 1]).tolist():
        per_batch = [size / time for size, time in zip(line.sizes[1:], early, strict=False)]
        metrics["paper_estimator_samples_per_s"] = world * float(np.median(per_batch))
    if isinstance(feed, ImageFeed):
        metrics["mb_per_s"] = world * rate * float(feed.manifest.sizes[feed.ids].mean()) / 1e6
        metrics |= _first_epoch(stopwatch, feed)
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
    return {
        "samples_per_s": world * rate,
        "stopped_early": stopwatch.stopped_early,
        "timeline": timeline,
        "metrics": metrics,
    }


def _first_epoch(stopwatch: Stopwatch, feed: ImageFeed) -> dict[str, float]:
    """Construction included: that is when some libraries download."""
    if not stopwatch.completed_epochs:
        return {}
    seconds = stopwatch.construction + stopwatch.timeline.times[stopwatch.timeline.epochs.count(0) - 1]
    metrics = {"first_epoch_samples_per_s": len(feed.ids) / seconds}
    if fetched := stopwatch.fetched:
        metrics["fetched_first_epoch_mb"] = fetched[0] / 1e6
        metrics |= {"fetched_later_epoch_mb": fetched[-1] / 1e6} if len(fetched) > 1 else {}
    return metrics
