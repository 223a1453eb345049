"""What `cache=true` would do for a Dataset: for a few of its samples, and so for all."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CacheObstacle:
    """The line of the user's that keeps the rest of a sample from being kept."""

    file: str
    line: int
    text: str
    reason: str  # in words that follow "it", such as "draws at random"

    def __str__(self) -> str:
        return f"{self.file}:{self.line} (`{self.text}`) {self.reason}"


@dataclass(frozen=True)
class CacheSurvey:
    """Seconds and bytes are for one sample."""

    bytes_per_sample: float
    plain_s: float
    first_s: float  # while it is being kept
    kept_s: float
    obstacle: CacheObstacle | None = None  # only where nothing is kept, and a line is to blame


@dataclass(frozen=True)
class CacheOutlook:
    """What `cache=true` does for the whole dataset, or why it does nothing."""

    obstacle: str | None = None  # with the user's line that stands in the way
    bytes: float = 0.0  # that it takes
    share: float = 0.0  # of the samples, for which it has room
    first_epoch_slowdown: float = 1.0  # the time of a sample that is read and kept, over that of one only read
