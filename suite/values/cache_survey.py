"""What `cache=true` would do for a Dataset, from a few of its samples."""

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
