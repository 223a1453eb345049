"""Tries the cache on a few samples, for a study. It reads the Dataset and draws, so run it in a throwaway process."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

from suite.caching import store
from suite.caching.samples import CachedSamples
from suite.values.caching import CacheSurvey

_SECONDS_A_PASS = 0.1  # of plain reading
_FEWEST_KEYS, _MOST_KEYS = 4, 64


def survey(dataset: Any, keys: Sequence[Any], keep: Sequence[str] = ()) -> CacheSurvey:
    return trial_run(dataset, keys, keep)[0]


def trial_run(dataset: Any, keys: Sequence[Any], keep: Sequence[str]) -> tuple[CacheSurvey, CachedSamples, list[Any]]:
    """Uses as many of the keys as there is time for. Also returns the cache that holds those, and those keys."""
    store.rehearse()
    samples = CachedSamples(dataset, keep=keep)
    samples.begin_epoch()
    plain = getattr(dataset, "__getitems__", None) or (lambda batch: [dataset[key] for key in batch])
    plain(list(keys[:1]))  # which may import or compile
    used, plain_times, first_times = [], [], []
    for key in list(dict.fromkeys(keys) if all(isinstance(key, int) for key in keys) else keys)[:_MOST_KEYS]:
        used.append(key)
        plain_times.append(_seconds(plain, key))
        first_times.append(_seconds(samples.__getitems__, key))
        if len(used) >= _FEWEST_KEYS and sum(plain_times) > _SECONDS_A_PASS:
            break
    for key in 2 * used:  # in which the calls that do not recur are found out
        samples.__getitems__([key])
    kept_times = sorted(_seconds(samples.__getitems__, key) for key in used)
    found = CacheSurvey(
        bytes_per_sample=store.used_bytes(samples.store.folder) / len(used),
        plain_s=statistics.fmean(plain_times),
        first_s=statistics.fmean(first_times),
        kept_s=statistics.fmean(kept_times),
    )
    return found, samples, used


def _seconds(fetch: Any, key: Any) -> float:
    started = time.perf_counter()
    fetch([key])
    return time.perf_counter() - started
