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

    @property
    def keeps_anything(self) -> bool:
        return self.bytes_per_sample > 0

    def share_that_fits(self, samples: int, room: int) -> float:
        return min(1.0, room / (samples * self.bytes_per_sample)) if self.keeps_anything and samples else 0.0

    def later_s(self, share: float) -> float:
        """In a later epoch, with that share of the samples kept."""
        return share * self.kept_s + (1 - share) * self.plain_s
