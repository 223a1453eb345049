"""Derives the step that stands in for a script's in trials, from the times between the script's draws."""

from collections.abc import Sequence
from statistics import median, median_high
from typing import NamedTuple

from suite.catalog.steps import Emulation

WARM_UP_PASSES = 3  # backward ones. They allocate, compile, and choose kernels
ENOUGH_BATCHES = 40
_ENOUGH_SECONDS, _FEWEST_PASSES = 3.0, 3
_LONGEST_WAITING = 8.0  # seconds
_ONE_OFF = 10  # times the usual; a step that takes longer has compiled again, or saved


class Interval(NamedTuple):
    """This lasts from when the script got a batch to when it asked for the next. The times are seconds."""

    wall: float
    cpu: float = 0.0
    asynchronous: float = 0.0  # the end of `wall`, in which only the GPU worked
    backward_passes: int = 0
    batches: int = 1  # that it began with


def updates(intervals: Sequence[Interval]) -> list[Interval]:
    """Sums the intervals of each update: the draws that the script made together, and its training on them."""
    if not any(interval.backward_passes for interval in intervals):
        return [interval._replace(backward_passes=1) for interval in intervals]
    found, first = [], 0
    for last, interval in enumerate(intervals):
        if interval.backward_passes:
            found.append(_total(intervals[first : last + 1]))
            first = last + 1
    return found


def has_enough(intervals: Sequence[Interval], waited: float = 0.0) -> bool:
    """Tells whether the step is known well enough. Fewer steps will do once the script has `waited` long for data."""
    total = _total(_after_warm_up(updates(intervals)))
    is_long = (total.wall > _ENOUGH_SECONDS or waited > _LONGEST_WAITING) and total.backward_passes >= _FEWEST_PASSES
    return is_long or max(total.batches, total.backward_passes) >= ENOUGH_BATCHES


def step(intervals: Sequence[Interval]) -> tuple[Emulation, int]:
    """Returns the step that stands in for the script's, and the number of batches over which it was timed."""
    every = updates(intervals)
    timed = _after_warm_up(every) or every[-1:]
    usual = median(update.wall / update.backward_passes for update in timed)
    timed = [update for update in timed if update.wall / update.backward_passes <= _ONE_OFF * max(usual, 0.01)]
    total = _total(timed)
    batches = total.batches or total.backward_passes
    draws = max(1, median_high(update.batches for update in timed))
    return Emulation(total.wall / batches, total.cpu / batches, total.asynchronous / batches, draws), batches


def _after_warm_up(every: list[Interval]) -> list[Interval]:
    passes = 0
    for position, update in enumerate(every):
        if passes >= WARM_UP_PASSES:
            return every[position:]
        passes += update.backward_passes
    return []


def _total(intervals: Sequence[Interval]) -> Interval:
    return Interval(*map(sum, zip(Interval(0.0, batches=0), *intervals, strict=True)))
