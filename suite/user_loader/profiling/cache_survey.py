"""Tries the cache on a few samples, for a study. It reads the Dataset and draws, so run it in a throwaway process."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from operator import truediv

from torch.utils.data import Dataset

from suite.caching import store
from suite.caching.samples import CachedSamples
from suite.user_loader.aliases import Key
from suite.user_loader.profiling import compose_steps, lines
from suite.user_loader.profiling.fixed_code import FixedCode
from suite.user_loader.samples import apply_steps, fetch
from suite.values.caching import CacheSurvey, KeepAdvice
from suite.values.stages import HotFunction

_SECONDS_A_PASS, _LONG_PASS = 0.1, 1.0  # of plain reading
_FEWEST_KEYS, _MOST_KEYS, _EXAMINED_KEYS = 4, 64, 3
_WORTH_KEEPING = 0.75  # of a sample's time, that may be left
_CHEAP_SAMPLE = 2e-4  # seconds, which is little more than it takes to restore a result
_FAR_APART_SECONDS, _LINE_SECONDS = 2.5, 0.2
_ADVICE_SECONDS = 5.0  # after which no further function is tried


def survey(dataset: Dataset, keys: Sequence[Key], keep: Sequence[str] = (), remembers: bool = False) -> CacheSurvey:
    """A Dataset that `remembers` something of what it reads may answer a recent key with no call at all."""
    store.rehearse()
    fetch(dataset, keys[:1])  # which may import or compile
    distinct = list({repr(key): key for key in keys}.values())
    if remembers and (far_apart := _tried_far_apart(dataset, distinct[:0:-1] or distinct, keep)):
        return far_apart
    found, samples, keys = _tried(dataset, distinct[:_MOST_KEYS], keep)
    found = replace(found, remaining=_costliest_line(samples, keys) if found.bytes_per_sample else None)
    if found.kept_s < _CHEAP_SAMPLE:
        return found
    deadline, code = time.monotonic() + _ADVICE_SECONDS, FixedCode(samples, keys[:_EXAMINED_KEYS])
    advice = KeepAdvice([], found.kept_s, found.kept_s)
    for name in code.costly_functions():
        if name not in keep and time.monotonic() < deadline and code.is_fixed(name):
            seconds = _tried(dataset, keys, [*keep, *advice.functions, name])[0].kept_s
            if seconds < _WORTH_KEEPING * advice.kept_seconds:
                advice = replace(advice, functions=[*advice.functions, name], kept_seconds=seconds)
    if not advice.functions:
        advice = replace(advice, lines=code.costly_fixed_lines())
    return replace(found, advice=advice if advice.functions or advice.lines else None)


def _tried(dataset: Dataset, keys: list[Key], keep: Sequence[str]) -> tuple[CacheSurvey, CachedSamples, list[Key]]:
    """Times the cache on as many keys as there is time for. Also returns that cache, and those keys."""
    samples = CachedSamples(dataset, store.Store(), partial(apply_steps, False), keep)
    samples.begin_epoch()
    plain, first = [], []
    for key in keys:
        plain.append(_seconds(dataset, key))
        first.append(_seconds(samples, key))
        if sum(plain) > (_SECONDS_A_PASS if len(plain) >= _FEWEST_KEYS else _LONG_PASS):
            break
    keys, later = keys[: len(plain)], first
    if store.used_bytes(samples.store.folder):
        for _ in range(3):  # the first two find out the calls that do not recur
            later = [_seconds(samples, key) for key in keys]
    size = store.used_bytes(samples.store.folder) / len(keys)
    plain_s = statistics.fmean(plain)
    first_s = plain_s * statistics.median_low(map(truediv, first, plain))  # the first sample has also made the store
    return CacheSurvey(size, plain_s, first_s, statistics.fmean(later) if size else plain_s), samples, keys


def _tried_far_apart(dataset: Dataset, keys: list[Key], keep: Sequence[str]) -> CacheSurvey | None:
    """Reads many keys before any of them again, as an epoch does, so that a buffer of recent samples forgets them."""
    samples = CachedSamples(dataset, store.Store(), partial(apply_steps, False), keep)
    samples.begin_epoch()
    first, deadline = [], time.monotonic() + _FAR_APART_SECONDS
    for key in keys:
        first.append(_seconds(samples, key))
        if time.monotonic() > deadline:
            break
    keys, size = keys[: len(first)], store.used_bytes(samples.store.folder) / len(first)
    if not size:
        return None
    plain_s, kept_s = (statistics.fmean(_seconds(source, key) for key in keys) for source in (dataset, samples))
    return CacheSurvey(size, plain_s, statistics.fmean(first), kept_s, None, _costliest_line(samples, keys), len(keys))


def _costliest_line(samples: CachedSamples, keys: list[Key]) -> HotFunction | None:
    """Finds the line that takes longest once the cache has these keys."""
    turns = cycle(keys)

    def work() -> None:
        fetch(samples, [next(turns)])

    times = lines.time_lines(work, _LINE_SECONDS, lines.files_of(samples.dataset, "__getitem__"), charges_ours=True)
    seconds = times.by_line()
    if not seconds:
        return None
    line = max(seconds, key=seconds.__getitem__)
    steps = compose_steps.shares(samples.dataset, work, times).get(line, {})
    return HotFunction(lines.description(line), seconds[line] / times.total, lines.place(line), steps=steps)


def _seconds(dataset: Dataset, key: Key) -> float:
    started = time.perf_counter()
    fetch(dataset, [key])
    return time.perf_counter() - started
