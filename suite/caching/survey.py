"""Tries the cache on a few samples, for a study. It reads the Dataset and draws, so run it in a throwaway process."""

import linecache
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from suite.caching.interpreter import ApplySteps
from suite.caching.samples import CachedSamples
from suite.system.authorship import is_users
from suite.tasks.compose import run_steps
from suite.values.caching import CacheObstacle, CacheSurvey

_SECONDS_A_PASS = 0.1  # of plain reading; there are three more, and the later ones are faster
_FEWEST_KEYS, _MOST_KEYS = 3, 64
_LEARNING_READS = 5  # a few samples go unkept while the first draw is found


def survey(dataset: Any, keys: Sequence[Any], apply_steps: ApplySteps = run_steps) -> CacheSurvey:
    """Uses as many of the keys as there is time for. Raises UnsupportedError for a stream."""
    samples = CachedSamples(dataset, apply_steps)
    plain = getattr(dataset, "__getitems__", None) or (lambda batch: [dataset[key] for key in batch])
    samples.begin_epoch()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=CachedSamples.__module__)
        for _ in range(_LEARNING_READS):
            samples.__getitems__(keys[:1])
        used, plain_times, first_times, bytes_before = [], [], [], samples.bytes_kept
        for key in keys[1:_MOST_KEYS] or keys:
            used.append(key)
            plain_times.append(_seconds(plain, key))
            first_times.append(_seconds(samples.__getitems__, key))
            if len(used) >= _FEWEST_KEYS and sum(plain_times) > _SECONDS_A_PASS:
                break
        kept_bytes = samples.bytes_kept - bytes_before
        samples.__getitems__(keys[:1])  # the first replay is computed again, and compared
        kept_times = sorted(_seconds(samples.__getitems__, key) for key in used)
    if not samples.bytes_kept:  # it found a difference
        kept_bytes = 0
    return CacheSurvey(
        bytes_per_sample=kept_bytes / len(used),
        plain_s=statistics.fmean(plain_times),
        first_s=statistics.fmean(first_times),
        kept_s=statistics.fmean(kept_times[:-1] or kept_times),  # one may have been a recheck
        obstacle=None if kept_bytes else _obstacle(samples),
    )


def _seconds(fetch: Callable[[list[Any]], Any], key: Any) -> float:
    started = time.perf_counter()
    fetch([key])
    return time.perf_counter() - started


def _obstacle(samples: CachedSamples) -> CacheObstacle | None:
    """The first in the user's own code, or else the first in a library's Dataset."""
    objections = sorted(samples.objections, key=lambda objection: not is_users(objection.file))
    if not objections:
        return None
    file, line, reason = objections[0]
    return CacheObstacle(file, line, linecache.getline(file, line).strip(), reason)
