"""Describes what `cache=true` would do for a Dataset, as measured on a few samples and as predicted for all."""

import math
from dataclasses import dataclass, field

from suite.values.stages import HotFunction


@dataclass(frozen=True)
class KeepAdvice:
    """This names the user's own code that is costly, drew nothing and gave the same each time, for `--keep`."""

    functions: list[str] = field(default_factory=list)  # as --keep names them
    seconds: float = 0.0  # of a sample in a later epoch, without those
    kept_seconds: float = 0.0  # and with them
    lines: list[str] = field(default_factory=list)  # of a `__getitem__`, where no function can be kept


@dataclass(frozen=True)
class CacheSurvey:
    """This holds what the cache did for a few samples. Seconds and bytes are for one sample."""

    bytes_per_sample: float
    plain_s: float
    first_s: float  # while its calls are being stored
    kept_s: float
    advice: KeepAdvice | None = None
    remaining: HotFunction | None = None  # the costliest line of a sample whose calls are kept
    fewest_samples: int = 0  # that must be read between two readings of one, for the Dataset's own memory to lose it


@dataclass(frozen=True)
class CacheOutlook:
    """This says what `cache=true` does for the whole dataset, or why it does nothing."""

    obstacle: str | None = None
    bytes: float = 0.0  # that it takes
    share: float = 0.0  # of the samples, for which it has room
    first_epoch_slowdown: float = 1.0  # the time of a sample that is read and stored, over that of one only read
    advice: KeepAdvice | None = None
    first_epoch_rate: float | None = None  # this and the rest: of the fastest setting with the cache
    rival_rate: float | None = None  # of the fastest that pays nothing in advance
    ahead_after_epochs: int | None = None  # of that rival; None if it never is
    remaining: HotFunction | None = None


def epochs_until_ahead(first: float, later: float, rival: float) -> int | None:
    """Count the epochs after which the total time is below the rival's, or return None if it never is.

    The arguments are the times of the first epoch, of a later one, and of each of the rival's.
    """
    return max(1, math.floor((first - later) / (rival - later)) + 1) if later < rival else None
